//! Tests of the real binary, embedded and on a real RabbitMQ and Redis. Run them with `ops/test`.

#[macro_use]
mod support;

mod backends;
mod branches;
mod cluster;
mod corpus;
mod docs;
mod drawing;
mod each;
mod edges;
mod examples;
mod files;
mod graphs;
mod maps;
mod nesting;
mod parameters;
mod policies;
mod prompt_formats;
mod prompts;
mod python;
mod reading;
mod reloads;
mod retries;
mod runs;
mod secrets;
mod sequences;
mod settings;
mod shell;
mod traces;
mod validate;

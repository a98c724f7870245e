//! Tests of the real binary, embedded and on a real RabbitMQ and Redis. Run them with `ops/test`.

#[macro_use]
mod support;

mod backends;
mod branches;
mod cluster;
mod corpus;
mod deployment;
mod docs;
mod drawing;
mod each;
mod edges;
mod examples;
mod faults;
mod files;
mod graphs;
mod maps;
mod nesting;
mod object_store;
mod operations;
mod output_files;
mod own_servers;
mod parameters;
mod policies;
mod pools;
mod prompt_formats;
mod prompts;
mod pruning;
mod python;
mod reading;
mod reloads;
mod requirements;
mod retries;
mod runs;
mod secrets;
mod sequences;
mod server;
mod settings;
mod shell;
mod traces;
mod validate;

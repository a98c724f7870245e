//! Tests of the real binary, embedded and on a real RabbitMQ and Redis. Run them with `ops/test`.

#[macro_use]
mod support;

mod backends;
mod cluster;
mod docs;
mod edges;
mod examples;
mod files;
mod graphs;
mod maps;
mod parameters;
mod prompts;
mod python;
mod reading;
mod retries;
mod runs;
mod settings;
mod shell;
mod traces;
mod validate;

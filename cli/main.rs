//! The `wf` binary: arguments, wiring and terminal output.

mod args;
mod asking;
mod attend;
mod commands;
mod custom_metrics;

mod engine;
mod exit;
mod metrics;
mod probes;
mod progress;
mod report;
mod signals;
mod telemetry;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::{args::Cli, exit::Exit, telemetry::Telemetry};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == wf_worker::GUARDIAN_COMMAND) {
        wf_worker::guard_trees();
        return ExitCode::SUCCESS;
    }
    let cli = Cli::parse();
    quiet_contained_panics();
    terminal::start_logging(cli.command.service().map(|service| service.log_format));
    let logs_json = cli.command.service().is_some_and(|service| service.log_format == args::LogFormat::Json);
    let exit = run(cli).unwrap_or_else(|error| {
        if logs_json {
            tracing::error!("{error}")
        } else {
            terminal::print_error(&error)
        }
        Exit::of(&error)
    });
    ExitCode::from(exit as u8)
}

fn run(cli: Cli) -> wf_client::Result<Exit> {
    use wf_client::Error::Usage;
    wf_proto::limits::configure(|name| std::env::var(name).ok()).map_err(Usage)?;
    raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Usage(format!("cannot start: {error}")))?;
    let telemetry = Telemetry::from_environment(cli.command.service_name());
    let exit = runtime.block_on(commands::run(cli, telemetry.tracer()));
    telemetry.flush();
    runtime.shutdown_background();
    exit
}

/// Each running task holds pipes or a socket, and the usual soft limit is 1,024 or less.
fn raise_open_file_limit() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|current| current.max(limit.maximum.unwrap_or(u64::MAX).min(10_240)));
    _ = setrlimit(Resource::Nofile, limit);
}

/// The expression engine's panics are caught and reported as errors of their task.
fn quiet_contained_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !wf_workflow::is_evaluating_expression() {
            usual(panic);
        }
    }));
}

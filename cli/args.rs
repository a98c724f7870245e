//! The command line.

mod library;
mod running;
mod server;
mod sessions;
mod stored;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use wf_proto::{Pool, RunId, SlotKind, Value};

pub use self::{
    library::{AgentAction, TemplateAction, ThoughtAction},
    running::{CacheScope, ResumeArgs, RunArgs, TestArgs, VerifyArgs},
    server::{LogFormat, ServerArgs, ServiceArgs},
    sessions::{Paging, SessionArgs},
    stored::{DecisionArgs, LogArgs, Person, PruneArgs, Remembered, TrailArgs},
};

const EXIT_CODES: &str = "\
Exit codes: 0 done; 1 the run failed or was cancelled; 2 a bad file, parameter or usage, and nothing ran;
3 it waits for a person, with no terminal to ask on; 4 a service cannot be reached; 130 interrupted, and resumable.

With WF_AMQP_URL and WF_REDIS_URL set, runs go to a cluster. Without them, they run here.

Example:
  wf run flow.yaml --param name=Ada";

/// Runs workflows of LLM prompts, shell commands and Python functions.
#[derive(Parser)]
#[command(name = "wf", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Where runs are kept when there is no cluster [default: the project's .wf/state]
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a workflow, and print its outputs as JSON
    #[command(after_help = "Example:\n  wf run triage.yaml --param tickets=@tickets.csv > result.json")]
    Run(RunArgs),
    /// Check workflows without running them
    #[command(after_help = "Example:\n  wf validate flows/*.yaml")]
    Validate {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        loading: Loading,
        #[command(flatten)]
        format: Format,
    },
    /// Run `*.test.yaml` files against mocks, with no key and no service
    #[command(after_help = "Example:\n  wf test --from last && wf test")]
    Test(TestArgs),
    /// List the agents that prompts can name, or show one
    #[command(after_help = "Example:\n  wf agents show researcher")]
    Agents {
        #[command(subcommand)]
        action: Option<AgentAction>,
        #[command(flatten)]
        format: Format,
    },
    /// List, explain, copy or draft the workflows that run by name
    #[command(
        after_help = "Example:\n  wf templates info create_plan\n  wf run create_plan --param topic='add retries'"
    )]
    Templates {
        #[command(subcommand)]
        action: Option<TemplateAction>,
        #[command(flatten)]
        format: Format,
    },
    /// List the research and plans that agents have written, or show one
    #[command(after_help = "Example:\n  wf thoughts show add-retries")]
    Thoughts {
        #[command(subcommand)]
        action: Option<ThoughtAction>,
        #[command(flatten)]
        format: Format,
    },
    /// Draw a workflow, or a run coloured by its tasks' states
    #[command(after_help = "Example:\n  wf visualize last --format svg > run.svg")]
    Visualize {
        /// A workflow's file, or a run's id, the start of one, or `last`
        #[arg(value_name = "FILE|RUN")]
        subject: String,
        #[arg(long, value_enum, default_value_t)]
        format: Drawing,
        #[command(flatten)]
        loading: Loading,
    },
    /// Print the JSON Schema of workflow files, for editors
    #[command(after_help = "Example:\n  wf schema > .wf/workflow.schema.json")]
    Schema,
    /// Start a project with a workflow that runs as it is
    #[command(after_help = "Example:\n  wf init && wf run workflow.yaml")]
    Init {
        /// It is made if it is missing; no file in it is overwritten
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// List runs, newest first
    #[command(after_help = "Example:\n  wf list --limit 5")]
    List {
        /// How many runs to show
        #[arg(long, default_value_t = 50, value_name = "N")]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// List the executions of a workflow's steps, newest first
    #[command(after_help = "Example:\n  wf history release.md --page 2")]
    History {
        file: PathBuf,
        #[command(flatten)]
        paging: Paging,
    },
    /// Find and sum up the executions of steps, in all runs and in the markers of Markdown files
    #[command(
        after_help = "Example:\n  wf sessions --agent architect --status failed\n  wf sessions --since 7d --group-by phase --avg duration_ms"
    )]
    Sessions(SessionArgs),
    /// Show a run and its tasks
    #[command(after_help = "Example:\n  wf status last --json | jq .tasks")]
    Status {
        #[command(flatten)]
        run: RunName,
        #[command(flatten)]
        format: Format,
    },
    /// List the changesets that wait to land, in order; or all of one run, with their branches
    #[command(after_help = "Example:\n  wf queue\n  wf queue last --json")]
    Queue {
        /// A run's id, the start of one, or `last`
        run: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Hold a run against a spec: its requirements, unfinished tasks, and changesets that undo others
    #[command(after_help = "Example:\n  wf verify last --spec SPEC.md")]
    Verify(VerifyArgs),
    /// Print what a run's tasks printed
    #[command(after_help = "Example:\n  wf logs last 'classify[3]'")]
    Logs(LogArgs),
    /// Wait for a run to end, then print and exit as `wf run` does
    #[command(after_help = "Example:\n  wf wait \"$(wf run flow.yaml --detach)\"")]
    Wait {
        #[command(flatten)]
        run: RunName,
        #[command(flatten)]
        markers: Markers,
        #[command(flatten)]
        format: Format,
    },
    /// Stop a run and all its processes; it can be resumed
    #[command(after_help = "Example:\n  wf cancel last")]
    Cancel {
        /// A run's id, the start of one, or `last`
        run: String,
    },
    /// Run what a failed, cancelled or interrupted run has not finished
    #[command(after_help = "Example:\n  wf resume last --from-task summarize\n  wf resume last --changed")]
    Resume(ResumeArgs),
    /// Let a task that waits for an approval go on
    #[command(after_help = "Example:\n  wf approve last deploy --comment 'checked on staging'")]
    Approve(DecisionArgs),
    /// Refuse an approval, which skips the task that waits for it
    #[command(after_help = "Example:\n  wf reject last deploy --comment 'not on a Friday'")]
    Reject(DecisionArgs),
    /// Answer a task that asks for text, a choice or files
    #[command(after_help = "Example:\n  wf answer last pick-region eu-west")]
    Answer {
        /// A run's id, the start of one, or `last`
        run: String,
        task: String,
        /// The text, the choices, or the files' paths
        #[arg(required = true, allow_negative_numbers = true, value_name = "VALUE")]
        values: Vec<String>,
        #[command(flatten)]
        person: Person,
    },
    /// Give a run's `webhook` inputs their event
    #[command(after_help = "Example:\n  wf signal last payment.received '{\"amount\": 12}'")]
    Signal {
        /// A run's id, the start of one, or `last`
        run: String,
        /// The `event_type`
        name: String,
        /// JSON, or `@FILE`
        #[arg(value_name = "JSON", value_parser = payload, default_value = "{}", allow_negative_numbers = true)]
        payload: Value,
    },
    /// List the audit trail: records of workflows, answers of people, written rows and personal data read
    #[command(after_help = "Example:\n  wf audit last --json")]
    Audit(TrailArgs),
    /// List the newest events that workflows have emitted
    #[command(after_help = "Example:\n  wf events --limit 5")]
    Events(TrailArgs),
    /// Remove what workflows remember across runs
    #[command(after_help = "Example:\n  wf forget cache --tag rates")]
    Forget {
        #[command(subcommand)]
        memory: Remembered,
    },
    /// Decide what runs next, for a cluster
    #[command(
        after_help = "Example:\n  WF_AMQP_URL=amqp://localhost WF_REDIS_URL=redis://localhost wf scheduler"
    )]
    Scheduler(ServiceArgs),
    /// Execute a cluster's tasks
    #[command(after_help = "Example:\n  wf worker --pool gpu --slots shell=4 --slots prompt=200")]
    Worker {
        /// Take the tasks that have this `pool`; repeat it for several
        #[arg(long = "pool", value_name = "POOL", value_delimiter = ',', default_value = "default")]
        pools: Vec<Pool>,
        #[command(flatten)]
        slots: SlotArgs,
        #[command(flatten)]
        service: ServiceArgs,
    },
    /// Serve the web UI and the HTTP API, and fire the triggers of these workflows; for a cluster or by itself
    #[command(after_help = "Example:\n  wf server flows/*.yaml --listen 127.0.0.1:8400")]
    Server(ServerArgs),
    /// Serve workflows as tools to an MCP client, such as a coding agent, on standard input and output
    #[command(after_help = "Example:\n  wf mcp flows/*.yaml")]
    Mcp {
        /// Each becomes a tool, beside those that check, run and resume any workflow of the project
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// List a cluster's schedulers and workers
    #[command(after_help = "Example:\n  wf workers --json")]
    Workers(Format),
    /// Check the services, their settings, the processes, Python and the keys
    #[command(after_help = "Example:\n  wf doctor")]
    Doctor(Format),
    /// Remove runs that have ended, and the stored values that only they used
    #[command(after_help = "Example:\n  wf prune --older-than 7d")]
    Prune(PruneArgs),
    /// Print a script with which a shell completes wf's commands and flags
    #[command(
        after_help = "Example:\n  source <(wf completions bash)\n  wf completions fish > ~/.config/fish/completions/wf.fish"
    )]
    Completions { shell: clap_complete::Shell },
    /// The background process of `--detach`. Its standard input holds the run's lock.
    #[command(hide = true)]
    Detached {
        run: RunId,
        #[arg(long)]
        command: Option<String>,
        #[command(flatten)]
        markers: Markers,
        #[command(flatten)]
        slots: SlotArgs,
    },
}

#[derive(Args, Clone)]
pub struct Loading {
    /// The agent for the steps of a Markdown workflow or graph package that name none, or one with no definition
    #[arg(long, value_name = "NAME")]
    pub default_agent: Option<String>,
    /// One of a graph package's workflows [default: its entry]
    #[arg(long, value_name = "ID")]
    pub workflow: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct Markers {
    /// Add no session markers to a Markdown workflow
    #[arg(long)]
    pub no_markers: bool,
}

#[derive(Args)]
pub struct RunName {
    /// A run's id, the start of one, or `last`
    #[arg(id = "run", value_name = "RUN", default_value = "last")]
    pub name: String,
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON for programs
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args, Clone, Default)]
pub struct SlotArgs {
    /// How many tasks of a kind this process runs at once [default: shell=16, function=64, prompt=64]
    #[arg(long, value_name = "KIND=N", value_delimiter = ',', value_parser = slot_count)]
    pub slots: Vec<(SlotKind, usize)>,
}

#[derive(ValueEnum, Clone, Copy, Default)]
pub enum Drawing {
    #[default]
    Mermaid,
    Dot,
    Svg,
}

fn payload(text: &str) -> Result<Value, String> {
    let read = |file: &str| {
        wf_workflow::read_text(file.as_ref(), &wf_proto::limits::VALUE_BYTES)
            .map_err(|cause| format!("cannot read {file}: {cause}"))
    };
    let json = text.strip_prefix('@').map_or_else(|| Ok(text.to_owned()), read)?;
    Value::from_json(json.as_bytes())
        .map_err(|error| format!("this is not JSON: {error}; text needs quotes, as in '\"done\"'"))
}

fn slot_count(text: &str) -> Result<(SlotKind, usize), String> {
    let parsed = text.split_once('=').and_then(|(name, count)| {
        Some((
            SlotKind::ALL.into_iter().find(|kind| kind.name() == name)?,
            count.parse::<std::num::NonZeroU16>().ok()?.get().into(),
        ))
    });
    parsed.ok_or_else(|| "write shell=N, function=N or prompt=N, with N from 1 to 65535".into())
}

impl Command {
    pub fn service(&self) -> Option<&ServiceArgs> {
        if let Self::Scheduler(service) | Self::Worker { service, .. } = self { Some(service) } else { None }
    }

    /// The name in traces.
    pub fn service_name(&self) -> &'static str {
        match self {
            Self::Scheduler(_) => "wf-scheduler",
            Self::Worker { .. } => "wf-worker",
            Self::Server(_) => "wf-server",
            _ => "wf",
        }
    }
}

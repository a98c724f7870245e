//! The command line.

mod server;
mod sessions;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use wf_proto::{Dollars, Pool, RunId, SlotKind, Value};

pub use self::server::ServerArgs;
pub use self::sessions::{Paging, SessionArgs};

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
        action: Option<Browse>,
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
        action: Option<Browse>,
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
    Logs {
        #[command(flatten)]
        run: RunName,
        /// Only this task, and those inside it
        task: Option<String>,
        /// Keep printing until the run ends
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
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

#[derive(Args)]
pub struct RunArgs {
    /// A workflow in YAML or Markdown, a graph package, or the name of a template
    pub file: PathBuf,
    /// Set a parameter; `NAME=@FILE` reads JSON, JSONL, CSV, YAML or text
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    pub params: Vec<String>,
    /// Read parameters from a JSON or YAML mapping
    #[arg(long = "params", value_name = "FILE")]
    pub params_files: Vec<PathBuf>,
    /// One run for each row of a JSONL or CSV file, whose fields are parameters; prints JSONL in row order
    #[arg(long, value_name = "ROWS", conflicts_with = "detach")]
    pub each: Option<PathBuf>,
    /// Start with the event for a `webhook` input; `NAME=@FILE` reads its JSON from a file
    #[arg(long = "signal", value_name = "NAME=JSON", value_parser = signal, conflicts_with = "each")]
    pub signals: Vec<(String, Value)>,
    /// Check everything and show the tasks in waves, and the model calls with their largest cost; run nothing
    #[arg(long, conflicts_with = "detach")]
    pub dry_run: bool,
    /// Print the run's id, and let it go on in the background
    #[arg(short, long)]
    pub detach: bool,
    /// Stay, and redo what changes whenever the workflow or a file that it watches is saved
    #[arg(long, conflicts_with_all = ["detach", "dry_run", "each", "run_id"])]
    pub watch: bool,
    /// Work on a copy of the project, as a cluster does; only declared files come back
    #[arg(long)]
    pub isolated: bool,
    /// Name the run; if the name is taken, attach to that run
    #[arg(long, value_name = "ID", value_parser = RunId::for_new_run)]
    pub run_id: Option<RunId>,
    /// The model for prompts that name none [env: WF_MODEL]
    #[arg(long)]
    pub model: Option<String>,
    /// Reuse the results of identical model calls from any run; `--cache=all` those of commands and functions too
    #[arg(long, value_enum, value_name = "WHAT", num_args = 0..=1, require_equals = true, default_missing_value = "prompts")]
    pub cache: Option<CacheScope>,
    /// Spend at most this many US dollars on models, in place of the workflow's `budget.usd`
    #[arg(long, value_name = "USD")]
    pub budget: Option<Dollars>,
    #[command(flatten)]
    pub loading: Loading,
    #[command(flatten)]
    pub markers: Markers,
    #[command(flatten)]
    pub slots: SlotArgs,
    #[command(flatten)]
    pub format: Format,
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

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum CacheScope {
    Prompts,
    All,
}

#[derive(Args)]
pub struct TestArgs {
    /// Test files, or folders to look for them in [default: the current folder]
    #[arg(value_name = "PATH", conflicts_with = "from")]
    pub paths: Vec<PathBuf>,
    /// Write a test whose mocks are the replies that this run got, and that expects its outcome
    #[arg(long, value_name = "RUN")]
    pub from: Option<String>,
    /// Where to write it; `-` prints it [default: beside the workflow]
    #[arg(short, long, value_name = "FILE", requires = "from")]
    pub output: Option<PathBuf>,
    /// Mock its commands and functions too, so that the test runs none
    #[arg(long, requires = "from")]
    pub mock_all: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct DecisionArgs {
    /// A run's id, the start of one, or `last`
    pub run: String,
    /// It may be left out if only one task asks
    pub task: Option<String>,
    /// Why, for the record
    #[arg(short = 'm', long, value_name = "TEXT")]
    pub comment: Option<String>,
    #[command(flatten)]
    pub person: Person,
}

#[derive(Args)]
pub struct Person {
    /// Who answers, for the record [default: WF_USER, or your login]
    #[arg(long = "as", value_name = "NAME")]
    pub name: Option<String>,
}

#[derive(Args)]
pub struct TrailArgs {
    /// Only those of this run: its id, the start of one, or `last`
    pub run: Option<String>,
    /// Only the newest so many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum Remembered {
    /// The values of `cache_entry` outputs, of `cache` inputs and of cached calls
    #[command(group = clap::ArgGroup::new("which").required(true))]
    Cache {
        /// `*` stands for any text
        #[arg(group = "which")]
        key: Option<String>,
        /// All that have this tag
        #[arg(long, group = "which")]
        tag: Option<String>,
    },
    /// A key of the global scratchpad
    Scratchpad { key: String },
    /// A conversation that has a `key`
    Conversation { key: String },
    /// A whole vector store
    Vectors { store: String },
}

#[derive(Subcommand)]
pub enum Browse {
    /// All of them, a line each
    List,
    /// One of them, whole
    Show { name: String },
}

#[derive(Subcommand)]
pub enum TemplateAction {
    /// All of them, a line each
    List,
    /// What one does, and its parameters
    Info { name: String },
    /// Put a built-in one in .wf/templates, where it can be edited and then wins
    Copy { name: String },
    /// Have a model draft a new one, and mend it against the checker; it is saved for review, and not run
    #[command(
        after_help = "Example:\n  wf templates propose 'summarise each file in docs, and join the summaries'"
    )]
    Propose {
        /// What the workflow is to do
        request: String,
        /// Its name [default: the one that the model gives it]
        #[arg(long)]
        name: Option<String>,
        /// The model that drafts it [env: WF_MODEL]
        #[arg(long)]
        model: Option<String>,
    },
}

#[derive(Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    pub run: RunName,
    /// The requirements, in Markdown; the commands that it gives for them are run
    #[arg(long, value_name = "FILE")]
    pub spec: PathBuf,
    /// The model that judges the requirements with no command [env: WF_MODEL]
    #[arg(long)]
    pub model: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("edits").multiple(true))]
pub struct ResumeArgs {
    #[command(flatten)]
    pub run: RunName,
    /// Also redo this task, and all downstream of it
    #[arg(long, value_name = "TASK")]
    pub from_task: Option<String>,
    /// Use the edited files for what is left, and keep all finished tasks
    #[arg(long, group = "edits")]
    pub reload: bool,
    /// As --reload, and redo the edited tasks, and those whose inputs then change
    #[arg(long, group = "edits")]
    pub changed: bool,
    /// Also retry the failures that `continue` or a fallback handled
    #[arg(long)]
    pub all_failed: bool,
    /// With --reload or --changed, give a parameter another value
    #[arg(short, long = "param", value_name = "NAME=VALUE", requires = "edits")]
    pub params: Vec<String>,
    /// With --reload or --changed, the model for prompts that name none
    #[arg(long, requires = "edits")]
    pub model: Option<String>,
    /// The run's new budget in US dollars, of which what it has spent is a part
    #[arg(long, value_name = "USD")]
    pub budget: Option<Dollars>,
    /// Print the run's id, and let it go on in the background
    #[arg(short, long)]
    pub detach: bool,
    #[command(flatten)]
    pub markers: Markers,
    #[command(flatten)]
    pub slots: SlotArgs,
}

#[derive(Args)]
pub struct ServiceArgs {
    /// Serve /metrics, /healthz and /readyz there, as in 127.0.0.1:9464
    #[arg(long, env = "WF_LISTEN", value_name = "ADDR", value_parser = address)]
    pub listen: Option<std::net::SocketAddr>,
    #[arg(long, env = "WF_LOG_FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
}

#[derive(ValueEnum, Clone, Copy, Default, PartialEq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Args)]
pub struct PruneArgs {
    /// Only these runs, whatever their age
    #[arg(value_name = "RUN")]
    pub runs: Vec<String>,
    /// Only runs that ended at least this long ago [default: 30d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub older_than: Option<std::time::Duration>,
    /// Also remove runs whose commits have not come back to the repository that they were submitted from
    #[arg(long)]
    pub discard_changes: bool,
    /// Say what would go, and remove nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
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

fn signal(text: &str) -> Result<(String, Value), String> {
    let (name, json) = text.split_once('=').unwrap_or((text, "{}"));
    Ok((name.into(), payload(json)?))
}

fn address(text: &str) -> Result<std::net::SocketAddr, &'static str> {
    text.parse().map_err(|_| "give an IP address and a port, as in 127.0.0.1:8400")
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

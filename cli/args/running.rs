//! The arguments of the commands that start or resume runs.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use wf_proto::{Dollars, RunId, Value};

use super::{Format, Loading, Markers, RunName, SlotArgs, payload};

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

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum CacheScope {
    Prompts,
    All,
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

fn signal(text: &str) -> Result<(String, Value), String> {
    let (name, json) = text.split_once('=').unwrap_or((text, "{}"));
    Ok((name.into(), payload(json)?))
}

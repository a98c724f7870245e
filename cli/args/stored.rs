//! The arguments of the commands that read, answer or remove what is stored.

use clap::{Args, Subcommand};

use super::{Format, RunName};

#[derive(Args)]
pub struct LogArgs {
    #[command(flatten)]
    pub run: RunName,
    /// Only this task, and those inside it
    pub task: Option<String>,
    /// Keep printing until the run ends
    #[arg(short, long)]
    pub follow: bool,
    /// Also show what a task with a sensitive output has printed without completing
    #[arg(long)]
    pub reveal: bool,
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
    #[command(after_help = "Example:\n  wf forget cache 'rates/*'")]
    Cache {
        /// `*` stands for any text
        #[arg(group = "which")]
        key: Option<String>,
        /// All that have this tag
        #[arg(long, group = "which")]
        tag: Option<String>,
    },
    /// A key of the global scratchpad
    #[command(after_help = "Example:\n  wf forget scratchpad last-seen")]
    Scratchpad { key: String },
    /// A conversation that has a `key`
    #[command(after_help = "Example:\n  wf forget conversation support-17")]
    Conversation { key: String },
    /// A whole vector store
    #[command(after_help = "Example:\n  wf forget vectors handbook")]
    Vectors { store: String },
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

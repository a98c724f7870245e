//! The subcommands of `wf agents`, `wf thoughts` and `wf templates`.

use clap::Subcommand;

#[derive(Subcommand)]
pub enum AgentAction {
    /// All of them, a line each
    #[command(after_help = "Example:\n  wf agents list --json")]
    List,
    /// One of them, whole
    #[command(after_help = "Example:\n  wf agents show researcher")]
    Show { name: String },
}

#[derive(Subcommand)]
pub enum ThoughtAction {
    /// All of them, a line each
    #[command(after_help = "Example:\n  wf thoughts list --json")]
    List,
    /// One of them, whole
    #[command(after_help = "Example:\n  wf thoughts show add-retries")]
    Show { name: String },
}

#[derive(Subcommand)]
pub enum TemplateAction {
    /// All of them, a line each
    #[command(after_help = "Example:\n  wf templates list --json")]
    List,
    /// What one does, and its parameters
    #[command(after_help = "Example:\n  wf templates info create_plan")]
    Info { name: String },
    /// Put a built-in one in .wf/templates, where it can be edited and then wins
    #[command(after_help = "Example:\n  wf templates copy create_plan")]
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

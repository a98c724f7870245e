//! What an agent can call. A tool that its rights leave out is not in its toolbox, so no call can reach it.

pub mod changes;
mod confine;
mod files;
pub mod mcp;
mod search;
mod specs;
mod thoughts;

use std::{path::PathBuf, time::Duration};

use indexmap::IndexMap;
use wf_proto::{
    ErrorCode, NodeId, TaskError, Value, environment,
    model::{ToolCall, ToolSpec},
};
use wf_workflow::{
    Question, Schema,
    plan::{Agency, Name, SPAWN_SESSION, Tool, tool_name},
};

pub use self::confine::Confines;
use self::{changes::Watch, mcp::Server};
use crate::{
    attempt::Attempt,
    process::describe_exit,
    shell::{Captured, bash},
};

/// Of a tool's result. Every later turn pays for it again.
const MOST_TOLD_BYTES: usize = 60_000;
const USUAL_COMMAND_SECONDS: u64 = 600;

/// What a tool says to the model: its result, or why it has failed.
type Said = Result<String, String>;

pub enum Use {
    /// With the files that it has changed, from the project's root.
    Done { said: Said, changed: Vec<PathBuf> },
    /// It is to run as a task inside the agent.
    Task { task: Name, arguments: Value },
}

enum Target {
    BuiltIn(Tool),
    Task(NodeId),
    MergeQueue,
    /// The index of its server, and its name there.
    Mcp(usize, String),
}

pub struct Toolbox<'a> {
    attempt: &'a Attempt<'a>,
    agency: &'a Agency,
    question: &'a Question<'a>,
    tools: IndexMap<String, (ToolSpec, Target)>,
    servers: Vec<Server>,
}

/// Keeps the start and the end of a long text, and says so.
pub fn fit_for_model(text: String) -> String {
    if text.len() <= MOST_TOLD_BYTES {
        return if text.trim().is_empty() { "(nothing)".into() } else { text };
    }
    let (start, end) = (
        text.floor_char_boundary(MOST_TOLD_BYTES / 2),
        text.ceil_char_boundary(text.len() - MOST_TOLD_BYTES / 2),
    );
    format!(
        "{}\n[{} bytes are left out here; ask for a smaller part]\n{}",
        &text[..start],
        end - start,
        &text[end..]
    )
}

fn text_at<'v>(arguments: &'v Value, name: &str) -> &'v str {
    arguments.get(name).and_then(Value::as_str).unwrap_or_default()
}

impl<'a> Toolbox<'a> {
    pub fn new(attempt: &'a Attempt<'a>, agency: &'a Agency, question: &'a Question<'a>) -> Self {
        Self { attempt, agency, question, tools: IndexMap::new(), servers: Vec::new() }
    }

    /// Starts the MCP servers, and returns all that the model is to be offered.
    pub async fn open(&mut self) -> Result<Vec<ToolSpec>, TaskError> {
        let Attempt { plan, node, worker, place, log, .. } = self.attempt;
        // Writing thoughts comes after reading them, and takes its place.
        let built_in = self
            .agency
            .rights
            .tools
            .iter()
            .map(|&tool| (specs::of_built_in(tool, plan), Target::BuiltIn(tool)));
        let tasks = node.tools().filter(|&task| plan.nodes[task].called.is_some());
        let mut tools: Vec<_> = built_in
            .chain(tasks.map(|task| (specs::of_task(&plan.nodes[task]), Target::Task(task))))
            .collect();
        let has = |tool| self.agency.rights.tools.contains(&tool);
        let tree = self.attempt.worktree().filter(|_| has(Tool::Read));
        let queue = tree.and_then(|tree| tree.tool(has(Tool::Edit) || has(Tool::Write)));
        tools.extend(queue.map(|spec| (spec, Target::MergeQueue)));
        for name in mcp::servers_of(&self.agency.rights).filter(|_| plan.mocks.is_none()) {
            let index = self.servers.len();
            let server =
                self.servers.push_mut(Server::start(&worker.executors, plan, name, &place.work, log).await?);
            for spec in server.granted(&self.agency.rights)? {
                let offered =
                    ToolSpec { name: tool_name(&format!("mcp__{name}__{}", spec.name)), ..spec.clone() };
                tools.push((offered, Target::Mcp(index, spec.name.clone())));
            }
        }
        self.tools = tools.into_iter().map(|(spec, target)| (spec.name.clone(), (spec, target))).collect();
        Ok(self.tools.values().map(|(spec, _)| spec.clone()).collect())
    }

    pub async fn close(self) {
        futures_util::future::join_all(self.servers.into_iter().map(Server::close)).await;
    }

    /// Whether the call changes one file at once, and can be made again on a newer version of it.
    pub fn is_edit(&self, call: &ToolCall) -> bool {
        matches!(
            self.tools.get(&call.name),
            Some((_, Target::BuiltIn(Tool::Write | Tool::Edit | Tool::WriteThoughts)))
        )
    }

    /// What the model has got wrong, it is told. The error is for what it cannot mend.
    pub async fn use_tool(&self, call: &ToolCall) -> Result<Use, TaskError> {
        let Attempt { plan, .. } = self.attempt;
        if plan.mocks.is_some() && call.name.starts_with("mcp__") {
            return Err(ErrorCode::Unmocked.because(format!(
                "it would call `{}`; a test starts no MCP server, so mock the agent's last reply",
                call.name
            )));
        }
        let (target, arguments) = match self.find(call) {
            Ok(found) => found,
            Err(cause) => return Ok(Use::Done { said: Err(cause), changed: Vec::new() }),
        };
        let (said, changed) = match target {
            Target::Task(task) => return Ok(Use::Task { task: plan.nodes[*task].id.clone(), arguments }),
            Target::BuiltIn(Tool::SpawnSession) => return Ok(self.session(&arguments)),
            Target::MergeQueue => {
                let tree = self.attempt.worktree().ok_or_else(crate::attempt::stopped)?;
                let (said, has_changed) =
                    Box::pin(self.attempt.use_merge_queue(tree, text_at(&arguments, "action"))).await?;
                (Ok(said), has_changed.then(PathBuf::new).into_iter().collect())
            }
            Target::Mcp(server, tool) => {
                (self.attempt.in_time(self.servers[*server].call(tool, &arguments)).await??, Vec::new())
            }
            Target::BuiltIn(Tool::Shell) => {
                let watch = Watch::start(self.attempt, true).await;
                (self.shell(&arguments).await?, watch.changed().await)
            }
            Target::BuiltIn(tool) => self.on_files(*tool, arguments).await?,
        };
        Ok(Use::Done { said, changed })
    }

    fn find(&self, call: &ToolCall) -> Result<(&Target, Value), String> {
        let (spec, target) = self.tools.get(&call.name).ok_or_else(|| {
            let known = self.tools.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            format!("the tool `{}` is not allowed or does not exist; you have: {known}", call.name)
        })?;
        let mut arguments = call.parsed_arguments()?;
        if !matches!(target, Target::Mcp(..)) {
            // Models write null for what they leave out.
            let given = arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
            arguments = Value::object(given.map(|(name, value)| (&**name, value.clone())));
            Schema::new(spec.parameters.clone())?
                .check(&arguments)
                .map_err(|cause| format!("the arguments do not fit: {cause}"))?;
        }
        Ok((target, arguments))
    }

    fn session(&self, arguments: &Value) -> Use {
        let given = ["agent", "task"].map(|name| (name, text_at(arguments, name).into()));
        let inherited = [
            ("model", self.question.model_name.clone().into()),
            ("max_tokens", self.question.request.max_tokens.into()),
        ];
        Use::Task { task: SPAWN_SESSION.into(), arguments: Value::object(given.into_iter().chain(inherited)) }
    }

    async fn on_files(&self, tool: Tool, arguments: Value) -> Result<(Said, Vec<PathBuf>), TaskError> {
        let confines = Confines::of(self.attempt);
        let author = thoughts::Author {
            agent: self
                .agency
                .agent
                .as_ref()
                .map_or_else(|| self.attempt.site.path.to_owned(), |agent| agent.name.clone()),
            run: self.attempt.run.clone(),
            now: self.attempt.worker.backend.store.now(),
        };
        let working = tokio::task::spawn_blocking(move || {
            let mut changed = Vec::new();
            let said = match tool {
                Tool::Read => files::read(&confines, &arguments),
                Tool::Write => files::write(&confines, &arguments, &mut changed),
                Tool::Edit => files::edit(&confines, &arguments, &mut changed),
                Tool::Glob => search::glob(&confines, &arguments),
                Tool::Grep => search::grep(&confines, &arguments),
                _ => thoughts::act(&confines, &arguments, &author, &mut changed),
            };
            (said, changed)
        });
        self.attempt.in_time(working).await?.map_err(|error| ErrorCode::Internal.because(error.to_string()))
    }

    async fn shell(&self, arguments: &Value) -> Result<Said, TaskError> {
        let seconds = arguments.get("timeout").and_then(Value::as_u64).unwrap_or(USUAL_COMMAND_SECONDS);
        let (mut command, mut captured) =
            (bash(&[], text_at(arguments, "command"), "shell"), Captured::default());
        command.current_dir(&self.attempt.place.work);
        environment::provider_keys().for_each(|(name, _)| _ = command.env_remove(name));
        let ended =
            self.attempt.run_process(command, None, Some(Duration::from_secs(seconds)), &mut captured).await;
        self.attempt.log.end_line();
        // The attempt's own end is not the model's to hear of.
        self.attempt.in_time(async {}).await?;
        let printed = wf_proto::Mask::of_credentials()
            .text(&String::from_utf8_lossy(&[captured.stdout, captured.stderr].concat()));
        Ok(match ended {
            Ok(status) if status.success() => Ok(printed),
            Ok(status) => Err(format!("the command {}\n{printed}", describe_exit(status))),
            Err(error) => Err(format!("{error}\n{printed}")),
        })
    }
}

//! Before a run's first task: every key and MCP tool is there, and every function imports and takes its inputs.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::Path,
};

use wf_proto::{ErrorCode, NodeId, Pool, Provider, TaskError, environment};
use wf_workflow::{
    Plan,
    kinds::{InputKind, OutputKind},
    plan::{Node, Step},
};

use crate::{
    Executors,
    kinds::check_query,
    log::TaskLog,
    prompt::check_program,
    tools::mcp::{Server, servers_of},
};

const MOST_SHOWN: usize = 20;

/// The variables that hold the task's secrets are set, and so are the keys of its embedding models.
fn check_kinds(plan: &Plan, id: NodeId) -> Result<(), TaskError> {
    let (node, is_set) = (&plan.nodes[id], |name: &str| {
        environment::variable(name).is_some_and(|value| !value.trim().is_empty())
    });
    if plan.mocks.is_some() {
        return Ok(());
    } else if let Some((name, _)) =
        plan.secrets.iter().find(|(name, needers)| needers.binary_search(&id).is_ok() && !is_set(name))
    {
        return Err(ErrorCode::Authentication.because(format!(
            "{name} is not set, and this task reads a secret from it; set it where tasks run"
        )));
    }
    let readers = node
        .input_kinds()
        .filter(|used| used.kind == InputKind::VectorStore || used.may_be("mode", "semantic"))
        .map(|used| &used.settings);
    let writers = node.outputs_of_kind(OutputKind::VectorEmbedding).map(|(_, used)| &used.settings);
    let names = readers.chain(writers).filter_map(|used| match used.get("embedding_model") {
        Some(_) => used.fixed("embedding_model").map(|name| name.to_string()),
        None => plan.models.embedding.clone(),
    });
    names.into_iter().try_for_each(|name| wf_connectors::model::check(&plan.models.resolve(Some(&name))?))
}

impl Executors {
    /// Looks at every task of `pool`, or of any, but the `finished` ones and those inside them.
    /// `code` and `work` are the project's root.
    pub async fn check(
        &self,
        plan: &Plan,
        pool: Option<&Pool>,
        finished: &[NodeId],
        code: &Path,
        work: &Path,
    ) -> Result<(), TaskError> {
        let finished: std::collections::HashSet<&NodeId> = finished.iter().collect();
        let environment = self.environments.get(code, plan.requirements.as_deref()).await?;
        let (mut signatures, mut servers) = (HashMap::new(), HashMap::new());
        // A cause that many tasks share is told once, at the first of them.
        let mut problems: indexmap::IndexMap<String, &Node> = indexmap::IndexMap::new();
        for (id, node) in plan.nodes.iter().enumerate().filter(|(id, node)| {
            pool.is_none_or(|pool| node.pool == *pool)
                && !plan.lineage(*id).any(|outer| finished.contains(&outer))
        }) {
            let checked = match node.step() {
                // A test needs no key, and may mock a function that does not import.
                _ if plan.mocks.is_some() => Ok(()),
                Some(Step::Prompt(_)) => self.check_prompt(plan, id, work, &mut servers).await,
                Some(Step::Function(function)) => {
                    let key = (plan.folder(id), &function.module, &function.name);
                    let signature = match signatures.entry(key) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(new) => new.insert(
                            self.python
                                .signature(function, environment.as_deref(), code, key.0, &work.join(key.0))
                                .await,
                        ),
                    };
                    let given = node
                        .inputs
                        .iter()
                        .map(|input| &*input.name)
                        .chain(function.args.iter().map(|(name, _)| &**name));
                    signature
                        .as_ref()
                        .map_err(Clone::clone)
                        .and_then(|signature| signature.accepts(function, given))
                }
                _ => Ok(()),
            };
            let checked = checked.and_then(|()| check_query(node)).and_then(|()| check_kinds(plan, id));
            if let Err(mut error) = checked {
                self.mask.error(&mut error);
                let traceback = error
                    .details
                    .get(TaskError::TRACEBACK)
                    .map(|text| format!("\n{}", text.to_string().trim_end()));
                problems.entry(error.message + &traceback.unwrap_or_default()).or_insert(node);
            }
        }
        futures_util::future::join_all(servers.into_values().flatten().map(Server::close)).await;
        let lines: Vec<String> = problems
            .iter()
            .take(MOST_SHOWN)
            .map(|(cause, node)| format!("{}: {cause}", node.place))
            .collect();
        if lines.is_empty() { Ok(()) } else { Err(ErrorCode::Setup.because(lines.join("\n"))) }
    }

    /// A computed model is known only when its task runs. `servers` are those that have been started.
    async fn check_prompt<'p>(
        &self,
        plan: &'p Plan,
        id: NodeId,
        root: &Path,
        servers: &mut HashMap<&'p str, Result<Server, TaskError>>,
    ) -> Result<(), TaskError> {
        for model in plan.fixed_models(id) {
            match model? {
                model if model.provider == Provider::Command => check_program(&model, root)?,
                model => wf_connectors::model::check(&model)?,
            }
        }
        let agency = plan.nodes[id].prompt().and_then(|prompt| prompt.agency.as_ref());
        let Some(rights) = agency.map(|agency| &agency.rights) else { return Ok(()) };
        for name in servers_of(rights) {
            let server = match servers.entry(name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(Server::start(self, plan, name, root, &TaskLog::new(self.mask.clone())).await)
                }
            };
            server.as_ref().map_err(Clone::clone)?.granted(rights).map(drop)?;
        }
        Ok(())
    }
}

//! Before a run's first task: every key is there, and every function imports and takes its inputs.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::Path,
};

use wf_proto::{ErrorCode, NodeId, Pool, TaskError};
use wf_workflow::{
    Plan,
    plan::{Node, OnError, Prompt, Step},
};

use crate::Executors;

const MOST_SHOWN: usize = 20;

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
        let mut signatures = HashMap::new();
        // A cause that many tasks share is told once, at the first of them.
        let mut problems: indexmap::IndexMap<String, &Node> = indexmap::IndexMap::new();
        for (id, node) in plan.nodes.iter().enumerate().filter(|(id, node)| {
            pool.is_none_or(|pool| node.pool == *pool)
                && !plan.lineage(*id).any(|outer| finished.contains(&outer))
        }) {
            let checked = match node.step() {
                Some(Step::Prompt(prompt)) => self.check_prompt(plan, prompt, &node.on_error),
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
            if let Err(mut error) = checked {
                self.mask.error(&mut error);
                let traceback =
                    error.details.get("traceback").map(|text| format!("\n{}", text.to_string().trim_end()));
                problems.entry(error.message + &traceback.unwrap_or_default()).or_insert(node);
            }
        }
        let lines: Vec<String> = problems
            .iter()
            .take(MOST_SHOWN)
            .map(|(cause, node)| format!("{}: {cause}", node.place))
            .collect();
        if lines.is_empty() { Ok(()) } else { Err(ErrorCode::Setup.because(lines.join("\n"))) }
    }

    /// A computed model is known only when its task runs.
    fn check_prompt(&self, plan: &Plan, prompt: &Prompt, on_error: &OnError) -> Result<(), TaskError> {
        let modified =
            if let OnError::Modify(modification) = on_error { modification.model.as_ref() } else { None };
        let modified =
            modified.and_then(|model| model.fixed()?.as_str()).map(|name| plan.models.resolve(Some(name)));
        prompt
            .fixed_model(&plan.models)
            .into_iter()
            .chain(modified)
            .try_for_each(|model| self.models.check(model?.provider))
    }
}

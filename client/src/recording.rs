//! From a run that has ended to a test of its workflow.

use wf_proto::{Object, TaskStatus, Value};
use wf_workflow::{
    kinds::traits,
    plan::{CALL, Node, Parser, Route, parent_path},
};

use crate::{Client, Error, Result, Run, TaskView};

/// What the model must have said for the prompt to give `result`.
fn reply_for(node: &Node, result: Value) -> Value {
    match (node.prompt().map(|prompt| (prompt.parser, prompt.output_schema.is_some())), &result) {
        (Some((Parser::Lines, _)), Value::List(lines)) => {
            lines.iter().map(Value::to_string).collect::<Vec<_>>().join("\n").into()
        }
        (Some((Parser::Markdown, _)), _) => result.get("text").cloned().unwrap_or_default(),
        (Some((Parser::Json, _) | (_, true)), Value::Text(_)) => result.to_json().into(),
        _ if node.prompt().is_some_and(|prompt| prompt.route.is_some()) => Value::object(
            result
                .fields()
                .filter(|(name, _)| &***name != Route::OUTCOME)
                .map(|(name, value)| (&**name, value.clone())),
        ),
        _ => result,
    }
}

impl Client {
    /// The keys of a test file but `workflow`, with sensitive values masked. `mocks_all` is for commands and functions too.
    pub async fn record_test(&self, run: Run, mocks_all: bool) -> Result<Vec<(&'static str, Value)>> {
        if !run.state.status.has_ended() {
            return Err(Error::Usage(format!(
                "run {} is {}; a test is made of one that has ended",
                run.id, run.state.status
            )));
        }
        let view = self.view(run).await?;
        let (mut mocks, mut statuses) = (Object::new(), Object::new());
        // An agent's mock is its last reply, so it calls nothing.
        for TaskView { path, node, record } in view.tasks.iter().filter(|task| !task.path.contains(CALL)) {
            let node = &view.plan.nodes[*node];
            if parent_path(path) == Some("")
                && matches!(record.status, TaskStatus::Completed | TaskStatus::Failed | TaskStatus::Skipped)
            {
                statuses
                    .insert(path.as_str().into(), Value::object([("status", record.status.name().into())]));
            }
            // The entry that mirrors a fallback has not run itself.
            let fetches = node.step().is_some() && node.inputs.iter().any(|input| input.has(traits::OUTSIDE));
            let is_wanted = fetches
                || node.prompt().is_some()
                || (mocks_all && matches!(node.kind(), "shell" | "function"));
            if !is_wanted || record.fingerprint == Default::default() {
                continue;
            }
            let mock =
                match (&record.error, record.outputs.as_ref().and_then(|outputs| outputs.field("result"))) {
                    (Some(error), _) => (
                        "error",
                        Value::object([
                            ("code", error.code.name().into()),
                            ("message", error.message.as_str().into()),
                        ]),
                    ),
                    (_, None) => continue,
                    (_, result) if node.prompt().is_some() && !fetches => {
                        ("reply", reply_for(node, view.mask.value(self.unpack(result).await?)))
                    }
                    (_, result) => ("result", view.mask.value(self.unpack(result).await?)),
                };
            mocks.insert(path.as_str().into(), Value::object([mock]));
        }
        let mut parameters =
            self.unpack(Some(&view.run.spec.parameters)).await?.as_object().cloned().unwrap_or_default();
        parameters.retain(|_, value| !value.is_null());
        // The test is a run with another id.
        let id = view.run.id.as_str();
        let outputs =
            view.mask.value(self.outputs(&view.run).await?).as_object().cloned().map(|mut outputs| {
                let reads_id =
                    view.plan.nodes.iter().any(|node| node.reads.start.workflow || node.reads.later.workflow);
                outputs.retain(|_, value| {
                    !(reads_id && value.to_json().contains(&id[id.len().saturating_sub(12)..]))
                });
                Value::from(outputs)
            });
        let expect = [("status", view.run.state.status.name().into())]
            .into_iter()
            .chain(outputs.map(|outputs| ("outputs", outputs)));
        Ok(vec![
            ("params", view.mask.value(parameters.into())),
            ("mocks", mocks.into()),
            ("expect", Value::object(expect.chain([("tasks", statuses.into())]))),
        ])
    }
}

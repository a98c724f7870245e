//! Makes the calls of an agent's turn, and records each with the files that it has changed.

use wf_proto::{
    Call, OutputFile, Packer, TaskError, Value,
    model::{ToolCall, ToolResult},
};
use wf_workflow::plan::Name;

use super::{Conversation, journal::Journal};
use crate::tools::{Toolbox, Use, fit_for_model};

impl Conversation<'_> {
    /// Makes the last turn's open calls in order. Returns those that are tasks, which then run side by side.
    pub(super) async fn make_calls(
        &self,
        journal: &mut Journal<'_>,
        toolbox: &Toolbox<'_>,
        conversation: u64,
        packer: &mut Packer,
    ) -> Result<Vec<Call>, TaskError> {
        let mut pending = Vec::new();
        for (index, number, call) in journal.open_calls() {
            if let Some(said) = self.ended_call(conversation, number) {
                journal.add_result(Some((index, self.result_of(&call, said))), &[]).await?;
            } else if let Some((task, arguments)) =
                Box::pin(self.make_call(journal, toolbox, index, &call)).await?
            {
                pending.push(Call { number, task, arguments: packer.pack(&arguments)? });
            }
        }
        Ok(pending)
    }

    /// Returns the task and its arguments, if the tool is one.
    async fn make_call(
        &self,
        journal: &mut Journal<'_>,
        toolbox: &Toolbox<'_>,
        index: usize,
        call: &ToolCall,
    ) -> Result<Option<(Name, Value)>, TaskError> {
        self.attempt.log.note(&format!(
            "{} {}",
            call.name,
            wf_proto::shorten(&call.arguments.replace('\n', " "), 300)
        ));
        let (is_edit, began) = (toolbox.is_edit(call), self.attempt.now());
        let is_shared = is_edit && self.attempt.worktree().is_none();
        let _alone = if is_shared { Some(self.attempt.worker.editing.lock().await) } else { None };
        let _writing = self.attempt.begin_writing().await?;
        loop {
            let (mut said, mut changed) = match toolbox.use_tool(call).await? {
                Use::Task { task, arguments } => return Ok(Some((task, arguments))),
                Use::Done { said, changed } => (said, changed),
            };
            loop {
                let newer =
                    journal.add_result(Some((index, self.result_of(call, said.clone()))), &changed).await?;
                if newer.is_empty() {
                    self.caller().record_tool(call, journal.turns(), said.is_err(), began);
                    return Ok(None);
                } else if is_edit {
                    break;
                }
                // A command is not run twice, so the model must make that change again.
                changed.retain(|path| newer.iter().all(|file| file.path != *path));
                said =
                    Err(format!("{}; make it again\n{}", conflict(&newer), said.unwrap_or_else(|text| text)));
            }
        }
    }

    /// How the task that was called has ended, if it has.
    fn ended_call(&self, conversation: u64, number: usize) -> Option<Result<String, String>> {
        let is = |holder: &Value, field: &str, wanted: u64| {
            holder.get(field).and_then(Value::as_u64) == Some(wanted)
        };
        let all =
            self.checkpoint.get("ended").filter(|_| is(&self.checkpoint, "conversation", conversation))?;
        let ended = all.as_list()?.iter().find(|ended| is(ended, "number", number as u64))?;
        Some(
            ended
                .get("value")
                .map(Value::to_string)
                .ok_or_else(|| ended.get("error").map(Value::to_string).unwrap_or_default()),
        )
    }

    fn result_of(&self, call: &ToolCall, said: Result<String, String>) -> ToolResult {
        if let Err(cause) = &said {
            self.attempt.log.note(&format!(
                "{} failed: {}",
                call.name,
                wf_proto::shorten(cause.lines().next().unwrap_or_default(), 300)
            ));
        }
        let (is_error, Ok(text) | Err(text)) = (said.is_err(), said);
        ToolResult {
            call_id: call.id.clone(),
            text: fit_for_model(self.attempt.log.mask().text(&text)),
            is_error,
        }
    }
}

pub fn conflict(newer: &[OutputFile]) -> String {
    let each: Vec<String> =
        newer.iter().map(|file| format!("`{}` (by `{}`)", file.path.display(), file.task)).collect();
    format!("meanwhile, another task has changed {}, so the change made here was undone", each.join(", "))
}

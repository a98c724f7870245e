//! An agent's turns and tool results. Each is on disk before the next step starts.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use wf_backend::{Txn, layout};
use wf_proto::{
    FileEvent, Packer, TaskError, Usage,
    model::{Answer, Message, Request, ToolCall, ToolResult},
};

use wf_workflow::plan::Source;

use crate::attempt::{Attempt, stopped};

#[derive(Serialize, Deserialize)]
struct Entry {
    attempt: u32,
    /// Of that attempt's time, so far.
    elapsed: Duration,
    happening: Happening,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Happening {
    /// If they quote files, which the agent may change, the first turn has the system prompt and the question.
    Turn { answer: Answer, opening: Option<(Option<String>, String)> },
    /// For the call at `index` in the last turn.
    Result { index: usize, result: ToolResult },
    /// A program that is the model has changed files.
    Files,
}

pub struct Journal<'a> {
    attempt: &'a Attempt<'a>,
    conversation: u64,
    entries: usize,
    /// With the opening message alone.
    start: Request,
    turns: Vec<(Answer, Vec<Option<ToolResult>>)>,
}

impl<'a> Journal<'a> {
    pub async fn open(
        attempt: &'a Attempt<'a>,
        conversation: u64,
        start: Request,
    ) -> Result<Self, TaskError> {
        let reading = attempt.worker.backend.journal::<Entry>(attempt.run, conversation);
        let mut journal = Self { attempt, conversation, entries: 0, start, turns: Vec::new() };
        for entry in attempt.stop.run_until_cancelled(reading).await.ok_or_else(stopped)?? {
            if entry.attempt == attempt.site.attempt {
                attempt.set_elapsed(entry.elapsed);
            }
            journal.take_in(entry.happening);
        }
        Ok(journal)
    }

    fn take_in(&mut self, happening: Happening) {
        self.entries += 1;
        match happening {
            Happening::Turn { answer, opening } => {
                if let Some((system, asked)) = opening {
                    (self.start.system, self.start.messages) = (system, vec![Message::User(asked)]);
                }
                let results = vec![None; answer.calls.len()];
                self.turns.push((answer, results));
            }
            Happening::Result { index, result } => {
                if let Some(place) = self.turns.last_mut().and_then(|(_, results)| results.get_mut(index)) {
                    *place = Some(result);
                }
            }
            Happening::Files => {}
        }
    }

    pub fn turns(&self) -> usize {
        self.turns.len()
    }

    /// The last turn's calls that have no result, each with its index there and its number in the conversation.
    pub fn open_calls(&self) -> Vec<(usize, usize, ToolCall)> {
        let Some(((answer, results), earlier)) = self.turns.split_last() else { return Vec::new() };
        let before: usize = earlier.iter().map(|(_, results)| results.len()).sum();
        let open = answer.calls.iter().enumerate().filter(|(index, _)| results[*index].is_none());
        open.map(|(index, call)| (index, before + index, call.clone())).collect()
    }

    pub fn next_request(&self) -> Request {
        let mut request = self.start.clone();
        for (answer, results) in &self.turns {
            request.messages.extend([
                Message::Model(answer.clone()),
                Message::Results(results.iter().flatten().cloned().collect()),
            ]);
        }
        request
    }

    pub async fn add_turn(&mut self, answer: Answer, usage: Usage) -> Result<(), TaskError> {
        let (mask, node) = (&self.attempt.worker.executors.mask, self.attempt.node);
        // Nothing of the worker's environment is stored.
        let keeps_opening = node.reads.start.env.is_empty()
            && node.inputs.iter().any(|input| matches!(input.source, Source::File(_)));
        let opening = match (&self.turns[..], &self.start.messages[..]) {
            ([], [Message::User(asked)]) if keeps_opening => {
                Some((self.start.system.as_deref().map(|system| mask.text(system)), mask.text(asked)))
            }
            _ => None,
        };
        self.add(Happening::Turn { answer, opening }, usage, &[]).await
    }

    /// `changed` are the files that the call has written or removed.
    pub async fn add_result(
        &mut self,
        index: usize,
        result: ToolResult,
        changed: &[PathBuf],
    ) -> Result<(), TaskError> {
        self.add(Happening::Result { index, result }, Usage::default(), changed).await
    }

    pub async fn add_files(&mut self, changed: &[PathBuf]) -> Result<(), TaskError> {
        if changed.is_empty() { Ok(()) } else { self.add(Happening::Files, Usage::default(), changed).await }
    }

    async fn add(
        &mut self,
        happening: Happening,
        usage: Usage,
        changed: &[PathBuf],
    ) -> Result<(), TaskError> {
        let Attempt { worker, run, token, claim, place, site, .. } = self.attempt;
        let (mut also, mut packer) = (Txn::default(), Packer::default());
        let files = self.attempt.pack_changed(changed, &mut packer).await?;
        also.add_packed(run, packer);
        files.iter().for_each(|file| also.append(&layout::files(run), &FileEvent::Written(file.clone())));
        let entry = Entry { attempt: site.attempt, elapsed: self.attempt.elapsed(), happening };
        let adding = worker.backend.add_to_journal(
            (run, token, claim),
            (self.conversation, self.entries),
            &entry,
            usage,
            also,
        );
        if self.attempt.briefly_after_stop(adding).await.transpose()? != Some(true) {
            return Err(stopped());
        }
        // Only now, or a task beside this one could lay out the version before over it.
        place.note_written(&files).await;
        self.take_in(entry.happening);
        Ok(())
    }
}

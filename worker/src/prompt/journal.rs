//! An agent's turns and tool results. Each is on disk before the next step starts.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use wf_backend::Txn;
use wf_proto::{
    OutputFile, TaskError, Usage,
    model::{Answer, Message, Request, ToolCall, ToolResult},
};

use wf_workflow::plan::Source;

use crate::attempt::{Attempt, stopped};

#[derive(Serialize, Deserialize)]
struct Entry {
    attempt: u32,
    /// Of that attempt's time, so far.
    elapsed: Duration,
    usage: Usage,
    happening: Happening,
}

#[derive(Clone, Serialize, Deserialize)]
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
    /// By earlier deliveries.
    pub usage: Usage,
}

impl<'a> Journal<'a> {
    pub async fn open(
        attempt: &'a Attempt<'a>,
        conversation: u64,
        start: Request,
    ) -> Result<Self, TaskError> {
        let reading = attempt.worker.backend.journal::<Entry>(attempt.run, conversation);
        let mut journal =
            Self { attempt, conversation, entries: 0, start, turns: Vec::new(), usage: Usage::default() };
        for entry in attempt.stop.run_until_cancelled(reading).await.ok_or_else(stopped)?? {
            if entry.attempt == attempt.site.attempt {
                attempt.set_elapsed(entry.elapsed);
            }
            journal.usage += entry.usage;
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

    pub fn calls(&self) -> Vec<ToolCall> {
        self.turns.iter().flat_map(|(answer, _)| answer.calls.clone()).collect()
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

    pub async fn add_turn(&mut self, answer: Answer, usage: Usage, also: Txn) -> Result<(), TaskError> {
        let (mask, node) = (self.attempt.log.mask(), self.attempt.node);
        // Nothing of the worker's environment is stored.
        let keeps_opening = node.reads.start.env.is_empty()
            && node.inputs.iter().any(|input| matches!(input.source, Source::File(_)));
        let opening = match (&self.turns[..], &self.start.messages[..]) {
            ([], [Message::User(asked)]) if keeps_opening => {
                Some((self.start.system.as_deref().map(|system| mask.text(system)), mask.text(asked)))
            }
            _ => None,
        };
        let turn = Happening::Turn { answer, opening };
        self.try_add(&turn, usage, also).await?.then(|| self.take_in(turn)).ok_or_else(stopped)
    }

    /// Records the result of the call at an index, if there is one, with the files that have `changed`. If other tasks have
    /// meanwhile stored versions of some, nothing is recorded, and those are laid out and returned.
    pub async fn add_result(
        &mut self,
        result: Option<(usize, ToolResult)>,
        changed: &[PathBuf],
    ) -> Result<Vec<OutputFile>, TaskError> {
        let happening =
            result.map_or(Happening::Files, |(index, result)| Happening::Result { index, result });
        let newer =
            self.attempt.share_files(changed, |txn| self.try_add(&happening, Usage::default(), txn)).await?;
        if newer.is_empty() {
            self.take_in(happening);
        }
        Ok(newer)
    }

    async fn try_add(&self, happening: &Happening, usage: Usage, also: Txn) -> Result<bool, TaskError> {
        let Attempt { worker, run, token, claim, site, .. } = self.attempt;
        let entry = Entry {
            attempt: site.attempt,
            elapsed: self.attempt.elapsed(),
            usage,
            happening: happening.clone(),
        };
        let adding = worker.backend.add_to_journal(
            (run, token, claim),
            (self.conversation, self.entries),
            &entry,
            usage,
            also,
        );
        Ok(self.attempt.briefly_after_stop(adding).await.ok_or_else(stopped)??)
    }
}

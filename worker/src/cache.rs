//! Reusing the result of an identical step.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wf_backend::{Lookup, Txn, layout, persist};
use wf_proto::{
    Hash, Outcome, TaskError, Value, codec,
    model::{Answer, Request},
};
use wf_workflow::plan::{
    Name, Step,
    code::{code_digest, module_files, named_code},
};

use crate::{
    attempt::{Attempt, stopped},
    delivery::Yield,
    kinds::{Done, Halt},
};

/// A task that waits for an identical one asks again after a quarter of that one's time so far, within these.
const WAITS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(3));

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// JSON.
    result: String,
    /// A model's reply before it was parsed, and its reasoning.
    said: (Option<String>, String),
    /// The content and mode of each file that the task wrote itself, and has declared.
    files: Vec<Option<(Bytes, u32)>>,
}

impl Entry {
    pub fn of_answer(answer: &Answer) -> Self {
        Self {
            result: serde_json::to_string(answer).unwrap_or_default(),
            said: Default::default(),
            files: Vec::new(),
        }
    }
}

impl Attempt<'_> {
    /// The inner error is a suspension, while another task makes the entry.
    async fn look_up(&self, key: &Hash, age: Duration) -> Result<Result<Option<Entry>, Outcome>, TaskError> {
        let backend = &self.worker.backend;
        let looking = persist(|| backend.look_up::<Entry>(key, age, (self.run, self.site.path)));
        Ok(match self.stop.run_until_cancelled(Box::pin(looking)).await.ok_or_else(stopped)?? {
            Lookup::Hit(entry) => Ok(Some(entry)),
            Lookup::Miss => Ok(None),
            Lookup::Making { run, task, since } => {
                let now = backend.store.now();
                let of_run = if run == *self.run { String::new() } else { format!(" of run {run}") };
                let reason = format!("it waits for the result of `{task}`{of_run}, which does the same");
                Err(Outcome::Suspended {
                    until: now + (now.since(since) / 4).clamp(WAITS.0, WAITS.1),
                    reason,
                })
            }
        })
    }

    pub async fn through_cache(
        &self,
        step: &Step,
        age: Duration,
        checkpoint: Value,
        left: &mut Yield,
    ) -> Result<Outcome, TaskError> {
        let key = self.cache_key(step)?;
        let entry = match self.look_up(&key, age).await? {
            Ok(entry) => entry.filter(|entry| self.restore_collected(&entry.files).is_ok()),
            Err(suspended) => return Ok(suspended),
        };
        // A result that does not give this task's outputs is no use to it.
        let result = entry.as_ref().and_then(|entry| Value::from_json(entry.result.as_bytes()).ok());
        if let Some(completed) = result.and_then(|result| self.complete(result, left).ok()) {
            self.log.note("the result is from the cache");
            left.is_cached = true;
            let said = &mut *self.said();
            (said.text, said.thinking) = entry.map(|entry| entry.said).unwrap_or_default();
            return Ok(completed);
        }
        let outcome = self.execute(step, checkpoint, left).await?;
        let entry = left.result.as_ref().zip(self.read_collected());
        let (said, mask) = (self.said(), self.log.mask());
        let said = (said.text.as_deref().map(|text| mask.text(text)), mask.text(&said.thinking));
        left.for_cache = entry.map(|(result, files)| (key, Entry { result: result.to_json(), said, files }));
        Ok(outcome)
    }

    /// Of the tasks that need the same thing, one at a time does `work`, which first looks whether another has made it.
    pub async fn in_turn<T>(&self, thing: &impl Serialize, work: impl Future<Output = Done<T>>) -> Done<T> {
        let key = Hash::of(&codec::encode(&("in turn", thing)));
        self.look_up(&key, Duration::ZERO).await??;
        let done = work.await;
        if !matches!(done, Err(Halt::Ends(_))) {
            let mut end = Txn { lazy: true, ..Txn::default() };
            end.delete(&layout::cache(), key.as_str());
            self.stored(|| self.worker.backend.store.commit(end.clone())).await?;
        }
        done
    }

    /// No key could cover all that an agent's tools read, so its turns are cached one by one, and its tools run anew.
    /// Returns the turn's key, if it is cached at all, and the answer that is stored under it.
    pub async fn cached_answer(
        &self,
        request: &Request,
    ) -> Result<Result<(Option<Hash>, Option<Answer>), Outcome>, TaskError> {
        // A program that is the model makes its changes by itself.
        let is_replayable = self.worktree().is_none() || request.model.command.is_empty();
        let Some(age) = self.plan.cache_age(self.delivery.node).filter(|_| is_replayable) else {
            return Ok(Ok((None, None)));
        };
        let key = Hash::of(&codec::encode(&("turn", self.spell_out(request))));
        Ok(self.look_up(&key, age).await?.map(|entry| {
            // One that its outputs could not use is asked for again.
            let entry = entry.filter(|_| !self.delivery.is_retry);
            (Some(key), entry.and_then(|entry| serde_json::from_str(&entry.result).ok()))
        }))
    }

    /// With the server that it goes to, or the project and code of the program.
    fn spell_out(&self, request: &Request) -> Bytes {
        let Request { model, system, messages, tools, temperature, max_tokens, schema, extras, .. } = request;
        let (root, server) =
            (&self.place.work, model.command.is_empty().then(|| wf_connectors::model::server_of(model)));
        let program = server
            .is_none()
            .then(|| (self.plan.cache_scope, named_code(model.command.iter().map(String::as_str), root)));
        codec::encode(&(
            model.identity(),
            server,
            program,
            system,
            messages,
            tools,
            temperature,
            max_tokens,
            schema,
            extras,
        ))
    }

    /// A digest of the rendered request, or of the rendered command or call with its code and inputs.
    fn cache_key(&self, step: &Step) -> Result<Hash, TaskError> {
        let (id, root, inputs) = (self.delivery.node, self.context.root(), self.context.inputs());
        let requirements = self.environment.as_ref().and_then(|environment| environment.folder.file_name());
        let place =
            (self.plan.cache_scope, self.plan.folder(id), requirements.map(|name| name.to_string_lossy()));
        let what = match step {
            Step::Inputs => Bytes::new(),
            Step::Prompt(prompt) => {
                // A modification is one more way to get the task's result.
                let question = self.plan.question(id, prompt, &self.context, false)?;
                codec::encode(&(self.spell_out(&question.request), prompt.parser))
            }
            Step::Shell(shell) => {
                let (script, settings) = (shell.command.script(&root)?, self.shell_settings(shell)?);
                let words = script.variables.iter().map(|(_, value)| value.as_str());
                let words =
                    script.code.split(|c: char| c.is_whitespace() || ";|&<>()\"'`=".contains(c)).chain(words);
                let code = named_code(words, &self.site.folder.join(&settings.working_dir));
                codec::encode(&(place, (script.code, script.variables), settings, shell.parser, inputs, code))
            }
            Step::Function(function) => {
                let arguments = function.args.iter().map(|(name, value)| Ok((name, value.required(&root)?)));
                let arguments: Vec<(&Name, Value)> = arguments.collect::<Result<_, TaskError>>()?;
                let bases = [&*self.place.code.join(self.plan.folder(id)), &self.place.code];
                // A warm process may still run the code that was there at submit.
                let code =
                    (code_digest(module_files(&function.module, &bases), &bases), self.node.fingerprint.1);
                codec::encode(&(place, &function.module, &function.name, arguments, inputs, code))
            }
        };
        Ok(Hash::of(&codec::encode(&(self.node.kind(), what, self.collected_names()))))
    }
}

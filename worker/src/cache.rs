//! Reusing the result of an identical step.

use std::{
    collections::BTreeSet,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use bytes::Bytes;
use regex::Regex;
use serde::{Deserialize, Serialize};
use wf_backend::{Lookup, persist};
use wf_proto::{Hash, Outcome, TaskError, Value, codec, model::Request};
use wf_workflow::plan::{Name, Step, module_files};

use crate::{
    attempt::{Attempt, stopped},
    delivery::Yield,
};

/// A task that waits for an identical one asks again after a quarter of that one's time so far, within these.
const WAITS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(3));
const CODE_EXTENSIONS: [&str; 13] =
    ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "R", "awk", "jq", "sql"];

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// JSON.
    result: String,
    /// The content and mode of each file that the task wrote itself, and has declared.
    files: Vec<Option<(Bytes, u32)>>,
}

impl Attempt<'_> {
    pub async fn through_cache(
        &self,
        step: &Step,
        age: Duration,
        checkpoint: Value,
        left: &mut Yield,
    ) -> Result<Outcome, TaskError> {
        let (key, backend) = (self.cache_key(step)?, &self.worker.backend);
        let looking = persist(|| backend.look_up::<Entry>(&key, age, (self.run, self.site.path)));
        match self.stop.run_until_cancelled(looking).await.ok_or_else(stopped)?? {
            Lookup::Making { run, task, since } => {
                let now = backend.store.now();
                let of_run = if run == *self.run { String::new() } else { format!(" of run {run}") };
                let reason = format!("it waits for the result of `{task}`{of_run}, which does the same");
                return Ok(Outcome::Suspended {
                    until: now + (now.since(since) / 4).clamp(WAITS.0, WAITS.1),
                    reason,
                });
            }
            // A result that does not give this task's outputs is no use to it.
            Lookup::Hit(entry) => {
                let result = self
                    .files
                    .restore_collected(&entry.files)
                    .ok()
                    .and(Value::from_json(entry.result.as_bytes()).ok());
                if let Some(completed) = result.and_then(|result| self.complete(result, left).ok()) {
                    self.log.note("the result is from the cache");
                    left.is_cached = true;
                    return Ok(completed);
                }
            }
            Lookup::Miss => {}
        }
        let outcome = self.execute(step, checkpoint, left).await?;
        let entry = left.result.as_ref().zip(self.files.read_collected());
        left.for_cache = entry.map(|(result, files)| (key, Entry { result: result.to_json(), files }));
        Ok(outcome)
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
                let Request { model, system, messages, temperature, max_tokens, schema, .. } =
                    &question.request;
                let server = model.command.is_empty().then(|| wf_connectors::model::server_of(model));
                let tools: Vec<_> =
                    self.node.calls.iter().map(|&task| self.plan.nodes[task].fingerprint).collect();
                let local = (question.agency.is_some() || server.is_none()).then_some((
                    &place,
                    &question.agency,
                    tools,
                    inputs,
                ));
                codec::encode(&(
                    (model.identity(), server),
                    system,
                    messages,
                    temperature,
                    max_tokens,
                    schema,
                    prompt.parser,
                    local,
                ))
            }
            Step::Shell(shell) => {
                let (script, settings) = (shell.command.script(&root)?, self.shell_settings(shell)?);
                let words = script.variables.iter().map(|(_, value)| value.as_str());
                let words =
                    script.code.split(|c: char| c.is_whitespace() || ";|&<>()\"'`=".contains(c)).chain(words);
                let folder = self.site.folder.join(&settings.working_dir);
                let code = code_digest(
                    words.map(|word| folder.join(word)).filter(|file| is_code(file)).collect(),
                    &[&folder],
                );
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
        Ok(Hash::of(&codec::encode(&(self.node.kind(), what, self.files.collected_names()))))
    }
}

/// Other files that a command names may be its own output.
fn is_code(file: &Path) -> bool {
    let has_extension =
        file.extension().is_some_and(|extension| CODE_EXTENSIONS.iter().any(|known| extension == *known));
    file.metadata()
        .is_ok_and(|about| about.is_file() && (has_extension || about.permissions().mode() & 0o100 != 0))
}

/// Of `files`, and of the modules under `bases` that the Python files among them import, directly or not.
fn code_digest(mut files: Vec<PathBuf>, bases: &[&Path]) -> Vec<u64> {
    let (mut seen, mut digests) = (BTreeSet::new(), Vec::new());
    while let Some(file) = files.pop() {
        let Some(bytes) = seen.insert(file.clone()).then(|| std::fs::read(&file).ok()).flatten() else {
            continue;
        };
        digests.push(Hash::short(&bytes));
        if file.extension().is_some_and(|extension| extension == "py") {
            files.extend(imported_files(&String::from_utf8_lossy(&bytes), &file, bases));
        }
    }
    digests
}

/// More than are there: any name that is imported may be a module, and so may each package around it.
fn imported_files(source: &str, file: &Path, bases: &[&Path]) -> Vec<PathBuf> {
    static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]+(\([^)]*\)|(?:\\\r?\n|[^\n;#])+)").expect("the pattern is a constant")
    });
    let mut files = Vec::new();
    for found in IMPORT.captures_iter(source) {
        let [dots, package, names] = [1, 2, 3].map(|group| found.get(group).map_or("", |text| text.as_str()));
        let beside = file.ancestors().nth(dots.len().max(1));
        let bases: Vec<&Path> =
            beside.into_iter().chain(bases.iter().copied().filter(|_| dots.is_empty())).collect();
        for name in
            names.split(|c: char| !c.is_alphanumeric() && !"_.*".contains(c)).filter(|name| !name.is_empty())
        {
            let module = format!("{package}.{name}.");
            let module = module.trim_start_matches('.');
            files.extend(module.match_indices('.').flat_map(|(end, _)| module_files(&module[..end], &bases)));
        }
    }
    files
}

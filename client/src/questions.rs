//! What a run's tasks ask people, and giving them answers and signals.

use std::{collections::BTreeMap, path::Path};

use wf_backend::{Guard, Txn, layout, memory::AuditRecord};
use wf_proto::{Command, Packer, RunId, Value, codec, limits};
use wf_workflow::{
    kinds::{Given, InputKind, Inquiry, Kind, OutputKind, Reply},
    read_bytes,
};

use crate::{Client, Error, Result, Run};

/// What a person says.
pub struct Answer {
    /// A boolean for a decision, or else a list of words.
    pub value: Value,
    pub by: String,
    pub comment: Option<String>,
    /// The names and bytes of files that came with it. With `None`, its words name files of this machine.
    pub files: Option<Vec<(String, Vec<u8>)>>,
}

pub fn question_json(inquiry: &Inquiry) -> Value {
    let own = [
        ("task", inquiry.task.as_str().into()),
        ("name", inquiry.name.as_str().into()),
        ("type", inquiry.kind.name().into()),
        ("is_sensitive", inquiry.is_sensitive.into()),
        ("asked_at", inquiry.asked_at.to_string().into()),
        ("deadline", inquiry.deadline.map(|deadline| deadline.to_string()).into()),
    ];
    Value::object(
        own.into_iter().chain(inquiry.given.0.fields().map(|(name, value)| (&**name, value.clone()))),
    )
}

/// The files that `words` name.
fn read_files(words: &Value) -> Result<Vec<(String, Vec<u8>)>, String> {
    let words = words.items().iter().map(Value::to_string).filter(|word| !word.trim().is_empty());
    let read = |word: String| {
        let path = word.strip_prefix('@').unwrap_or(&word);
        let bytes = read_bytes(Path::new(path), &limits::VALUE_BYTES);
        Ok((path.to_owned(), bytes.map_err(|cause| format!("cannot read {path}: {cause}"))?))
    };
    words.map(read).collect()
}

/// As an answer. Of a path, only the last part counts.
fn upload(files: Vec<(String, Vec<u8>)>, packer: &mut Packer) -> Result<Value, String> {
    let each = files.into_iter().map(|(path, bytes)| {
        let name = Path::new(&path).file_name().and_then(|name| name.to_str());
        let name = name.filter(|name| name.len() < 256 && !name.contains('\0'));
        let media_type = mime_guess::from_path(&path).first_raw().unwrap_or("application/octet-stream");
        Ok(Value::object([
            ("name", name.ok_or_else(|| format!("`{path}` cannot be the name of a file"))?.into()),
            ("media_type", media_type.into()),
            ("size", bytes.len().into()),
            ("chunks", packer.pack_file(&bytes).iter().map(|hash| Value::from(hash.as_str())).collect()),
        ]))
    });
    each.collect()
}

impl Client {
    async fn inquiries(&self, run: &Run) -> Result<BTreeMap<String, Inquiry>> {
        Ok(self.backend.store.table(&layout::questions(&run.id)).await?)
    }

    /// Those that can be answered now, oldest first.
    pub async fn open_questions(&self, run: &Run) -> Result<Vec<Inquiry>> {
        let mut open: Vec<Inquiry> = self.inquiries(run).await?.into_values().collect();
        open.retain(|inquiry| {
            inquiry.reply.is_none()
                && !self.backend.is_past(inquiry.deadline)
                && !run.state.status.has_ended()
        });
        if !open.is_empty() {
            let records = self
                .backend
                .some_tasks(&run.id, open.iter().map(|inquiry| inquiry.task.clone()).collect())
                .await?;
            open.retain(|inquiry| {
                records.get(&inquiry.task).is_some_and(|record| !record.status.has_ended())
            });
        }
        open.sort_by_key(|inquiry| inquiry.asked_at);
        Ok(open)
    }

    /// The same, with sensitive values masked.
    pub async fn shown_questions(&self, run: &Run) -> Result<Vec<Inquiry>> {
        let (open, mask) = (self.open_questions(run).await?, self.backend.mask(&run.id).await?);
        Ok(open
            .into_iter()
            .map(|inquiry| Inquiry { given: Given(mask.value(inquiry.given.0.clone())), ..inquiry })
            .collect())
    }

    /// The question that an answer for `task` is meant for: the open one, or the first that the task is yet to ask.
    pub async fn question_of(&self, run: &Run, task: Option<&str>, is_decision: bool) -> Result<Inquiry> {
        let (open, refuse) = (self.open_questions(run).await?, |cause: String| Err(Error::Usage(cause)));
        let closed = |cause: String| Err(Error::Conflict(cause));
        let plan = self.plans.get(&run.spec.plan).await?;
        let path = &match (task, &open[..]) {
            (Some(name), _) => self.path_named(run, &plan, name).await?,
            (None, [only]) => return Ok(only.clone()),
            (None, []) => return closed(format!("run {} asks nothing now", run.id)),
            (None, [first, ..]) => {
                return refuse(format!("{} tasks ask; name one, such as `{}`", open.len(), first.task));
            }
        };
        if let Some(asked) = open.into_iter().find(|inquiry| inquiry.task == *path) {
            return Ok(asked);
        }
        let earlier = self
            .inquiries(run)
            .await?
            .into_values()
            .filter(|inquiry| inquiry.task == *path)
            .max_by_key(|inquiry| inquiry.asked_at);
        let records = self.backend.tasks(&run.id).await?;
        match (earlier, records.get(path).map(|record| record.status)) {
            (Some(Inquiry { reply: Some(Reply { by: Some(by), at, .. }), .. }), _) => {
                return closed(format!("`{path}` was answered already, by {by} at {at}"));
            }
            (Some(Inquiry { deadline: Some(deadline), .. }), _) if self.backend.is_past(Some(deadline)) => {
                return closed(format!("the question of `{path}` expired at {deadline}"));
            }
            _ if run.state.status.has_ended() => {
                return closed(format!("run {} is {}; resume it first", run.id, run.state.status));
            }
            (_, Some(status)) if status.has_ended() => {
                return closed(format!("`{path}` is {status}, and asks nothing"));
            }
            _ => {}
        }
        let node =
            plan.locate(path, &records).and_then(|mut chain| chain.pop()).map(|(_, node)| &plan.nodes[node]);
        let inputs = node
            .iter()
            .flat_map(|node| &node.inputs)
            .filter_map(|input| Some((&input.name, input.kind()?.kind)));
        let outputs = node
            .iter()
            .flat_map(|node| node.outputs_of_kind(OutputKind::ApprovalRequest))
            .map(|(output, _)| (&output.name, InputKind::UserApproval));
        let is_meant = |kind: InputKind| {
            kind.waits() && kind != InputKind::Webhook && (kind == InputKind::UserApproval) == is_decision
        };
        let Some((name, kind)) = inputs.chain(outputs).find(|(_, kind)| is_meant(*kind)) else {
            return refuse(format!(
                "`{path}` asks for no {}; `wf status {}` shows what waits",
                if is_decision { "approval" } else { "answer" },
                run.id
            ));
        };
        let (task, name, asked_at) = (path.clone(), name.to_string(), self.backend.store.now());
        Ok(Inquiry {
            task,
            name,
            kind,
            serial: None,
            given: Given::default(),
            is_optional: false,
            is_sensitive: false,
            default: Value::Null,
            asked_at,
            deadline: None,
            reply: None,
        })
    }

    /// Records the answer, unless another was first. Returns the id of the command that wakes the task.
    pub async fn answer(
        &self,
        run: &Run,
        inquiry: &Inquiry,
        Answer { value, by, comment, files }: Answer,
    ) -> Result<String> {
        let (table, key, mut packer) =
            (layout::questions(&run.id), Inquiry::key(&inquiry.task, &inquiry.name), Packer::default());
        let refuse = |cause: String| Error::Usage(format!("`{}`: {cause}", inquiry.task));
        let given = if inquiry.kind == InputKind::UserFile && value.as_list().is_some() {
            files
                .map_or_else(|| read_files(&value), Ok)
                .and_then(|files| upload(files, &mut packer))
                .map_err(refuse)?
        } else {
            value.clone()
        };
        // One that comes before its question is checked when that is asked.
        let accepted =
            if inquiry.serial.is_some() { inquiry.accept(&given, &by).map_err(refuse)? } else { given };
        let (id, at) = (RunId::random().to_string(), self.backend.store.now());
        let action = match value {
            Value::Bool(true) => "approve",
            Value::Bool(false) => "reject",
            _ => "answer",
        };
        let fields = [
            ("action", action.into()),
            ("actor", by.as_str().into()),
            ("resource", inquiry.name.as_str().into()),
            ("justification", comment.clone().into()),
        ];
        let mut txn = self.backend.for_served(run.spec.is_served).sending(
            &run.id,
            &id,
            Command::Answered(inquiry.task.clone()),
        );
        txn.guards.push(Guard::unchanged(&table, &key, inquiry.serial.map(|_| codec::encode(inquiry))));
        txn.put(
            &table,
            key,
            &Inquiry { reply: Some(Reply { value: accepted, by: Some(by), at, comment }), ..inquiry.clone() },
        );
        txn.audit(&AuditRecord {
            at,
            expires_at: None,
            run: run.id.clone(),
            task: inquiry.task.clone(),
            fields: Value::object(fields),
        });
        txn.add_packed(&run.id, packer);
        let is_first = self.backend.store.commit(txn).await?
            || self
                .backend
                .store
                .get::<bool>(&layout::run(&run.id), &layout::command_key(&id))
                .await?
                .is_some();
        is_first.then_some(id).ok_or_else(|| {
            let cause = "its question has just been asked, answered or given up; `wf status` shows which";
            Error::Conflict(format!("`{}`: {cause}", inquiry.task))
        })
    }

    /// Returns the id of the command that wakes those who wait for it.
    pub async fn signal(&self, run: &Run, name: &str, payload: &Value) -> Result<String> {
        if run.state.status == wf_proto::RunStatus::Completed {
            return Err(Error::Conflict(format!("run {} has completed, and takes no more signals", run.id)));
        }
        let id = RunId::random().to_string();
        check_signal(&*self.plans.get(&run.spec.plan).await?, name)?;
        self.backend
            .store
            .commit(self.backend.for_served(run.spec.is_served).signalling(&run.id, &id, name, payload))
            .await?;
        Ok(id)
    }

    /// For a run that is about to be submitted.
    pub async fn signal_ahead(&self, run: &RunId, signals: &[(String, Value)]) -> Result<()> {
        let mut txn = Txn::default();
        signals.iter().for_each(|(name, payload)| txn.put(&layout::signals(run), name, payload));
        if !signals.is_empty() {
            self.backend.store.commit(txn).await?;
        }
        Ok(())
    }
}

/// A signal that no task takes is surely misspelled.
pub fn check_signal(plan: &wf_workflow::Plan, name: &str) -> Result<()> {
    let taken = plan.nodes.iter().flat_map(wf_workflow::plan::Node::signals);
    match taken.collect::<Option<std::collections::BTreeSet<String>>>() {
        Some(known) if known.is_empty() => {
            Err(Error::Usage(format!("{} takes no signal; a `webhook` input would", plan.name())))
        }
        Some(known) if !known.contains(name) => Err(Error::Usage(format!(
            "{} takes no signal `{name}`, only `{}`",
            plan.name(),
            Vec::from_iter(known).join("`, `")
        ))),
        _ => Ok(()),
    }
}

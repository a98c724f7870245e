//! Questions to people, and waits for signals. A task that waits ends its delivery, and the answer wakes it.

use base64::{Engine, prelude::BASE64_STANDARD};
use wf_backend::{Guard, Txn, files::write_whole, layout};
use wf_proto::{ErrorCode, Hash, Outcome, Pause, Timestamp, Value, codec, first_line, format_duration};
use wf_workflow::kinds::{Given, InputKind, Inquiry, Reply};

use super::{Done, as_text, digest, inputs::Fetch, outputs::Parcel};
use crate::attempt::Attempt;

/// The value of a `user_approval`, or the end of its task.
pub fn verdict(Reply { value, by, at, comment }: Reply) -> Done {
    let reason = match (&value, &by) {
        (Value::Bool(true), _) => {
            let fields = [
                ("approved", value),
                ("approver", by.into()),
                ("timestamp", at.to_string().into()),
                ("comment", comment.into()),
            ];
            return Ok(Value::object(fields));
        }
        (_, Some(by)) => format!(
            "{by} has rejected it{}",
            comment.map(|comment| format!(": {comment}")).unwrap_or_default()
        ),
        (_, None) => "its approval has expired".to_owned(),
    };
    Err(Outcome::Skipped { reason }.into())
}

impl Attempt<'_> {
    fn inquiry(&self, name: &str, kind: InputKind, given: &Given) -> Inquiry {
        let given = self.masked(given);
        Inquiry {
            task: self.site.path.into(),
            name: name.into(),
            kind,
            serial: Some(Hash::short(&codec::encode(&(self.site.idempotency_key(), &given)))),
            deadline: given
                .time("deadline")
                .or(given.duration("timeout").map(|timeout| self.now() + timeout)),
            given,
            is_optional: false,
            is_sensitive: false,
            default: Value::Null,
            asked_at: self.now(),
            reply: None,
        }
    }

    /// The reply, and the question's deadline.
    async fn ask(&self, new: Inquiry) -> Done<(Reply, Option<Timestamp>)> {
        let (table, key) = (layout::questions(self.run), Inquiry::key(&new.task, &new.name));
        loop {
            let bytes = self
                .stored(|| self.worker.backend.store.get_all(&table, vec![key.clone()]))
                .await?
                .pop()
                .flatten();
            let stored: Option<Inquiry> = bytes.as_deref().and_then(|bytes| codec::decode(bytes).ok());
            let mut txn = Txn::guarded([Guard::unchanged(&table, &key, bytes)]);
            let next = match stored {
                Some(Inquiry { serial, reply: Some(reply), deadline, .. }) if serial == new.serial => {
                    return Ok((reply, deadline));
                }
                Some(open) if open.serial == new.serial && self.worker.backend.is_past(open.deadline) => {
                    let fields = [
                        ("action", "expire".into()),
                        ("actor", "wf".into()),
                        ("resource", new.name.as_str().into()),
                    ];
                    self.add_audit(&mut txn, Value::object(fields), None);
                    Inquiry {
                        reply: Some(Reply { value: Value::Null, by: None, at: self.now(), comment: None }),
                        ..open
                    }
                }
                Some(open) if open.serial == new.serial => return self.wait_for(open).await,
                earlier => {
                    // What a person is shown must be what the task then uses.
                    self.pin().await?;
                    let early =
                        earlier.filter(|earlier| earlier.serial.is_none()).and_then(|earlier| earlier.reply);
                    let accept = |reply: Reply| match new
                        .accept(&reply.value, reply.by.as_deref().unwrap_or_default())
                    {
                        Ok(value) => Some(Reply { value, ..reply }),
                        Err(cause) => {
                            self.log.note(&format!("the answer that was given ahead does not do: {cause}"));
                            None
                        }
                    };
                    Inquiry { reply: early.and_then(accept), ..new.clone() }
                }
            };
            txn.put(&table, &key, &next);
            self.keep(txn).await?;
        }
    }

    async fn wait_for<T>(&self, inquiry: Inquiry) -> Done<T> {
        let (run, task) = (self.run, &inquiry.task);
        let how = format!(
            "{}\nTo decide: wf approve {run} '{task}', or wf reject {run} '{task}'",
            inquiry.message()
        );
        let mask = self.sensitive_mask(&[]).await?;
        for (index, notice) in inquiry.given.records("notify").iter().enumerate() {
            self.notify(
                &digest(&(inquiry.serial, &inquiry.name, index)),
                &Given(mask.value(notice.0.clone())),
                &mask.text(&how),
            )
            .await?;
        }
        let wanted = if inquiry.kind == InputKind::UserApproval { "an approval" } else { "an answer" };
        let reason = format!("it waits for {wanted}: {}", first_line(inquiry.message()));
        Err(Outcome::Asked { deadline: inquiry.deadline, pause: Pause::Person, reason }.into())
    }

    pub(super) async fn answer(&self, Fetch { input, used, given, .. }: &Fetch<'_>) -> Done {
        let inquiry = Inquiry {
            is_optional: input.optional,
            is_sensitive: input.sensitive,
            default: input.default.clone(),
            ..self.inquiry(&input.name, used.kind, given)
        };
        match (self.ask(inquiry.clone()).await?.0, inquiry.usual_answer()) {
            (Reply { by: None, .. }, Value::Null) if !input.optional => {
                // So that another attempt asks again.
                let mut txn = Txn::default();
                txn.delete(&layout::questions(self.run), Inquiry::key(self.site.path, &input.name));
                self.keep(txn).await?;
                let waited = format_duration(given.duration("timeout").unwrap_or_default());
                Err(ErrorCode::Timeout
                    .because(format!("nobody has answered within {waited}; a `default` would stand in"))
                    .into())
            }
            (Reply { by: None, .. }, usual) => Ok(usual),
            (Reply { value, .. }, _) if used.kind == InputKind::UserFile && value != input.default => {
                let mut files = Vec::new();
                for file in value.items() {
                    files.push(self.uploaded(file).await?);
                }
                Ok(if given.flag("multiple", false) { files.into() } else { files.pop().into() })
            }
            (Reply { value, .. }, _) => Ok(value),
        }
    }

    async fn uploaded(&self, file: &Value) -> Done {
        let chunks: Vec<Hash> =
            file.at("chunks").items().iter().filter_map(Value::as_str).map(Hash::from).collect();
        let (bytes, name) = (self.worker.backend.values.joined(&chunks).await?, file.at("name").to_string());
        // Its folder goes with the delivery.
        let folder = tempfile::tempdir().and_then(|folder| {
            let path = folder.path().join(std::path::Path::new(&name).file_name().unwrap_or("file".as_ref()));
            write_whole(&path, &bytes, None).map(|()| (folder, path))
        });
        let (folder, path) = folder
            .map_err(|error| ErrorCode::Execution.because(format!("cannot lay out {name}: {error}")))?;
        self.pending().uploads.push(folder);
        let (text, about) = (as_text(&bytes).ok(), ["name", "media_type", "size"]);
        let data = text.is_none().then(|| BASE64_STANDARD.encode(&bytes));
        let more =
            [("path", path.display().to_string().into()), ("content", text.into()), ("data", data.into())];
        Ok(Value::object(about.map(|field| (field, file.at(field).clone())).into_iter().chain(more)))
    }

    pub(super) async fn approval(&self, Fetch { input, used, given, .. }: &Fetch<'_>) -> Done {
        verdict(self.ask(self.inquiry(&input.name, used.kind, given)).await?.0)
    }

    pub(super) async fn approval_request(&self, parcel: &Parcel<'_>) -> Done {
        let Parcel { output, given, .. } = parcel;
        let usual = [
            ("message", format!("Approve the result of `{}`?", self.site.path).into()),
            ("context", parcel.value.clone()),
        ];
        let asked = Given(Value::object(
            usual.into_iter().chain(given.0.fields().map(|(name, value)| (&**name, value.clone()))),
        ));
        let (Reply { value, by, at, comment }, deadline) =
            self.ask(self.inquiry(&output.name, InputKind::UserApproval, &asked)).await?;
        let status = match value {
            Value::Bool(true) => "approved",
            Value::Bool(false) => "rejected",
            _ => "expired",
        };
        let response = [
            ("decision", status.into()),
            ("approver", by.into()),
            ("timestamp", at.to_string().into()),
            ("comment", comment.into()),
        ];
        Ok(Value::object([
            ("request_id", given.maybe("request_id").map_or_else(|| parcel.id(self), str::to_owned).into()),
            ("approvers", super::texts(given.texts("approvers"))),
            ("deadline", deadline.map(|deadline| deadline.to_string()).into()),
            ("status", status.into()),
            ("response", Value::object(response)),
        ]))
    }

    /// `webhook`
    pub(super) async fn await_signal(&self, Fetch { input, used, given, key, .. }: &Fetch<'_>) -> Done {
        let (table, name) = (layout::signals(self.run), given.maybe("event_type").unwrap_or(&input.name));
        if let Some(payload) = self.stored(|| self.worker.backend.store.get::<Value>(&table, name)).await? {
            return super::web::extract(payload, used.pointer("payload_path"));
        }
        let deadline = match given.duration("timeout") {
            Some(timeout) => {
                let deadline = self
                    .recall(key)
                    .await?
                    .and_then(|at| at.to_string().parse().ok())
                    .unwrap_or(self.now() + timeout);
                self.note(key, &deadline.to_string().into(), false).await?;
                Some(deadline)
            }
            None => input.optional.then(Timestamp::default),
        };
        match self.worker.backend.is_past(deadline) {
            true if input.optional => Ok(Value::Null),
            true => {
                Err(ErrorCode::Timeout.because(format!("the signal `{name}` has not come in time")).into())
            }
            false => Err(Outcome::Asked {
                deadline,
                pause: Pause::Signal,
                reason: format!("it waits for the signal `{name}`"),
            }
            .into()),
        }
    }
}

//! `wf audit`, `wf events` and `wf forget`

use wf_backend::{Cursor, Txn, layout, memory::Memory};
use wf_client::{Client, Error, Result};
use wf_proto::Value;
use wf_workflow::plan::path_matches;

use super::Invocation;
use crate::{
    args::{Remembered, TrailArgs},
    exit::Exit,
    terminal::{self, count, one_line, say},
};

pub async fn audit(invocation: &Invocation, args: &TrailArgs) -> Result<Exit> {
    let read = async |client: &Client| {
        let records = client.backend.audit_trail().await?.into_iter().map(|record| {
            let own = [
                ("timestamp", record.at.to_string().into()),
                ("run_id", record.run.as_str().into()),
                ("task", record.task.into()),
            ];
            Value::object(
                own.into_iter().chain(record.fields.fields().map(|(name, value)| (&**name, value.clone()))),
            )
        });
        Ok(records.collect())
    };
    list(
        invocation,
        args,
        &["timestamp", "run_id", "task", "action", "actor", "resource", "justification"],
        read,
    )
    .await
}

pub async fn events(invocation: &Invocation, args: &TrailArgs) -> Result<Exit> {
    let read = async |client: &Client| {
        Ok(client.backend.store.read_on(&layout::emitted(), &mut Cursor::default()).await?)
    };
    list(invocation, args, &["timestamp", "run_id", "task", "event_type", "payload"], read).await
}

/// Oldest first.
async fn list(
    invocation: &Invocation,
    args: &TrailArgs,
    columns: &[&str],
    read: impl AsyncFn(&Client) -> Result<Vec<Value>>,
) -> Result<Exit> {
    let mut rows = Vec::new();
    if let Some(client) = invocation.open(&invocation.settings()?).await? {
        rows = read(&client).await?;
        let is_of = |row: &Value, id: &str| row.at("run_id").as_str() == Some(id);
        // A run that has been pruned is still found by its whole id.
        if let Some(name) = &args.run {
            let id = if rows.iter().any(|row| is_of(row, name)) {
                name.clone()
            } else {
                client.find(name).await?.id.to_string()
            };
            rows.retain(|row| is_of(row, &id));
        }
    }
    rows.drain(..rows.len().saturating_sub(args.limit.unwrap_or(usize::MAX)));
    let cell = |value: &Value| if value.is_null() { String::new() } else { one_line(&value.to_string(), 60) };
    let header: Vec<String> =
        columns.iter().map(|name| name.trim_end_matches("_id").replace('_', " ").to_uppercase()).collect();
    if args.format.json {
        terminal::print_json(&rows.into())?;
    } else if rows.is_empty() {
        say("There are none");
    } else {
        let lines = rows.iter().map(|row| columns.iter().map(|name| cell(row.at(name))).collect());
        terminal::print(terminal::headed_table(&Vec::from_iter(header.iter().map(String::as_str)), lines))?;
    }
    Ok(Exit::Done)
}

pub async fn forget(invocation: &Invocation, memory: Remembered) -> Result<Exit> {
    let nothing = |what: &str, name: &str| Error::Usage(format!("there is no {what} `{name}`"));
    let client = invocation
        .open(&invocation.settings()?)
        .await?
        .ok_or_else(|| Error::Usage("nothing has run here yet".into()))?;
    let (backend, mut txn) = (&client.backend, Txn::default());
    let (what, name, memory) = match &memory {
        Remembered::Cache { key, tag } => {
            let removed = backend.forget_entries(|own, entry| {
                key.iter().any(|key| path_matches(key, own)) || tag.iter().any(|tag| entry.tags.contains(tag))
            });
            say(format_args!("Removed {}", count(removed.await?, "cached value")));
            return Ok(Exit::Done);
        }
        Remembered::Vectors { store } => {
            backend
                .forget_vectors(store)
                .await?
                .then_some(())
                .ok_or_else(|| nothing("vector store", store))?;
            say(format_args!("Removed the vector store `{store}`"));
            return Ok(Exit::Done);
        }
        Remembered::Scratchpad { key } => ("global scratchpad key", key, Memory::scratchpad(None, "", key)),
        Remembered::Conversation { key } => ("conversation", key, Memory::conversation(None, key)),
    };
    memory.read(backend).await?.ok_or_else(|| nothing(what, name))?;
    txn.forget(&memory);
    backend.store.commit(txn).await?;
    say(format_args!("Removed the {what} `{name}`"));
    Ok(Exit::Done)
}

//! `wf prune`

use std::time::Duration;

use wf_backend::Pruned;
use wf_client::{Error, Result};
use wf_proto::{Timestamp, Value};

use super::Invocation;
use crate::{
    args::PruneArgs,
    exit::Exit,
    terminal::{self, count},
};

const USUAL_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub async fn prune(invocation: &Invocation, args: PruneArgs) -> Result<Exit> {
    let age = args.older_than.unwrap_or(if args.runs.is_empty() { USUAL_AGE } else { Duration::ZERO });
    let mut pruned = Pruned::default();
    let settings = invocation.settings()?;
    if let Some(client) = invocation.open(&settings).await? {
        client.insist_on_same_bucket(&settings).await?;
        let mut only = Vec::new();
        for name in &args.runs {
            let id = match client.batch(name).await? {
                Some(batch) => batch.id,
                None => match client.find(name).await? {
                    run if run.id.batch().is_some() => {
                        return Err(Error::Usage(format!(
                            "{} is one row; an `--each` is removed as a whole",
                            run.id
                        )));
                    }
                    run if !run.state.status.has_ended() => {
                        return Err(Error::Usage(format!(
                            "run {} is {}; cancel it first",
                            run.id, run.state.status
                        )));
                    }
                    run => run.id,
                },
            };
            only.push(id);
        }
        // With no age, it must not matter whether this process's idea of the store's clock lags behind the scheduler's.
        let now = if age.is_zero() { i64::MAX } else { client.backend.store.now().0 };
        let cutoff = Timestamp(now.saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX)));
        let may_go = async |id: &_, spec: &_| {
            args.discard_changes
                || client
                    .secure_branches(id, spec, args.dry_run)
                    .await
                    .inspect_err(|error| terminal::warn(error))
                    .unwrap_or_default()
        };
        pruned = client.backend.prune(cutoff, &only, args.dry_run, may_go).await?;
        if let Some(first) = pruned.spared.first() {
            terminal::warn(format_args!(
                "kept {} with commits that have yet to reach their repository; run `wf wait {first}` there, or add --discard-changes",
                count(pruned.spared.len(), "run")
            ));
        }
        if !args.dry_run && !pruned.runs.is_empty() {
            for run in &pruned.runs {
                _ = std::fs::remove_dir_all(wf_backend::files::copies_of(&settings.state_dir, run));
            }
            // It holds their errors too.
            _ = std::fs::remove_file(settings.state_dir.join(wf_backend::sessions::SessionIndex::FILE));
        }
    }
    let which = if age.is_zero() {
        String::new()
    } else {
        format!(
            " that ended over {} ago or outlived a `ttl` or `retention`",
            if age == USUAL_AGE { "30 days".into() } else { humantime::format_duration(age).to_string() }
        )
    };
    let runs = count(pruned.runs.len(), "run");
    if args.format.json {
        terminal::print_json(&Value::object([
            ("runs", pruned.runs.iter().map(|id| Value::from(id.as_str())).collect()),
            ("blobs", pruned.blobs.into()),
        ]))?;
    } else if args.dry_run {
        terminal::print(format_args!("Would remove {runs}{which}"))?;
    } else {
        terminal::print(format_args!("Removed {runs}{which}, and {}", count(pruned.blobs, "blob")))?;
    }
    Ok(Exit::Done)
}

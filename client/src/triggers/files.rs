//! `watch`. Files are looked at in turns, which works on any file system, and for folders that do not exist yet.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use wf_backend::files::{Stamp, stamp_of};
use wf_proto::{Hash, Object, RunState, codec};
use wf_workflow::{Plan, matching_files, plan::Occasion};

use super::{Armed, Firing, Held};
use crate::{Overrides, Result, Served, Submission};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const LOOKS_UNTIL_WARNING: usize = 40;
const FIRST_REST: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct FileWatch {
    /// Each with the folder that it starts in.
    patterns: Vec<(PathBuf, String)>,
    /// With a digest of each one's bytes, so that saving a file as it was is no change.
    files: BTreeMap<PathBuf, (Stamp, u64)>,
}

/// Tells when runs keep causing each other, by changing what is watched.
#[derive(Default)]
pub struct Restless(u8);

impl Restless {
    pub const NOTE: &str = "the watched files have changed during three runs in a row, so the runs may be changing them; it waits for the next change";

    /// How long a server then waits at most. It grows fourfold, so a run that causes itself comes a few times a day.
    fn rest(&self) -> Duration {
        FIRST_REST * 4u32.pow(u32::from(self.0.saturating_sub(3)).min(10))
    }

    /// Whether a change is to start a run.
    pub fn allows(&mut self, came_during_run: bool) -> bool {
        self.0 = if came_during_run { self.0.saturating_add(1) } else { 0 };
        self.0 < 3
    }
}

impl FileWatch {
    pub fn new(patterns: Vec<(PathBuf, String)>) -> Self {
        let mut watch = Self { patterns, files: BTreeMap::new() };
        watch.look();
        watch
    }

    /// What the plan's inputs with `watch: true` name.
    pub fn of_inputs(plan: &Plan, root: &Path, parameters: &Object) -> Vec<(PathBuf, String)> {
        plan.watched_inputs(parameters).into_iter().map(|(folder, path)| (root.join(folder), path)).collect()
    }

    pub fn of_trigger(plan: &Plan, root: &Path, on: &Occasion) -> Vec<(PathBuf, String)> {
        on.watched().iter().map(|pattern| (root.join(&plan.root().folder), pattern.clone())).collect()
    }

    pub fn subject(&self) -> String {
        Vec::from_iter(self.patterns.iter().map(|(_, pattern)| pattern.as_str())).join(", ")
    }

    fn look(&mut self) {
        let paths = self.patterns.iter().flat_map(|(folder, pattern)| {
            matching_files(folder, pattern).unwrap_or_default().into_iter().map(|name| folder.join(name))
        });
        let found = paths.filter_map(|path| {
            let stamp = stamp_of(&path.metadata().ok()?);
            let known = self.files.get(&path).filter(|(known, _)| *known == stamp).map(|(_, digest)| *digest);
            let digest = known.or_else(|| Some(Hash::short(&std::fs::read(&path).ok()?)))?;
            Some((path, (stamp, digest)))
        });
        self.files = found.collect();
    }

    pub fn digest(&self) -> u64 {
        let files = self.files.iter().map(|(path, (_, digest))| (path.to_string_lossy(), digest));
        Hash::short(&codec::encode(&Vec::from_iter(files)))
    }

    /// Looks again, until the files have stayed the same for a moment. Returns their digest.
    pub async fn settled(&mut self) -> u64 {
        let mut looks = 0;
        loop {
            looks += 1;
            if looks == LOOKS_UNTIL_WARNING {
                tracing::warn!(
                    "the files at {} keep changing, and no run starts until they rest",
                    self.subject()
                );
            }
            let (before, began, mut copy) = (self.digest(), Instant::now(), self.clone());
            let looking = tokio::task::spawn_blocking(move || {
                copy.look();
                copy
            });
            if let Ok(looked) = looking.await {
                *self = looked;
            }
            tokio::time::sleep(LOOK_EVERY.max(10 * began.elapsed())).await;
            if self.digest() == before {
                return before;
            }
        }
    }
}

impl Armed {
    pub(super) fn watched(&self) -> Vec<(PathBuf, String)> {
        let (Served { plan, root, .. }, on) = (&*self.served, &self.trigger.on);
        let mut patterns = FileWatch::of_trigger(plan, root, on);
        if let Occasion::Watch(_) = on {
            let parameters = plan.root().bind(&self.trigger.params).unwrap_or_default();
            patterns.extend(FileWatch::of_inputs(plan, root, &parameters));
        }
        patterns
    }

    pub(super) async fn follow_files(&self, overrides: &Overrides) -> Result<Infallible> {
        let (mut watch, mut restless, mut seen) = (FileWatch::new(self.watched()), Restless::default(), None);
        let mut follows_run = false;
        loop {
            let mut files = watch.settled().await;
            let came_during_run = std::mem::take(&mut follows_run);
            // Only a change that this server has seen counts, or two with different copies would never agree.
            if seen == Some(files) || self.hold().await?.state.files == files {
                seen = Some(files);
                continue;
            }
            if !restless.allows(came_during_run) {
                let (rest, began, before) = (restless.rest(), Instant::now(), files);
                let note = format!("{}, or for {}", Restless::NOTE, wf_proto::format_duration(rest));
                self.skip(self.hold().await?, self.client().backend.store.now(), note).await?;
                while files == before && began.elapsed() < rest {
                    files = watch.settled().await;
                }
                // No run was under way, so that change was someone else's.
                if files != before {
                    restless = Restless::default();
                }
            }
            let held = self.hold().await?;
            if held.state.files != files && self.busy_with(&held.state).await?.is_none() {
                seen = self.fire_for_files(held, files, overrides).await?.then_some(files);
            }
            // Changes wait for the run under way, and then start one more.
            if let Some(id) = self.busy_with(&self.hold().await?.state).await? {
                self.client().wait(&id, None, |state: &RunState| state.status.has_ended()).await?;
                follows_run = true;
            }
            follows_run |= seen == Some(files);
        }
    }

    /// The workflow is read again, since a cluster's runs work on a snapshot, which must have the files as they are now.
    async fn fire_for_files(&self, mut held: Held, files: u64, overrides: &Overrides) -> Result<bool> {
        let at = self.client().backend.store.now();
        match Submission::with_values(&self.served.spec.file, self.trigger.params.clone(), overrides) {
            Ok(submission) => {
                held.state.files = files;
                let firing = Firing { at, run: Some(self.run_id(&at.0.to_string())), note: None };
                self.fire(&Served::stage(self.client(), &submission).await?, held, firing, None).await
            }
            // The change stays due until the workflow is mended.
            Err(error) => {
                let note = error.to_string();
                if held.state.firings.front().is_none_or(|last| last.note.as_ref() != Some(&note)) {
                    self.skip(held, at, note).await?;
                }
                tokio::time::sleep(4 * LOOK_EVERY).await;
                Ok(false)
            }
        }
    }
}

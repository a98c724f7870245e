//! Bringing the index up to date, at a cost that follows what has changed since the last time.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use wf_backend::{
    Cursor, LATE_SUBMIT, layout,
    sessions::{Session, SessionIndex, Source},
};
use wf_proto::{Hash, RunId, Timestamp, codec, limits};
use wf_workflow::{Diagnostics, markdown, package};

use super::execution_of;
use crate::{Client, Result, Run, Settings, project::is_marked};

const RUNS_AT_ONCE: usize = 512;
/// Where nothing marks a project, the folder may be anything, such as a home.
const UNMARKED_DEPTH: usize = 3;

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// It changes when runs are pruned, and is another in each store.
    epoch: u64,
    /// All runs from before then are known.
    seen_until: Timestamp,
    revisions: Cursor,
}

/// What the index calls a workflow's file. All ways to name a package agree.
pub fn file_name(file: &Path) -> String {
    let file = package::root_of(file);
    file.canonicalize().or_else(|_| std::path::absolute(&file)).unwrap_or(file).to_string_lossy().into_owned()
}

fn gone(is_run: bool, name: String) -> Source {
    Source { is_run, name, stamp: None, is_open: false, sessions: Vec::new() }
}

impl Client {
    /// `None` if its `known` stamp still holds.
    async fn run_as_source(
        &self,
        name: &str,
        known: Option<u64>,
        files: &std::sync::Mutex<HashMap<PathBuf, Arc<str>>>,
    ) -> Result<Option<Source>> {
        let Ok(id) = name.parse::<RunId>() else { return Ok(None) };
        let Some((spec, state)) = self.backend.run(&id).await? else {
            return Ok(Some(gone(true, name.into())));
        };
        let (stamp, is_open) =
            (Some(Hash::short(&codec::encode(&(spec.nonce, &state)))), !state.status.has_ended());
        if stamp == known {
            return Ok(None);
        }
        let run = Run { id, spec, state };
        let ended = self.sessions_of(&run, |_, _| true).await?;
        let (mut files, mut places) =
            (files.lock().unwrap_or_else(std::sync::PoisonError::into_inner), HashMap::new());
        let sessions = ended.into_iter().filter_map(|ended| {
            let (graph, around) = ended.plan.graph_around(ended.node);
            let (file, workflow) =
                places.entry((Arc::as_ptr(&ended.plan).addr(), graph)).or_insert_with(|| {
                    let (file, workflow) = around
                        .file
                        .as_ref()
                        .map_or((&run.spec.file, &run.spec.workflow), |own| (own, &around.name));
                    (
                        files.entry(file.clone()).or_insert_with(|| file_name(file).into()).clone(),
                        Arc::<str>::from(workflow.as_str()),
                    )
                });
            Some(Session {
                execution: execution_of(&ended.fields)?,
                file: file.clone(),
                workflow: workflow.clone(),
                fields: ended.fields,
            })
        });
        Ok(Some(Source { is_run: true, name: name.into(), stamp, is_open, sessions: sessions.collect() }))
    }

    async fn index_runs(&self, index: &mut SessionIndex) -> Result<()> {
        let (before, now): (Position, _) = (index.position()?, self.backend.store.now());
        let epoch = self.backend.epoch().await?;
        let is_whole = epoch != before.epoch || before.seen_until > now;
        let Position { seen_until, mut revisions, .. } = if is_whole { Position::default() } else { before };
        let revised: Vec<RunId> = self.backend.store.read_on(&layout::revisions(), &mut revisions).await?;
        let known = index.sources(true, !is_whole)?;
        let mut names: BTreeSet<String> =
            revised.iter().map(RunId::to_string).chain(known.keys().cloned()).collect();
        let newer = self.backend.runs_since(seen_until).await?;
        for id in &newer {
            names.extend((!index.has_run(id.as_str())?).then(|| id.to_string()));
        }
        let files = Default::default();
        for some in Vec::from_iter(&names).chunks(RUNS_AT_ONCE) {
            let sources = try_join_all(
                some.iter().map(|name| self.run_as_source(name, known.get(*name).copied(), &files)),
            )
            .await?;
            index.update(sources.into_iter().flatten().collect())?;
        }
        let seen_until = Timestamp(now.0 - 2 * LATE_SUBMIT.as_micros() as i64).max(seen_until);
        // Most commands find nothing new, and so need no write.
        if is_whole || !revised.is_empty() || !newer.is_empty() {
            index.set_position(&Position { epoch, seen_until, revisions })?;
        }
        Ok(())
    }
}

fn stamp_of(file: &Path) -> Option<u64> {
    let about = file.metadata().ok().filter(std::fs::Metadata::is_file)?;
    Some(Hash::short(&codec::encode(&wf_backend::files::stamp_of(&about))))
}

fn document_as_source(name: String, stamp: u64, warn: &mut dyn FnMut(Diagnostics)) -> Source {
    let (path, file) = (Path::new(&name), Arc::<str>::from(name.as_str()));
    let text =
        wf_workflow::read_text(path, &limits::VALUE_BYTES).ok().filter(|text| text.contains("session-toon"));
    let shown = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path);
    let markers = markdown::markers::read(shown, &text.unwrap_or_default());
    warn(markers.warnings);
    let workflow: Arc<str> =
        markers.title.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into()).into();
    let mut seen: HashMap<u64, usize> = HashMap::new();
    let sessions = markers.records.into_iter().map(|fields| {
        // Rows that name no run are told apart by what they say, and equal ones by their count.
        let execution = execution_of(&fields).unwrap_or_else(|| {
            let content = Hash::short(&codec::encode(&(&name, &fields)));
            content.wrapping_add(*seen.entry(content).and_modify(|count| *count += 1).or_default() as u64)
        });
        Session { execution, file: file.clone(), workflow: workflow.clone(), fields }
    });
    Source { is_run: false, stamp: Some(stamp), is_open: false, sessions: sessions.collect(), name }
}

fn documents_under(root: &Path) -> Vec<String> {
    let mut walker = ignore::WalkBuilder::new(root.canonicalize().unwrap_or_else(|_| root.to_owned()));
    walker
        .require_git(false)
        .add_custom_ignore_filename(".wfignore")
        .max_depth((!is_marked(root)).then_some(UNMARKED_DEPTH));
    let files = walker.build().flatten().filter(|entry| {
        entry.file_type().is_some_and(|kind| kind.is_file()) && markdown::is_markdown(entry.path())
    });
    files.filter_map(|entry| Some(entry.path().to_str()?.to_owned())).collect()
}

/// The index of the project at `root`, with all runs in the store and the markers of its documents, or of just the `named` ones.
/// `warn` hears of broken markers: once, when their document is read.
pub async fn session_index(
    client: Option<&Client>,
    (settings, root): (&Settings, &Path),
    named: &[PathBuf],
    mut warn: impl FnMut(Diagnostics),
) -> Result<SessionIndex> {
    let is_project = client.is_some() || is_marked(root) || settings.state_dir.is_dir();
    let mut documents: BTreeSet<String> =
        named.iter().filter(|file| markdown::is_markdown(file)).map(|file| file_name(file)).collect();
    documents.extend(if named.is_empty() { documents_under(root) } else { Vec::new() });
    // Looking leaves nothing behind in a folder that is no project, unless it takes long to read.
    let is_large = || {
        documents.iter().filter_map(|name| Some(Path::new(name).metadata().ok()?.len())).sum::<u64>()
            > 1 << 20
    };
    let mut index = SessionIndex::open((is_project || is_large()).then_some(&settings.state_dir))?;
    match client {
        Some(client) => client.index_runs(&mut index).await?,
        None => drop(
            index.update(index.sources(true, false)?.into_keys().map(|name| gone(true, name)).collect())?,
        ),
    }
    for is_first in [true, false] {
        let known = index.sources(false, false)?;
        documents.extend(known.keys().cloned());
        let changed = documents
            .iter()
            .map(|name| (name, stamp_of(Path::new(name))))
            .filter(|(name, stamp)| known.get(*name) != stamp.as_ref());
        let sources = changed.map(|(name, stamp)| match stamp {
            Some(stamp) => document_as_source(name.clone(), stamp, &mut |warnings| {
                if is_first && !warnings.is_empty() {
                    warn(warnings)
                }
            }),
            None => gone(false, name.clone()),
        });
        if !index.update(sources.collect())? {
            break;
        }
    }
    Ok(index)
}

//! What the store holds of a run, as far as the core needs it.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use wf_proto::{
    PAGE_ITEMS, Progress, RunId, RunSpec, RunState, SealedPage, TaskRecord, TaskStatus, codec,
    codec::DecodeError,
};

/// By their maps' paths, and then by number.
pub type SealedPages = HashMap<String, BTreeMap<usize, SealedPage>>;

pub struct Stored {
    pub id: RunId,
    pub spec: RunSpec,
    pub state: RunState,
    pub records: BTreeMap<String, TaskRecord>,
    pub(super) pages: SealedPages,
    /// The tasks in those pages, whose records are left out.
    pub(super) left_out: Progress,
    /// Its last scheduler may have died with spans unsent.
    pub was_taken_over: bool,
}

#[derive(Deserialize)]
struct OnlyStatus {
    status: TaskStatus,
}

pub(super) fn page_key(map: &str, number: usize) -> String {
    format!("{number} {map}")
}

impl Stored {
    /// `pages` are as [`super::Effect::Seal`] gave them. A resume takes none, since it needs every record.
    pub fn new(id: RunId, spec: RunSpec, state: RunState, pages: BTreeMap<String, SealedPage>) -> Self {
        let mut by_map = SealedPages::new();
        for (key, page) in pages {
            if let Some((Ok(number), map)) = key.split_once(' ').map(|(number, map)| (number.parse(), map)) {
                by_map.entry(map.to_owned()).or_default().insert(number, page);
            }
        }
        Self {
            id,
            spec,
            state,
            records: BTreeMap::new(),
            pages: by_map,
            left_out: Progress::default(),
            was_taken_over: false,
        }
    }

    /// Of a sealed page, only the failed items are kept: their map has yet to report them.
    pub fn add_record(&mut self, path: String, bytes: &[u8]) -> Result<(), DecodeError> {
        let sealed_at = |(at, _): (usize, &str)| {
            let (index, below) = path[at + 1..].split_once(']')?;
            self.pages.get(&path[..at])?.get(&(index.parse::<usize>().ok()? / PAGE_ITEMS)).map(|_| below)
        };
        if let Some(below) = path.match_indices('[').find_map(sealed_at) {
            let OnlyStatus { status } = codec::decode(bytes)?;
            if status != TaskStatus::Failed || !below.is_empty() {
                self.left_out.count(status, 1);
                return Ok(());
            }
        }
        self.records.insert(path, codec::decode(bytes)?);
        Ok(())
    }
}

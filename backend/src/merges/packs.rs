//! Commits on their way between repositories that share no disk. Each travels as a pack of what it adds to an earlier one.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use wf_proto::{Blob, Hash, Packer, RunId, codec};

use super::Work;
use crate::{Backend, Error, Guard, Result, Txn, Write, git::Git, layout, persist};

#[derive(Serialize, Deserialize)]
struct Pack {
    chunks: Vec<Hash>,
    needs: String,
    /// Its blobs last as long as this run, and as each other that reads them.
    run: RunId,
}

/// One repository's way to and from the store, for one run.
#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub backend: &'a Backend,
    pub git: &'a Git,
    pub run: &'a RunId,
    /// The id of the submitter's repository.
    pub home: u64,
}

impl Objects<'_> {
    async fn pack(&self, commit: &str, known: &str, txn: &mut Txn) -> Result<Vec<Hash>> {
        let revisions = format!("{commit}\n^{known}\n");
        let packing = move |git: &Git| {
            git.feed(&["pack-objects", "--revs", "--stdout", "--quiet"], revisions.as_bytes())
        };
        let mut packer = Packer::default();
        let chunks = packer.pack_file(&self.git.aside(packing).await?);
        txn.add_packed(self.run, packer);
        Ok(chunks)
    }

    /// Adds to `txn` what `work` holds beyond the commit `known`.
    pub async fn send_work(&self, work: &mut Work, known: &str, txn: &mut Txn) -> Result<()> {
        (work.pack, work.needs) = (self.pack(&work.head, known, txn).await?, known.into());
        Ok(())
    }

    /// The same for a commit that a worker has made, and that other runs may build on.
    pub async fn send(&self, commit: &str, needs: &str, txn: &mut Txn) -> Result<()> {
        self.send_as(commit.to_owned(), commit, needs, txn).await
    }

    /// The same for one of the submitter's. Its first pack stands, as a later one may lead in a circle.
    pub(super) async fn send_own(&self, commit: &str, needs: &str, txn: &mut Txn) -> Result<()> {
        let key = self.own_key(commit);
        match self.backend.store.get::<Pack>(&layout::commits(), &key).await? {
            None => self.send_as(key, commit, needs, txn).await?,
            Some(_) => return Ok(()),
        }
        // Its run may be yet to come.
        let blobs: Vec<Blob> = txn
            .writes
            .iter()
            .filter_map(|write| if let Write::Blob(blob) = write { Some(blob.clone()) } else { None })
            .collect();
        txn.hold_blobs(&blobs, self.backend.store.now());
        Ok(())
    }

    fn own_key(&self, commit: &str) -> String {
        format!("{commit} {:x}", self.home)
    }

    async fn send_as(&self, key: String, commit: &str, needs: &str, txn: &mut Txn) -> Result<()> {
        let pack =
            Pack { chunks: self.pack(commit, needs, txn).await?, needs: needs.into(), run: self.run.clone() };
        txn.put(&layout::commits(), key, &pack);
        Ok(())
    }

    pub async fn has(&self, commit: &str) -> Result<bool> {
        let commit = commit.to_owned();
        self.git.aside(move |git| Ok(git.has(&commit))).await
    }

    async fn take_in(&self, pack: Vec<u8>, commit: String) -> Result<()> {
        self.git.aside(move |git| git.unpack(&pack, &commit)).await
    }

    /// False if the store lacks a part of its history. That may be on the `source`: a remote, with its branch.
    pub async fn obtain(&self, commit: &str, source: Option<(String, String)>) -> Result<bool> {
        match (self.obtain_from_store(commit).await?, source) {
            (false, Some((remote, branch))) => {
                self.git.aside(move |git| git.fetch(&remote, &branch)).await?;
                self.obtain_from_store(commit).await
            }
            (is_here, _) => Ok(is_here),
        }
    }

    async fn obtain_from_store(&self, commit: &str) -> Result<bool> {
        let (store, table) = (&self.backend.store, layout::commits());
        let (mut wanted, mut seen, mut packs) = (commit.to_owned(), HashSet::new(), Vec::new());
        while !self.has(&wanted).await? {
            let found =
                persist(|| store.get_all(&table, vec![wanted.clone(), self.own_key(&wanted)])).await?;
            let Some(bytes) = found.into_iter().flatten().next().filter(|_| seen.insert(wanted.clone()))
            else {
                return Ok(false);
            };
            let pack: Pack = codec::decode(&bytes)?;
            packs.push((std::mem::replace(&mut wanted, pack.needs.clone()), pack));
        }
        for (commit, Pack { chunks, run, .. }) in packs.into_iter().rev() {
            let bytes = self.backend.values.joined(&chunks).await?;
            if run != *self.run {
                let (mut sharing, mut packer) = (Txn { lazy: true, ..Txn::default() }, Packer::default());
                packer.pack_file(&bytes);
                sharing.add_packed(self.run, packer);
                persist(|| store.commit(sharing.clone())).await?;
            }
            self.take_in(bytes, commit).await?;
        }
        Ok(true)
    }

    pub async fn insist_on(&self, commit: &str, source: Option<(String, String)>) -> Result<()> {
        let lost = || {
            format!(
                "the commit {commit} is no longer in the store; `wf resume --reload` sends the history anew"
            )
        };
        self.obtain(commit, source).await?.then_some(()).ok_or_else(|| Error::Git(lost()))
    }

    pub async fn obtain_work(&self, work: &Work, source: Option<(String, String)>) -> Result<()> {
        if work.pack.is_empty() {
            self.insist_on(&work.head, source).await
        } else if self.has(&work.head).await? {
            Ok(())
        } else {
            self.insist_on(&work.needs, source).await?;
            self.take_in(self.backend.values.joined(&work.pack).await?, work.head.clone()).await
        }
    }
}

impl Backend {
    /// Removes the rows whose blobs have gone.
    pub(crate) async fn prune_commits(&self) -> Result<()> {
        let table = layout::commits();
        let removal = |(key, pack): (String, Pack)| {
            let is_gone = Guard::Absent(layout::blob_stamps(), pack.chunks.first()?.to_string());
            let mut txn =
                Txn::guarded([is_gone, Guard::OneOf(table.clone(), key.clone(), vec![codec::encode(&pack)])]);
            txn.delete(&table, key);
            Some(txn)
        };
        let removals: Vec<Txn> = self.store.table(&table).await?.into_iter().filter_map(removal).collect();
        for some in removals.chunks(256) {
            self.store.commit_all(some.to_vec()).await?;
        }
        Ok(())
    }
}

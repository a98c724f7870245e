//! The submitter's branches, for workers that cannot reach its repository.
//!
//! Changesets land on a branch's [`Line`] in the store, and a client takes them home. While one tends the repository,
//! workers have it bring the line up to date before and after each landing, so they see a person's commits too.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wf_proto::{Timestamp, codec};

use super::Objects;
use crate::{
    Backend, Guard, Result, Txn, Write,
    git::{Advance, Git},
    layout,
};

const TENDED_FOR: Duration = Duration::from_secs(10);
/// A client that takes longer has probably gone.
const PATIENCE: Duration = Duration::from_secs(3);
const WISHES_KEPT: usize = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub tip: String,
    /// Where the submitter's branch was last seen. What lies beyond has yet to be taken home.
    pub home: String,
}

impl Backend {
    pub async fn line(&self, home: u64, branch: &str) -> Result<Option<Line>> {
        self.store.get(&layout::home(home)[0], branch).await
    }

    /// `txn` is written with it. False if the line is no longer at `from`, or a guard of that does not hold.
    pub async fn advance_line(
        &self,
        home: u64,
        branch: &str,
        (from, to): (&str, &str),
        mut txn: Txn,
    ) -> Result<bool> {
        let [lines, ..] = layout::home(home);
        let Some(line) = self.line(home, branch).await?.filter(|line| line.tip == from) else {
            return Ok(false);
        };
        txn.guards.push(Guard::OneOf(lines.clone(), branch.into(), vec![codec::encode(&line)]));
        txn.put(&lines, branch, &Line { tip: to.into(), ..line });
        self.store.commit(txn).await
    }

    /// Has the line brought up to date, if a client is there to do that.
    pub async fn wish(&self, home: u64, branch: &str) -> Result<()> {
        let ([_, wishes, met], tended, key) = (layout::home(home), layout::tended(), format!("{home:x}"));
        let until = self.store.get::<Timestamp>(&tended, &key).await?;
        let Some(until) = until.filter(|until| *until > self.store.now()) else { return Ok(()) };
        let (number, mut cursor) = (fastrand::u64(..), self.store.end_of(&met).await?);
        let mut txn = Txn { lazy: true, ..Txn::default() };
        txn.append(&wishes, &(branch, number));
        txn.writes.push(Write::Keep(wishes, WISHES_KEPT));
        self.store.commit(txn).await?;
        let deadline = self.store.now() + PATIENCE;
        while self.store.now() < deadline {
            for entry in
                self.store.follow(vec![(met.clone(), cursor)], deadline.since(self.store.now())).await?
            {
                if codec::decode::<Vec<u64>>(&entry.bytes)?.contains(&number) {
                    return Ok(());
                }
                cursor = entry.cursor;
            }
        }
        let mut gone = Txn::guarded([Guard::OneOf(tended.clone(), key.clone(), vec![codec::encode(&until)])]);
        gone.delete(&tended, key);
        self.store.commit(gone).await.map(drop)
    }
}

/// These are for the submitter's repository itself.
impl Objects<'_> {
    /// Meets workers' wishes, until the store fails.
    pub async fn tend(&self) -> Result<std::convert::Infallible> {
        let (store, [_, wishes, met]) = (&self.backend.store, layout::home(self.home));
        let (mut cursor, mut numbers) = (store.end_of(&wishes).await?, Vec::new());
        loop {
            let mut txn = Txn { lazy: true, ..Txn::default() };
            txn.put(&layout::tended(), format!("{:x}", self.home), &(store.now() + TENDED_FOR));
            if !numbers.is_empty() {
                txn.append(&met, &std::mem::take(&mut numbers));
                txn.writes.push(Write::Keep(met.clone(), WISHES_KEPT));
            }
            store.commit(txn).await?;
            let mut branches = std::collections::BTreeSet::new();
            for entry in store.follow(vec![(wishes.clone(), cursor)], TENDED_FOR / 3).await? {
                let (branch, number): (String, u64) = codec::decode(&entry.bytes)?;
                branches.insert(branch);
                numbers.push(number);
                cursor = entry.cursor;
            }
            for branch in branches {
                // The run's end tells of what could not be taken home.
                _ = self.reconcile(&branch).await;
            }
        }
    }

    /// Before a submit, so that its run knows every branch that it may name.
    pub async fn reconcile_all(&self) -> Result<()> {
        let ([table, ..], mut new) = (layout::home(self.home), Vec::new());
        let mut lines = self.backend.store.table::<Line>(&table).await?;
        for (name, tip) in self.git.aside(Git::refs).await? {
            let Some(branch) = name.strip_prefix("refs/heads/") else { continue };
            match lines.remove(branch) {
                Some(line) if line.tip == tip && line.home == tip => {}
                Some(_) => _ = self.reconcile(branch).await?,
                None if branch.starts_with("wf/") => {}
                None => {
                    let txn = new.push_mut(Txn::guarded([Guard::Absent(table.clone(), branch.into())]));
                    txn.put(&table, branch, &Line { home: tip.clone(), tip });
                }
            }
        }
        for (removed, line) in lines.into_iter().filter(|(_, line)| line.tip == line.home) {
            let unchanged = Guard::OneOf(table.clone(), removed.clone(), vec![codec::encode(&line)]);
            new.push_mut(Txn::guarded([unchanged])).delete(&table, removed);
        }
        self.backend.store.commit_all(new).await.map(drop)
    }

    /// Takes home what has landed, and then lets the line follow the branch. If the two have parted, the branch wins, and
    /// each run that has landed something tells of that at its end. Returns what has kept the branch from moving.
    pub async fn reconcile(&self, branch: &str) -> Result<Advance> {
        let [table, ..] = layout::home(self.home);
        loop {
            // In this order, or a branch that another client has just moved would seem to have been set back.
            let (line, name) = (self.backend.line(self.home, branch).await?, branch.to_owned());
            let Some(mut tip) = self.git.aside(move |git| Ok(git.tip(&name))).await? else {
                return Ok(Advance::Stale);
            };
            let mut txn = Txn::guarded([Guard::unchanged(&table, branch, line.as_ref().map(codec::encode))]);
            if let Some(line) = line {
                if line.tip != line.home && self.obtain(&line.tip, None).await? {
                    let (name, from, Line { tip: to, home }) = (branch.to_owned(), tip.clone(), line.clone());
                    let advancing = move |git: &Git| {
                        let is_behind = from != to && git.is_in(&home, &from) && git.is_in(&from, &to);
                        is_behind.then(|| git.advance(&name, &from, &to)).transpose()
                    };
                    match self.git.aside(advancing).await? {
                        Some(Advance::Moved) => tip.clone_from(&line.tip),
                        Some(Advance::Stale) => continue,
                        Some(in_the_way) => return Ok(in_the_way),
                        None => {}
                    }
                }
                if line.tip == tip && line.home == tip {
                    return Ok(Advance::Moved);
                } else if line.tip != tip && self.has(&line.home).await? {
                    self.send_own(&tip, &line.home, &mut txn).await?;
                }
            }
            txn.put(&table, branch, &Line { home: tip.clone(), tip });
            if self.backend.store.commit(txn).await? {
                return Ok(Advance::Moved);
            }
        }
    }
}

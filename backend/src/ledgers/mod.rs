//! Counts that all workers share: what a budget has left, and when a model may next be called.
//!
//! A ledger is one row, changed by compare-and-swap. In each process one task per ledger applies all waiting requests
//! in one write. A process writes its own share whole, never as a difference, so repeating a write does no harm.

mod books;
mod budget;
mod rate;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::{mpsc, oneshot};
use wf_proto::{Timestamp, Usage, codec};

pub use self::books::Refusal;
use self::books::{Books, Ledger, Share, Verdict};
use crate::{Error, Guard, Name, Result, Store, Txn, members, persist};

/// A request that finds no room waits this long for some, and is then told when to come back.
const PATIENCE: Duration = Duration::from_millis(250);
/// Nothing tells of the room that other processes make.
const LOOK_EVERY: Duration = Duration::from_millis(20);

type Row = (Name, String);
type Change = Box<dyn Fn(&mut Books) + Send + Sync>;
/// With the flag set, it may not wait any longer.
type Question = Box<dyn Fn(&mut Books, bool) -> Verdict + Send + Sync>;

struct Asking {
    question: Question,
    until: Timestamp,
    answer: oneshot::Sender<Result<Result<Hold, Refusal>>>,
}

enum Request {
    Change(Change, Option<oneshot::Sender<Result<()>>>),
    Ask(Asking),
}

#[derive(Clone)]
pub struct Ledgers(Arc<Shared>);

struct Shared {
    store: Arc<dyn Store>,
    /// The name of this process's shares.
    holder: String,
    keepers: Mutex<HashMap<Row, mpsc::UnboundedSender<Request>>>,
}

/// Room in a ledger for one call. If it is dropped unsettled, the call was not made.
pub struct Hold {
    ledgers: Ledgers,
    row: Row,
    /// The call may not start before this.
    pub start_at: Timestamp,
    held: Usage,
    /// Set if a model's ledger is to hear how the call went.
    estimate: Option<rate::Estimate>,
}

impl Ledgers {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self(Arc::new(Shared { store, holder: members::new_id(), keepers: Mutex::default() }))
    }

    fn keepers(&self) -> MutexGuard<'_, HashMap<Row, mpsc::UnboundedSender<Request>>> {
        self.0.keepers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self, row: &Row, request: Request) {
        let start = || {
            let (sender, requests) = mpsc::unbounded_channel();
            tokio::spawn(self.clone().keep(row.clone(), requests));
            sender
        };
        _ = self.keepers().entry(row.clone()).or_insert_with(start).send(request);
    }

    async fn ask(&self, row: Row, question: Question) -> Result<Result<Hold, Refusal>> {
        let (answer, answered) = oneshot::channel();
        self.send(&row, Request::Ask(Asking { question, until: self.0.store.now() + PATIENCE, answer }));
        answered.await.unwrap_or_else(|_| Err(stopped()))
    }

    async fn change(&self, row: &Row, change: Change) -> Result<()> {
        let (done, answered) = oneshot::channel();
        self.send(row, Request::Change(change, Some(done)));
        answered.await.unwrap_or_else(|_| Err(stopped()))
    }

    /// Serves one ledger for as long as this process holds or asks for anything in it.
    async fn keep(self, row: Row, mut requests: mpsc::UnboundedReceiver<Request>) {
        let (mut own, mut asking): (Option<Share>, Vec<Asking>) = (None, Vec::new());
        loop {
            let holds = own.is_some_and(|own| own.held != Usage::default());
            if asking.is_empty() && !holds {
                let mut keepers = self.keepers();
                if requests.is_empty() {
                    return drop(keepers.remove(&row));
                }
            }
            let (mut arrived, mut changes) = (Vec::new(), Vec::new());
            let wait = if asking.is_empty() { members::LEASE / 4 } else { LOOK_EVERY };
            _ = tokio::time::timeout(wait, requests.recv_many(&mut arrived, usize::MAX)).await;
            for request in arrived {
                match request {
                    Request::Change(change, done) => changes.push((change, done)),
                    Request::Ask(question) => asking.push(question),
                }
            }
            asking.retain(|question| !question.answer.is_closed());
            let changing: Vec<&Change> = changes.iter().map(|(change, _)| change).collect();
            let written = self.write(&row, &mut own, &changing, &asking).await;
            for done in changes.into_iter().filter_map(|(_, done)| done) {
                _ = done.send(written.as_ref().map(drop).map_err(Error::clone));
            }
            for (index, question) in std::mem::take(&mut asking).into_iter().enumerate() {
                let answer = match written.as_ref().map(|verdicts| verdicts[index].clone()) {
                    Ok(Verdict::Waits) => {
                        asking.push(question);
                        continue;
                    }
                    Ok(Verdict::Granted { start_at, held, estimate }) => {
                        Ok(Ok(Hold { ledgers: self.clone(), row: row.clone(), start_at, held, estimate }))
                    }
                    Ok(Verdict::Refused(refusal)) => Ok(Err(refusal)),
                    Err(error) => Err(error.clone()),
                };
                _ = question.answer.send(answer);
            }
        }
    }

    /// `own` is this process's share as it last wrote it.
    async fn write(
        &self,
        (table, key): &Row,
        own: &mut Option<Share>,
        changes: &[&Change],
        asking: &[Asking],
    ) -> Result<Vec<Verdict>> {
        let Shared { store, holder, .. } = &*self.0;
        loop {
            let bytes = persist(|| store.get_all(table, vec![key.clone()])).await?.pop().flatten();
            let found: Ledger = bytes.as_deref().map(codec::decode).transpose()?.unwrap_or_default();
            let before = *own.get_or_insert_with(|| found.share_of(holder));
            let mut books = Books::open(found.clone(), holder, before, store.now());
            changes.iter().for_each(|change| change(&mut books));
            let now = books.now;
            let verdicts: Vec<Verdict> =
                asking.iter().map(|asking| (asking.question)(&mut books, now >= asking.until)).collect();
            let (after, ledger) = books.close(holder);
            let unchanged = Guard::unchanged(table, key, bytes);
            // A call that is paid for must still count after a crash.
            let reserves = verdicts
                .iter()
                .any(|verdict| matches!(verdict, Verdict::Granted { held, .. } if books::is_spending(*held)));
            let mut txn = Txn { lazy: !reserves, ..Txn::guarded([unchanged]) };
            txn.put(table, key, &ledger);
            if ledger == found || persist(|| store.commit(txn.clone())).await? {
                *own = Some(after);
                return Ok(verdicts);
            }
        }
    }
}

fn stopped() -> Error {
    Error::local("memory".as_ref(), "the process is ending")
}

impl Hold {
    /// Gives the room back, along with `change`, which is told what was held.
    async fn release(mut self, change: impl Fn(&mut Books, Usage) + Send + Sync + 'static) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        let releasing = move |books: &mut Books| {
            books.own.held = books.own.held.less(held);
            change(books, held);
        };
        self.ledgers.change(&self.row, Box::new(releasing)).await
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let held = self.held;
        if held != Usage::default() && tokio::runtime::Handle::try_current().is_ok() {
            let release = move |books: &mut Books| books.own.held = books.own.held.less(held);
            self.ledgers.send(&self.row, Request::Change(Box::new(release), None));
        }
    }
}

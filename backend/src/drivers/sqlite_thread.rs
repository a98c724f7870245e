//! The thread that owns the SQLite connection. It commits all waiting transactions at once, and
//! answers those who follow a log as soon as it has appended to it. Lazy ones stay in an open transaction for
//! a moment, so that a claim, its result and the scheduler's next commit write their pages once.

use std::{
    collections::HashSet,
    path::Path,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use backon::{BlockingRetryable, ConstantBuilder};
use bytes::Bytes;
use rusqlite::{Connection, ErrorCode, OptionalExtension, config::DbConfig};
use tokio::sync::oneshot;

use super::{PAGE, Sqlite};
use crate::{Cursor, Entry, Guard, Name, Txn, Write};

const SCHEMA_VERSION: i64 = 1;
const SCHEMA: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS rows (name TEXT, key TEXT, value BLOB, PRIMARY KEY (name, key)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, value BLOB);
    CREATE INDEX IF NOT EXISTS entries_by_log ON entries (name);
    CREATE TABLE IF NOT EXISTS blobs (hash TEXT PRIMARY KEY, value BLOB);
    PRAGMA user_version = 1;
    COMMIT;";

/// SQLite cannot signal a write by another process, so it is asked this often while anyone follows a log.
const POLL: Duration = Duration::from_millis(25);

/// The longest that lazy writes wait for another commit. Other processes cannot write meanwhile.
const LINGER: Duration = Duration::from_millis(3);
/// A busy process leaves only short gaps between its transactions, so others try often, for a minute or more.
const TRY_EVERY: Duration = Duration::from_micros(300);
const MOST_TRIES: i32 = 200_000;

/// Each process first reads the whole write-ahead log, so short commands keep it short. One that goes on for
/// this many commits lets it grow, which spares it checkpoints.
const BRIEF_COMMITS: u64 = 32;

pub type Reply<T> = oneshot::Sender<Result<T, String>>;

pub enum Request {
    Commit(Vec<Txn>, Reply<Vec<bool>>),
    Read(Box<dyn FnOnce(&Connection) + Send>),
    Follow(Follow),
}

pub struct Follow {
    pub logs: Vec<(Name, Cursor)>,
    pub until: Instant,
    pub reply: Reply<Vec<Entry>>,
}

struct Database {
    db: Connection,
    /// When the open transaction must be committed.
    commit_by: Option<Instant>,
    commits: u64,
    /// Writes that had been answered are lost, so no more are taken.
    failure: Option<String>,
    waiting: Vec<Follow>,
    data_version: i64,
    polled: Instant,
}

pub fn run(folder: &Path, requests: &Receiver<Request>, opened: Reply<()>) {
    let db = match open(folder) {
        Ok(db) => db,
        Err(error) => {
            return drop(opened.send(Err(error.downcast_ref().map_or_else(|| error.to_string(), explain))));
        }
    };
    _ = opened.send(Ok(()));
    let mut database = Database {
        db,
        commit_by: None,
        commits: 0,
        failure: None,
        waiting: Vec::new(),
        data_version: 0,
        polled: Instant::now(),
    };
    loop {
        let patience = match database.commit_by {
            Some(time) => time.saturating_duration_since(Instant::now()),
            None if database.waiting.is_empty() => Duration::MAX,
            None => POLL,
        };
        let first = match requests.recv_timeout(patience) {
            Err(RecvTimeoutError::Disconnected) => return drop(database.apply_all(true, [].iter())),
            received => received.ok(),
        };
        let mut commits = Vec::new();
        for request in first.into_iter().chain(requests.try_iter().take(4 * PAGE)) {
            match request {
                Request::Commit(txns, reply) => commits.push((txns, reply)),
                Request::Read(read) => read(&database.db),
                Request::Follow(follow) => database.serve(follow),
            }
        }
        if !commits.is_empty() || database.is_commit_due() {
            database.commit(commits);
        }
        database.poll();
    }
}

fn open(folder: &Path) -> Result<Connection, Box<dyn std::error::Error>> {
    crate::files::make_state_folder(folder)?;
    let mut db = Connection::open(folder.join(Sqlite::FILE))?;
    db.busy_handler(Some(|tries| {
        std::thread::sleep(TRY_EVERY);
        tries < MOST_TRIES
    }))?;
    db.set_prepared_statement_cache_capacity(32);
    // Or a statement may be planned anew for each value that is bound to it.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // Closing would copy the write-ahead log into the file and sync twice, in every short command.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let prepare = || {
        let version: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version == 0 {
            db.pragma_update(None, "journal_mode", "WAL")?;
            db.execute_batch(SCHEMA)?;
        }
        db.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8000000; PRAGMA wal_autocheckpoint = 100",
        )?;
        Ok::<_, rusqlite::Error>(version)
    };
    // Switching to WAL does not wait for other processes that are doing the same.
    let patience = ConstantBuilder::new().with_delay(Duration::from_millis(5)).with_max_times(1000);
    let is_busy = |error: &rusqlite::Error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
    let version = prepare.retry(patience).sleep(std::thread::sleep).when(is_busy).call()?;
    if version > SCHEMA_VERSION {
        return Err(format!(
            "it has format {version}, and this wf reads format {SCHEMA_VERSION}; upgrade wf"
        )
        .into());
    }
    Ok(db)
}

fn explain(error: &rusqlite::Error) -> String {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            format!("{error}; if the disk is full, make room: nothing that was recorded is lost")
        }
        _ => error.to_string(),
    }
}

pub fn get(db: &Connection, table: &str, key: &str) -> rusqlite::Result<Option<Bytes>> {
    let mut select = db.prepare_cached("SELECT value FROM rows WHERE name = ? AND key = ?")?;
    select.query_row((table, key), |row| row.get::<_, Vec<u8>>(0).map(Bytes::from)).optional()
}

impl Database {
    fn is_commit_due(&self) -> bool {
        self.commit_by.is_some_and(|time| time <= Instant::now())
    }

    fn commit(&mut self, commits: Vec<(Vec<Txn>, Reply<Vec<bool>>)>) {
        let txns = || commits.iter().flat_map(|(txns, _)| txns);
        let (had_writes, ends) =
            (self.commit_by.is_some(), self.is_commit_due() || txns().any(|txn| !txn.lazy));
        let applied = match self.failure.clone() {
            Some(failure) => Err(failure),
            None => self.apply_all(ends, txns()).map_err(|error| explain(&error)),
        };
        if let Err(cause) = &applied {
            _ = self.db.execute_batch("ROLLBACK");
            self.commit_by = None;
            if had_writes {
                self.failure = Some(cause.clone());
                self.serve_waiting(|_| true);
            }
        }
        let appended: HashSet<&Name> = txns()
            .flat_map(|txn| &txn.writes)
            .filter_map(|write| if let Write::Append(log, _) = write { Some(log) } else { None })
            .collect();
        self.serve_waiting(|follow| follow.logs.iter().any(|(log, _)| appended.contains(log)));
        let mut applied = applied.map(Vec::into_iter);
        for (txns, reply) in commits {
            _ = reply.send(
                applied.as_mut().map(|held| held.take(txns.len()).collect()).map_err(|cause| cause.clone()),
            );
        }
    }

    fn apply_all<'a>(
        &mut self,
        ends: bool,
        txns: impl Iterator<Item = &'a Txn>,
    ) -> rusqlite::Result<Vec<bool>> {
        let mut held = Vec::new();
        for txn in txns {
            if self.commit_by.is_none() {
                self.db.prepare_cached("BEGIN IMMEDIATE")?.execute(())?;
                self.commit_by = Some(Instant::now() + LINGER);
            }
            held.push(self.apply(txn)?);
        }
        if ends && self.commit_by.is_some() {
            self.db.prepare_cached("COMMIT")?.execute(())?;
            (self.commit_by, self.commits) = (None, self.commits + 1);
            if self.commits == BRIEF_COMMITS {
                self.db.pragma_update(None, "wal_autocheckpoint", 1000)?;
            }
        }
        Ok(held)
    }

    fn apply(&self, txn: &Txn) -> rusqlite::Result<bool> {
        let db = &self.db;
        for guard in &txn.guards {
            let holds = match guard {
                Guard::Absent(table, key) => get(db, table, key)?.is_none(),
                Guard::Present(table, key) => get(db, table, key)?.is_some(),
                Guard::OneOf(table, key, values) => {
                    get(db, table, key)?.is_some_and(|value| values.contains(&value))
                }
            };
            if !holds {
                return Ok(false);
            }
        }
        const PUT: &str =
            "INSERT INTO rows VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value";
        for write in &txn.writes {
            match write {
                Write::Put(table, key, value) => db.prepare_cached(PUT)?.execute((&**table, key, &**value)),
                Write::Index(index, key) => db.prepare_cached(PUT)?.execute((&**index, key, [0_u8; 0])),
                Write::Delete(table, key) | Write::Unindex(table, key) => {
                    db.prepare_cached("DELETE FROM rows WHERE name = ? AND key = ?")?.execute((&**table, key))
                }
                Write::Append(log, value) => {
                    db.prepare_cached("INSERT INTO entries (name, value) VALUES (?, ?)")?.execute((&**log, &**value))
                }
                Write::Trim(log, cursor) => {
                    db.prepare_cached("DELETE FROM entries WHERE name = ? AND id <= ?")?.execute((&**log, cursor.0 as i64))
                }
                Write::Keep(log, count) => db
                    .prepare_cached(
                        "DELETE FROM entries WHERE name = ?1
                         AND id <= (SELECT id FROM entries WHERE name = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
                    )?
                    .execute((&**log, *count as i64)),
                Write::Clear(name) => {
                    db.prepare_cached("DELETE FROM entries WHERE name = ?")?.execute([&**name])?;
                    db.prepare_cached("DELETE FROM rows WHERE name = ?")?.execute([&**name])
                }
                Write::DeleteBlob(hash) => db.prepare_cached("DELETE FROM blobs WHERE hash = ?")?.execute([hash.as_str()]),
                Write::Blob(blob) => {
                    db.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?)")?.execute((blob.hash.as_str(), &*blob.bytes))
                }
            }?;
        }
        Ok(true)
    }

    /// Answers `follow`, or keeps it for later.
    fn serve(&mut self, follow: Follow) {
        match self
            .failure
            .clone()
            .map_or_else(|| self.entries_after(&follow.logs).map_err(|error| error.to_string()), Err)
        {
            Ok(entries) if entries.is_empty() && Instant::now() < follow.until => self.waiting.push(follow),
            entries => drop(follow.reply.send(entries)),
        }
    }

    fn serve_waiting(&mut self, mut is_due: impl FnMut(&Follow) -> bool) {
        let due: Vec<Follow> = self.waiting.extract_if(.., |follow| is_due(follow)).collect();
        due.into_iter().for_each(|follow| self.serve(follow));
    }

    fn entries_after(&self, logs: &[(Name, Cursor)]) -> rusqlite::Result<Vec<Entry>> {
        let mut select =
            self.db.prepare_cached("SELECT id, value FROM entries WHERE name = ? AND id > ? ORDER BY id")?;
        let mut entries = Vec::new();
        for (log, (name, after)) in logs.iter().enumerate() {
            let found = select.query_map((&**name, after.0 as i64), |row| {
                let cursor = Cursor(row.get::<_, i64>(0)?.unsigned_abs(), 0);
                Ok(Entry { log, cursor, bytes: row.get::<_, Vec<u8>>(1)?.into() })
            })?;
            for entry in found.take(PAGE) {
                entries.push(entry?);
            }
        }
        Ok(entries)
    }

    fn poll(&mut self) {
        let now = Instant::now();
        if now - self.polled < POLL {
            return;
        }
        self.polled = now;
        self.waiting.retain(|follow| !follow.reply.is_closed());
        let version = self
            .db
            .prepare_cached("PRAGMA data_version")
            .and_then(|mut ask| ask.query_row((), |row| row.get(0)))
            .unwrap_or(-1);
        let changed = std::mem::replace(&mut self.data_version, version) != version;
        self.serve_waiting(|follow| changed || follow.until <= now);
    }
}

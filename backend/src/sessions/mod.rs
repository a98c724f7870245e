//! An index of sessions, in a SQLite file of its own. It is only a cache of the runs in the store and of the
//! markers in documents, so no task waits for it, and it may be removed at any time.
//!
//! Sessions that agree in the fields that people filter by share a **kind**. There are few of those, so one index on
//! kind and time serves every mix of filters.

mod query;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, types::Value as Cell};
use serde::{Serialize, de::DeserializeOwned};
use wf_proto::{Hash, Object, Timestamp, Value, codec};

pub use self::query::{Filter, Query};
use crate::{Error, Result, files};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS position (id INTEGER PRIMARY KEY, value BLOB);
    CREATE TABLE IF NOT EXISTS sources (id INTEGER PRIMARY KEY, is_run, name TEXT, stamp, is_open, UNIQUE (is_run, name));
    CREATE INDEX IF NOT EXISTS open_sources ON sources (name) WHERE is_open;
    CREATE TABLE IF NOT EXISTS kinds (
        id INTEGER PRIMARY KEY, file TEXT, workflow TEXT, phase TEXT, agent TEXT, channel TEXT, status TEXT, plain_phase TEXT, is_copy);
    CREATE INDEX IF NOT EXISTS kinds_by_file ON kinds (file);
    CREATE INDEX IF NOT EXISTS kinds_by_phase ON kinds (plain_phase, status COLLATE NOCASE, agent COLLATE NOCASE, is_copy);
    CREATE INDEX IF NOT EXISTS kinds_by_agent ON kinds (agent COLLATE NOCASE, status COLLATE NOCASE, channel COLLATE NOCASE, is_copy);
    CREATE INDEX IF NOT EXISTS kinds_by_channel ON kinds (channel COLLATE NOCASE, status COLLATE NOCASE, is_copy);
    CREATE INDEX IF NOT EXISTS kinds_by_status ON kinds (status COLLATE NOCASE, is_copy);
    CREATE TABLE IF NOT EXISTS sessions (
        id INTEGER PRIMARY KEY, source INTEGER, execution INTEGER, kind INTEGER, at INTEGER, duration_ms, tokens_used, record TEXT);
    CREATE INDEX IF NOT EXISTS by_kind ON sessions (kind, at, id, duration_ms, tokens_used);
    CREATE INDEX IF NOT EXISTS by_time ON sessions (at, id, kind, duration_ms, tokens_used);
    CREATE INDEX IF NOT EXISTS by_source ON sessions (source);
    CREATE INDEX IF NOT EXISTS by_execution ON sessions (execution);
    CREATE TABLE IF NOT EXISTS fields (name TEXT, value, at INTEGER, id INTEGER, kind INTEGER, PRIMARY KEY (name, value, at, id)) WITHOUT ROWID;";

/// Many rows are quicker to sort than to put in their places one by one. [`SCHEMA`] makes these again.
const BEFORE_BULK: &str = "
    DROP INDEX by_kind; DROP INDEX by_time; DROP INDEX kinds_by_phase; DROP INDEX kinds_by_agent; DROP INDEX kinds_by_channel;";
const SMALLEST_BULK: i64 = 10_000;

const OF_KIND: [&str; 6] = ["file", "workflow", "phase", "agent", "channel", "status"];
/// Measures and long texts. A filter on one of these reads the records that the other filters leave.
const UNINDEXED: [&str; 8] =
    ["timestamp", "task", "duration_ms", "tokens_used", "cost_usd", "error", "trace", "reason"];

pub struct SessionIndex {
    db: Connection,
    file: PathBuf,
}

/// One execution of a step.
pub struct Session {
    /// The same wherever it is recorded.
    pub execution: u64,
    pub file: Arc<str>,
    pub workflow: Arc<str>,
    /// As in a marker.
    pub fields: Object,
}

/// A run or a document, as it is now.
pub struct Source {
    pub is_run: bool,
    pub name: String,
    /// It changes with the source. `None` if that is gone.
    pub stamp: Option<u64>,
    /// A run that has yet to end.
    pub is_open: bool,
    pub sessions: Vec<Session>,
}

/// What tells a phase from others, however it is typed.
fn plain(phase: &str) -> String {
    phase.chars().filter(|c| !" -_".contains(*c)).flat_map(char::to_lowercase).collect()
}

/// A number counts as one even in quotes, since a filter cannot tell.
fn cell(value: &Value) -> Cell {
    let text = value.to_string();
    let number = || {
        Some(Value::from_json(text.as_bytes()).ok()?)
            .filter(|parsed| matches!(parsed, Value::Number(_)))?
            .as_f64()
    };
    match (
        text.parse::<i64>(),
        text.starts_with(|c: char| c.is_ascii_digit() || c == '-').then(number).flatten(),
    ) {
        _ if value.is_null() || text.is_empty() => Cell::Null,
        (Ok(whole), Some(_)) => Cell::Integer(whole),
        (_, Some(number)) => Cell::Real(number),
        _ => Cell::Text(text),
    }
}

fn indexed(fields: &Object) -> impl Iterator<Item = (&str, Cell)> {
    let others =
        fields.iter().filter(|(name, _)| !OF_KIND.contains(&&***name) && !UNINDEXED.contains(&&***name));
    others.map(|(name, value)| (&**name, cell(value))).filter(|(_, value)| *value != Cell::Null)
}

/// A day, or a time without an offset, is in UTC.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    ["", "Z", "T00:00:00Z"].into_iter().find_map(|rest| format!("{}{rest}", text.trim()).parse().ok())
}

struct Update<'t> {
    db: &'t Transaction<'t>,
    known_kinds: std::collections::HashSet<i64>,
    has_removed: bool,
}

impl Update<'_> {
    fn remove(&mut self, id: i64) -> rusqlite::Result<()> {
        let mut remove = self.db.prepare_cached("DELETE FROM sessions WHERE id = ? RETURNING at, record")?;
        let (at, record): (i64, String) = remove.query_row([id], |row| Ok((row.get(0)?, row.get(1)?)))?;
        for (name, value) in
            Value::from_json(record.as_bytes()).unwrap_or_default().as_object().into_iter().flat_map(indexed)
        {
            self.db
                .prepare_cached("DELETE FROM fields WHERE name = ? AND value = ? AND at = ? AND id = ?")?
                .execute((name, value, at, id))?;
        }
        self.has_removed = true;
        Ok(())
    }

    /// A run's own record wins over a marker of it. A marker in a copy of the document shows only in the copy's history.
    fn add(
        &mut self,
        (source, is_run): (i64, bool),
        Session { execution, file, workflow, fields }: Session,
    ) -> rusqlite::Result<()> {
        let mut find = self.db.prepare_cached(
            "SELECT s.id, k.file FROM sessions s JOIN kinds k ON k.id = s.kind WHERE execution = ?",
        )?;
        let others: Vec<(i64, String)> = find
            .query_map([execution as i64], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?;
        if is_run {
            others.iter().try_for_each(|(id, _)| self.remove(*id))?;
        } else if others.iter().any(|(_, other)| **other == *file) {
            return Ok(());
        }
        let text = |name: &str| {
            fields
                .get(name)
                .filter(|value| !value.is_null())
                .map(Value::to_string)
                .filter(|text| !text.is_empty())
        };
        let kind = (
            &*file,
            &*workflow,
            text("phase"),
            text("agent"),
            text("channel"),
            text("status"),
            !is_run && !others.is_empty(),
        );
        let id = Hash::short(&codec::encode(&kind)) as i64;
        if self.known_kinds.insert(id) {
            let phase = kind.2.as_deref().map(plain);
            let row = (id, kind.0, kind.1, kind.2, kind.3, kind.4, kind.5, phase, kind.6);
            self.db
                .prepare_cached("INSERT OR IGNORE INTO kinds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
                .execute(row)?;
        }
        let at = text("timestamp").and_then(|text| parse_time(&text)).unwrap_or_default().0;
        let [duration, tokens] = ["duration_ms", "tokens_used"]
            .map(|name| fields.get(name).map(cell).filter(|cell| !matches!(cell, Cell::Text(_))));
        let record = Value::from(fields);
        let row = (source, execution as i64, id, at, duration, tokens, record.to_json());
        let session =
            self.db.prepare_cached("INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?.insert(row)?;
        for (name, value) in record.as_object().into_iter().flat_map(indexed) {
            self.db
                .prepare_cached("INSERT INTO new_fields VALUES (?, ?, ?, ?, ?)")?
                .execute((name, value, at, session, id))?;
        }
        Ok(())
    }

    fn source(&mut self, Source { is_run, name, stamp, is_open, sessions }: Source) -> rusqlite::Result<()> {
        let upsert = "INSERT INTO sources VALUES (NULL, ?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET stamp = ?3, is_open = ?4 RETURNING id";
        let row = (is_run, name, stamp.map(|stamp| stamp as i64), is_open);
        let source: i64 = self.db.prepare_cached(upsert)?.query_row(row, |row| row.get(0))?;
        let mut find = self.db.prepare_cached("SELECT execution, id FROM sessions WHERE source = ?")?;
        let mut earlier: HashMap<i64, i64> =
            find.query_map([source], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?;
        for session in sessions
            .into_iter()
            .filter(|session| earlier.remove(&(session.execution as i64)).is_none())
            .collect::<Vec<_>>()
        {
            self.add((source, is_run), session)?;
        }
        earlier.into_values().try_for_each(|id| self.remove(id))?;
        self.db
            .prepare_cached("DELETE FROM sources WHERE id = ? AND stamp IS NULL")?
            .execute([source])
            .map(drop)
    }

    /// What was removed may have hidden markers of the same executions, so the documents are to be read again.
    fn doubt_documents(&mut self) -> rusqlite::Result<()> {
        let mut find =
            self.db.prepare("SELECT id FROM sessions WHERE kind IN (SELECT id FROM kinds WHERE is_copy)")?;
        find.query_map((), |row| row.get(0))?
            .collect::<Result<Vec<i64>, _>>()?
            .into_iter()
            .try_for_each(|id| self.remove(id))?;
        self.db.execute_batch(
            "UPDATE sources SET stamp = 0 WHERE NOT is_run;
             DELETE FROM kinds WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE kind = kinds.id)",
        )
    }
}

impl SessionIndex {
    /// The number in it is that of the format.
    pub const FILE: &str = "sessions-1.db";

    /// Without a folder, it is kept in memory.
    pub fn open(folder: Option<&Path>) -> Result<Self> {
        let file = folder.map_or(":memory:".into(), |folder| folder.join(Self::FILE));
        folder.map_or(Ok(()), files::make_state_folder).map_err(|error| Error::local(&file, error))?;
        let opened = Connection::open(&file).and_then(|db| {
            db.busy_timeout(Duration::from_secs(600))?;
            db.set_prepared_statement_cache_capacity(32);
            // Or a statement may be planned anew for each value that is bound to it.
            db.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
            db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -200000")?;
            db.execute_batch(SCHEMA).map(|()| db)
        });
        Ok(Self { db: opened.map_err(|error| failure(&file, &error))?, file })
    }

    fn read<T>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        read(&self.db).map_err(|error| failure(&self.file, &error))
    }

    /// How far its keeper had come in the store.
    pub fn position<T: DeserializeOwned + Default>(&self) -> Result<T> {
        let bytes: Option<Vec<u8>> =
            self.read(|db| db.query_row("SELECT value FROM position", (), |row| row.get(0)).optional())?;
        Ok(bytes.and_then(|bytes| codec::decode(&bytes).ok()).unwrap_or_default())
    }

    pub fn set_position(&self, position: &impl Serialize) -> Result<()> {
        self.read(|db| {
            db.execute("INSERT OR REPLACE INTO position VALUES (0, ?)", [&*codec::encode(position)]).map(drop)
        })
    }

    /// The stamps of the documents, or of the runs, by name.
    pub fn sources(&self, is_run: bool, only_open: bool) -> Result<HashMap<String, u64>> {
        let wanted = if only_open { "INDEXED BY open_sources WHERE is_open AND" } else { "WHERE" };
        self.read(|db| {
            let mut find = db.prepare(&format!("SELECT name, stamp FROM sources {wanted} is_run = ?"))?;
            find.query_map([is_run], |row| Ok((row.get(0)?, row.get::<_, i64>(1)? as u64)))?.collect()
        })
    }

    pub fn has_run(&self, id: &str) -> Result<bool> {
        self.read(|db| db.prepare_cached("SELECT 1 FROM sources WHERE is_run = 1 AND name = ?")?.exists([id]))
    }

    /// Makes the index agree with `sources`. True if the documents must now be read again.
    pub fn update(&mut self, sources: Vec<Source>) -> Result<bool> {
        if sources.is_empty() {
            return Ok(false);
        }
        let updated = self.db.transaction_with_behavior(TransactionBehavior::Immediate).and_then(|db| {
            let mut update = Update { db: &db, known_kinds: Default::default(), has_removed: false };
            let (present, offered): (i64, usize) = (
                db.query_row("SELECT coalesce(max(id), 0) FROM sessions", (), |row| row.get(0))?,
                sources.iter().map(|source| source.sessions.len()).sum(),
            );
            if offered as i64 > SMALLEST_BULK.max(2 * present) {
                db.execute_batch(BEFORE_BULK)?;
            }
            db.execute_batch("CREATE TEMP TABLE new_fields (name, value, at, id, kind)")?;
            sources.into_iter().try_for_each(|source| update.source(source))?;
            db.execute_batch(
                "INSERT INTO fields SELECT * FROM new_fields ORDER BY 1, 2, 3, 4; DROP TABLE new_fields",
            )?;
            db.execute_batch(SCHEMA)?;
            let has_removed = update.has_removed;
            if has_removed {
                update.doubt_documents()?;
            }
            db.commit().map(|()| has_removed)
        });
        updated.map_err(|error| failure(&self.file, &error))
    }
}

fn failure(file: &Path, error: &rusqlite::Error) -> Error {
    Error::local(file, format_args!("{error}; this file is only an index, and is made anew if you remove it"))
}

//! PostgreSQL, MySQL and SQLite, behind one way to run a query.
//!
//! A decimal comes as text, so that it keeps its digits; a time in ISO 8601; JSON parsed; and bytes in Base64.

mod mysql;
mod postgres;
mod rows;
mod sqlite;
mod unverified;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use tokio::sync::Semaphore;
use wf_proto::{ErrorCode, Query, TaskError, Value, limits};

pub use self::rows::{OnConflict, Write};

/// Of one process to one server.
const MOST_CONNECTIONS: usize = 8;

#[derive(Debug, Clone)]
pub enum Database {
    Server(String),
    File { path: PathBuf, is_writable: bool },
}

enum Session {
    Postgres(Box<postgres::Session>),
    MySql(mysql::Session),
    Sqlite(sqlite::Session),
}

enum Work<'a> {
    Query(&'a Query, Option<usize>),
    Write(&'a Write<'a>),
}

/// What a statement gives.
#[derive(Default)]
pub struct Rows {
    /// Objects.
    pub rows: Vec<Value>,
    pub changed: u64,
    /// What MySQL has counted up to, for the first new row.
    generated_id: Option<u64>,
    most: Option<usize>,
    bytes: usize,
}

#[derive(Default)]
pub struct Databases(Mutex<HashMap<String, Arc<Pool>>>);

struct Pool {
    room: Semaphore,
    idle: Mutex<Vec<Session>>,
}

impl Rows {
    fn up_to(most: Option<usize>) -> Self {
        Self { most, ..Self::default() }
    }

    fn push(&mut self, names: &[Arc<str>], cells: impl Iterator<Item = Value>) -> Result<(), TaskError> {
        if let Some(most) = self.most.filter(|most| self.rows.len() >= *most) {
            return Err(ErrorCode::Limit.because(format!(
                "the query gives more than {most} rows; raise `max_rows`, or add a LIMIT"
            )));
        }
        let row: wf_proto::Object = names.iter().cloned().zip(cells).collect();
        if row.len() < names.len() {
            let twice = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name));
            let name = twice.map_or("", |(_, name)| name);
            return Err(ErrorCode::InvalidInput
                .because(format!("two columns are named `{name}`; rename one with AS")));
        }
        self.bytes += row
            .iter()
            .map(|(name, cell)| name.len() + cell.footprint() - size_of::<Value>() + 8)
            .sum::<usize>();
        self.rows.push(row.into());
        limits::VALUE_BYTES.check(self.bytes)
    }
}

impl Session {
    async fn open(database: &Database) -> Result<Self, TaskError> {
        match database {
            Database::File { path, is_writable } => {
                sqlite::Session::open(path, *is_writable).map(Self::Sqlite)
            }
            Database::Server(url) if url.starts_with("postgres") => {
                postgres::Session::open(url).await.map(Box::new).map(Self::Postgres)
            }
            Database::Server(url) => mysql::Session::open(url).await.map(Self::MySql),
        }
    }

    async fn run(&mut self, query: &Query, most: Option<usize>) -> Result<Rows, TaskError> {
        match self {
            Self::Postgres(session) => session.run(query, Rows::up_to(most)).await,
            Self::MySql(session) => session.run(query, Rows::up_to(most)).await,
            Self::Sqlite(session) => session.run(query, Rows::up_to(most)).await,
        }
    }

    async fn does(&mut self, work: Work<'_>) -> Result<Rows, TaskError> {
        match work {
            Work::Query(query, most) => self.run(query, most).await,
            Work::Write(write) => write.apply(self).await,
        }
    }

    /// Also shows that the server is still there.
    async fn reset(&mut self) -> Result<(), TaskError> {
        match self {
            Self::Postgres(session) => session.reset().await,
            _ => self.command("SELECT 1").await,
        }
    }

    async fn command(&mut self, sql: &str) -> Result<(), TaskError> {
        match self {
            // Not all of its commands can be prepared.
            Self::MySql(session) => session.command(sql).await,
            _ => self.run(&Query::new(sql), None).await.map(drop),
        }
    }
}

impl Databases {
    pub async fn query(
        &self,
        database: &Database,
        query: &Query,
        most: Option<usize>,
    ) -> Result<Vec<Value>, TaskError> {
        Ok(self.with(database, Work::Query(query, most)).await?.rows)
    }

    /// All rows or none.
    pub async fn write(&self, database: &Database, write: &Write<'_>) -> Result<Rows, TaskError> {
        self.with(database, Work::Write(write)).await
    }

    /// A session that has failed, or was dropped, is closed; which takes back what it has not committed.
    async fn with(&self, database: &Database, work: Work<'_>) -> Result<Rows, TaskError> {
        let Database::Server(url) = database else { return Session::open(database).await?.does(work).await };
        let new = || Arc::new(Pool { room: Semaphore::new(MOST_CONNECTIONS), idle: Mutex::default() });
        let pool = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(url.clone())
            .or_insert_with(new)
            .clone();
        let _place = pool.room.acquire().await;
        let idle = pool.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut session = match idle {
            Some(mut session) => match session.reset().await {
                Ok(()) => session,
                Err(_) => Session::open(database).await?,
            },
            None => Session::open(database).await?,
        };
        // A `BEGIN`, `SET` or `USE` must not reach another task.
        let is_reusable = !matches!(work, Work::Query(query, _) if !query.is_about_rows());
        let rows = session.does(work).await?;
        pool.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(is_reusable.then_some(session));
        Ok(rows)
    }
}

/// Runs its function unless it is defused: for stopping a statement whose caller has given up.
struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|stop| stop());
    }
}

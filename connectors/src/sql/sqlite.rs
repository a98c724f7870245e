//! SQLite. It has few types of its own, so a column's declared type tells booleans and JSON.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rusqlite::{
    Connection, OpenFlags, params_from_iter,
    types::{Value as Param, ValueRef},
};
use wf_proto::{ErrorCode, Query, TaskError, Value};

use super::{OnDrop, Rows};

pub struct Session(Arc<Mutex<Connection>>);

fn failure(error: rusqlite::Error) -> TaskError {
    let is_busy = error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy);
    let said = match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        other if other.sqlite_error_code() == Some(rusqlite::ErrorCode::ReadOnly) => {
            format!("{other}; on a worker, only a `database_rows` output writes to a file of the project")
        }
        other => other.to_string(),
    };
    if is_busy { ErrorCode::Transient } else { ErrorCode::Execution }.because(format!("SQLite: {said}"))
}

impl Session {
    pub fn open(path: &Path, is_writable: bool) -> Result<Self, TaskError> {
        let flags =
            if is_writable { OpenFlags::SQLITE_OPEN_READ_WRITE } else { OpenFlags::SQLITE_OPEN_READ_ONLY };
        let connection = Connection::open_with_flags(path, flags).map_err(failure)?;
        connection.busy_timeout(Duration::from_secs(60)).map_err(failure)?;
        Ok(Self(Arc::new(connection.into())))
    }

    pub async fn run(&mut self, query: &Query, mut rows: Rows) -> Result<Rows, TaskError> {
        let (connection, sql) = (self.0.clone(), query.sql.join("?"));
        let params: Vec<Param> = query.values.iter().map(param).collect();
        let handle = connection.lock().unwrap_or_else(PoisonError::into_inner).get_interrupt_handle();
        let mut cancel = OnDrop(Some(move || handle.interrupt()));
        let running = tokio::task::spawn_blocking(move || {
            let connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
            let mut statement = connection.prepare_cached(&sql).map_err(failure)?;
            let (names, types): (Vec<Arc<str>>, Vec<String>) = statement
                .columns()
                .map(|column| (column.name().into(), column.decl_type().unwrap_or_default().to_uppercase()))
                .unzip();
            let mut found = statement.query(params_from_iter(params)).map_err(failure)?;
            while let Some(row) = found.next().map_err(failure)? {
                rows.push(
                    &names,
                    types
                        .iter()
                        .enumerate()
                        .map(|(index, declared)| value(row.get_ref_unwrap(index), declared)),
                )?;
            }
            Ok(Rows { changed: connection.changes(), ..rows })
        });
        let ran = running.await.unwrap_or_else(|error| Err(ErrorCode::Internal.because(error.to_string())));
        cancel.0 = None;
        ran
    }
}

fn param(value: &Value) -> Param {
    match value {
        Value::Null => Param::Null,
        Value::Bool(flag) => Param::Integer((*flag).into()),
        Value::Number(number) if let Some(whole) = number.as_i64() => Param::Integer(whole),
        Value::Number(number) if number.is_f64() => Param::Real(number.as_f64().unwrap_or_default()),
        other => Param::Text(other.to_string()),
    }
}

fn value(cell: ValueRef<'_>, declared: &str) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(flag @ (0 | 1)) if declared.starts_with("BOOL") => (flag == 1).into(),
        ValueRef::Integer(whole) => whole.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text)
            if declared.starts_with("JSON")
                && let Ok(parsed) = Value::from_json(text) =>
        {
            parsed
        }
        ValueRef::Text(text) => String::from_utf8_lossy(text).as_ref().into(),
        ValueRef::Blob(bytes) => BASE64_STANDARD.encode(bytes).into(),
    }
}

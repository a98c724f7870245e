//! MySQL and MariaDB.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use mysql_async::{
    Column, Conn, Error, Opts, OptsBuilder, Value as Cell,
    consts::{ColumnFlags, ColumnType},
    prelude::Queryable,
};
use wf_proto::{ErrorCode, Query, TaskError, Value};

use super::{OnDrop, Rows};

/// The character set of bytes.
const BINARY: u16 = 63;

pub struct Session(Conn);

fn failure(error: Error) -> TaskError {
    let (code, said) = match &error {
        Error::Server(said) if said.state == "28000" => (ErrorCode::Authentication, said.message.clone()),
        Error::Server(said) if [1040, 1205, 1213].contains(&said.code) => {
            (ErrorCode::Transient, said.message.clone())
        }
        Error::Server(said) => (ErrorCode::Execution, said.message.clone()),
        Error::Io(_) => (ErrorCode::Transient, crate::http::root_cause(&error)),
        _ => (ErrorCode::Execution, error.to_string()),
    };
    code.because(format!("MySQL: {said}"))
}

impl Session {
    pub async fn open(url: &str) -> Result<Self, TaskError> {
        let options = Opts::from_url(&url.replacen("mariadb://", "mysql://", 1))
            .map_err(|_| ErrorCode::InvalidInput.because("the connection's URL starts with postgres://, mysql:// or sqlite:, and has only known options"))?;
        let options =
            OptsBuilder::from_opts(options).prefer_socket(false).init(vec!["SET time_zone = '+00:00'"]);
        Conn::new(options).await.map(Self).map_err(failure)
    }

    pub async fn command(&mut self, sql: &str) -> Result<(), TaskError> {
        self.0.query_drop(sql).await.map_err(failure)
    }

    pub async fn run(&mut self, query: &Query, mut rows: Rows) -> Result<Rows, TaskError> {
        let (options, id) = (self.0.opts().clone(), self.0.id());
        let mut cancel = OnDrop(Some(move || {
            tokio::spawn(async move { Conn::new(options).await?.query_drop(format!("KILL {id}")).await });
        }));
        let params: Vec<Cell> = query.values.iter().map(param).collect();
        let statement = self.0.prep(query.sql.join("?")).await;
        let result = match statement {
            Ok(statement) => self.0.exec_iter(statement, params).await,
            Err(error) => Err(error),
        };
        let mut result = result.inspect_err(|_| cancel.0 = None).map_err(failure)?;
        let columns = result.columns_ref().to_vec();
        let names: Vec<Arc<str>> = columns.iter().map(|column| column.name_str().into()).collect();
        (rows.changed, rows.generated_id) = (result.affected_rows(), result.last_insert_id());
        while let Some(row) = result.next().await.map_err(failure)? {
            rows.push(
                &names,
                row.unwrap().into_iter().zip(&columns).map(|(cell, column)| value(cell, column)),
            )?;
        }
        cancel.0 = None;
        Ok(rows)
    }
}

fn param(value: &Value) -> Cell {
    match value {
        Value::Null => Cell::NULL,
        Value::Bool(flag) => Cell::Int((*flag).into()),
        Value::Number(number) if let Some(whole) = number.as_i64() => Cell::Int(whole),
        // MariaDB takes no offset, and the session is in UTC.
        Value::Text(text)
            if let Some(time) = text.strip_suffix("+00:00").or(text.strip_suffix('Z'))
                && text.parse::<jiff::Timestamp>().is_ok() =>
        {
            Cell::Bytes(time.into())
        }
        other => Cell::Bytes(other.to_string().into()),
    }
}

fn value(cell: Cell, column: &Column) -> Value {
    let fraction = |micros: u32| {
        if micros == 0 { String::new() } else { format!(".{micros:06}").trim_end_matches('0').to_owned() }
    };
    let kind = column.column_type();
    match cell {
        Cell::NULL => Value::Null,
        // BOOLEAN is TINYINT(1).
        Cell::Int(flag @ (0 | 1)) if kind == ColumnType::MYSQL_TYPE_TINY && column.column_length() == 1 => {
            (flag == 1).into()
        }
        Cell::Int(whole) => whole.into(),
        Cell::UInt(whole) => whole.into(),
        Cell::Float(number) => number.to_string().parse::<f64>().ok().into(),
        Cell::Double(number) => number.into(),
        Cell::Date(year, month, day, ..) if kind == ColumnType::MYSQL_TYPE_DATE => {
            format!("{year:04}-{month:02}-{day:02}").into()
        }
        Cell::Date(year, month, day, hour, minute, second, micros) => {
            let offset = if kind == ColumnType::MYSQL_TYPE_TIMESTAMP { "+00:00" } else { "" };
            format!(
                "{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{}{offset}",
                fraction(micros)
            )
            .into()
        }
        Cell::Time(is_negative, days, hours, minutes, seconds, micros) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{}", fraction(micros)).into()
        }
        Cell::Bytes(bytes) => {
            let text = || String::from_utf8_lossy(&bytes).as_ref().into();
            // MariaDB's JSON is LONGTEXT with a binary collation.
            let is_json = kind == ColumnType::MYSQL_TYPE_JSON
                || (column.flags().contains(ColumnFlags::BLOB_FLAG | ColumnFlags::BINARY_FLAG)
                    && column.character_set() != BINARY
                    && column.column_length() == u32::MAX);
            match kind {
                _ if is_json => Value::from_json(&bytes).unwrap_or_else(|_| text()),
                ColumnType::MYSQL_TYPE_NEWDECIMAL | ColumnType::MYSQL_TYPE_DECIMAL => text(),
                ColumnType::MYSQL_TYPE_BIT => {
                    bytes.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte)).into()
                }
                _ if column.character_set() == BINARY => BASE64_STANDARD.encode(&bytes).into(),
                _ => text(),
            }
        }
    }
}

//! PostgreSQL. Values go to it as text, which it reads by the type that their place has, and it spells what is not plain as JSON.

use std::{error::Error, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::BytesMut;
use futures_util::TryStreamExt;
use rustls_platform_verifier::ConfigVerifierExt;
use tokio_postgres::{
    Client, Config, NoTls, Statement,
    config::SslMode,
    types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use wf_proto::{ErrorCode, Query, TaskError, Value};

use super::{OnDrop, Rows};

type Failure = Box<dyn Error + Sync + Send>;

pub struct Session {
    client: Client,
    tls: Option<MakeRustlsConnect>,
    /// The last one, with its SQL and the names of its columns.
    prepared: Option<(String, Statement, Vec<Arc<str>>)>,
}

fn failure(error: tokio_postgres::Error) -> TaskError {
    let Some(said) = error.as_db_error() else {
        return ErrorCode::Transient
            .because(format!("PostgreSQL: {error}: {}", crate::http::root_cause(&error)));
    };
    let code = match &said.code().code()[..2] {
        "28" => ErrorCode::Authentication,
        "08" | "40" | "53" | "57" => ErrorCode::Transient,
        _ => ErrorCode::Execution,
    };
    let is_misplaced = said.message().starts_with("syntax error at or near \"$");
    let hint = said
        .hint()
        .or(is_misplaced.then_some("a value is bound, and cannot be a name or a keyword without `| raw`"));
    let more: String = said.detail().into_iter().chain(hint).map(|more| format!("; {more}")).collect();
    code.because(format!("PostgreSQL: {}{more}", said.message())).with("sqlstate", said.code().code())
}

impl Session {
    pub async fn open(url: &str) -> Result<Self, TaskError> {
        // wf verifies the server whenever TLS is demanded.
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url
            .parse()
            .map_err(|_| ErrorCode::InvalidInput.because("the connection's URL is not one of PostgreSQL"))?;
        config.connect_timeout(Duration::from_secs(15));
        let tls = match config.get_ssl_mode() {
            SslMode::Disable => Ok(None),
            SslMode::Prefer => super::unverified::config().map(Some),
            _ => rustls::ClientConfig::with_platform_verifier().map(Some),
        };
        let tls = tls
            .map_err(|error| ErrorCode::Internal.because(format!("cannot set up TLS: {error}")))?
            .map(MakeRustlsConnect::new);
        let (client, tls) = match tls.clone().map(|tls| config.connect(tls)) {
            Some(connecting) => match connecting.await {
                Ok((client, connection)) => (Some(client).inspect(|_| drop(tokio::spawn(connection))), tls),
                // As in libpq, `prefer` goes on without TLS if the handshake fails.
                Err(error)
                    if config.get_ssl_mode() == SslMode::Prefer && error.to_string().contains("TLS") =>
                {
                    (None, None)
                }
                Err(error) => return Err(failure(error)),
            },
            None => (None, None),
        };
        let client = match client {
            Some(client) => client,
            None => {
                let (client, connection) = config.connect(NoTls).await.map_err(failure)?;
                tokio::spawn(connection);
                client
            }
        };
        let session = Self { client, tls, prepared: None };
        session.reset().await.map(|()| session)
    }

    /// Even a `SELECT` can change settings.
    pub async fn reset(&self) -> Result<(), TaskError> {
        self.client.batch_execute("RESET ROLE; RESET ALL; SET TIME ZONE 'UTC'").await.map_err(failure)
    }

    async fn prepare(&self, sql: &str) -> Result<(Statement, Vec<Arc<str>>), tokio_postgres::Error> {
        let statement = self.client.prepare(sql).await?;
        let names = statement.columns().iter().map(|column| column.name().into()).collect();
        if statement.columns().iter().all(|column| Cell::accepts(column.type_())) {
            return Ok((statement, names));
        }
        let cells = statement.columns().iter().enumerate().map(|(index, column)| match column.type_() {
            plain if Cell::accepts(plain) => format!("c{index}"),
            &Type::NUMERIC => format!("c{index}::text"),
            &Type::NUMERIC_ARRAY => format!("to_json(c{index}::text[])"),
            _ => format!("to_json(c{index})"),
        });
        let columns = (0..statement.columns().len()).map(|index| format!("c{index}"));
        let (cells, columns) = (cells.collect::<Vec<_>>().join(", "), columns.collect::<Vec<_>>().join(", "));
        let sql = sql.trim_end().trim_end_matches(';');
        Ok((
            self.client
                .prepare(&format!("WITH wf_rows({columns}) AS (\n{sql}\n) SELECT {cells} FROM wf_rows"))
                .await?,
            names,
        ))
    }

    pub async fn run(&mut self, query: &Query, mut rows: Rows) -> Result<Rows, TaskError> {
        let sql = without_empty_sets(numbered(query));
        let (statement, names) = match self.prepared.take() {
            Some((earlier, statement, names)) if earlier == sql && names.is_empty() => (statement, names),
            _ => self.prepare(&sql).await.map_err(failure)?,
        };
        let (token, tls) = (self.client.cancel_token(), self.tls.clone());
        let mut cancel = OnDrop(Some(move || {
            tokio::spawn(async move {
                match tls {
                    Some(tls) => token.cancel_query(tls).await,
                    None => token.cancel_query(NoTls).await,
                }
            });
        }));
        let params: Vec<Param<'_>> = query.values.iter().map(Param).collect();
        let mut stream = std::pin::pin!(self.client.query_raw(&statement, params).await.map_err(failure)?);
        while let Some(row) = stream.try_next().await.map_err(failure)? {
            let cells = (0..row.len()).map(|index| row.try_get::<_, Cell>(index).map(|cell| cell.0));
            rows.push(&names, cells.collect::<Result<Vec<_>, _>>().map_err(failure)?.into_iter())?;
        }
        (cancel.0, rows.changed) = (None, stream.rows_affected().unwrap_or_default());
        self.prepared = Some((sql, statement, names));
        Ok(rows)
    }
}

/// `interval '{{ n }} days'` takes only a literal, so it becomes a cast.
fn numbered(query: &Query) -> String {
    let mut sql = String::new();
    for (number, piece) in (1..).zip(&query.sql[..query.values.len()]) {
        let word =
            piece.trim_end().rsplit(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
        let is_type =
            ["interval", "date", "time", "timestamp", "timestamptz"].contains(&&*word.to_lowercase());
        sql += &match piece.trim_end().strip_suffix(word).filter(|_| is_type) {
            Some(before) => format!("{before}${number}::{word}"),
            None => format!("{piece}${number}"),
        };
    }
    sql + &query.sql[query.values.len()]
}

/// An untyped empty set compares with nothing here, but an empty array does.
fn without_empty_sets(mut sql: String) -> String {
    while let Some((before, after)) = sql.split_once(Query::EMPTY_SET) {
        let before = before.trim_end().trim_end_matches('(').trim_end();
        let before = before.get(..before.len().saturating_sub("in".len())).unwrap_or_default().trim_end();
        sql = match before.len().checked_sub("not".len()).filter(|&at| {
            before.get(at..).is_some_and(|word| word.eq_ignore_ascii_case("not"))
                && before[..at].ends_with(char::is_whitespace)
        }) {
            Some(at) => format!("{} <> ALL('{{}}'{after}", &before[..at]),
            None => format!("{before} = ANY('{{}}'{after}"),
        };
    }
    sql
}

#[derive(Debug)]
struct Param<'a>(&'a Value);

fn array_literal(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::List(items) => {
            format!("{{{}}}", items.iter().map(array_literal).collect::<Vec<_>>().join(","))
        }
        other => format!("\"{}\"", other.to_string().replace('\\', "\\\\").replace('"', "\\\"")),
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        let is_json = [Type::JSON, Type::JSONB].contains(wanted);
        let text = match (self.0, wanted.kind()) {
            (Value::Null, _) => return Ok(IsNull::Yes),
            (Value::List(_), Kind::Array(_)) => array_literal(self.0),
            (Value::Text(text), _) if is_json && Value::from_json(text.as_bytes()).is_err() => {
                self.0.to_json()
            }
            (Value::Text(text), _) if *wanted == Type::BYTEA => {
                format!("\\x{}", hex::encode(BASE64_STANDARD.decode(&**text)?))
            }
            (other, _) => other.to_string(),
        };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

struct Cell(Value);

impl FromSql<'_> for Cell {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, Failure> {
        Ok(Self(match *kind {
            Type::BOOL => bool::from_sql(kind, raw)?.into(),
            Type::INT2 => i32::from(i16::from_sql(kind, raw)?).into(),
            Type::INT4 => i32::from_sql(kind, raw)?.into(),
            Type::INT8 => i64::from_sql(kind, raw)?.into(),
            Type::BYTEA => BASE64_STANDARD.encode(raw).into(),
            Type::JSON => Value::from_json(raw)?,
            // It starts with a version.
            Type::JSONB => Value::from_json(raw.get(1..).unwrap_or_default())?,
            Type::VOID => Value::Null,
            _ => str::from_utf8(raw)?.into(),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self(Value::Null))
    }

    fn accepts(kind: &Type) -> bool {
        <&str as FromSql>::accepts(kind)
            || [
                Type::BOOL,
                Type::INT2,
                Type::INT4,
                Type::INT8,
                Type::BYTEA,
                Type::JSON,
                Type::JSONB,
                Type::VOID,
            ]
            .contains(kind)
    }
}

//! Writes rows to a table, in batches and in one transaction.

use std::collections::HashSet;

use wf_proto::{ErrorCode, Object, Query, TaskError, Value};

use super::{Rows, Session};

/// Of one statement. SQLite binds up to 32,766 values, and MySQL's packets may be as small as 16 MiB.
const MOST_VALUES: usize = 10_000;
const MOST_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum OnConflict {
    Error,
    Ignore,
    Update,
}

pub struct Write<'a> {
    /// With its schema before a dot, if it has one.
    pub table: &'a str,
    pub rows: Vec<&'a Object>,
    /// No row is added.
    pub only_updates: bool,
    pub on_conflict: OnConflict,
    /// The columns that tell a row. With none, those of the primary key.
    pub key: Vec<&'a str>,
    pub returning: Vec<&'a str>,
}

struct Writer<'a> {
    write: &'a Write<'a>,
    session: &'a mut Session,
    key: Vec<String>,
    done: Rows,
}

impl Write<'_> {
    pub(super) async fn apply(&self, session: &mut Session) -> Result<Rows, TaskError> {
        let key = self.key.iter().map(|name| (*name).to_owned()).collect();
        let mut writer = Writer { write: self, session, key, done: Rows::default() };
        let needs_key = self.only_updates || self.on_conflict == OnConflict::Update || writer.reads_back();
        if needs_key && writer.key.is_empty() {
            writer.key = writer.primary_key().await?;
        }
        let begin = if matches!(writer.session, Session::Sqlite(_)) { "BEGIN IMMEDIATE" } else { "BEGIN" };
        writer.session.command(begin).await?;
        let mut rest = &self.rows[..];
        while let Some(row) = rest.first() {
            let (batch, later) = rest.split_at(if self.only_updates || writer.reads_back() {
                1
            } else {
                writer.batch_length(rest)
            });
            let query = if self.only_updates { writer.update(row)? } else { writer.insert(batch) };
            writer.send(query, batch).await?;
            rest = later;
        }
        writer.session.command("COMMIT").await?;
        Ok(writer.done)
    }
}

impl Writer<'_> {
    fn is_mysql(&self) -> bool {
        matches!(self.session, Session::MySql(_))
    }

    /// MySQL has no RETURNING.
    fn reads_back(&self) -> bool {
        self.is_mysql() && !self.write.returning.is_empty()
    }

    fn quoted(&self, name: &str) -> String {
        // SQLite would take a name in double quotes that it does not know for text.
        let quote = if matches!(self.session, Session::Postgres(_)) { "\"" } else { "`" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    fn listed<S: AsRef<str>>(&self, names: impl IntoIterator<Item = S>) -> String {
        names.into_iter().map(|name| self.quoted(name.as_ref())).collect::<Vec<_>>().join(", ")
    }

    fn table(&self) -> String {
        self.write.table.split('.').map(|part| self.quoted(part)).collect::<Vec<_>>().join(".")
    }

    fn returning(&self) -> String {
        if self.write.returning == ["*"] { "*".into() } else { self.listed(&self.write.returning) }
    }

    async fn primary_key(&mut self) -> Result<Vec<String>, TaskError> {
        let table = self.table();
        let mut query = Query::new(match self.session {
            Session::Postgres(_) => "SELECT attname AS \"Column_name\" FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey) WHERE indisprimary AND indrelid = CAST(".into(),
            Session::MySql(_) => format!("SHOW KEYS FROM {table} WHERE Key_name = 'PRIMARY'"),
            Session::Sqlite(_) => "SELECT name AS Column_name FROM pragma_table_info(".to_owned(),
        });
        match self.session {
            Session::Postgres(_) => query.bind(table.into()),
            Session::Sqlite(_) => query.bind(self.write.table.rsplit('.').next().into()),
            Session::MySql(_) => {}
        }
        query.write(match self.session {
            Session::Postgres(_) => " AS regclass)",
            Session::Sqlite(_) => ") WHERE pk > 0",
            Session::MySql(_) => "",
        });
        let key: Vec<String> = self
            .session
            .run(&query, None)
            .await?
            .rows
            .iter()
            .map(|row| row.at("Column_name").to_string())
            .collect();
        let lacking = || {
            ErrorCode::InvalidInput.because(format!(
                "there is no table `{}` with a primary key; name the columns that tell a row under `key`",
                self.write.table
            ))
        };
        if key.is_empty() { Err(lacking()) } else { Ok(key) }
    }

    /// A batch has rows with the same columns, so that a missing one gets its default; and no key twice, which PostgreSQL refuses.
    fn batch_length(&self, rows: &[&Object]) -> usize {
        let (first, mut bytes, mut keys) = (rows[0], 0, HashSet::new());
        let fits = |row: &&&Object| {
            bytes += row.values().map(Value::footprint).sum::<usize>();
            let key = || {
                self.key.iter().map(|name| row.get(&**name).map(Value::to_string)).collect::<Option<Vec<_>>>()
            };
            let is_new =
                self.write.on_conflict != OnConflict::Update || key().is_none_or(|key| keys.insert(key));
            row.len() == first.len()
                && row.keys().all(|name| first.contains_key(name))
                && bytes < MOST_BYTES
                && is_new
        };
        rows.iter().take(MOST_VALUES / first.len().max(1)).take_while(fits).count().max(1)
    }

    fn insert(&self, batch: &[&Object]) -> Query {
        let columns: Vec<&str> = batch[0].keys().map(|name| &**name).collect();
        let mut query =
            Query::new(format!("INSERT INTO {} ({}) VALUES ", self.table(), self.listed(&columns)));
        for (number, row) in batch.iter().enumerate() {
            for (index, column) in columns.iter().enumerate() {
                query.write(if index > 0 {
                    ", "
                } else if number > 0 {
                    ", ("
                } else {
                    "("
                });
                query.bind(row[*column].clone());
            }
            query.write(")");
        }
        let set = |form: fn(&str) -> String| {
            columns.iter().map(|name| form(&self.quoted(name))).collect::<Vec<_>>().join(", ")
        };
        query.write(&match (self.write.on_conflict, self.is_mysql()) {
            (OnConflict::Error, _) => String::new(),
            // INSERT IGNORE would pass over other errors too.
            (OnConflict::Ignore, true) => {
                format!(" ON DUPLICATE KEY UPDATE {}", set(|name| format!("{name} = {name}")))
            }
            (OnConflict::Update, true) => {
                format!(" ON DUPLICATE KEY UPDATE {}", set(|name| format!("{name} = VALUES({name})")))
            }
            (OnConflict::Ignore, false) if self.key.is_empty() => " ON CONFLICT DO NOTHING".into(),
            (OnConflict::Ignore, false) => format!(" ON CONFLICT ({}) DO NOTHING", self.listed(&self.key)),
            (OnConflict::Update, false) => {
                format!(
                    " ON CONFLICT ({}) DO UPDATE SET {}",
                    self.listed(&self.key),
                    set(|name| format!("{name} = excluded.{name}"))
                )
            }
        });
        query
    }

    fn update(&self, row: &Object) -> Result<Query, TaskError> {
        let mut query = Query::new(format!("UPDATE {} SET ", self.table()));
        let changed = row.iter().filter(|(name, _)| self.key.iter().all(|key| key != &***name));
        for (index, (name, value)) in changed.enumerate() {
            query.write(&format!("{}{} = ", if index > 0 { ", " } else { "" }, self.quoted(name)));
            query.bind(value.clone());
        }
        if query.values.is_empty() {
            return Err(ErrorCode::Validation.because("a row has nothing to update beside its key"));
        }
        self.add_where(query, row, None)
    }

    fn add_where(&self, mut query: Query, row: &Object, generated: Option<u64>) -> Result<Query, TaskError> {
        for (index, name) in self.key.iter().enumerate() {
            query.write(&format!(" {} {} = ", if index > 0 { "AND" } else { "WHERE" }, self.quoted(name)));
            let value =
                row.get(&**name).filter(|value| !value.is_null()).cloned().or(generated.map(Value::from));
            query.bind(value.ok_or_else(|| {
                ErrorCode::Validation.because(format!("a row lacks `{name}`, which tells it from the others"))
            })?);
        }
        Ok(query)
    }

    async fn send(&mut self, mut query: Query, batch: &[&Object]) -> Result<(), TaskError> {
        if !self.write.returning.is_empty() && !self.is_mysql() {
            query.write(&format!(" RETURNING {}", self.returning()));
        }
        let mut sent = self.session.run(&query, None).await?;
        // MySQL counts a row that an insert has updated twice.
        let is_upsert = !self.write.only_updates && self.write.on_conflict == OnConflict::Update;
        self.done.changed += if is_upsert { batch.len() as u64 } else { sent.changed };
        if self.reads_back() && (sent.changed > 0 || self.write.on_conflict != OnConflict::Ignore) {
            let reading = Query::new(format!("SELECT {} FROM {}", self.returning(), self.table()));
            sent = self.session.run(&self.add_where(reading, batch[0], sent.generated_id)?, None).await?;
        }
        self.done.rows.append(&mut sent.rows);
        Ok(())
    }
}

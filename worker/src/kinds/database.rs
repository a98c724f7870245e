//! `database` and `database_rows`

use wf_backend::Txn;
use wf_connectors::sql::{Database, OnConflict, Write};
use wf_proto::{Query, TaskError, Value};
use wf_workflow::{
    kinds::{Given, Setting},
    plan::Connection,
};

use super::{Done, inputs::Fetch, invalid, missing, outputs::Parcel, unfit};
use crate::attempt::Attempt;

impl Attempt<'_> {
    /// `name` is one of the settings, or a URL.
    async fn database(&self, name: &str, writes: bool) -> Done<Database> {
        let (url, folder) = match self.plan.connections.get(name) {
            Some(Connection { secret_ref: Some(reference), .. }) => {
                (self.secret(reference).await?, &*self.place.work)
            }
            Some(Connection { url, .. }) => (url.clone().unwrap_or_default(), &*self.place.work),
            None if name.contains([':', '.']) => (name.to_owned(), self.site.folder),
            None => {
                return invalid(format!(
                    "no connection is named `{name}`; add `[connections.{name}]` to wf.toml"
                ));
            }
        };
        self.hide_password(&url);
        let Some(file) = Connection::sqlite_file(&url) else { return Ok(Database::Server(url)) };
        let path = folder.join(file);
        if !path.is_file() {
            return missing(format!("there is no SQLite file `{file}`"));
        }
        // What a query wrote to a worker's copy would be lost.
        Ok(Database::File { is_writable: writes || !self.place.is_copy() || file.starts_with('/'), path })
    }

    pub(super) async fn rows_of(&self, connection: &str, query: &Query, limits: &Given) -> Done {
        let database = self.database(connection, false).await?;
        let asking = Box::pin(self.worker.kinds.databases.query(&database, query, limits.count("max_rows")));
        let rows = match limits.duration("timeout") {
            Some(limit) => self
                .in_time(tokio::time::timeout(limit, asking))
                .await?
                .map_err(|_| TaskError::timeout(limit))?,
            None => self.in_time(asking).await?,
        };
        Ok(rows?.into())
    }

    pub(super) async fn query(&self, Fetch { used, given, context, key, .. }: &Fetch<'_>) -> Done {
        let Some(Setting::Sql(template)) = used.get("query") else { return invalid("there is no query") };
        let query = template.query(&context.root(), given.at("params"))?;
        let asking = self.rows_of(given.text("connection"), &query, given);
        if query.only_reads() { asking.await } else { self.once(key, asking).await }
    }

    pub(super) async fn write_rows(&self, Parcel { given, value, key, .. }: &Parcel<'_>) -> Done {
        // A null is an item of a map that was skipped.
        let rows = value
            .items()
            .iter()
            .filter(|row| !row.is_null())
            .map(|row| row.as_object().filter(|row| !row.is_empty()));
        let Some(rows) = rows.collect() else {
            return unfit(
                "rows are objects with at least one field; give a `source` that is one, or a list of them",
            );
        };
        let (operation, table) = (given.maybe("operation").unwrap_or("insert"), given.text("table"));
        let on_conflict = match (given.maybe("on_conflict"), operation) {
            (Some("ignore"), _) => OnConflict::Ignore,
            (Some("update"), _) | (None, "upsert") => OnConflict::Update,
            _ => OnConflict::Error,
        };
        let write = Write {
            table,
            rows,
            only_updates: operation == "update",
            on_conflict,
            key: given.texts("key"),
            returning: given.texts("returning"),
        };
        let database = self.database(given.text("connection"), true).await?;
        let writing = || async {
            let done = self.in_time(Box::pin(self.worker.kinds.databases.write(&database, &write))).await??;
            let fields = [
                ("action", operation.into()),
                ("actor", self.site.path.into()),
                ("resource", table.into()),
                ("after", Value::object([("rows", done.changed.into())])),
            ];
            let mut txn = Txn::default();
            self.add_audit(&mut txn, Value::object(fields), None);
            Ok((
                Value::object([
                    ("table", table.into()),
                    ("count", done.changed.into()),
                    ("rows", self.log.mask().value(done.rows.into())),
                ]),
                txn,
            ))
        };
        self.change_file(
            key,
            if let Database::File { path, .. } = &database { Some(path) } else { None },
            writing,
        )
        .await
    }
}

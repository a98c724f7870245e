//! Finding sessions, and summing them up.

use rusqlite::{params_from_iter, types::Value as Cell};
use wf_proto::{Object, Timestamp, Value};

use super::{OF_KIND, SessionIndex, UNINDEXED, cell, plain};
use crate::Result;

/// Up to this many kinds, each one's newest sessions are looked up. Beyond, all sessions are walked by their time.
const FEW_KINDS: i64 = 500;
/// From this many, listing them takes longer than looking up those of the sessions that are walked.
const MANY_KINDS: i64 = 20_000;
/// Filters that so many records pass are not told apart.
const MANY_FIELDS: i64 = 5000;
const MEASURES: [&str; 2] = ["duration_ms", "tokens_used"];

#[derive(Debug, Clone, Default)]
pub struct Query {
    /// All must hold.
    pub filters: Vec<Filter>,
    pub since: Option<Timestamp>,
    /// It is not included.
    pub until: Option<Timestamp>,
}

#[derive(Debug, Clone)]
pub struct Filter {
    pub field: String,
    operator: &'static str,
    pub value: String,
}

impl Filter {
    pub fn equal(field: &str, value: &str) -> Self {
        Self { field: field.into(), operator: "=", value: value.into() }
    }

    fn is_indexed(&self) -> bool {
        !OF_KIND.contains(&&*self.field) && !UNINDEXED.contains(&&*self.field)
    }
}

impl std::str::FromStr for Filter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (field, rest) = text.split_at(text.find(['=', '<', '>', '!']).unwrap_or(0));
        let operator = ["!=", "<=", ">=", "==", "=", "<", ">"]
            .into_iter()
            .find(|sign| rest.starts_with(sign) && !field.trim().is_empty());
        let operator = operator.ok_or("write FIELD=VALUE, or compare with !=, <, <=, > or >=")?;
        Ok(Self {
            field: field.trim().into(),
            operator: if operator == "==" { "=" } else { operator },
            value: rest[operator.len()..].trim().into(),
        })
    }
}

/// The values of a statement. Nothing that a user has typed becomes part of its text.
#[derive(Default)]
struct Bound(Vec<Cell>);

impl Bound {
    fn add(&mut self, value: impl Into<Cell>) -> String {
        self.0.push(value.into());
        format!("?{}", self.0.len())
    }

    /// Of the session `s` and its kind `k`.
    fn field(&mut self, name: &str) -> String {
        match name {
            _ if OF_KIND.contains(&name) => format!("k.{name}"),
            _ if MEASURES.contains(&name) => format!("s.{name}"),
            _ => {
                format!("json_extract(s.record, {})", self.add(format!("$.{}", Value::from(name).to_json())))
            }
        }
    }

    /// A number is compared only with numbers.
    fn test(&mut self, subject: &str, Filter { operator, value, .. }: &Filter) -> String {
        let value = cell(&value.as_str().into());
        let operator = if *operator == "!=" { "IS NOT" } else { operator };
        let is_ordered = matches!(value, Cell::Integer(_) | Cell::Real(_)) && operator.contains(['<', '>']);
        format!(
            "{subject} {operator} {}{}",
            self.add(value),
            if is_ordered { format!(" AND {subject} < ''") } else { String::new() }
        )
    }

    /// What must hold of a row of `fields` that goes by that name.
    fn listed(&mut self, row: &str, filter: &Filter) -> String {
        format!(
            "{row}.name = {} AND {}",
            self.add(filter.field.clone()),
            self.test(&format!("{row}.value"), filter)
        )
    }

    /// What must hold of a row of `kinds`.
    fn kinds(&mut self, query: &Query) -> String {
        let own = query.filters.iter().filter(|filter| OF_KIND.contains(&&*filter.field));
        let tests = own.map(|Filter { field, operator, value }| match &**field {
            "phase" => format!("plain_phase {operator} {}", self.add(plain(value))),
            "file" => format!("file {operator} {}", self.add(value.clone())),
            _ if *operator == "!=" => format!("{field} IS NOT {} COLLATE NOCASE", self.add(value.clone())),
            _ => format!("{field} {operator} {} COLLATE NOCASE", self.add(value.clone())),
        });
        let shown =
            if query.filters.iter().any(|filter| filter.field == "file") { "1" } else { "NOT is_copy" };
        tests.chain([shown.to_owned()]).collect::<Vec<_>>().join(" AND ")
    }
}

fn value_of(cell: Cell) -> Value {
    match cell {
        Cell::Integer(whole) => whole.into(),
        Cell::Real(number) => number.into(),
        Cell::Text(text) => text.into(),
        Cell::Null | Cell::Blob(_) => Value::Null,
    }
}

impl SessionIndex {
    /// From `FROM` on, and the table whose `at` and `id` are in order. Unless it `is_ordered`, it has the kind `k`.
    fn matching(&self, query: &Query, bound: &mut Bound, is_ordered: bool) -> Result<(String, &'static str)> {
        let count = |most: i64, rows: &dyn Fn(&mut Bound) -> String| {
            let mut own = Bound::default();
            let counting = format!("SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {most})", rows(&mut own));
            self.read(|db| db.query_row(&counting, params_from_iter(own.0), |row| row.get::<_, i64>(0)))
        };
        let kinds = count(MANY_KINDS, &|own| format!("kinds WHERE {}", own.kinds(query)))?;
        let (unequal, mut fields): (Vec<_>, Vec<_>) = query
            .filters
            .iter()
            .filter(|filter| filter.is_indexed())
            .partition(|filter| filter.operator == "!=");
        // The one that the fewest records pass leads.
        fields.sort_by_cached_key(|filter| {
            let passing = count(MANY_FIELDS, &|own| format!("fields f WHERE {}", own.listed("f", filter)));
            (passing.unwrap_or(MANY_FIELDS), filter.operator != "=")
        });
        let (from, lead, mut tests) = match fields.first() {
            Some(first) => {
                ("fields f CROSS JOIN sessions s ON s.id = f.id", "f", vec![bound.listed("f", first)])
            }
            None if kinds < FEW_KINDS || !is_ordered => ("sessions s INDEXED BY by_kind", "s", Vec::new()),
            None => ("sessions s INDEXED BY by_time", "s", Vec::new()),
        };
        for filter in fields.iter().skip(1).chain(&unequal) {
            let same = format!("FROM fields other WHERE other.at = {lead}.at AND other.id = {lead}.id AND");
            tests.push(match filter.operator {
                "=" => format!("EXISTS (SELECT 1 {same} {})", bound.listed("other", filter)),
                "!=" => format!(
                    "NOT EXISTS (SELECT 1 {same} {})",
                    bound.listed("other", &Filter::equal(&filter.field, &filter.value))
                ),
                _ => format!(
                    "{lead}.id IN (SELECT id FROM fields other WHERE {})",
                    bound.listed("other", filter)
                ),
            });
        }
        for filter in query.filters.iter().filter(|filter| UNINDEXED.contains(&&*filter.field)) {
            let subject = bound.field(&filter.field);
            tests.push(bound.test(&subject, filter));
        }
        tests.push(match kinds {
            0 => "0".into(),
            MANY_KINDS.. if is_ordered || lead == "f" => {
                format!("EXISTS (SELECT 1 FROM kinds WHERE id = {lead}.kind AND {})", bound.kinds(query))
            }
            _ => format!("{lead}.kind IN (SELECT id FROM kinds WHERE {})", bound.kinds(query)),
        });
        // A session with no time is at 0, and in no period.
        if query.since.is_some() || query.until.is_some() {
            let (since, until) =
                (query.since.map_or(1, |time| time.0.max(1)), query.until.map_or(i64::MAX, |time| time.0));
            tests.push(format!("{lead}.at >= {} AND {lead}.at < {}", bound.add(since), bound.add(until)));
        }
        let kind = if is_ordered { "" } else { "CROSS JOIN kinds k ON k.id = s.kind" };
        Ok((format!("FROM {from} {kind} WHERE {}", tests.join(" AND ")), lead))
    }

    /// Newest first, with `workflow` and `file` beside their own fields.
    pub fn find(&self, query: &Query, skipped: usize, limit: usize) -> Result<Vec<Object>> {
        let mut bound = Bound::default();
        let (matching, lead) = self.matching(query, &mut bound, true)?;
        let [skipped, limit] = [skipped, limit].map(|count| i64::try_from(count).unwrap_or(i64::MAX));
        // Only the index is sorted, and only this page's records are read.
        let page = format!(
            "SELECT {lead}.id {matching} ORDER BY {lead}.at DESC, {lead}.id DESC LIMIT {limit} OFFSET {skipped}"
        );
        let statement = format!(
            "SELECT s.record, k.workflow, k.file FROM ({page}) page CROSS JOIN sessions s ON s.id = page.id
             CROSS JOIN kinds k ON k.id = s.kind ORDER BY s.at DESC, s.id DESC"
        );
        self.read(|db| {
            let mut find = db.prepare(&statement)?;
            let records = find.query_map(params_from_iter(bound.0), |row| {
                let record = Value::from_json(row.get_ref(0)?.as_bytes()?).unwrap_or_default();
                let mut fields = record.as_object().cloned().unwrap_or_default();
                for (index, name) in [(1, "workflow"), (2, "file")] {
                    fields.entry(name.into()).or_insert(row.get::<_, String>(index)?.into());
                }
                Ok(fields)
            })?;
            records.collect()
        })
    }

    /// For each group its `fields`, its `count`, and each of `measures`, such as `avg` of `duration_ms`, as `avg_duration_ms`.
    pub fn aggregate(
        &self,
        query: &Query,
        fields: &[String],
        measures: &[(&'static str, String)],
    ) -> Result<Vec<Object>> {
        let mut bound = Bound::default();
        let groups: Vec<String> = fields.iter().map(|name| bound.field(name)).collect();
        let each = measures.iter().map(|(function, name)| match bound.field(name) {
            measure if MEASURES.contains(&&**name) => format!("{function}({measure})"),
            other => format!("{function}(CASE WHEN typeof({other}) IN ('integer', 'real') THEN {other} END)"),
        });
        let columns: Vec<String> = groups.iter().cloned().chain(["count(*)".into()]).chain(each).collect();
        let grouping = if groups.is_empty() {
            String::new()
        } else {
            format!("GROUP BY {0} ORDER BY {0}", groups.join(", "))
        };
        let statement = format!(
            "SELECT {} {} {grouping}",
            columns.join(", "),
            self.matching(query, &mut bound, false)?.0
        );
        let names = fields
            .iter()
            .cloned()
            .chain(["count".into()])
            .chain(measures.iter().map(|(function, name)| format!("{function}_{name}")));
        self.read(|db| {
            let mut find = db.prepare(&statement)?;
            let rows = find.query_map(params_from_iter(bound.0), |row| {
                names
                    .clone()
                    .enumerate()
                    .map(|(index, name)| Ok((name.into(), value_of(row.get(index)?))))
                    .collect()
            })?;
            rows.collect()
        })
    }
}

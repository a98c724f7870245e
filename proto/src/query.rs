//! SQL whose values are kept apart from it.

use crate::Value;

const READS: [&str; 6] = ["select", "with", "values", "table", "show", "explain"];
const WRITES: [&str; 5] = ["insert", "update", "delete", "merge", "into"];

/// It has one more piece of `sql` than `values`, which go between those.
#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    pub sql: Vec<String>,
    pub values: Vec<Value>,
}

impl Query {
    /// What stands in `IN (…)` for an empty list. `NOT IN (NULL)` would hold for no row.
    pub const EMPTY_SET: &str = "SELECT NULL FROM (SELECT 1) AS no_rows WHERE 1 = 0";

    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: vec![sql.into()], values: Vec::new() }
    }

    pub fn write(&mut self, sql: &str) {
        self.sql.last_mut().into_iter().for_each(|last| *last += sql);
    }

    /// Its words in lower case, but for those of line comments.
    fn words(&self) -> impl Iterator<Item = String> {
        let lines = self.sql.iter().flat_map(|sql| sql.lines()).filter_map(|line| line.split("--").next());
        let words = lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
        words.filter(|word| !word.is_empty()).map(str::to_lowercase)
    }

    /// Whether it reads or changes rows, and so leaves its session as it was.
    pub fn is_about_rows(&self) -> bool {
        self.words().next().is_some_and(|verb| READS.contains(&&*verb) || WRITES.contains(&&*verb))
    }

    pub fn only_reads(&self) -> bool {
        self.words().next().is_some_and(|verb| READS.contains(&&*verb))
            && !self.words().any(|word| WRITES.contains(&&*word))
    }

    pub fn bind(&mut self, value: Value) {
        self.values.push(value);
        self.sql.push(String::new());
    }
}

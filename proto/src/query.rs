//! SQL whose values are kept apart from it.

use crate::Value;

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

    pub fn bind(&mut self, value: Value) {
        self.values.push(value);
        self.sql.push(String::new());
    }
}

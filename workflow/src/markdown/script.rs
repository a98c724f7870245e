//! The steps of a document, as they are written.

use std::{collections::HashMap, ops::Range};

use super::{arrows::Line, data::Datum, links::Link};

#[derive(Default)]
pub struct Script<'t> {
    pub title: Option<String>,
    /// In the document's order, so that those under one heading are a range.
    pub steps: Vec<Step<'t>>,
    /// By the plain name of each heading.
    pub headings: HashMap<String, Vec<(String, Range<usize>)>>,
    pub is_later_dialect: bool,
    /// What must succeed for a step that repeats until the work is valid.
    pub checks: Vec<&'t str>,
}

#[derive(Default, Clone)]
pub enum Work<'t> {
    #[default]
    Prompt,
    /// Its fence, and the content of that.
    Shell(&'t str, String),
    Workflow(Link<'t>),
    /// With its question.
    Gate(String),
    /// It only decides what follows.
    Nothing,
}

/// What a heading also says of the steps under it.
#[derive(Default, Clone)]
pub struct Shared<'t> {
    pub groups: Vec<String>,
    pub agent: Option<&'t str>,
    pub channel: Option<&'t str>,
    pub is_critical: bool,
    pub retries: bool,
    pub timeout: Option<&'t str>,
    pub handler: Option<&'t str>,
    /// The prose around it.
    pub context: Vec<&'t str>,
    pub gate: Option<usize>,
}

#[derive(Clone)]
pub struct Flow<'t> {
    /// What stands between its arrows.
    pub all: Vec<&'t str>,
    /// The names that are listed below it.
    pub listed: Vec<Datum<'t>>,
    /// It stands in a list.
    pub is_item: bool,
}

#[derive(Default)]
pub struct Step<'t> {
    pub id: String,
    pub name: String,
    pub place: &'t str,
    pub heading: Option<(String, usize)>,
    pub shared: Shared<'t>,
    pub attributes: Vec<(&'t str, &'t str)>,
    pub work: Work<'t>,
    /// Lines and code, each with whether it is a line.
    pub prose: Vec<(&'t str, bool)>,
    pub flows: Vec<Flow<'t>>,
    /// Each with its whole line.
    pub controls: Vec<(&'t str, Line<'t>)>,
    pub inputs: Vec<Datum<'t>>,
    pub outputs: Vec<Datum<'t>>,
    /// Its flow says all that it needs.
    pub has_flow: bool,
    /// In the later dialect, the steps that it follows.
    pub after: Vec<usize>,
    pub repeats_until_valid: bool,
}

//! Workflows in Markdown.

mod control;
mod later_dialect;
mod markers;
mod reading;
mod running;

use crate::support::{Output, Sandbox, Value};

impl Sandbox {
    /// Writes `flow.md`. A line `$ COMMAND` stands for a fence marked `sh run`.
    pub fn document(&self, text: &str) -> &Self {
        let text = self.file("flow.md", text).read("flow.md");
        let line = |line: &str| {
            line.strip_prefix("$ ")
                .map_or(line.to_owned(), |command| format!("```sh run\n{}\n```\n", command.trim_end()))
        };
        self.bytes("flow.md", text.split_inclusive('\n').map(line).collect::<String>().as_bytes())
    }

    #[track_caller]
    pub fn run_document(&self, more: &[&str]) -> Output {
        self.wf(&[&["run", "flow.md"], more].concat())
    }

    #[track_caller]
    pub fn validate_document(&self) -> Output {
        self.wf(&["validate", "flow.md"])
    }

    /// The arrows of a diagram, as `From -label-> To`, sorted.
    #[track_caller]
    pub fn arrows(&self, subject: &str) -> Vec<String> {
        let dot = self.wf(&["visualize", subject, "--format", "dot"]).exits(0).stdout;
        let title = |id: &str| {
            let label = dot.split(&format!("  {id} [label=\"")).nth(1).unwrap();
            label.split(['"', '\\']).next().unwrap().to_owned()
        };
        let arrows = regex::Regex::new(r#"(?m)^  (t\d+) -> (t\d+) \[label="(.*)","#).unwrap();
        let mut all: Vec<_> = arrows
            .captures_iter(&dot)
            .map(|found| format!("{} -{}-> {}", title(&found[1]), &found[3], title(&found[2])))
            .collect();
        all.sort();
        all
    }

    /// Oldest first.
    #[track_caller]
    pub fn sessions(&self, more: &[&str]) -> Vec<Value> {
        self.wf(&[&["sessions", "--json"], more].concat())
            .json()
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .cloned()
            .collect()
    }

    /// `Phase:status` of each session, oldest first.
    #[track_caller]
    pub fn outcomes(&self) -> String {
        let told = |session: &Value| {
            format!("{}:{}", session["phase"].as_str().unwrap(), session["status"].as_str().unwrap())
        };
        self.sessions(&[]).iter().map(told).collect::<Vec<_>>().join(" ")
    }
}

//! A `*.test.yaml` file.

use std::path::{Path, PathBuf};

use wf_proto::{
    ErrorCode, Object, TaskError, Value,
    model::{Answer, ToolCall},
};

use super::Lowering;
use crate::{
    Diagnostics, Library, Plan,
    diagnostic::Diagnostic,
    plan::{Choices, Mock, path_matches},
    source::Span,
    tree::{Entry, Tree},
};

pub struct TestFile {
    /// A file from the test's own folder, or the name of a template.
    pub workflow: PathBuf,
    params: (Object, Span),
    pub expect: Value,
    pub is_isolated: bool,
    pub choices: Choices,
    mocks: Vec<(String, Span, Mock)>,
    diagnostics: Diagnostics,
}

impl TestFile {
    pub fn read(file: &Path) -> Result<Self, Diagnostics> {
        let mut lowering = Lowering::new(Path::new(""), Library::default());
        let tree = lowering.read_yaml(file, None);
        match tree.and_then(|tree| lowering.test_file(&tree)) {
            Some(test) if !lowering.diagnostics.has_errors() => {
                Ok(Self { diagnostics: lowering.diagnostics, ..test })
            }
            _ => Err(lowering.diagnostics),
        }
    }

    /// Returns the run's parameters. A mock that fits no task would let the real one run, so it is an error.
    pub fn install(&self, plan: &mut Plan) -> Result<Object, Diagnostics> {
        let (paths, mut diagnostics) = (plan.sample_paths(), self.diagnostics.emptied());
        let numbers = regex::Regex::new(r"(\[|/call:)\d+").expect("the pattern is a constant");
        for (pattern, span, mock) in &self.mocks {
            let (sample, is_reply) =
                (numbers.replace_all(pattern, "${1}0"), matches!(mock, Mock::Replies(_)));
            let usable =
                || paths.iter().filter(|(_, node)| !is_reply || plan.nodes[*node].prompt().is_some());
            if !usable().any(|(path, _)| path_matches(&sample, path)) {
                let known: Vec<String> = usable()
                    .map(|(path, _)| path.replace("[0]", "[*]").replace("/call:0", "/call:*"))
                    .collect();
                let diagnostic = Diagnostic::error(format!(
                    "no {} has the path `{pattern}`",
                    if is_reply { "prompt" } else { "task" }
                ));
                let diagnostic = diagnostic.at(*span).suggest(pattern, known.iter().map(String::as_str));
                diagnostics
                    .push(diagnostic.or_help("a `reply` is for a prompt, and a `result` for any task"));
            }
        }
        plan.mocks =
            Some(self.mocks.iter().map(|(pattern, _, mock)| (pattern.clone(), mock.clone())).collect());
        // A test does not wait out a back-off.
        plan.nodes
            .iter_mut()
            .filter_map(|node| node.retry.as_mut())
            .for_each(|retry| retry.max_delay = Default::default());
        let refuse = |cause| Diagnostic::error(cause).at(self.params.1).help("correct the test's `params`");
        let parameters = diagnostics.keep(plan.root().bind(&self.params.0).map_err(refuse));
        parameters.filter(|_| !diagnostics.has_errors()).ok_or(diagnostics)
    }
}

impl Lowering {
    fn test_file(&mut self, tree: &Tree) -> Option<TestFile> {
        self.mapping(tree, "a test", |this, fields| {
            let workflow =
                this.require(fields, "workflow", "flow.yaml").and_then(|tree| this.text(tree, "`workflow`"));
            let [default_agent, workflow_id] = ["default_agent", "workflow_id"]
                .map(|key| this.text_field(fields, key).map(|name| name.to_string()));
            let mut entries =
                |key, what| fields.take(key).and_then(|tree| this.entries(tree, what)).unwrap_or_default();
            let [params, expect, mocks] =
                [("params", "`params`"), ("expect", "`expect`"), ("mocks", "`mocks`")]
                    .map(|(key, what)| entries(key, what));
            let object = |entries: &[Entry]| {
                entries.iter().map(|entry| (entry.key.clone(), entry.value.to_value())).collect::<Object>()
            };
            let mut expect = object(expect);
            expect.entry("status".into()).or_insert("completed".into());
            let mocks = mocks
                .iter()
                .filter_map(|entry| Some((entry.key.to_string(), entry.key_span, this.mock(&entry.value)?)));

            Some(TestFile {
                choices: Choices { default_agent, workflow: workflow_id, has_no_markers: true },
                params: (object(params), fields.entry("params").map_or(fields.span, |entry| entry.key_span)),
                expect: expect.into(),
                mocks: mocks.collect(),
                is_isolated: this.flag(fields, "isolated").unwrap_or(true),
                diagnostics: Diagnostics::default(),
                workflow: PathBuf::from(&*workflow?),
            })
        })
    }

    fn mock(&mut self, tree: &Tree) -> Option<Mock> {
        self.mapping(tree, "a mock", |this, fields| {
            let entries = fields.take_any(&["reply", "replies", "result", "error"]);
            let Entry { key, value, .. } = this.only_one(&entries).or_else(|| {
                this.fail(
                    fields.span,
                    "this mock gives nothing",
                    "add `reply`, `replies`, `result` or `error`",
                )
            })?;
            Some(match &**key {
                "reply" => Mock::Replies(vec![said(value)]),
                "result" => Mock::Result(value.to_value()),
                "error" => Mock::Error(this.mocked_error(value)?),
                _ => match this.list(value, "`replies`") {
                    [] => {
                        return this.fail(
                            value.span,
                            "there is no reply here",
                            "list one for each model call of the task",
                        );
                    }
                    replies => {
                        Mock::Replies(replies.iter().filter_map(|reply| this.mocked_turn(reply)).collect())
                    }
                },
            })
        })
    }

    fn mocked_turn(&mut self, tree: &Tree) -> Option<Answer> {
        if tree.get("tool").is_none() {
            return Some(said(tree));
        }
        self.mapping(tree, "a tool call", |this, fields| {
            let arguments =
                fields.take("arguments").map(|tree| tree.to_value().to_json()).unwrap_or_default();
            let call =
                ToolCall { id: "mock".into(), name: this.text_field(fields, "tool")?.to_string(), arguments };
            Some(Answer { calls: vec![call], ..Answer::default() })
        })
    }

    fn mocked_error(&mut self, tree: &Tree) -> Option<TaskError> {
        if tree.entries().is_none() {
            return Some(ErrorCode::Execution.because(&*self.text(tree, "an error")?));
        }
        self.mapping(tree, "an error", |this, fields| {
            let codes = ErrorCode::ALL.map(|code| (code.name(), code));
            let message = this.text_field(fields, "message").unwrap_or_else(|| "a mocked error".into());
            let code = fields
                .take("code")
                .map_or(Some(ErrorCode::Execution), |tree| this.choice(tree, "an error type", &codes))?;
            Some(code.because(&*message))
        })
    }
}

/// Text as it is, and all else as JSON.
fn said(tree: &Tree) -> Answer {
    Answer { text: tree.to_value().to_string(), ..Answer::default() }
}

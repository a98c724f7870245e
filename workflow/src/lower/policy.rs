//! `retry`, `timeout` and `on_error`.

use std::time::Duration;

use wf_proto::{ErrorCode, NodeId};

use super::{At, Lowering, Role, Stage, fields::Fields, scalars::one_or_many};
use crate::{
    plan::{ErrorMatch, Modification, OnError, Pattern, RetryPolicy},
    tree::{Entry, Shape, Tree},
};

impl Lowering {
    pub(super) fn timeout(&mut self, fields: &mut Fields<'_>) -> Option<Duration> {
        let timeout = self.duration(fields, "timeout")?;
        if timeout.is_zero() {
            return self.fail(
                fields.take("timeout")?.span,
                "a timeout of 0 would fail at once",
                "leave `timeout` out for no limit",
            );
        }
        Some(timeout)
    }

    pub(super) fn retry(&mut self, fields: &mut Fields<'_>) -> Option<RetryPolicy> {
        let tree = fields.take("retry")?;
        if tree.entries().is_none() {
            return self.wrong_shape(tree, "`retry`", "a mapping", "write `retry: {max_attempts: 3}`");
        }
        self.mapping(tree, "a retry policy", |this, fields| {
            let usual = RetryPolicy::default();
            let initial_delay = this.duration(fields, "initial_delay").unwrap_or(usual.initial_delay);
            let multiplier = fields.take("backoff_multiplier").and_then(|tree| {
                let multiplier = tree.to_value().as_f64().filter(|multiplier| *multiplier >= 1.0);
                multiplier.or_else(|| {
                    this.fail(
                        tree.span,
                        "`backoff_multiplier` must be a number, 1 or more",
                        "1 keeps the delay the same",
                    )
                })
            });
            Some(RetryPolicy {
                max_attempts: this.count(fields, "max_attempts").unwrap_or(usual.max_attempts),
                initial_delay,
                max_delay: this.duration(fields, "max_delay").unwrap_or(usual.max_delay.max(initial_delay)),
                backoff_multiplier: multiplier.unwrap_or(usual.backoff_multiplier),
                jitter: this.flag(fields, "jitter").unwrap_or(usual.jitter),
                retry_on: this.error_matches(fields.take("retry_on")),
                abort_on: this.error_matches(fields.take("abort_on")),
            })
        })
    }

    fn error_matches(&mut self, tree: Option<&Tree>) -> Vec<ErrorMatch> {
        one_or_many(tree).iter().filter_map(|entry| self.error_match(entry)).collect()
    }

    fn error_match(&mut self, tree: &Tree) -> Option<ErrorMatch> {
        let codes = ErrorCode::ALL.map(|code| (code.name(), code));
        if tree.entries().is_none() {
            return Some(ErrorMatch {
                code: Some(self.choice(tree, "an error type", &codes)?),
                pattern: None,
            });
        }
        self.mapping(tree, "an error match", |this, fields| {
            let code = fields.take("error_type").and_then(|tree| this.choice(tree, "an error type", &codes));
            let pattern = fields.take("error_pattern").and_then(|tree| this.pattern(tree));
            Some(ErrorMatch { code, pattern })
        })
    }

    pub(super) fn pattern(&mut self, tree: &Tree) -> Option<Pattern> {
        Pattern::new(&self.text(tree, "a pattern")?).map(Some).unwrap_or_else(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            self.fail(
                tree.span,
                format!("this is not a regular expression: {cause}"),
                "put `\\` before a character that is meant literally",
            )
        })
    }

    pub(super) fn policies_before_body(&mut self, node: NodeId, fields: &mut Fields<'_>) {
        (self.nodes[node].retry, self.nodes[node].timeout) = (self.retry(fields), self.timeout(fields));
    }

    /// These depend on the task's kind: `defaults` are for tasks with an executor.
    pub(super) fn policies_after_body(&mut self, node: NodeId, fields: &mut Fields<'_>) {
        let task = &mut self.nodes[node];
        let has_executor = matches!(task.kind(), "shell" | "function" | "prompt" | "workflow");
        if has_executor {
            task.retry = task.retry.take().or_else(|| self.file.retry.clone());
            task.timeout = task.timeout.or(self.file.timeout);
        }
        if let ("conditional" | "parallel", Some(entry)) = (task.kind(), fields.entry("retry")) {
            self.fail::<()>(
                entry.key_span,
                "this task has nothing of its own to retry",
                "move `retry` to its branches",
            );
        }
        if let ("conditional" | "parallel" | "inputs", Some(entry)) =
            (self.nodes[node].kind(), fields.entry("cache"))
            && !self.notes[node].broken
        {
            self.fail::<()>(
                entry.key_span,
                "this task has nothing of its own to cache",
                "move `cache` to the tasks that do the work",
            );
        }
        let policy = match (fields.take("on_error"), self.file.on_error.clone()) {
            (Some(own), _) => self.on_error(node, own, false),
            (None, Some(default)) if has_executor => self.on_error(node, &default, true),
            _ => None,
        };
        self.nodes[node].on_error = policy.unwrap_or_default();
    }

    /// `link` sets the policy of a task with a fallback.
    fn on_error(&mut self, node: NodeId, tree: &Tree, is_default: bool) -> Option<OnError> {
        let strategies =
            ["fail", "continue", "fallback", "retry_with_modification"].map(|strategy| (strategy, strategy));
        let as_mapping = Tree {
            span: tree.span,
            shape: Shape::Mapping(vec![Entry {
                key: "strategy".into(),
                key_span: tree.span,
                value: tree.clone(),
            }]),
        };
        self.mapping(
            if tree.entries().is_some() { tree } else { &as_mapping },
            "an error policy",
            |this, fields| {
                if let Some(notify) = fields.take("notify") {
                    this.notify(node, notify);
                    fields.entry("strategy")?;
                }
                let strategy = this
                    .require(fields, "strategy", "continue")
                    .and_then(|tree| this.choice(tree, "an error strategy", &strategies));
                let Some(strategy) = strategy else {
                    return fields.take_any(&["fallback_task", "modification"]).first().and(None);
                };
                match strategy {
                    "fallback" => {
                        let task = this.require(fields, "fallback_task", "ID")?;
                        this.refer(
                            node,
                            if is_default { Role::DefaultFallback } else { Role::Fallback },
                            task,
                        )
                        .and(None)
                    }
                    "retry_with_modification" => {
                        let modification =
                            this.require(fields, "modification", "{use_different_model: claude-opus}")?;
                        match this.nodes[node].kind() {
                            "prompt" => this
                                .modification(node, modification)
                                .map(|modification| OnError::Modify(Box::new(modification))),
                            _ if is_default || this.notes[node].broken => None,
                            _ => this.fail(
                                fields.span,
                                "only a prompt can be modified",
                                "use `retry`, or a `fallback`",
                            ),
                        }
                    }
                    "continue" => Some(OnError::Continue),
                    _ => Some(OnError::Fail),
                }
            },
        )
    }

    fn modification(&mut self, node: NodeId, tree: &Tree) -> Option<Modification> {
        let at = At(node, Stage::Retry);
        self.mapping(tree, "a modification", |this, fields| {
            Some(Modification {
                adjust_prompt: fields
                    .take("adjust_prompt")
                    .and_then(|tree| this.inline_template(at, tree, false)),
                reduce_complexity: this.flag(fields, "reduce_complexity").unwrap_or(false),
                model: fields.take("use_different_model").and_then(|tree| this.model(at, tree)),
            })
        })
    }
}

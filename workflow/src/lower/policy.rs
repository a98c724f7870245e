//! `retry`, `timeout` and `on_error`.

use std::time::Duration;

use wf_proto::ErrorCode;

use super::{Lowering, fields::Fields, scalars::one_or_many};
use crate::{
    plan::{ErrorMatch, OnError, Pattern, RetryPolicy},
    tree::Tree,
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

    pub(super) fn on_error(&mut self, fields: &mut Fields<'_>) -> Option<OnError> {
        let tree = fields.take("on_error")?;
        if tree.entries().is_none() {
            return self.strategy(tree);
        }
        self.mapping(tree, "an error policy", |this, fields| {
            this.refuse_unavailable(fields, &["fallback_task", "modification", "notify"]);
            let strategy = this.require(fields, "strategy", "continue")?;
            this.strategy(strategy)
        })
    }

    fn strategy(&mut self, tree: &Tree) -> Option<OnError> {
        if let Some(word @ ("fallback" | "retry_with_modification")) = tree.as_str() {
            return self.unavailable(tree.span, word);
        }
        self.choice(tree, "an error strategy", &[("fail", &OnError::Fail), ("continue", &OnError::Continue)])
            .cloned()
    }
}

//! `triggers`

use std::collections::BTreeSet;

use wf_proto::NodeId;

use super::{Lowering, fields::Fields, scalars::one_or_many};
use crate::{
    diagnostic::Diagnostic,
    plan::{Graph, Node, Occasion, Schedule, Trigger},
    tree::Tree,
};

impl Lowering {
    /// Of the workflow at `node`, whose parameters and tasks are known.
    pub(super) fn triggers(&mut self, node: NodeId, graph: &Graph, tree: Option<&Tree>) -> Vec<Trigger> {
        let mut triggers: Vec<Trigger> = Vec::new();
        for tree in tree.map(|tree| self.list(tree, "`triggers`")).unwrap_or_default() {
            let trigger = self.mapping(tree, "a trigger", |this, fields| this.trigger(node, graph, fields));
            let Some(trigger) = trigger else { continue };
            let is_twin = |other: &Trigger| {
                (other.on.kind(), other.on.subject()) == (trigger.on.kind(), trigger.on.subject())
                    && (other.params == trigger.params || matches!(other.on, Occasion::Webhook { .. }))
            };
            if triggers.iter().any(is_twin) {
                self.fail::<()>(tree.span, "this trigger is declared twice", "keep one of them");
            }
            triggers.push(trigger);
        }
        triggers
    }

    fn trigger(&mut self, node: NodeId, graph: &Graph, fields: &mut Fields<'_>) -> Option<Trigger> {
        let (kinds, given) = (fields.take_any(&["cron", "webhook", "event", "watch"]), fields.take("params"));
        let Some(entry) = self.only_one(&kinds) else {
            fields.take_any(&["timezone", "secret"]);
            let help = "give it one of `cron`, `webhook`, `event` and `watch`";
            return self.fail(fields.span, "this trigger does not say when it fires", help);
        };
        let tree = &entry.value;
        let on = match &*entry.key {
            "cron" => self.cron(tree, fields)?,
            "webhook" => self.webhook(tree, fields)?,
            "event" => Occasion::Event(self.text(tree, "an event's type")?.to_string()),
            _ => self.watch(tree)?,
        };
        let params = match given {
            Some(given) => self.entries(given, "`params`").and(given.to_value().as_object().cloned())?,
            None => Default::default(),
        };
        if let Err(problems) = graph.bind(&params) {
            let help = "a run that a trigger starts has the trigger's `params`, and else the defaults";
            self.fail::<()>(given.map_or(entry.key_span, |given| given.span), problems, help);
        }
        let taken: Option<BTreeSet<String>> = self.nodes[node..].iter().flat_map(Node::signals).collect();
        if let Some((name, taken)) = on.signal().zip(taken)
            && !taken.is_empty()
            && !taken.contains(name)
        {
            let warning = Diagnostic::warning(format!("no `webhook` input takes the payload of `{name}`"));
            let warning = warning.at(tree.span).suggest(name, taken.iter().map(String::as_str));
            self.diagnostics.push(warning.or_help(format!("give one `event_type: {name}`")));
        }
        Some(Trigger { on, params })
    }

    fn cron(&mut self, tree: &Tree, fields: &mut Fields<'_>) -> Option<Occasion> {
        let zone = fields.take("timezone");
        let pattern = self.text(tree, "`cron`")?.to_string();
        let timezone = zone.map_or(Some("UTC".into()), |zone| self.text(zone, "`timezone`"))?.to_string();
        let help = "write minute, hour, day, month and weekday in quotes, as in \"30 6 * * MON-FRI\"";
        match (Schedule::new(&pattern, "UTC"), Schedule::new(&pattern, &timezone)) {
            (Err(cause), _) => self.fail(tree.span, cause, help),
            (_, Err(cause)) => self.fail(zone?.span, cause, "name one such as `Europe/Berlin` or `UTC`"),
            (_, Ok(schedule)) if schedule.next_after(Default::default()).is_none() => {
                self.fail(tree.span, format!("there is no such day as `{pattern}` means"), help)
            }
            _ => Some(Occasion::Cron { pattern, timezone }),
        }
    }

    fn webhook(&mut self, tree: &Tree, fields: &mut Fields<'_>) -> Option<Occasion> {
        let secret = fields.take("secret");
        let is_plain = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let Some(name) = tree.as_str().filter(is_plain).map(str::to_owned) else {
            let message = "a webhook needs a name of letters, digits and . _ -";
            return self.fail(tree.span, message, "write `webhook: order.paid`");
        };
        let Some(secret) = secret else { return Some(Occasion::Webhook { name, secret: None }) };
        let is_variable = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_uppercase())
                && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
        };
        let Some(variable) = secret.as_str().filter(is_variable) else {
            let message = "`secret` is the name of an environment variable, and not the key itself";
            return self.fail(
                secret.span,
                message,
                "write `secret: ORDERS_SECRET`, and set that for the server",
            );
        };
        // A server hides it from tasks. Elsewhere, one that prints it has it masked.
        self.secrets.entry(variable.into()).or_default();
        Some(Occasion::Webhook { name, secret: Some(variable.into()) })
    }

    fn watch(&mut self, tree: &Tree) -> Option<Occasion> {
        let mut patterns = Vec::new();
        for tree in one_or_many(Some(tree)) {
            let help = "name a file or a glob, as in `watch: inbox/*.csv`";
            match tree.as_str().map(|pattern| (pattern, glob::Pattern::new(pattern))) {
                None => return self.wrong_shape(tree, "`watch`", "text", help),
                Some((_, Err(error))) => return self.fail(tree.span, error.msg, help),
                Some((pattern, _)) if self.file.folder.join(pattern).is_dir() => {
                    patterns.push(format!("{}/**/*", pattern.trim_end_matches('/')));
                }
                Some((pattern, _)) => patterns.push(pattern.to_owned()),
            }
        }
        if patterns.is_empty() {
            return self.fail(tree.span, "this watches nothing", "name a file or a glob");
        }
        Some(Occasion::Watch(patterns))
    }
}

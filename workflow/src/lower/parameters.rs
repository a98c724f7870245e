//! Parameters, and what they share with inputs: defaults, `validate` and `sensitive`.

use wf_proto::Value;

use super::{
    Lowering,
    fields::{Fields, Named},
    scalars::one_or_many,
};
use crate::{
    Schema,
    plan::{Parameter, Rule, Test},
    tree::{Shape, Tree},
};

impl Lowering {
    pub(super) fn parameter(&mut self, named: &Named<'_>) -> Parameter {
        let mut parameter = Parameter { name: named.name.clone(), required: true, ..Parameter::default() };
        if !named.is_listed && named.value.entries().is_none() {
            parameter.schema = self.schema(named.value);
            return parameter;
        }
        self.mapping(named.value, "a parameter", |this, fields| {
            fields.take("name");
            parameter.schema = fields.take("type").and_then(|tree| this.schema(tree));
            parameter.description = this.text_field(fields, "description").map(|text| text.to_string());
            let default = fields.take_even_null("default");
            parameter.required = this.flag(fields, "required").unwrap_or(true) && default.is_none();
            parameter.default = this.default_value(default, parameter.schema.as_ref());
            parameter.rules = this.rules(fields);
            // A rule that compares parameters must wait for their values.
            let stands_alone = |rule: &&Rule| !matches!(&rule.test, Test::Holds(test) if test.reads().iter().any(|path| path.first().is_some_and(|name| name == "parameters")));
            let mut rules = parameter.rules.iter().filter(stands_alone).filter(|_| !parameter.default.is_null());
            if let Some((default, cause)) = default.zip(rules.find_map(|rule| rule.check(&named.name, &parameter.default, &Value::Null).err())) {
                this.fail::<()>(default.span, format!("this default breaks its own rule: {cause}"), "change the default or the rule");
            }
            parameter.sensitive = this.sensitive(fields);
            Some(())
        });
        parameter
    }

    pub(super) fn sensitive(&mut self, fields: &mut Fields<'_>) -> bool {
        let is_sensitive = self.flag(fields, "sensitive").unwrap_or(false);
        self.has_sensitive |= is_sensitive;
        is_sensitive
    }

    pub(super) fn rules(&mut self, fields: &mut Fields<'_>) -> Vec<Rule> {
        one_or_many(fields.take("validate")).iter().filter_map(|tree| self.rule(tree)).collect()
    }

    /// An expression, or schema keywords; either may have a `message` beside it.
    fn rule(&mut self, tree: &Tree) -> Option<Rule> {
        let Some(entries) = tree.entries() else {
            return Some(Rule { test: Test::Holds(self.local_expression(tree)?), message: None });
        };
        let message = tree
            .get("message")
            .and_then(|message| self.text(message, "`message`"))
            .map(|text| text.to_string());
        let rest: Vec<_> = entries.iter().filter(|entry| &*entry.key != "message").cloned().collect();
        let test = match &rest[..] {
            [] => {
                return self.fail(
                    tree.span,
                    "this rule tests nothing",
                    "add `expression: $ > 0`, or schema keywords such as `pattern`",
                );
            }
            [only] if ["expression", "expr", "rule"].contains(&&*only.key) => {
                Test::Holds(self.local_expression(&only.value)?)
            }
            _ => Test::Fits(self.schema(&Tree { span: tree.span, shape: Shape::Mapping(rest) })?),
        };
        Some(Rule { test, message })
    }

    /// A `default`, checked against the type that it stands beside.
    pub(super) fn default_value(&mut self, tree: Option<&Tree>, schema: Option<&Schema>) -> Value {
        let Some(tree) = tree.filter(|tree| !tree.is_null()) else { return Value::Null };
        let wants_text = schema.is_some_and(|schema| schema.part().types() == ["string"]);
        let value = match tree.shape {
            Shape::Scalar(_) if wants_text => self.text(tree, "`default`").into(),
            _ => tree.to_value(),
        };
        if let Some(Err(cause)) = schema.map(|schema| schema.check(&value)) {
            self.fail::<()>(
                tree.span,
                format!("this default does not fit its type: {cause}"),
                "change the default or the type",
            );
        }
        value
    }
}

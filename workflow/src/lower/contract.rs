//! Prompt contracts: a prompt with its inputs, outputs and hints, in a file of its own.

use wf_proto::Value;

use super::{At, Lowering, fields::Fields};
use crate::{
    Templated,
    plan::{Input, OutputSchema, Parameter, Parser, Prompt, Rule, Source, Test},
    source::Span,
    tree::Tree,
};

impl Lowering {
    /// The prompt that the contract describes, for the task's own settings to override.
    pub(super) fn contract(&mut self, at: At, named: &Tree, usual_parser: Parser) -> Option<Prompt> {
        let path = self.path(named)?;
        let tree = self.read_yaml(&path, Some(named.span))?;
        self.mapping(&tree, "a contract file", |this, fields| {
            let contract = this.require(fields, "prompt_contract", "{template: …}")?;
            this.mapping(contract, "a prompt contract", |this, fields| {
                for key in ["id", "version", "name", "description"] {
                    this.text_field(fields, key);
                }
                for declared in this.named(fields.take("inputs"), "input") {
                    let parameter = this.parameter(&declared);
                    this.expect_input(at, parameter, named.span);
                }
                let schema = this.contract_outputs(fields);
                let text = this.prompt_text(at, fields, path.parent().map(Into::into));
                let (checks, repairs) = this.output_validation(fields).unwrap_or((true, true));
                let hints = fields.take("hints");
                let mut prompt =
                    Prompt::plain(text?, if schema.is_some() { Parser::Json } else { usual_parser });
                (prompt.repairs, prompt.output_schema) =
                    (repairs, schema.filter(|_| checks).map(OutputSchema::Fixed));
                if let Some(hints) = hints {
                    this.mapping(hints, "`hints`", |this, fields| {
                        prompt.model = fields.take("recommended_model").and_then(|tree| this.model(at, tree));
                        prompt.temperature = this.temperature(at, fields);
                        let expected: u64 = this.count(fields, "expected_tokens")?;
                        // A hint may only raise the limit, since a reply that is cut off fails.
                        prompt.max_tokens = Some(Templated::Fixed(
                            expected.saturating_mul(2).max(Prompt::USUAL_MAX_TOKENS).into(),
                        ));
                        Some(())
                    });
                }
                Some(prompt)
            })
        })
    }

    /// Holds the task's input of that name to the contract's terms, or supplies its default.
    fn expect_input(&mut self, At(node, _): At, parameter: Parameter, named_at: Span) {
        let Parameter { name, schema, required, default, rules, sensitive, .. } = parameter;
        if !self.nodes[node].inputs.iter().any(|input| input.name == name) {
            if required {
                self.fail::<()>(
                    named_at,
                    format!("this contract needs the input `{name}`"),
                    "add it to the task's `inputs`",
                );
            }
            self.nodes[node]
                .inputs
                .push(Input { optional: true, ..Input::new(name.clone(), Source::nothing()) });
        }
        for input in self.nodes[node].inputs.iter_mut().filter(|input| input.name == name) {
            input.rules.extend(rules.iter().cloned());
            input.sensitive |= sensitive;
            if input.default.is_null() {
                input.default = default.clone();
            }
            match (&input.schema, schema.clone()) {
                (Some(_), Some(schema)) => input.rules.push(Rule { test: Test::Fits(schema), message: None }),
                (None, schema) => input.schema = schema,
                _ => {}
            }
        }
    }

    /// The reply is an object with a field for each output.
    fn contract_outputs(&mut self, fields: &mut Fields<'_>) -> Option<crate::Schema> {
        let tree = fields.take("outputs")?;
        let (mut properties, mut required) = (wf_proto::Object::new(), Vec::new());
        for named in self.named(Some(tree), "output") {
            self.mapping(named.value, "an output of a contract", |this, fields| {
                fields.take("name");
                let is_optional =
                    [this.flag(fields, "optional"), this.flag(fields, "required").map(|required| !required)]
                        .contains(&Some(true));
                let schema = fields.take("type").and_then(|tree| this.subschema(tree));
                let mut schema = schema.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
                schema.extend(
                    this.text_field(fields, "description").map(|text| ("description".into(), text.into())),
                );
                properties.insert(named.name.clone(), schema.into());
                required.extend((!is_optional).then(|| Value::from(named.name.clone())));
                Some(())
            });
        }
        self.complete(
            Value::object([
                ("type", "object".into()),
                ("properties", properties.into()),
                ("required", required.into()),
            ]),
            tree,
        )
    }

    /// Whether to check the reply, and whether to ask again for one that does not fit.
    fn output_validation(&mut self, fields: &mut Fields<'_>) -> Option<(bool, bool)> {
        self.mapping(fields.take("output_validation")?, "`output_validation`", |this, fields| {
            Some((
                this.flag(fields, "json_schema").unwrap_or(true),
                this.flag(fields, "retry_on_validation_fail").unwrap_or(true),
            ))
        })
    }
}

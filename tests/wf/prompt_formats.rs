//! Template formats, parsers and prompt contracts.

use crate::support::{Sandbox, assert_subset, json, model};

in_both_modes!(
    each_format_renders_its_inputs_and_partials,
    a_contract_brings_prompt_schema_and_hints,
    the_parser_decides_whether_a_reply_is_json
);

fn each_format_renders_its_inputs_and_partials(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |asked, _| model::text(asked));
    sandbox
        .file("sign.md", "by {{ who }}")
        .file("real.md", "# Plan\nFor $ARGUMENTS on {{TODAY}}.\n```sh\nls\n```\n");
    sandbox.flow(
        r#"
        tasks:
          - {id: jinja, inputs: &given {who: Ada}, prompt: {template: "Notes {% include 'sign' %}", partials: {sign: {file: sign.md}}}}
          - id: mustache
            inputs: {who: Ada, rows: [{n: 1}, {n: 2}]}
            prompt: {format: mustache, template: "{{#rows}}{{n}} {{/rows}}{{> sign}}", partials: {sign: {file: sign.md}}}
          - {id: python, inputs: *given, prompt: {format: f-string, template: "{{literal}} {who:>4} {who.count('d') / 4:.1%}"}}
          - {id: raw, inputs: *given, prompt: {format: raw, template_file: real.md, parser: markdown}}
        outputs:
          texts: "[tasks.jinja.outputs.result, tasks.mustache.outputs.result, tasks.python.outputs.result]"
          raw: $.tasks.raw.outputs.result
    "#,
    );
    let raw = json!({"text": "# Plan\nFor $ARGUMENTS on {{TODAY}}.\n```sh\nls\n```\n\n<who>\nAda\n</who>", "title": "Plan", "code_blocks": [{"language": "sh", "code": "ls"}]});
    assert_subset(
        &sandbox.run().json(),
        json!({"texts": ["Notes by Ada", "1 2 by Ada", "{literal}  Ada 25.0%"], "raw": raw}),
    );
    sandbox
        .flow("tasks: [{id: a, prompt: {template_file: real.md}}]")
        .run()
        .exits(2)
        .says("real.md:2:21")
        .says("format: raw");
}

fn a_contract_brings_prompt_schema_and_hints(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |_, before| {
        model::text(if before == 0 { r#"{"score": "high"}"# } else { r#"{"score": 4}"# })
    });
    let contract = |repairs: bool| {
        format!(
            r#"
            prompt_contract:
              id: rate
              inputs: [{{name: text, type: {{type: string, minLength: 3}}}}, {{name: scale, default: 5}}]
              outputs: [{{name: score, type: integer}}]
              template: "Rate {{{{ inputs.text }}}} out of {{{{ scale }}}}."
              hints: {{recommended_model: openai/judge, temperature: 0.2, expected_tokens: 3000}}
              output_validation: {{json_schema: true, retry_on_validation_fail: {repairs}}}
        "#
        )
    };
    let flow = |inputs: &str| {
        format!(
            "tasks: [{{id: a, prompt: {{contract: rate.yaml}}, inputs: {inputs}}}]\noutputs: {{score: $.tasks.a.outputs.score}}"
        )
    };
    sandbox
        .file("rate.yaml", &contract(false))
        .flow(&flow("{}"))
        .run()
        .exits(2)
        .says("needs the input `text`");
    sandbox.flow(&flow("{text: this}")).run().exits(1).says("the reply does not fit");
    assert_eq!(sandbox.file("rate.yaml", &contract(true)).run().json(), json!({"score": 4}));
    let [first, _] = &model::bodies(&server)[..] else { panic!() };
    assert_subset(
        first,
        json!({"model": "judge", "temperature": 0.2, "messages": [{}, {"content": "Rate this out of 5."}]}),
    );
    assert!(first.to_string().contains("6000"), "{first}");
}

fn the_parser_decides_whether_a_reply_is_json(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |_, _| model::text(r#"{"n": 1}"#));
    for (parser, expected) in
        [("text", json!(r#"{"n": 1}"#)), ("json", json!({"n": 1})), ("structured", json!({"n": 1}))]
    {
        sandbox.flow(&format!("tasks: [{{id: a, prompt: {{template: Count, parser: {parser}}}}}]\noutputs: {{reply: $.tasks.a.outputs.result}}"));
        assert_eq!(sandbox.run().json()["reply"], expected, "{parser}");
    }
}

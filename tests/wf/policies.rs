//! `on_error`

use crate::support::{Sandbox, assert_subset, json, model};

in_both_modes!(
    a_fallback_stands_in_for_each_item_that_fails,
    a_fallback_that_fails_reports_both_errors,
    a_modified_retry_changes_prompt_and_model,
    a_broken_output_expression_costs_one_call_even_across_a_reload,
);

fn a_fallback_stands_in_for_each_item_that_fails(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: each
            inputs: {codes: [0, 3, 0, 4]}
            task:
              shell: test -e $SCRATCH/mended || (exit {{ item }}); echo live
              outputs: {text: $.stdout}
              on_error: {strategy: fallback, fallback_task: spare}
          - {id: spare, shell: "echo spare {{ item }} {{ error.code }}"}
          - {id: count, shell: "note {{ tasks.each.outputs.result | select('eq', 'live') | list | length }}"}
        outputs: {all: $.tasks.each.outputs.result}
    "#,
    );
    assert_eq!(
        sandbox.run().json(),
        json!({"all": ["live", "spare 3 execution", "live", "spare 4 execution"]})
    );
    assert_subset(
        &sandbox.status(),
        json!({"tasks": {"spare": {"status": "completed"}, "each[1]/fallback:spare": {"attempts": 1}}}),
    );
    sandbox.wf(&["logs", "last", "spare"]).prints("each[3]/fallback:spare | spare 4");
    sandbox.open_gate("mended");
    assert_eq!(sandbox.wf(&["resume"]).json()["all"][1], "spare 3 execution");
    assert_eq!(sandbox.wf(&["resume", "--all-failed"]).json()["all"][1], "live");
    assert_eq!(sandbox.ledger(), ["2", "4"]);
}

fn a_fallback_that_fails_reports_both_errors(sandbox: Sandbox) {
    sandbox.flow("tasks: [{id: a, shell: exit 3, on_error: {strategy: fallback, fallback_task: b}}, {id: b, shell: exit 4}]");
    sandbox.run().exits(1).says("status 3; its fallback `b` failed too").says("task `a/fallback:b` failed");
}

fn a_modified_retry_changes_prompt_and_model(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |_, before| {
        if before == 0 { model::Reply::Truncated("a long") } else { model::text("short") }
    });
    sandbox.flow(
        r#"
        tasks:
          - id: ask
            prompt: Explain.
            on_error:
              strategy: retry_with_modification
              modification: {adjust_prompt: "Last time: {{ error.code }}.", reduce_complexity: true, use_different_model: claude-opus}
        outputs: {reply: $.tasks.ask.outputs.result}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"reply": "short"}));
    let [first, second] = &model::bodies(&server)[..] else { panic!() };
    assert_subset(first, json!({"model": "stand-in", "messages": [{"content": "Explain."}]}));
    assert!(second["model"].as_str().unwrap().starts_with("claude-opus"));
    assert!(
        second["messages"][0]["content"]
            .as_str()
            .unwrap()
            .starts_with("Explain.\n\nLast time: truncated.\n\nGive the simplest")
    );
}

fn a_broken_output_expression_costs_one_call_even_across_a_reload(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |_, _| model::text(r#"{"n": 1}"#));
    let flow = |added: &str| {
        let prompt = "{template: Count., output_schema: {type: object, properties: {n: integer}}}";
        format!(
            "tasks: [{{id: ask, prompt: {prompt}, outputs: {{m: \"$.n + {added}\"}}}}]\noutputs: {{m: $.tasks.ask.outputs.m}}"
        )
    };
    sandbox.flow(&flow("'a'")).run().exits(1).says("output `m`").lacks("the reply does not fit");
    assert_eq!(sandbox.flow(&flow("2")).wf(&["resume", "--reload"]).json(), json!({"m": 3}));
    assert_eq!(server.requests().len(), 1);
}

//! Which tasks wait for which, and what a skip or a failure does to those downstream.

use crate::support::{Sandbox, assert_subset, json};

in_both_modes!(
    a_task_waits_for_its_own_dependencies_and_no_others,
    a_failure_aborts_dependents_and_spares_other_branches,
    a_skip_stops_at_tolerant_edges,
    a_tolerated_failure_skips_only_those_that_need_its_outputs,
    outputs_are_extracted_and_checked,
    a_required_workflow_output_must_have_a_value,
    integers_of_64_bits_arrive_unchanged,
);

fn a_task_waits_for_its_own_dependencies_and_no_others(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: slow, shell: gate third-ran; note slow}
          - {id: third, shell: "note {{ tasks.second-step.outputs.stdout }}; touch $SCRATCH/third-ran"}
          - {id: second-step, inputs: {word: {task: first, output: stdout}}, shell: "echo {{ word }}-second"}
          - {id: first, shell: echo first}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({}));
    assert_eq!(sandbox.ledger(), ["first-second", "slow"]);
}

fn a_failure_aborts_dependents_and_spares_other_branches(sandbox: Sandbox) {
    sandbox.flow(r#"
        tasks:
          - {id: broken, shell: "echo context; echo 'disk is full' >&2; touch $SCRATCH/failed; exit 3"}
          - {id: child, depends_on: [broken], shell: note child}
          - {id: grandchild, inputs: {x: {expression: $.tasks.child.outputs.stdout}}, shell: note grandchild}
          - {id: apart, shell: gate failed; note apart}
          - {id: cleanup, inputs: {code: {expression: $.tasks.broken.error.details.exit_code}}, shell: "note cleanup-{{ code }}"}
    "#);
    let output = sandbox.wf(&["run", "flow.yaml", "--run-id", "r1"]).exits(1);
    let output = output
        .says("task `broken` failed: the command exited with status 3: disk is full")
        .says("flow.yaml:2");
    assert_eq!(output.says("| context").says("wf resume r1").stdout, "");
    assert_eq!(sandbox.noted(), "apart cleanup-3");
    assert_subset(
        &sandbox.status(),
        json!({"status": "failed", "outputs": null, "tasks": {
            "broken": {"status": "failed", "attempts": 1, "error": {"code": "execution"}},
            "child": {"status": "aborted", "attempts": 0, "reason": "it needs `broken`, which failed"},
            "grandchild": {"status": "aborted", "reason": "it needs `child`, which was aborted"},
        }}),
    );
}

fn a_skip_stops_at_tolerant_edges(sandbox: Sandbox) {
    sandbox.flow(r#"
        parameters: {size: {type: integer, default: 1}}
        tasks:
          - {id: big, inputs: {n: {parameter: size}, unread: {file: "{{ n }}.txt"}}, when: n > 5, shell: note big}
          - {id: needs, shell: "note {{ tasks.big.outputs.stdout }}"}
          - {id: ordered, depends_on: big, shell: note ordered}
          - id: tolerant
            inputs:
              optional: {task: big, required: false}
              defaulted: {task: big, output: stdout, default: spare}
              computed: {expression: "$.tasks.big.outputs.stdout ?? $.tasks.big.status"}
        outputs: {got: $.tasks.tolerant.outputs.result}
    "#);
    assert_eq!(
        sandbox.run().json(),
        json!({"got": {"optional": null, "defaulted": "spare", "computed": "skipped"}})
    );
    assert_eq!(sandbox.noted(), "");
    assert_subset(
        &sandbox.status(),
        json!({"tasks": {
            "big": {"status": "skipped", "reason": "`n > 5` is false"},
            "needs": {"status": "skipped"},
            "ordered": {"status": "skipped"},
        }}),
    );
}

fn a_tolerated_failure_skips_only_those_that_need_its_outputs(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        defaults: {on_error: {strategy: continue}}
        tasks:
          - {id: lint, shell: exit 1}
          - {id: after, depends_on: [lint], shell: note after}
          - {id: reads, depends_on: [lint], shell: "note {{ tasks.lint.outputs.stdout }}"}
        outputs: {linted: $.tasks.lint.success}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"linted": false}));
    assert_eq!(sandbox.noted(), "after");
}

fn outputs_are_extracted_and_checked(sandbox: Sandbox) {
    sandbox.flow(
        r##"
        schemas:
          Row: {type: object, required: [id], properties: {id: {$ref: "#/schemas/Id"}}}
          Id: {type: integer, minimum: 1}
        tasks:
          - id: source
            inputs: {rows: {value: [{id: 1}, {id: 0}]}}
            outputs:
              - {name: rows, type: array}
              - {name: first, source: "$.rows[0]", type: {$ref: "#/schemas/Row"}}
              - {name: again, source: $.first.id}
              - {name: note, optional: true}
          - id: unfit
            inputs: {row: {task: source, output: rows, path: "$[1]"}}
            outputs: [{name: row, type: {$ref: "#/schemas/Row"}}]
          - {id: missing, shell: {command: "echo {}", parser: json}, outputs: [{name: b}]}
          - {id: ill-typed, inputs: [{name: n, type: string, source: {task: source, output: again}}]}
    "##,
    );
    sandbox
        .run()
        .exits(1)
        .says("3 tasks failed")
        .says("output `row`: at /id: 0 is less than the minimum of 1")
        .says("input `n`");
    assert_subset(
        &sandbox.status()["tasks"],
        json!({
            "source": {"outputs": {"first": {"id": 1}, "again": 1, "note": null}},
            "unfit": {"error": {"code": "validation"}},
            "missing": {"error": {"code": "validation"}},
            "ill-typed": {"error": {"code": "invalid_input"}},
        }),
    );
}

fn a_required_workflow_output_must_have_a_value(sandbox: Sandbox) {
    let flow = |optional| {
        format!(
            "tasks: [{{id: a, inputs: {{x: {{value: {{}}}}}}}}]\noutputs: [{{name: y, source: $.tasks.a.outputs.x.y, optional: {optional}}}]"
        )
    };
    assert_eq!(sandbox.flow(&flow(true)).run().json(), json!({"y": null}));
    sandbox.flow(&flow(false)).run().exits(1).says("output `y`: `$.tasks.a.outputs.x.y` has no value");
}

fn integers_of_64_bits_arrive_unchanged(sandbox: Sandbox) {
    sandbox.file("lib.py", "def same(ids): return ids").flow(r#"
        parameters: {ids: array}
        tasks:
          - {id: shell, shell: {command: "echo {{ parameters.ids }}", parser: json}}
          - {id: python, function: "lib:same", inputs: {ids: {task: shell}}}
          - {id: each, inputs: {ids: {task: python}}, task: {inputs: {row: {expression: '{"id": item}'}}, outputs: {id: $.row.id}}}
        outputs: {ids: $.tasks.each.outputs.result}
    "#);
    let ids = json!([u64::MAX, i64::MIN, 9_007_199_254_740_993_u64, 0.1]);
    assert_eq!(
        sandbox.wf(&["run", "flow.yaml", "--param", &format!("ids={ids}")]).json(),
        json!({"ids": ids})
    );
}

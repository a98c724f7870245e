//! Workflows inside workflows, and hooks.

use crate::support::{Sandbox, assert_subset, json};

in_both_modes!(
    a_nested_workflow_has_its_own_folder_parameters_and_modules,
    a_retried_workflow_repeats_only_what_failed,
    hooks_follow_each_failure_and_the_success,
);

fn a_nested_workflow_has_its_own_folder_parameters_and_modules(sandbox: Sandbox) {
    sandbox
        .file("parts/lib.py", "def tag(name, mark):\n    return name + mark + open('suffix.txt').read()\n")
        .file("parts/suffix.txt", "x");
    sandbox.file(
        "parts/tag.yaml",
        r#"
        parameters: {name: string, mark: {default: "-"}}
        tasks: [{id: tag, function: "lib:tag", inputs: {name: {parameter: name}, mark: {parameter: mark}}}]
        outputs: {tagged: $.tasks.tag.outputs.result}
    "#,
    );
    sandbox.file(".gitignore", ".wf/\n").file(
        ".wf/workflows/hello.yaml",
        "tasks: [{id: say, shell: echo hi}]\noutputs: {said: $.tasks.say.outputs.stdout}",
    );
    sandbox.flow(
        r#"
        tasks:
          - {id: hello, workflow: {ref: hello}}
          - id: each
            inputs: {names: [a, "{{ tasks.hello.outputs.said }}"]}
            task: {workflow: parts/tag.yaml, inputs: {name: "{{ item }}"}}
        outputs: {all: $.tasks.each.outputs.result.tagged}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"all": ["a-x", "hi-x"]}));
    assert_eq!(sandbox.status()["tasks"]["each[1]/tag"]["outputs"]["result"], "hi-x");
    sandbox
        .flow("tasks: [{id: a, workflow: parts/tag.yaml, inputs: {nme: x}}]")
        .run()
        .exits(2)
        .says("did you mean `name`?");
    sandbox
        .file("b.yaml", "tasks: [{id: b, workflow: flow.yaml}]")
        .flow("tasks: [{id: a, workflow: b.yaml}]");
    sandbox.run().exits(2).says("cycle: flow.yaml -> b.yaml -> flow.yaml");
}

fn a_retried_workflow_repeats_only_what_failed(sandbox: Sandbox) {
    sandbox.file(
        "inner.yaml",
        r#"
        tasks:
          - {id: paid, shell: note paid}
          - {id: flaky, depends_on: paid, shell: "note flaky; test {{ current.attempt }} = 3"}
    "#,
    );
    sandbox
        .flow("tasks: [{id: a, workflow: inner.yaml, retry: {initial_delay: 1ms, retry_on: execution}}]")
        .run()
        .exits(0);
    assert_eq!(sandbox.ledger(), ["paid", "flaky", "flaky", "flaky"]);
    assert_subset(
        &sandbox.status(),
        json!({"progress": {"completed": 3, "failed": 0}, "tasks": {"a": {"attempts": 3}}}),
    );
}

fn hooks_follow_each_failure_and_the_success(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        hooks: {on_start: hello, on_complete: bye, on_failure: alarm}
        tasks:
          - {id: bye, shell: "note bye {{ tasks.work.outputs.stdout }}"}
          - {id: alarm, shell: "note alarm {{ error.details.failed_tasks[0] }}"}
          - {id: work, shell: note work; test -e $SCRATCH/mended; echo done}
          - {id: hello, shell: note hello}
    "#,
    );
    sandbox.run().exits(1).says("task `work` failed");
    sandbox.wf(&["resume"]).exits(1);
    sandbox.open_gate("mended");
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(sandbox.ledger(), ["hello", "work", "alarm work", "work", "alarm work", "work", "bye done"]);
    assert_eq!(sandbox.status()["tasks"]["alarm"]["status"], "skipped");
}

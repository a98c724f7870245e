//! Conditionals, parallels, and the edges that depend on how a task ended.

use crate::support::{Sandbox, assert_subset, json};

in_both_modes!(
    a_conditional_runs_only_its_first_true_branch,
    a_join_aggregates_in_declared_order,
    a_join_that_has_enough_ends_the_rest_and_a_resume_leaves_them,
    a_join_fails_once_out_of_reach_or_out_of_time,
    skip_on_and_conditional_dependencies,
);

fn a_conditional_runs_only_its_first_true_branch(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        parameters: {size: integer}
        tasks:
          - id: route
            inputs: {size: {parameter: size}}
            branches:
              - {when: size > 10, then: [big, audit]}
              - {when: size > 5, then: audit}
          - {id: big, shell: note big}
          - {id: audit, shell: note audit}
          - {id: after, depends_on: big, shell: note after}
        outputs: {chosen: $.tasks.route.outputs.targets}
    "#,
    );
    let run = |size| sandbox.wf(&["run", "flow.yaml", "-p", size]).json();
    assert_eq!((run("size=1"), sandbox.noted()), (json!({"chosen": []}), "".into()));
    assert_subset(
        &sandbox.status(),
        json!({"tasks": {"big": {"status": "skipped", "reason": "`route` did not choose it"}}}),
    );
    assert_eq!((run("size=6"), sandbox.noted()), (json!({"chosen": ["audit"]}), "audit".into()));
    assert_eq!(
        (run("size=11"), sandbox.noted()),
        (json!({"chosen": ["big", "audit"]}), "after audit audit big".into())
    );
}

fn a_join_aggregates_in_declared_order(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: all
            branches: [never, late, broken, early]
            outputs: {every: {aggregate: collect}, merged: {aggregate: merge}, first: {aggregate: first}, last: {aggregate: last}}
          - {id: early, inputs: {a: 2, b: 2}}
          - {id: late, depends_on: early, inputs: {a: 1, c: 1}}
          - {id: never, when: "false"}
          - {id: broken, shell: exit 1, on_error: continue}
        outputs: {all: $.tasks.all.outputs}
    "#,
    );
    let (late, early) = (json!({"a": 1, "c": 1}), json!({"a": 2, "b": 2}));
    assert_subset(
        &sandbox.run().json()["all"],
        json!({"every": [null, late, null, early], "merged": {"a": 2, "b": 2, "c": 1}, "first": late, "last": early}),
    );
}

fn a_join_that_has_enough_ends_the_rest_and_a_resume_leaves_them(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: two, branches: [broken, slow, a, b], join: {strategy: n_of_m, n: 2}}
          - {id: broken, shell: note broken; exit 1}
          - {id: slow, shell: note slow; echo $$ >>$SCRATCH/pids; touch $SCRATCH/started; gate never}
          - {id: a, shell: gate started, depends_on: {task: broken, type: optional}}
          - {id: b, shell: note b}
          - {id: after, depends_on: two, shell: test -e $SCRATCH/mended}
    "#,
    );
    sandbox.run().exits(1).says("task `after` failed").lacks("`broken`");
    sandbox.wait_for_deaths(1);
    sandbox.open_gate("mended");
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(sandbox.noted(), "b broken slow");
    assert_subset(
        &sandbox.status(),
        json!({"tasks": {"slow": {"status": "cancelled"}, "broken": {"status": "failed"}}}),
    );
}

fn a_join_fails_once_out_of_reach_or_out_of_time(sandbox: Sandbox) {
    let flow = |join: &str| {
        format!(
            "tasks: [{{id: both, branches: [broken, slow], join: {join}}}, {{id: broken, shell: exit 3}}, {{id: slow, shell: gate never}}]"
        )
    };
    sandbox.flow(&flow("{n: 2}")).run().exits(1).says("2 of its 2 branches had to succeed").says("status 3");
    assert_eq!(sandbox.status()["tasks"]["slow"]["status"], "aborted");
    sandbox
        .flow(&flow("{strategy: any, timeout: 300ms}"))
        .run()
        .exits(1)
        .says("task `both` failed: timed out");
}

fn skip_on_and_conditional_dependencies(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: broken, shell: exit 1}
          - {id: spared, skip_on: [broken], shell: note spared}
          - {id: slow, shell: gate free; note slow}
          - {id: free, depends_on: [{task: slow, condition: 1 > 2}], shell: note free; touch $SCRATCH/free}
          - {id: bound, depends_on: [{task: slow, condition: 2 > 1}], shell: note bound}
    "#,
    );
    sandbox.run().exits(1);
    assert_eq!(sandbox.ledger(), ["free", "slow", "bound"]);
    assert_eq!(sandbox.status()["tasks"]["spared"]["status"], "skipped");
}

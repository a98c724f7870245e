//! Loops, machines, and maps with an accumulator.

use crate::support::{Sandbox, assert_subset, json};

in_both_modes!(
    an_accumulator_resumes_at_the_item_that_failed,
    a_loop_that_runs_out_fails_unless_told_to_continue,
    a_machine_follows_its_transitions_and_says_where_it_is_stuck,
);

fn an_accumulator_resumes_at_the_item_that_failed(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: fold
            inputs: {digits: [4, 0, 7]}
            iterator: {item_var: digit, accumulator: {name: text, initial: n, update: $.result.stdout}}
            task:
              id: digit-{{ digit }}
              shell: note {{ digit }}; test {{ digit }} != 0 -o -e $SCRATCH/mended; echo {{ text }}{{ digit }}
        outputs: {text: $.tasks.fold.outputs.accumulator.text}
    "#,
    );
    sandbox.run().exits(1).says("task `fold[1]` (digit-0) failed");
    sandbox.open_gate("mended");
    assert_eq!(sandbox.wf(&["resume"]).json(), json!({"text": "n407"}));
    assert_eq!(sandbox.ledger(), ["4", "0", "0", "7"]);
    assert_eq!(sandbox.wf(&["logs", "last", "digit-7"]).stdout, "n407\n");
    sandbox.wf(&["resume", "--from-task", "digit-0"]).exits(0);
    assert_eq!(sandbox.ledger()[4..], ["0", "7"]);
}

fn a_loop_that_runs_out_fails_unless_told_to_continue(sandbox: Sandbox) {
    let flow = |more: &str| {
        let body =
            r#"{shell: {command: "note {{ iteration }}; echo {{ (previous or 1) * 2 }}", parser: json}}"#;
        format!(
            "tasks: [{{id: grow, until: result > 10, task: {body}, {more}}}]\noutputs: {{last: $.tasks.grow.outputs.result}}"
        )
    };
    assert_eq!(sandbox.flow(&flow("max_iterations: 1, on_error: continue")).run().json(), json!({"last": 2}));
    sandbox
        .flow(&flow("max_iterations: 2"))
        .run()
        .exits(1)
        .says("`result > 10` is still false after 2 rounds");
    assert_eq!(
        sandbox.flow(&flow("max_iterations: 9")).wf(&["resume", "--reload"]).json(),
        json!({"last": 16})
    );
    assert_eq!(sandbox.ledger(), ["0", "0", "1", "2", "3"]);
}

fn a_machine_follows_its_transitions_and_says_where_it_is_stuck(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        parameters: {good: integer}
        tasks:
          - id: cycle
            initial: write
            max_steps: 6
            states:
              write: {task: {inputs: {draft: "{{ iteration }}"}}, next: review}
              review:
                task: {inputs: {score: "{{ previous.draft - parameters.good }}"}}
                next: [{when: result.score == 0, to: done}, {when: result.score < 0, to: write}]
              done:
        outputs: {score: $.tasks.cycle.outputs.score}
    "#,
    );
    let run = |good| sandbox.wf(&["run", "flow.yaml", "-p", good]);
    assert_eq!(run("good=2").json(), json!({"score": 0}));
    assert_subset(
        &sandbox.status(),
        json!({"tasks": {"cycle[2]": {"state": "write"}, "cycle[3]": {"state": "review"}}}),
    );
    run("good=1").exits(1).says("no transition out of the state `review` is true");
    run("good=9").exits(1).says("it would go on to `write` after 6 steps");
}

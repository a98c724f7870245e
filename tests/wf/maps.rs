//! `map`

use crate::support::{Sandbox, assert_subset, json, wait_until};

in_both_modes!(
    the_status_of_a_large_map_counts_its_items_and_names_those_that_run,
    the_status_of_a_large_map_names_failed_items_until_a_resume_mends_them,
    values_keep_the_order_of_items_within_the_concurrency_limit,
    maps_nest_and_see_what_is_around_them,
    a_map_of_many_pages_resumes_only_its_failed_items,
    tolerated_items_leave_null_and_are_listed,
    fail_fast_stops_the_other_items,
    a_map_in_which_nothing_succeeds_gives_up,
    early_failures_do_not_stop_a_map_whose_slow_items_succeed,
    a_huge_map_starves_no_other_run,
    a_map_needs_a_list,
);

fn values_keep_the_order_of_items_within_the_concurrency_limit(sandbox: Sandbox) {
    sandbox.flow(r#"
        tasks:
          - id: each
            type: map
            inputs: {letters: [a, b, c, d]}
            iterator: {item_var: letter, index_var: at}
            concurrency: 2
            task:
              shell: |
                note +
                [ {{ letter }} != a ] || gate d
                note -; touch $SCRATCH/{{ letter }}; echo {{ at }}{{ letter }}
              outputs: {text: $.stdout}
            outputs:
              - {name: all, aggregate: collect}
              - {name: last, aggregate: last}
              - {name: joined, source: $join($.all)}
        outputs: {all: $.tasks.each.outputs.result, last: $.tasks.each.outputs.last, joined: $.tasks.each.outputs.joined}
    "#);
    assert_eq!(
        sandbox.run().json(),
        json!({"all": ["0a", "1b", "2c", "3d"], "last": "3d", "joined": "0a1b2c3d"})
    );
    let running = sandbox.ledger().into_iter().scan(0, |running, sign| {
        *running += if sign == "+" { 1 } else { -1 };
        Some(*running)
    });
    assert!(running.max() <= Some(2));
}

fn maps_nest_and_see_what_is_around_them(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: base, inputs: {n: 100}}
          - id: rows
            inputs: {rows: [[1, 2], [], [3]], scale: 10}
            iterator: {item_var: row, index_var: r}
            task:
              iterator: {over: row}
              task:
                inputs: {sum: "{{ tasks.base.outputs.n + r * scale + item }}", path: "{{ current.task_id }}"}
                outputs: [{name: sum}, {name: path}]
        outputs: {rows: $.tasks.rows.outputs.result}
    "#,
    );
    let cell = |sum: u32, path: &str| json!({"sum": sum, "path": path});
    assert_eq!(
        sandbox.run().json(),
        json!({"rows": [[cell(101, "rows[0][0]"), cell(102, "rows[0][1]")], [], [cell(123, "rows[2][0]")]]})
    );
}

fn a_map_of_many_pages_resumes_only_its_failed_items(sandbox: Sandbox) {
    sandbox.file(
        "lib.py",
        r#"
        import os

        def look_up(n, table):
            if os.path.exists(os.environ["SCRATCH"] + "/mended"):
                os.system(f"note {n}")
            elif n % 1000 == 999:
                raise ValueError(n)
            return table + str(n)

        def table():
            return {"prefix": "row-", "padding": "x" * 3_000_000}
    "#,
    );
    sandbox.flow(r#"
        tasks:
          - {id: table, function: "lib:table"}
          - id: each
            iterator: {over: "[0..2499]"}
            task: {function: "lib:look_up", inputs: {n: "{{ item }}", table: "{{ tasks.table.outputs.prefix }}"}}
        outputs: {all: $.tasks.each.outputs.result}
    "#);
    sandbox.run().exits(1).says("2 of 2500 items failed").says("each[999]");
    sandbox.open_gate("mended");
    let expected: Vec<String> = (0..2500).map(|n| format!("row-{n}")).collect();
    assert_eq!(sandbox.wf(&["resume", "last"]).json(), json!({"all": expected}));
    assert_eq!(sandbox.noted(), "1999 999");
}

fn tolerated_items_leave_null_and_are_listed(sandbox: Sandbox) {
    sandbox.flow(r#"
        tasks:
          - id: each
            inputs: {numbers: [4, 0, 3, 7]}
            task: {when: item != 7, on_error: continue, shell: {command: "echo $((12 / {{ item }}))", parser: json}}
        outputs: {values: $.tasks.each.outputs.result, errors: $.tasks.each.outputs.errors}
    "#);
    assert_subset(
        &sandbox.run().json(),
        json!({"values": [3, null, 4, null], "errors": [{"index": 1, "error": {"code": "execution"}}]}),
    );
}

fn fail_fast_stops_the_other_items(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: each
            inputs: {items: [slow, bad, later]}
            concurrency: 2
            fail_fast: true
            task:
              shell: |
                note {{ item }}
                [ {{ item }} = slow ] || { gate pids; exit 1; }
                echo $$ >$SCRATCH/pid; mv $SCRATCH/pid $SCRATCH/pids; gate never
    "#,
    );
    sandbox.run().exits(1).says("each[1]");
    sandbox.wait_for_deaths(1);
    assert_eq!(sandbox.noted(), "bad slow");
    assert_subset(
        &sandbox.status()["tasks"],
        json!({"each[0]": {"status": "aborted"}, "each": {"status": "failed"}}),
    );
}

fn a_map_in_which_nothing_succeeds_gives_up(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: each
            iterator: {over: "[1..30]"}
            concurrency: 1
            task: {on_error: continue, shell: note tried; test -e $SCRATCH/mended}
        outputs: {errors: $.tasks.each.outputs.errors}
    "#,
    );
    sandbox.run().exits(1).says("stopped after 20 of 30 items failed and none succeeded");
    assert_eq!(sandbox.ledger().len(), 20);
    sandbox.open_gate("mended");
    assert_eq!(sandbox.wf(&["resume", "last"]).json(), json!({"errors": []}));
}

fn early_failures_do_not_stop_a_map_whose_slow_items_succeed(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: each
            iterator: {over: "[0..29]"}
            concurrency: 2
            task: {on_error: continue, shell: "note {{ item }}; [ {{ item }} = 0 ]; gate go"}
        outputs: {errors: length($.tasks.each.outputs.errors)}
    "#,
    );
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("20");
    wait_until("twenty have failed", || sandbox.status()["progress"]["failed"] == 20);
    sandbox.open_gate("go");
    assert_eq!(run.wait().json(), json!({"errors": 29}));
}

fn a_huge_map_starves_no_other_run(sandbox: Sandbox) {
    sandbox.flow(
        r#"tasks: [{id: each, iterator: {over: "[1..200000]"}, task: {shell: note started; sleep 0.2}}]"#,
    );
    let huge = sandbox.spawn(&["run", "flow.yaml", "--run-id", "huge"]);
    sandbox.wait_for_note("started");
    sandbox.file("small.yaml", "tasks: [{id: a, shell: 'true'}]").wf(&["run", "small.yaml"]).exits(0);
    let status = sandbox.wf(&["status", "huge", "--json"]).json();
    assert!(status["progress"]["remaining"].as_u64() > Some(100_000), "{}", status["progress"]);
    sandbox.wf(&["cancel", "huge"]).exits(0);
    huge.wait().exits(1);
}

fn a_map_needs_a_list(mut sandbox: Sandbox) {
    sandbox.env("WF_MAX_MAP_ITEMS", "3");
    let flow = |over: &str| {
        format!(
            "tasks: [{{id: a, shell: echo}}, {{id: each, iterator: {{over: '{over}'}}, task: {{shell: note ran}}}}]"
        )
    };
    sandbox
        .flow(&flow("$trim($.tasks.a.outputs.stdout)"))
        .run()
        .exits(1)
        .says("a map goes over a list")
        .says("parser: lines");
    sandbox.flow(&flow("$.tasks.a.outputs.stdout")).run().exits(2).says("is text, not a list");
    sandbox.flow(&flow("[1..4]")).run().exits(1).says("a map is limited to 3 items; WF_MAX_MAP_ITEMS");
    sandbox.flow(&flow("[]")).run().exits(0);
    assert_eq!(sandbox.noted(), "");
}

fn the_status_of_a_large_map_counts_its_items_and_names_those_that_run(sandbox: Sandbox) {
    sandbox.file("steps.py", "import os\ndef step(n):\n    if n == 7: os.system('gate go')\n");
    let client = sandbox.flow(r#"tasks: [{id: each, iterator: {over: "[0..2199]"}, task: {function: "steps:step", inputs: {n: "{{ item }}"}}}]"#).spawn(&["run", "flow.yaml"]);
    crate::support::wait_until("all but one are done", || {
        sandbox.wf(&["status"]).stdout.contains("2199/2200 items done")
    });
    sandbox.wf(&["status"]).prints("each[7]  running");
    sandbox.open_gate("go");
    client.wait().exits(0);
    sandbox.wf(&["status"]).prints("2200/2200 items done").lacks("each[");
}

fn the_status_of_a_large_map_names_failed_items_until_a_resume_mends_them(sandbox: Sandbox) {
    sandbox.file("steps.py", "import os\ndef step(n):\n    assert n % 500 != 7 or os.path.exists(os.environ['SCRATCH'] + '/mended'), f'no {n}'\n");
    let task = r#"{function: "steps:step", when: "item != 3", inputs: {n: "{{ item }}"}}"#;
    sandbox
        .flow(&format!(r#"tasks: [{{id: each, iterator: {{over: "[0..2199]"}}, task: {task}}}]"#))
        .run()
        .exits(1);
    sandbox.wf(&["status"]).prints("2194/2200 items done, 5 failed").prints("each[7] ").prints("no 2007");
    sandbox.open_gate("mended");
    sandbox.wf(&["resume"]).exits(0);
    sandbox.wf(&["status"]).prints("2199/2200 items done").lacks("failed").lacks("each[");
}

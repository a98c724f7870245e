//! Shell commands. Quoting has a test of its own in the `workflow` crate.

use rustix::process::Signal;

use crate::support::{Sandbox, assert_subset, json};

in_both_modes!(
    a_command_gets_its_fields_and_gives_its_result,
    values_stay_data_at_any_size,
    both_pipes_are_drained,
    a_timeout_ends_the_whole_tree,
    a_cancel_ends_the_whole_tree,
    a_background_process_cannot_hold_a_task_open,
);

fn a_command_gets_its_fields_and_gives_its_result(mut sandbox: Sandbox) {
    sandbox.env("INHERITED", "from wf").flow(r#"
        tasks:
          - id: plain
            shell:
              command: echo "$INHERITED $CODE $(cat)" {{ env.INHERITED }} ${#CODE}; printf 'two\n\n' >&2
              env: {CODE: 007}
              stdin: {a: [1]}
          - {id: json, shell: {command: "echo '{\"n\": [1]}'; echo note >&2", parser: json}}
          - {id: lines, shell: {command: "printf 'a b\\r\\n\\n c'", parser: lines}}
          - {id: pipe, on_error: continue, shell: "false | true; note unreached"}
        outputs: {plain: $.tasks.plain.outputs.result, n: $.tasks.json.outputs.n, lines: $.tasks.lines.outputs.result}
    "#);
    let plain = json!({"stdout": "from wf 007 {\"a\":[1]} from wf 3", "stderr": "two\n", "exit_code": 0});
    assert_eq!(sandbox.run().json(), json!({"plain": plain, "n": [1], "lines": ["a b", " c"]}));
    assert_eq!(sandbox.noted(), "");
}

fn values_stay_data_at_any_size(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        parameters: {text: string}
        tasks:
          - {id: echo, shell: "printf '%s|' {{ parameters.text }} '{{ parameters.text }}'"}
          - {id: raw, shell: "{{ (': ' ~ 'x' * 200000 ~ '; echo ran') | raw }}"}
        outputs: {text: $.tasks.echo.outputs.stdout, raw: $.tasks.raw.outputs.stdout}
    "#,
    );
    for text in ["$(note a) `note b`; note c '\"\\ * {{ 1 }}\n".to_owned(), " $(note d)\n".repeat(30_000)] {
        let output = sandbox
            .bytes("text.txt", text.as_bytes())
            .wf(&["run", "flow.yaml", "-p", "text=@text.txt"])
            .json();
        assert!(
            output == json!({"text": format!("{text}|{text}|"), "raw": "ran"}),
            "{} bytes came back changed",
            text.len()
        );
    }
    assert_eq!(sandbox.noted(), "");
}

fn both_pipes_are_drained(mut sandbox: Sandbox) {
    sandbox.env("WF_MAX_VALUE_MIB", "8").env("WF_MAX_LOG_MIB", "1").flow(r#"
        tasks:
          - id: noisy
            shell:
              command: head -c 2000000 /dev/zero | tr '\0' e >&2; head -c 2000000 /dev/zero | tr '\0' o; echo the-end
              stdin: "{{ 'unread' * 100000 }}"
          - {id: endless, on_error: continue, shell: "yes"}
        outputs:
          sizes: "[length($.tasks.noisy.outputs.stdout), length($.tasks.noisy.outputs.stderr)]"
          error: $.tasks.endless.error.code
    "#);
    assert_eq!(sandbox.run().json(), json!({"sizes": [2_000_007, 2_000_000], "error": "limit"}));
    let log = sandbox.wf(&["logs", "last", "noisy"]).stdout;
    assert!(log.len() < 1_200_000 && log.contains("bytes are left out here") && log.ends_with("the-end\n"));
}

/// Children that ignore SIGTERM, leave the group, leave the session and lose their parent, or clear their environment.
const TREE: &str = r#"
    tasks:
      - id: tree
        shell: |
          keep() { "$@" sh -c 'trap "" TERM; echo $$ >>$0; while :; do sleep 0.1; done' $SCRATCH/pids; }
          trap 'note cleaned' EXIT
          keep &
          (set -m; keep &)
          (keep python3 -c 'import os, sys; os.setsid(); os.execvp("sh", sys.argv[1:])' &)
          keep env -i &
          until [ "$(cat $SCRATCH/pids | wc -l)" -eq 4 ]; do sleep 0.02; done
          note ready
          gate never
"#;

fn a_timeout_ends_the_whole_tree(sandbox: Sandbox) {
    sandbox
        .flow(&TREE.replace("id: tree", "id: tree\n        timeout: 6s"))
        .run()
        .exits(1)
        .says("timed out after 6s");
    sandbox.wait_for_deaths(4);
    assert_eq!(sandbox.noted(), "cleaned ready");
    assert_subset(
        &sandbox.status()["tasks"]["tree"],
        json!({"status": "failed", "error": {"code": "timeout"}}),
    );
}

fn a_cancel_ends_the_whole_tree(sandbox: Sandbox) {
    let run = sandbox.flow(TREE).spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("ready");
    sandbox.wf(&["cancel", "last"]).exits(0);
    run.wait().exits(1);
    sandbox.wait_for_deaths(4);
}

#[test]
fn the_death_of_wf_ends_the_whole_tree() {
    let sandbox = Sandbox::embedded();
    let run = sandbox.flow(TREE).spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("ready");
    run.signal(Signal::KILL);
    sandbox.wait_for_deaths(4);
}

fn a_background_process_cannot_hold_a_task_open(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: holds, shell: "sleep 300 & echo $! >$SCRATCH/pids; echo done"}
          - {id: lets-go, shell: "(gate go; note survived) >/dev/null 2>&1 &"}
        outputs: {text: $.tasks.holds.outputs.stdout}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"text": "done"}));
    sandbox.wait_for_deaths(1);
    sandbox.open_gate("go");
    sandbox.wait_for_note("survived");
}

//! Questions to people, and signals.

use rustix::process::Signal;

use super::{body, echo};
use crate::support::{Sandbox, Value, assert_subset, json, wait_until};

in_both_modes!(
    a_run_waits_for_an_approval_which_lasts_through_retries,
    a_rejection_and_an_expiry_skip_the_task,
    an_answer_that_does_not_do_is_refused,
    defaults_stand_in_after_a_timeout,
    answers_and_signals_may_come_early,
    each_item_of_a_map_has_its_own_question,
    a_terminal_is_asked,
    a_result_is_approved_without_being_made_again,
    a_signal_reaches_another_run,
);

fn wait_for_questions(sandbox: &Sandbox, count: usize) {
    wait_until("the questions are open", || {
        sandbox.status()["questions"].as_array().map(Vec::len) == Some(count)
    });
}

fn a_run_waits_for_an_approval_which_lasts_through_retries(mut sandbox: Sandbox) {
    let slack = echo(&mut sandbox);
    sandbox.flow(
        r#"
        tasks:
          - {id: beside, shell: note beside}
          - id: ship
            inputs: {ok: {type: user_approval, message: Ship it?, approvers: [ada], context: {version: 7}, notify: [slack]}}
            shell: note {{ ok.approver }}; test -e $SCRATCH/mended
            retry: {max_attempts: 2, initial_delay: 1ms}
    "#,
    );
    sandbox.run().exits(3).says("Ship it?").says("version: 7").says("wf approve");
    assert_subset(&sandbox.status(), json!({"status": "waiting", "tasks": {"ship": {"status": "waiting"}}}));
    sandbox.wf(&["resume"]).exits(3);
    sandbox.wf(&["approve", "last", "ship", "--as", "grace"]).exits(2).says("ada");
    sandbox.wf(&["approve", "last", "--as", "ada", "--comment", "looks fine"]).exits(0);
    sandbox.wf(&[if sandbox.is_cluster() { "wait" } else { "resume" }, "last"]).exits(1);
    sandbox.open_gate("mended");
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(sandbox.noted(), "ada ada ada beside");
    sandbox.wf(&["audit", "last"]).exits(0).prints("ada").prints("looks fine");
    let [told] = &slack.requests()[..] else { panic!("Slack is told once") };
    assert!(body(told)["text"].as_str().unwrap().contains("Ship it?"));

    sandbox.wf(&["resume", "last", "--from-task", "ship"]).exits(3);
    sandbox.wf(&["cancel", "last"]).exits(0);
    sandbox.wf(&["approve", "last", "ship", "--as", "ada"]).exits(2);
}

fn a_rejection_and_an_expiry_skip_the_task(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: a, inputs: {ok: {type: user_approval, message: A?}}, shell: note a}
          - {id: b, inputs: {ok: {type: user_approval, message: B?, timeout: 50ms}}, shell: note b}
          - {id: after, depends_on: [a], shell: note after}
    "#,
    );
    sandbox.run().exits(3);
    sandbox.wf(&["reject", "last", "a", "--as", "ada"]).exits(0);
    sandbox.wf(&["resume"]).exits(0);
    let (status, skipped) = (sandbox.status(), json!({"status": "skipped"}));
    assert_subset(&status["tasks"], json!({"a": skipped, "b": skipped, "after": skipped}));
    assert!(status["tasks"]["a"]["reason"].as_str().unwrap().contains("ada"));
    assert_eq!(sandbox.noted(), "");
}

fn an_answer_that_does_not_do_is_refused(sandbox: Sandbox) {
    sandbox.file("small.csv", "a\n1\n").file("large.csv", &"x".repeat(2000)).file("a.txt", "").flow(
        r#"
        tasks:
          - {id: text, inputs: {x: {type: user_prompt, message: Code?, validation: {pattern: "^[A-Z]+$", max_length: 3}}}}
          - {id: pick, inputs: {x: {type: user_choice, message: Size?, choices: [{value: 1, label: Small}, {value: 2, label: Large}]}}}
          - {id: file, inputs: {x: {type: user_file, message: Rows?, accept: [.csv], max_size: 1KiB}}}
        outputs: {text: $.tasks.text.outputs.x, pick: $.tasks.pick.outputs.x, file: $.tasks.file.outputs.x.content}
    "#,
    );
    sandbox.run().exits(3);
    let answer = |task, value| sandbox.wf(&["answer", "last", task, value]);
    for (task, value) in [
        ("text", "ab"),
        ("text", "ABCD"),
        ("pick", "huge"),
        ("file", "a.txt"),
        ("file", "large.csv"),
        ("file", "no.csv"),
        ("txet", "A"),
    ] {
        answer(task, value).exits(2);
    }
    sandbox.wf(&["approve", "last", "text"]).exits(2);
    for (task, value) in [("text", "AB"), ("pick", "large"), ("file", "small.csv")] {
        answer(task, value).exits(0);
    }
    assert_eq!(sandbox.wf(&["resume"]).json(), json!({"text": "AB", "pick": 2, "file": "a\n1\n"}));
}

fn defaults_stand_in_after_a_timeout(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: a
            inputs:
              text: {type: user_prompt, message: Name?, timeout: 20ms, default: nobody}
              pick: {type: user_choice, message: Size?, timeout: 20ms, choices: [s, {value: m, default: true}]}
              news: {type: webhook, timeout: 20ms, required: false}
          - {id: b, inputs: {x: {type: user_prompt, message: Name?, timeout: 20ms}}, on_error: continue}
        outputs: {a: $.tasks.a.outputs.result, b: $.tasks.b.error.code}
    "#,
    );
    assert_eq!(
        sandbox.run().json(),
        json!({"a": {"text": "nobody", "pick": "m", "news": null}, "b": "timeout"})
    );
}

fn answers_and_signals_may_come_early(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: first, shell: note first; gate go}
          - id: a
            depends_on: [first]
            inputs: {ok: {type: user_approval, message: Go?}, paid: {type: webhook}, opened: {type: webhook}}
        outputs: {got: "[tasks.a.outputs.ok.approved, tasks.a.outputs.paid.sum, tasks.a.outputs.opened]"}
    "#,
    );
    let run = sandbox.spawn(&["run", "flow.yaml", "--signal", "opened=1"]);
    sandbox.wait_for_note("first");
    sandbox.wf(&["approve", "last", "a"]).exits(0);
    sandbox.wf(&["signal", "last", "paid", r#"{"sum": 5}"#]).exits(0);
    sandbox.open_gate("go");
    assert_eq!(run.wait().json(), json!({"got": [true, 5, 1]}));
}

fn each_item_of_a_map_has_its_own_question(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: each
            inputs: {items: [x, y]}
            timeout: 1h
            task: {inputs: {name: {type: user_prompt, message: "A name for {{ item }}?"}}, outputs: {name: $.name}}
        outputs: {got: $.tasks.each.outputs.result}
    "#,
    );
    sandbox.run().exits(3).says("A name for x?").says("A name for y?");
    sandbox.wf(&["answer", "last", "each[1]", "second"]).exits(0);
    sandbox.wf(&["resume"]).exits(3).lacks("for y?");
    sandbox.wf(&["answer", "last", "each[0]", "first"]).exits(0);
    assert_eq!(sandbox.wf(&["resume"]).json(), json!({"got": ["first", "second"]}));
}

/// Types each line after a prompt, and prints what the terminal has shown.
const TYPIST: &str = r#"
import os, pty, subprocess, sys
ours, theirs = pty.openpty()
run = subprocess.Popen([sys.argv[1], "run", "flow.yaml"], stdin=theirs, stderr=theirs)
for line in sys.argv[2:]:
    shown = b""
    while not shown.endswith(b"> "):
        shown += os.read(ours, 4096)
    sys.stderr.buffer.write(shown)
    os.write(ours, line.encode() + b"\n")
sys.exit(run.wait())
"#;

fn a_terminal_is_asked(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: a
            inputs:
              title: {type: user_prompt, message: Title?, validation: {min_length: 2}}
              word: {type: user_prompt, message: Word?, sensitive: true}
              sizes: {type: user_choice, message: Sizes?, multi_select: true, choices: [s, m, l]}
              ok: {type: user_approval, message: "Print {{ title }}?", actions: {approve: Print}}
        outputs: {got: "[tasks.a.outputs.title, tasks.a.outputs.sizes[1], tasks.a.outputs.ok.approved]"}
    "#,
    );
    sandbox.start_nodes();
    let typed = sandbox.spawn_in(
        &sandbox.project(),
        "python3",
        &["-c", TYPIST, Sandbox::WF, "T", "Tea", "sesame", "1, l", "y"],
    );
    assert_eq!(
        typed.wait().lacks("sesame").says("1, l").says("3) l").says("Print Tea?").says("[y] Print").json(),
        json!({"got": ["Tea", "l", true]})
    );
}

fn a_result_is_approved_without_being_made_again(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks: [{id: a, shell: note made; echo draft, outputs: {review: {type: approval_request, message: Good?}}}]
        outputs: {review: $.tasks.a.outputs.review}
    "#,
    );
    sandbox.run().exits(3).says("draft");
    sandbox.wf(&["approve", "last", "--as", "ada"]).exits(0);
    assert_subset(
        &sandbox.wf(&["resume"]).json(),
        json!({"review": {"status": "approved", "response": {"approver": "ada"}}}),
    );
    assert_eq!(sandbox.noted(), "made");
}

fn a_signal_reaches_another_run(sandbox: Sandbox) {
    sandbox.flow("metadata: {name: listener}\ntasks: [{id: a, inputs: {news: {type: webhook}}}]\noutputs: {news: $.tasks.a.outputs.news}");
    sandbox.wf(&["run", "flow.yaml", "--run-id", "one"]).exits(3);
    sandbox.flow("tasks: [{id: a, shell: echo v7, outputs: {told: {type: signal, signal_name: news, target: {workflow: 'listen*'}}}}]\noutputs: {runs: $.tasks.a.outputs.told.runs}");
    assert_eq!(sandbox.run().json(), json!({"runs": ["one"]}));
    assert_eq!(sandbox.wf(&["resume", "one"]).json(), json!({"news": "v7"}));
}

#[test]
fn waiting_holds_no_slot_and_survives_the_death_of_every_process() {
    let sandbox = Sandbox::empty_cluster();
    let start = || {
        [&["scheduler"][..], &["worker", "--slots", "shell=1", "--slots", "prompt=1"]]
            .map(|role| sandbox.start_node(role))
    };
    let nodes = start();
    sandbox.flow(
        r#"
        tasks:
          - {id: each, inputs: {items: [1, 2, 3]}, concurrency: 3, task: {inputs: {ok: {type: user_approval, message: Go?}}, shell: "note {{ item }}"}}
    "#,
    );
    sandbox.wf(&["run", "flow.yaml", "--detach"]).exits(0);
    wait_for_questions(&sandbox, 3);
    nodes.iter().for_each(|node| node.signal(Signal::KILL));
    sandbox.wf(&["approve", "last", "each[0]"]).exits(0);
    let _nodes = start();
    sandbox.wait_for_note("1");
    sandbox.wf(&["approve", "last", "each[1]"]).exits(0);
    sandbox.wf(&["approve", "last", "each[2]"]).exits(0);
    sandbox.wf(&["wait", "last"]).exits(0);
    assert_eq!(sandbox.noted(), "1 2 3");
}

#[test]
fn a_detached_run_goes_on_with_its_answer() {
    let sandbox = Sandbox::embedded();
    sandbox.flow("tasks: [{id: a, inputs: {ok: {type: user_approval, message: Go?}}, shell: note went}]");
    sandbox.wf(&["run", "flow.yaml", "--detach"]).exits(0);
    wait_for_questions(&sandbox, 1);
    sandbox.wf(&["approve", "last"]).exits(0);
    sandbox.wait_for_note("went");
    sandbox.wf(&["wait", "last"]).exits(0);
}

#[test]
fn rows_that_wait_are_listed_as_such() {
    let sandbox = Sandbox::embedded();
    sandbox.file("rows.csv", "n\n1\n2\n").flow(
        "parameters: {n: {type: integer}}\ntasks: [{id: a, when: parameters.n = 2, inputs: {ok: {type: user_approval, message: Go?}}}]",
    );
    let output = sandbox.wf(&["run", "flow.yaml", "--each", "rows.csv"]).exits(3);
    let rows: Value =
        output.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_subset(&rows, json!([{"status": "completed"}, {"status": "waiting"}]));
}

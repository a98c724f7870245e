//! The agent loop and its tools, against a stand-in that follows a script.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;

use crate::support::{
    Sandbox, Value, assert_subset, json,
    model::{self, Reply, bodies, call, results_in, text, tools_in},
    wait_until,
};

in_both_modes!(
    the_file_tools_and_the_shell_work_through_both_apis,
    a_level_is_enforced_whatever_the_model_calls,
    file_tools_stay_in_the_project_and_out_of_its_secrets,
    tasks_are_tools_and_run_inside_the_agent,
    a_session_has_no_right_that_its_parent_lacks,
    a_kill_repeats_one_model_call_and_no_finished_tool_call,
    a_resume_goes_on_at_the_turn_that_failed,
    a_budget_that_ends_in_a_session_is_resumed_there,
    a_timeout_covers_all_turns_and_ends_the_command,
);

fn agent(settings: &str) -> String {
    format!(
        "tasks: [{{id: ask, prompt: {{template: Go, parser: json, {settings}}}}}]\noutputs: {{said: $.tasks.ask.outputs.result}}"
    )
}

#[track_caller]
fn assert_starts(said: &Value, expected: &[&str]) {
    let said: Vec<&str> =
        said["said"].as_array().unwrap().iter().map(|text| text.as_str().unwrap()).collect();
    assert_eq!(said.len(), expected.len(), "{said:#?}");
    said.iter()
        .zip(expected)
        .for_each(|(said, expected)| assert!(said.starts_with(expected), "{said:?} is not {expected:?}"));
}

fn the_file_tools_and_the_shell_work_through_both_apis(mut sandbox: Sandbox) {
    let _model = model::in_turns(
        &mut sandbox,
        vec![
            ("glob", json!({"pattern": "*.txt"})),
            ("grep", json!({"pattern": "t.o", "glob": "src/**"})),
            ("read", json!({"path": "src/a.txt", "offset": 2, "limit": null})),
            ("edit", json!({"path": "src/a.txt", "old_string": "o", "new_string": "0"})),
            ("edit", json!({"path": "src/a.txt", "old_string": "one\ntwo", "new_string": "1\n2"})),
            ("write", json!({"path": "new/b.md", "content": "hello"})),
            (
                "shell",
                json!({"command": "cat new/b.md; echo \" key=$OPENAI_API_KEY\"; rm old.txt; echo made >c.md; exit 4"}),
            ),
            ("read", json!({"file": "src/a.txt"})),
        ],
    );
    sandbox.file(".gitignore", "build").file("build/x.txt", "two").flow(&agent("tool_level: minimal"));
    for name in ["openai/x", "anthropic/x"] {
        sandbox.file("src/a.txt", "one\r\ntwo\r\n").file("old.txt", "");
        assert_starts(
            &sandbox.wf(&["run", "flow.yaml", "--model", name]).json(),
            &[
                "old.txt\nsrc/a.txt",
                "src/a.txt:2:two",
                "2\ttwo\n",
                "Error: `old_string` is in `src/a.txt` 2 times",
                "Replaced 1",
                "Wrote 5 bytes",
                "Error: the command exited with status 4\nhello key=\n",
                "Error: the arguments do not fit",
            ],
        );
        assert_eq!(
            [sandbox.read("src/a.txt"), sandbox.read("new/b.md"), sandbox.read("c.md")],
            ["1\r\n2\r\n", "hello", "made\n"]
        );
        assert!(!sandbox.project().join("old.txt").exists());
        assert_subset(
            &sandbox.status(),
            json!({"usage": {"calls": 9}, "tasks": {"ask": {"attempts": 1, "usage": {"calls": 9}}}}),
        );
    }
    sandbox.wf(&["logs"]).prints("wf: glob {\"pattern\":\"*.txt\"}");
}

fn a_level_is_enforced_whatever_the_model_calls(mut sandbox: Sandbox) {
    let model = model::in_turns(
        &mut sandbox,
        vec![
            ("write", json!({"path": "x.txt", "content": "x"})),
            ("shell", json!({"command": "note shell"})),
            ("spawn_session", json!({"agent": "planner", "task": "Go"})),
            (
                "thoughts",
                json!({"action": "write", "kind": "plans", "title": "../Big: Plan", "content": "Steps"}),
            ),
        ],
    );
    let refused = "Error: the tool";
    for (settings, thought) in [
        ("agent: plain", "Error: the arguments"),
        ("agent: researcher", "Error: the arguments"),
        ("agent: planner", "Saved as `.wf/thoughts/plans/"),
    ] {
        let said = sandbox.file(".wf/agents/plain.md", "Help.").flow(&agent(settings)).run().json();
        assert_starts(&said, &[refused, refused, refused, thought]);
        assert_eq!(tools_in(bodies(&model).last().unwrap()), "read glob grep thoughts");
    }
    assert!(sandbox.noted().is_empty() && !sandbox.project().join("x.txt").exists());
    assert_subset(
        &sandbox.wf(&["thoughts", "list", "--json"]).json(),
        json!([{"kind": "plans", "title": "../Big: Plan", "agent": "planner"}]),
    );
    sandbox.wf(&["thoughts", "show", "big-plan"]).exits(0).prints("---\n\nSteps");
}

fn file_tools_stay_in_the_project_and_out_of_its_secrets(mut sandbox: Sandbox) {
    let outside = sandbox.scratch("secret.txt");
    std::fs::write(&outside, "hunter2").unwrap();
    sandbox
        .file(".env", "hunter2")
        .file("sub/.env.local", "hunter2")
        .file(".git/config", "hunter2")
        .file(".wf/state/x", "hunter2");
    for (link, target) in [
        ("out", sandbox.scratch("")),
        ("file", outside.clone()),
        ("dangling", sandbox.scratch("new")),
        ("env", ".env".into()),
    ] {
        std::os::unix::fs::symlink(target, sandbox.project().join(link)).unwrap();
    }
    let paths = [
        outside.to_str().unwrap(),
        "../scratch/secret.txt",
        "none/../../scratch/new",
        "out/secret.txt",
        "out/new",
        "file",
        "dangling",
        "env",
        ".env",
        "sub/../.env",
        "sub/.env.local",
        ".git/config",
        ".wf/state/x",
    ];
    let mut calls: Vec<_> = paths
        .iter()
        .flat_map(|path| [("read", json!({"path": path})), ("write", json!({"path": path, "content": "x"}))])
        .collect();
    calls.extend([
        ("grep", json!({"pattern": ".", "path": "out"})),
        ("glob", json!({"pattern": "*", "path": ".."})),
    ]);
    let expected = [vec!["Error: "; calls.len()], vec!["Nothing matches"]].concat();
    calls.push(("grep", json!({"pattern": "hunter"})));
    let _model = model::in_turns(&mut sandbox, calls);
    assert_starts(
        &sandbox.flow(&agent("tools: [read, write, glob, grep]")).run().lacks("hunter2").json(),
        &expected,
    );
    assert_eq!([std::fs::read_to_string(outside).unwrap(), sandbox.read(".env")], ["hunter2"; 2]);
    assert!(!sandbox.scratch("new").exists());
}

fn tasks_are_tools_and_run_inside_the_agent(mut sandbox: Sandbox) {
    let model = model::script(&mut sandbox, |asked| match asked.results.len() {
        0 => Reply::Calls(vec![
            ("greet", json!({"who": "$(note pwned)"})),
            ("greet", json!({"who": 5})),
            ("double", json!({"all": [1, 2]})),
            ("break", json!({})),
        ]),
        _ => text(json!(asked.results)),
    });
    sandbox.flow("
        tasks:
          - {id: word, shell: echo Hello}
          - {id: ask, prompt: {template: Go, parser: json, tools: [greet, double, break]}}
          - id: greet
            description: Greets somebody.
            inputs: {who: {type: string, description: A name.}, mark: {default: '!'}, word: {task: word, output: stdout}}
            shell: echo {{ word }} {{ who }}{{ mark }}
            outputs: {text: $.stdout}
          - {id: double, inputs: {all: {type: array}}, task: {shell: {command: 'echo {{ item * 2 }}', parser: json}}}
          - {id: break, shell: exit 3}
        outputs: {said: $.tasks.ask.outputs.result}
    ");
    let said = sandbox.wf(&["run", "flow.yaml", "--slots", "prompt=1"]).json();
    assert_starts(
        &said,
        &[
            "Hello $(note pwned)!",
            "Error: the arguments do not fit",
            "[2,4]",
            "Error: the command exited with status 3",
        ],
    );
    let parameters =
        json!({"properties": {"who": {"type": "string", "description": "A name."}}, "required": ["who"]});
    assert_subset(
        &bodies(&model)[0]["tools"][0]["function"],
        json!({"description": "Greets somebody.", "parameters": parameters}),
    );
    let is = |status: &str| json!({"status": status});
    assert_subset(
        &sandbox.status()["tasks"],
        json!({"ask/call:0:greet": is("completed"), "ask/call:2:double[1]": is("completed"), "ask/call:3:break": is("failed"), "greet": is("skipped")}),
    );
    sandbox.wf(&["logs", "last", "ask/call:0:greet"]).prints("Hello");
    sandbox.wf(&["resume", "--from-task", "ask/call:0:greet"]).exits(0);
    assert_eq!((model.requests().len(), sandbox.noted()), (4, String::new()));
}

fn a_session_has_no_right_that_its_parent_lacks(mut sandbox: Sandbox) {
    let model = model::script(&mut sandbox, |asked| match (asked.text, asked.results.len()) {
        ("Go", 0) => Reply::Calls(
            ["boss", "nobody"]
                .map(|agent| ("spawn_session", json!({"agent": agent, "task": "Do {{ it }}"})))
                .into(),
        ),
        ("Do {{ it }}", 0) => Reply::Calls(vec![
            ("shell", json!({"command": "note shell"})),
            ("write", json!({"path": "x.txt", "content": "x"})),
        ]),
        ("Go", 2) => call("read", json!({"path": "x.txt"})),
        _ => text(json!(asked.results)),
    });
    sandbox.file(".wf/agents/boss.md", "---\ntool_level: orchestrator\n---\nLead.");
    let said =
        sandbox.flow(&agent("model: anthropic/parent, tools: [read, write, spawn_session]")).run().json();
    assert_starts(
        &said,
        &["[\"Error: the tool `shell` is not allowed", "Error: the arguments do not fit", "1\tx"],
    );
    let of_session = &bodies(&model)[1];
    assert_eq!(
        (tools_in(of_session), &of_session["model"], &of_session["system"]),
        ("read write".into(), &json!("parent"), &json!("Lead."))
    );
    assert_subset(
        &sandbox.status()["tasks"],
        json!({"ask": {"usage": {"calls": 5}}, "ask/call:0:spawn_session": {"id": "boss", "usage": {"calls": 2}}}),
    );
    assert_eq!(sandbox.noted(), "");
}

/// Forty turns that each append to a file and note their number. The model hangs once, when asked for turn `stall`.
fn forty_turns(
    sandbox: &mut Sandbox,
    stall: usize,
    instead: fn() -> Reply,
) -> crate::support::server::Server {
    let has_stalled = AtomicBool::new(false);
    model::script(sandbox, move |asked| match asked.results.len() {
        turn if turn == stall && !has_stalled.swap(true, SeqCst) => instead(),
        40 => text(json!([asked.results[39]])),
        turn => call("shell", json!({"command": format!("note {turn}; echo >>lines.txt; wc -l <lines.txt")})),
    })
}

fn a_kill_repeats_one_model_call_and_no_finished_tool_call(mut sandbox: Sandbox) {
    let model = forty_turns(&mut sandbox, 30, || {
        std::thread::sleep(crate::support::PATIENCE);
        text("late")
    });
    // The agent changes the file that its own prompt quotes.
    let flow = agent("tools: [shell]").replace(
        "prompt: {template: Go",
        "inputs: {lines: {file: lines.txt}}, prompt: {template: 'Go{{ lines }}'",
    );
    let run = sandbox.file("lines.txt", "").flow(&flow).spawn(&["run", "flow.yaml"]);
    wait_until("turn 30 is asked for", || model.requests().len() == 31);
    run.signal(Signal::KILL);
    run.wait();
    if let Some(nodes) = sandbox.nodes.get() {
        nodes.borrow_mut().splice(1.., [sandbox.start_node(&["worker"])]);
    }
    assert_eq!(sandbox.wf(&["resume"]).json(), json!({"said": ["40\n"]}));
    assert_eq!(sandbox.ledger(), (0..40).map(|turn| turn.to_string()).collect::<Vec<_>>());
    assert_eq!((model.requests().len(), &bodies(&model)[31]), (42, &bodies(&model)[30]));
    assert_subset(&sandbox.status(), json!({"usage": {"calls": 41}}));
}

fn a_resume_goes_on_at_the_turn_that_failed(mut sandbox: Sandbox) {
    let model = forty_turns(&mut sandbox, 10, || Reply::Error(401, json!({})));
    sandbox.flow(&agent("tools: [shell], max_turns: 20")).run().exits(1).says("error[authentication]");
    sandbox.wf(&["resume"]).exits(1).says("no answer after 20 turns");
    assert_eq!(
        sandbox.flow(&agent("tools: [shell]")).wf(&["resume", "--reload"]).json(),
        json!({"said": ["40\n"]})
    );
    assert_eq!((sandbox.ledger().len(), model.requests().len()), (40, 42));
    assert_eq!(results_in(bodies(&model).last().unwrap()).len(), 40);
}

fn a_budget_that_ends_in_a_session_is_resumed_there(mut sandbox: Sandbox) {
    let model = model::script(&mut sandbox, |asked| match (asked.text, asked.results.len()) {
        ("Go", 0) => call("spawn_session", json!({"agent": "researcher", "task": "Dig"})),
        ("Dig", 0..3) => call("glob", json!({"pattern": "*"})),
        ("Dig", _) => text("found"),
        _ => text(json!(asked.results)),
    });
    sandbox
        .file("wf.toml", "[models.'openai/stand-in']\nprice = {call = 1}")
        .flow(&agent("tool_level: orchestrator"));
    sandbox.wf(&["run", "flow.yaml", "--budget", "3"]).exits(1).says("`ask/call:0:spawn_session`");
    assert_eq!(sandbox.wf(&["resume", "--budget", "6"]).json(), json!({"said": ["found"]}));
    assert_eq!(model.requests().len(), 6);
}

fn a_timeout_covers_all_turns_and_ends_the_command(mut sandbox: Sandbox) {
    let model = model::script(&mut sandbox, |asked| match asked.text {
        "Go" => call("shell", json!({"command": "sleep 0.3"})),
        _ if asked.results.is_empty() => call(
            "shell",
            json!({"command": "echo $$ >$SCRATCH/pids; echo begun; exec sleep 999", "timeout": 2}),
        ),
        _ => text(json!(asked.results)),
    });
    sandbox
        .flow(&agent("tools: [shell]").replace("id: ask,", "id: ask, timeout: 1s,"))
        .run()
        .exits(1)
        .says("timed out after 1s");
    assert!(model.requests().len() <= 4);
    assert_starts(
        &sandbox.flow(&agent("tools: [shell]").replace("Go", "Hang")).run().json(),
        &["Error: timed out after 2s\nbegun"],
    );
    sandbox.wait_for_deaths(1);
}

#[test]
fn passing_faults_between_good_turns_do_not_add_up() {
    let mut sandbox = Sandbox::embedded();
    let _model = model::script(&mut sandbox, |asked| match (asked.before % 2, asked.results.len()) {
        (0, _) => Reply::Error(503, json!({})),
        (_, 3) => text("[]"),
        _ => call("glob", json!({"pattern": "*"})),
    });
    sandbox.flow(&agent("tools: [glob]")).run().exits(0);
}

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
    agents_side_by_side_lose_no_edit,
    an_edited_tool_makes_its_agent_stale,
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
            ("search", json!({"all": [1, 2]})),
            ("break", json!({})),
        ]),
        _ => text(json!(asked.results)),
    });
    sandbox.flow("
        tasks:
          - {id: word, shell: echo Hello}
          - {id: ask, prompt: {template: Go, parser: json, tools: [greet, search, break]}}
          - id: greet
            description: Greets somebody.
            inputs: {who: {type: string, description: A name.}, mark: {default: '!'}, word: {task: word, output: stdout}}
            shell: echo {{ word }} {{ who }}{{ mark }}
            outputs: {text: $.stdout}
          - {id: search, inputs: {all: {type: array}}, task: {shell: {command: 'echo {{ item * 2 }}', parser: json}}}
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
        json!({"ask/call:0:greet": is("completed"), "ask/call:2:search[1]": is("completed"), "ask/call:3:break": is("failed"), "greet": is("skipped")}),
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

fn agents_side_by_side_lose_no_edit(mut sandbox: Sandbox) {
    let _model = model::script(&mut sandbox, |asked| match asked.results.len() {
        turn @ 0..3 => call(
            "edit",
            json!({"path": "all.txt", "old_string": format!("<{} {turn}>", asked.text), "new_string": "x"}),
        ),
        _ => text("done"),
    });
    sandbox.file("all.txt", &(0..36).map(|n| format!("<{} {}>", n / 3, n % 3)).collect::<String>());
    sandbox.flow("tasks: [{id: each, iterator: {over: '[0..11]'}, task: {prompt: {template: '{{ item }}', tools: [edit]}}}]").run().exits(0);
    assert_eq!(sandbox.read("all.txt"), "x".repeat(36));
}

#[test]
fn a_command_whose_file_was_changed_on_another_worker_is_told() {
    let mut sandbox = Sandbox::empty_cluster();
    let _model = model::script(&mut sandbox, |asked| match (asked.text, &asked.results[..]) {
        ("slow", []) => {
            call("shell", json!({"command": "echo slow | tee -a log.txt own.txt; note begun; gate open"}))
        }
        ("quick", []) => call(
            "shell",
            json!({"command": "until grep -qs begun $SCRATCH/ledger; do sleep 0.1; done; echo quick >>log.txt"}),
        ),
        (_, results) => text(&results[0]),
    });
    let _nodes = [&["scheduler"][..], &["worker"], &["worker", "--pool", "other"]]
        .map(|role| sandbox.start_node(role));
    sandbox.file("log.txt", "").flow(
        "
        tasks:
          - {id: slow, prompt: {template: slow, tools: [shell]}}
          - {id: quick, pool: other, prompt: {template: quick, tools: [shell]}}
          - {id: go, depends_on: quick, pool: other, shell: touch $SCRATCH/open}
        outputs: {told: $.tasks.slow.outputs.result}
    ",
    );
    sandbox.run().exits(0).prints("another task has changed `log.txt` (by `quick`)");
    assert_eq!([sandbox.read("log.txt"), sandbox.read("own.txt")], ["quick\n", "slow\n"]);
}

#[test]
fn what_a_command_does_in_a_copy_comes_back_and_destroys_nothing() {
    let mut sandbox = Sandbox::embedded();
    let command = "mv keep.txt keep.log; gzip big.txt; chmod +x run.sh; mv thing t; mkdir thing; mv t thing/f; rm -r folder; echo >folder";
    let _model = model::in_turns(
        &mut sandbox,
        vec![
            ("shell", json!({"command": command})),
            ("write", json!({"path": "notes.log", "content": "new"})),
        ],
    );
    for name in ["keep.txt", "big.txt", "run.sh", "thing", "folder/a", "notes.log"] {
        sandbox.file(name, name);
    }
    sandbox.file(".gitignore", "*.log\n*.gz").flow(&agent("tool_level: minimal"));
    sandbox
        .wf(&["run", "flow.yaml", "--isolated", "--run-id", "r"])
        .exits(1)
        .says("notes.log is left as it is")
        .lacks("cannot write");
    let kept = ["keep.log", ".wf/state/removed/r/big.txt", "thing/f", "folder", "notes.log"]
        .map(|name| sandbox.read(name));
    assert_eq!(kept, ["keep.txt", "big.txt", "thing", "\n", "notes.log"]);
    assert_ne!(
        std::os::unix::fs::MetadataExt::mode(&sandbox.project().join("run.sh").metadata().unwrap()) & 0o100,
        0
    );
}

fn an_edited_tool_makes_its_agent_stale(mut sandbox: Sandbox) {
    let _model = model::in_turns(&mut sandbox, vec![("tool", json!({}))]);
    let flow = |source: &str, tool: &str| {
        let others = format!(
            "{{id: source, shell: echo {source}}}, {{id: tool, shell: 'echo {{{{ tasks.source.outputs.stdout }}}}{tool}', outputs: {{text: $.stdout}}}}, "
        );
        sandbox.flow(&agent("tools: [tool]").replacen('[', &format!("[{others}"), 1))
    };
    assert_eq!(flow("a", "1").run().json(), json!({"said": ["a1"]}));
    assert_eq!(
        flow("a", "2").wf(&["resume", "--changed"]).says("redone: ask\n").json(),
        json!({"said": ["a2"]})
    );
    assert_eq!(flow("b", "2").wf(&["resume", "--changed"]).json(), json!({"said": ["b2"]}));
    sandbox.wf(&["resume", "--from-task", "tool"]).exits(0);
    assert_subset(&sandbox.status(), json!({"usage": {"calls": 8}}));
}

#[test]
fn a_session_on_a_program_gets_no_shell_that_its_parent_lacks() {
    let mut sandbox = Sandbox::embedded();
    let _model =
        model::in_turns(&mut sandbox, vec![("spawn_session", json!({"agent": "coder", "task": "Go"}))]);
    sandbox
        .file("wf.toml", "[models.cli]\ncommand = ['note', 'ran']")
        .file(".wf/agents/coder.md", "---\nmodel: cli\ntool_level: minimal\n---");
    assert_starts(
        &sandbox.flow(&agent("tools: [read, spawn_session]")).run().json(),
        &["Error: this agent has no shell"],
    );
    assert_eq!(sandbox.noted(), "");
    sandbox.flow(&agent("tool_level: orchestrator")).run().exits(0);
    assert_eq!(sandbox.noted(), "ran");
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

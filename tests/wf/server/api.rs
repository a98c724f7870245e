//! Reading and steering runs over HTTP, and who may.

use std::io::{BufRead, BufReader, Read, Write};

use super::{Api, greeted};
use crate::support::{Sandbox, Value, assert_subset, json, model, server::send, wait_until};

in_both_modes!(
    runs_are_listed_in_pages_and_summed_up,
    runs_are_cancelled_and_resumed,
    events_tell_of_a_run_as_it_goes,
    questions_are_answered_also_for_runs_of_the_command_line,
    a_task_shows_its_inputs_prompts_turns_and_attempts,
    a_large_map_is_folded_and_its_failures_are_found,
);

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn runs_are_listed_in_pages_and_summed_up(sandbox: Sandbox) {
    let api = Api::start(&sandbox);
    let ids = |query: &str| column(&api.get(&format!("runs?{query}"))["runs"], "run_id");
    assert_eq!(ids("status=failed"), json!([]));
    ["a", "bad", "b", "c"].iter().for_each(|name| _ = api.submit(name, 170));
    let first = api.get("runs?limit=3");
    assert_eq!(column(&first["runs"], "run_id"), json!(["c", "b", "bad"]));
    let second = api.get(&format!("runs?limit=3&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!((column(&second["runs"], "run_id"), &second["next"]), (json!(["a"]), &Value::Null));
    assert_eq!(
        [ids("status=failed"), ids("workflow=other"), ids("since=2999-01-01")],
        [json!(["bad"]), json!([]), json!([])]
    );
    assert_subset(
        &api.get("statistics")[0],
        json!({"workflow": "greet", "runs": 4, "failed": 1, "failure_rate": 0.25}),
    );
    assert_eq!(api.get("runs/bad/status"), sandbox.wf(&["status", "bad", "--json"]).json());
    assert_subset(
        &api.get("runs/bad/logs?task=second&from=0&limit=1"),
        json!({"lines": [{"text": "***"}], "total": 2}),
    );
    assert_eq!(column(&api.get("sessions?status=failed"), "phase"), json!(["second"]));
    assert_eq!(api.get("workers").as_array().unwrap().is_empty(), !sandbox.is_cluster());

    sandbox.open_gate("mended");
    sandbox.wf(&["resume", "bad"]).exits(0);
    assert_eq!(ids("status=completed"), json!(["c", "b", "bad", "a"]));
    sandbox.wf(&["prune", "b"]).exits(0);
    assert_eq!(api.get("statistics")[0]["runs"], 3);
}

fn runs_are_cancelled_and_resumed(sandbox: Sandbox) {
    let api = Api::start(&sandbox);
    api.submit("slow", 0);
    sandbox.wait_for_note("second");
    api.post("runs/slow/cancel", json!({}));
    assert_eq!(api.wait_for("slow").1["status"], "cancelled");
    sandbox.open_gate("go");
    let resume = |request| {
        api.post("runs/slow/resume", request);
        sandbox.wf(&["wait", "slow"]).json()
    };
    assert_eq!(
        [resume(json!({})), resume(json!({}))],
        [(); 2].map(|()| greeted("slow").1["outputs"].clone())
    );
    assert_eq!(sandbox.noted(), "second second slow");
    resume(json!({"from_task": "second"}));
    assert_eq!(sandbox.noted(), "second second second slow");
    sandbox.flow(&super::FLOW.replace("echo hello", "echo hi"));
    assert_eq!(resume(json!({"changed": true})), json!({"text": "hi slow"}));
    let (status, refusal) = api.ask("POST", "/api/runs/slow/resume", r#"{"from_task": "secnod"}"#);
    assert!(status == 400 && refusal.to_string().contains("did you mean `second`"), "{refusal}");
}

/// Each event's name and data.
fn events(api: &Api, path: &str) -> impl Iterator<Item = (String, Value)> + use<> {
    let mut stream = std::net::TcpStream::connect(&api.address).unwrap();
    stream.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
    write!(
        stream,
        "GET /api/{path} HTTP/1.0\r\nhost: localhost\r\nauthorization: Bearer {}\r\n\r\n",
        api.token
    )
    .unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    std::iter::from_fn(move || {
        let name = lines.find_map(|line| Some(line.strip_prefix("event: ")?.to_owned()))?;
        Some((name, serde_json::from_str(lines.next()?.strip_prefix("data: ")?).unwrap()))
    })
}

fn events_tell_of_a_run_as_it_goes(sandbox: Sandbox) {
    let api = Api::start(&sandbox);
    let mut all = events(&api, "events");
    assert_eq!(all.next().unwrap().0, "ready");
    api.submit("slow", 0);
    let mut own = events(&api, "runs/slow/events");
    assert!(
        own.any(|(name, task)| name == "task" && task["path"] == "second" && task["status"] == "running")
    );
    assert_subset(&all.next().unwrap().1, json!({"run_id": "slow", "status": "running"}));
    sandbox.open_gate("go");
    let rest: Vec<_> = own.collect();
    assert!(
        rest.contains(&("log".into(), json!({"task": "second", "attempt": 1, "text": "hello slow"}))),
        "{rest:?}"
    );
    assert!(
        matches!(rest.last(), Some((name, run)) if name == "end" && run["status"] == "completed"),
        "{rest:?}"
    );
    assert!(all.any(|(_, run)| run["status"] == "completed"));
    assert_eq!(api.get("runs/slow/outline")["critical_path"], json!(["first", "second"]));
}

fn questions_are_answered_also_for_runs_of_the_command_line(sandbox: Sandbox) {
    sandbox.file("private.txt", "of the server").flow(
        r#"
        tasks:
          - {id: ok, inputs: {it: {type: user_approval, message: "Go on?"}}}
          - {id: pick, inputs: {it: {type: user_choice, message: Which, multi_select: true, choices: [{value: 1}, {value: two}]}}}
          - {id: file, inputs: {it: {type: user_file, message: Upload}}, shell: "basename {{ it.path }}; cat {{ it.path }}"}
          - {id: hook, inputs: {paid: {type: webhook}}}
        outputs: {by: $.tasks.ok.outputs.it.approver, pick: $.tasks.pick.outputs.it, file: $.tasks.file.outputs.stdout, hook: $.tasks.hook.outputs.paid}
        "#,
    );
    sandbox.wf(&["run", "flow.yaml", "--run-id", "other"]).exits(3);
    sandbox.wf(&["run", "flow.yaml", "--run-id", "own"]).exits(3);
    let api = Api::with(&sandbox, &[]);
    api.post("runs/other/cancel", json!({}));
    assert_eq!(api.wait_for("other").1["status"], "cancelled");
    assert_eq!(column(&api.get("questions"), "run_id"), json!(["own", "own", "own"]));
    // No request names a file of the server's.
    for wrong in [
        json!({"task": "file", "value": "private.txt"}),
        json!({"task": "ok"}),
        json!({"task": "pick", "value": "three"}),
    ] {
        assert_eq!(api.ask("POST", "/api/runs/own/answer", &wrong.to_string()).0, 400, "{wrong}");
    }
    api.post("runs/own/answer", json!({"task": "ok", "approve": true, "by": "ada"}));
    assert_eq!(api.ask("POST", "/api/runs/own/answer", r#"{"task": "ok", "approve": false}"#).0, 409);
    assert_eq!(
        column(&api.get("runs?workflow=&status=cancelled&limit=")["runs"], "run_id"),
        json!(["other"])
    );
    api.post("runs/own/answer", json!({"task": "pick", "value": [1, "two"]}));
    api.post("runs/own/answer", json!({"task": "file", "files": [{"name": "../../a.txt", "data": "aGk="}]}));
    api.post("runs/own/signal", json!({"name": "paid", "payload": 5}));
    assert_eq!(
        api.wait_for("own").1["outputs"],
        json!({"by": "ada", "pick": [1, "two"], "file": "a.txt\nhi", "hook": 5})
    );
    assert_eq!(api.get("questions"), json!([]));
}

fn a_task_shows_its_inputs_prompts_turns_and_attempts(mut sandbox: Sandbox) {
    let _model =
        model::in_turns(sandbox.env("PLACE", "of-the-worker"), vec![("read", json!({"path": "a.txt"}))]);
    let flow = r#"
        parameters: {pin: {type: string, sensitive: true}}
        tasks:
          - {id: agent, inputs: {pin: {parameter: pin}, n: 3}, prompt: {model: openai/m, template: "Use {{ pin }} {{ n }} times", tools: [read]}}
          - {id: flaky, retry: {max_attempts: 2, initial_delay: 1ms}, shell: "test {{ current.attempt }} = 2"}
          - {id: private, inputs: {place: "{{ env.PLACE }}"}, shell: "true {{ place }}"}
    "#;
    let api = Api::serve(sandbox.file("a.txt", "alpha"), flow);
    assert_eq!(
        api.post("runs?wait=170", json!({"workflow": "flow", "run_id": "r", "params": {"pin": "864213"}}))["status"],
        "completed"
    );
    let history = |path| api.get(&format!("runs/r/task?path={path}"))["history"].clone();
    let agent = history("agent")[0].clone();
    assert_eq!(agent["inputs"], json!({"pin": "***", "n": 3}));
    let turns: Vec<&Value> =
        agent["turns"].as_array().unwrap().iter().filter(|turn| turn["role"] != "system").collect();
    assert_subset(
        &json!(turns),
        json!([{"role": "user", "text": "Use *** 3 times"}, {"calls": [{"name": "read"}]}, {"role": "tool"}, {"role": "model"}]),
    );
    assert!(turns[2]["text"].as_str().unwrap().contains("alpha"));
    assert!(history("flaky")[0]["error"].is_string());
    assert_subset(&history("flaky")[1], json!({"attempt": 2, "error": null}));
    assert_subset(&history("private"), json!([{"inputs": null, "is_withheld": true}]));
    assert_eq!(api.get("runs/r/values")["params"], json!({"pin": "***"}));
}

fn a_large_map_is_folded_and_its_failures_are_found(sandbox: Sandbox) {
    let flow = r#"
        tasks: [{id: each, iterator: {over: "[0..2499]"}, task: {function: "steps:check", inputs: {n: "{{ item }}"}}}]
    "#;
    let api = Api::serve(sandbox.file("steps.py", "def check(n): return 1 / (n % 1000 - 400)"), flow);
    api.post("runs?wait=170", json!({"workflow": "flow", "run_id": "r"}));
    assert_subset(
        &api.get("runs/r/outline")["tasks"],
        json!([{"path": "each", "items": {"total": 2500, "completed": 2497, "failed": 3}}]),
    );
    let page = api.get("runs/r/items?path=each&failed=true&limit=2");
    assert_eq!(
        (column(&page["items"], "path"), &page["next"]),
        (json!(["each[400]", "each[1400]"]), &json!(1401))
    );
    assert_subset(
        &api.get("runs/r/items?path=each&from=2499"),
        json!({"items": [{"status": "completed"}], "next": null}),
    );
    assert_subset(
        &api.get("runs/r/task?path=each%5B2400%5D"),
        json!({"status": "failed", "history": [{"inputs": {"n": 2400}}]}),
    );
    assert_eq!(column(&api.get("runs/r/graph")["boxes"], "node"), json!([1]));
}

#[test]
fn strangers_are_refused_and_a_reader_changes_nothing() {
    let sandbox = Sandbox::embedded();
    let flow = super::FLOW.replace("outputs: {", "outputs: {pin: $.parameters.pin, ");
    let api = Api::with(sandbox.flow(&flow), &["flow.yaml", "--allow-host", "wf.example.com"]);
    assert_eq!(api.submit("ada", 170).1["outputs"]["pin"], "8642");
    let status = |headers: &str| {
        let (mut stream, mut answer) = (std::net::TcpStream::connect(&api.address).unwrap(), String::new());
        write!(stream, "GET /api/runs HTTP/1.0\r\n{headers}\r\nauthorization: Bearer {}\r\n\r\n", api.token)
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer[9..12].to_owned()
    };
    for own in [
        "host: localhost:9",
        "host: [::1]:9\r\norigin: http://[::1]:9",
        "host: WF.example.com",
        "host: localhost\r\norigin: https://wf.example.com",
    ] {
        assert_eq!(status(own), "200", "{own}");
    }
    for foreign in [
        "host: other.example",
        "host: localhost.other.example",
        "accept: */*",
        "host: localhost\r\norigin: null",
        "host: localhost:1\r\norigin: http://localhost:2",
    ] {
        assert_eq!(status(foreign), "403", "{foreign}");
    }

    let reader = format!("authorization: Bearer {}", api.read_token());
    for (path, methods) in api.get("openapi.json")["paths"].as_object().unwrap() {
        let path = path.replace("{id}", "ada").replace(['{', '}'], "");
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            assert_eq!(send(&method, &api.address, &path, "accept: */*", "").0, 401, "{path}");
            if path != "/api/events" {
                let (status, body) = send(&method, &api.address, &path, &reader, "");
                let allowed = if method == "GET" { [200, 400] } else { [401, 403] };
                assert!(allowed.contains(&status) && !body.contains("8642"), "{path}: {status} {body}");
            }
        }
    }
    wait_until("it is ready", || send("GET", &api.address, "/readyz", "accept: */*", "").0 == 200);
}

#[test]
fn nothing_sensitive_shows_before_its_task_has_completed() {
    let mut sandbox = Sandbox::embedded();
    let flow = r#"
        tasks:
          - id: asks
            inputs: {key: {type: file, path: key.txt, sensitive: true}, ok: {type: user_approval, message: "Use {{ key }}?"}}
          - {id: prints, shell: "echo made-$((6 * 7))-up; gate go", outputs: {it: {source: $.stdout, sensitive: true}}}
          - id: each
            inputs: {all: [1], place: {type: environment, var: PLACE}}
            task: {inputs: {here: "{{ place }}"}, shell: "true {{ here }}"}
    "#;
    let api = Api::serve(sandbox.env("PLACE", "of-the-worker").file("key.txt", "in-the-file"), flow);
    api.post("runs", json!({"workflow": "flow", "run_id": "r"}));
    wait_until("all have got there", || {
        api.get("runs/r/logs")["total"] == 1
            && api.get("questions") != json!([])
            && api.get("runs/r/status")["tasks"]["each"]["status"] == "completed"
    });
    for path in [
        "questions",
        "runs/r/outline",
        "runs/r/logs",
        "runs/r/task?path=asks",
        "runs/r/task?path=each%5B0%5D",
    ] {
        let shown = api.get(path).to_string();
        assert!(
            ["in-the-file", "made-42-up", "of-the-worker"].iter().all(|secret| !shown.contains(secret)),
            "{shown}"
        );
    }
}

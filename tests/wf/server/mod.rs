//! `wf server`

mod api;
mod clients;
mod triggers;

use rustix::process::Signal;

use crate::support::{Process, Sandbox, Value, assert_subset, json, server::send};

in_both_modes!(
    a_submit_is_answered_with_its_result_and_never_runs_twice,
    many_runs_at_once_each_get_their_own_result,
    served_runs_are_steered_by_commands,
    a_run_goes_on_after_its_server_is_killed,
    a_prune_spares_what_a_server_has_yet_to_run,
    a_reload_runs_the_edited_code_though_the_old_is_warm,
    a_server_that_stops_answers_those_who_wait,
);

const FLOW: &str = r#"
    metadata: {name: greet}
    parameters:
      name: string
      pin: {type: string, sensitive: true, default: "8642"}
    tasks:
      - {id: first, shell: "note {{ parameters.name }}"}
      - id: second
        depends_on: first
        shell: |
          case {{ parameters.name }} in slow*) note second; gate go;; bad) test -e $SCRATCH/mended || { echo {{ parameters.pin }} >&2; false; };; esac
          echo hello {{ parameters.name }}
    outputs: {text: $.tasks.second.outputs.stdout}
"#;

struct Api {
    process: Process,
    address: String,
    token: String,
}

impl Api {
    fn start(sandbox: &Sandbox) -> Self {
        Self::serve(sandbox, FLOW)
    }

    fn serve(sandbox: &Sandbox, flow: &str) -> Self {
        Self::with(sandbox.flow(flow), &["flow.yaml"])
    }

    fn with(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        let process = sandbox.spawn(&[&["server", "--listen", "127.0.0.1:0"], arguments].concat());
        process.hear("To read only: ");
        let after = |mark| process.stderr().split_once(mark).unwrap().1.lines().next().unwrap().to_owned();
        Self { address: after("http://"), token: after("Token: "), process }
    }

    fn ask(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let (status, body) =
            send(method, &self.address, path, &format!("authorization: Bearer {}", self.token), body);
        (status, serde_json::from_str(&body).unwrap_or_else(|_| panic!("{status} {body}")))
    }

    fn get(&self, path: &str) -> Value {
        let (status, body) = self.ask("GET", &format!("/api/{path}"), "");
        assert!(status < 300, "{path}: {status} {body}");
        body
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let (status, body) = self.ask("POST", &format!("/api/{path}"), &body.to_string());
        assert!(status < 300, "{path}: {status} {body}");
        body
    }

    fn read_token(&self) -> String {
        self.process.hear("\nTo read only: ");
        let said = self.process.stderr();
        said.rsplit_once("#token=").unwrap().1.lines().next().unwrap().to_owned()
    }

    /// The run's id is the name.
    fn submit(&self, name: &str, wait: u32) -> (u16, Value) {
        self.ask(
            "POST",
            &format!("/api/runs?wait={wait}"),
            &json!({"workflow": "greet", "run_id": name, "params": {"name": name}}).to_string(),
        )
    }

    fn wait_for(&self, id: &str) -> (u16, Value) {
        self.ask("GET", &format!("/api/runs/{id}?wait=170"), "")
    }
}

fn greeted(name: &str) -> (u16, Value) {
    (
        200,
        json!({"run_id": name, "status": "completed", "outputs": {"text": format!("hello {name}")}, "error": null}),
    )
}

fn a_submit_is_answered_with_its_result_and_never_runs_twice(sandbox: Sandbox) {
    let api = Api::start(&sandbox);
    assert_eq!(
        [api.submit("ada", 170), api.submit("ada", 0), api.wait_for("ada")],
        [(); 3].map(|()| greeted("ada"))
    );
    let running = (202, json!({"run_id": "slow", "status": "running", "outputs": null, "error": null}));
    assert_eq!([api.submit("slow", 0), api.submit("slow", 1)], [running.clone(), running]);
    sandbox.open_gate("go");
    assert_eq!(api.wait_for("slow"), greeted("slow"));
    assert_eq!(sandbox.noted(), "ada second slow");

    let (status, failed) = api.submit("bad", 170);
    assert_subset(&failed, json!({"status": "failed", "outputs": null, "error": {"code": "task_failed"}}));
    assert!(status == 200 && !failed.to_string().contains("8642"), "{failed}");
    assert_eq!(
        api.ask("POST", "/api/runs", r#"{"workflow": "greet", "run_id": "ada", "params": {"name": "x"}}"#).0,
        409
    );
    api.process.signal(Signal::TERM);
    api.process.wait().exits(0);
}

fn many_runs_at_once_each_get_their_own_result(sandbox: Sandbox) {
    let api = Api::start(&sandbox);
    std::thread::scope(|scope| {
        for name in (0..60).map(|index| format!("n{}", index / 2)) {
            let api = &api;
            scope.spawn(move || assert_eq!(api.submit(&name, 170), greeted(&name)));
        }
    });
    assert_eq!(sandbox.ledger().len(), 30);
}

fn served_runs_are_steered_by_commands(sandbox: Sandbox) {
    let api = Api::start(&sandbox);
    api.submit("slow", 0);
    sandbox.wait_for_note("second");
    assert_eq!(sandbox.status()["status"], "running");
    let waiting = sandbox.spawn(&["wait", "slow"]);
    sandbox.wf(&["cancel", "slow"]).exits(0);
    waiting.wait().exits(1).says("cancelled");
    assert_eq!(api.wait_for("slow").1["status"], "cancelled");

    api.submit("bad", 170);
    sandbox.open_gate("mended");
    assert_eq!(sandbox.wf(&["resume", "bad"]).json(), json!({"text": "hello bad"}));
    assert_eq!(api.wait_for("bad"), greeted("bad"));
    // It also tells of runs that are not its own.
    sandbox.wf(&["run", "flow.yaml", "--param", "name=own", "--run-id", "own", "--detach"]).exits(0);
    assert_eq!(api.wait_for("own"), greeted("own"));

    drop(api);
    sandbox.open_gate("go");
    assert_eq!(sandbox.wf(&["resume", "slow"]).json(), json!({"text": "hello slow"}));
    assert_eq!(sandbox.noted(), "bad own second second slow");
}

fn a_run_goes_on_after_its_server_is_killed(sandbox: Sandbox) {
    let api = Api::start(&sandbox);
    api.submit("slow", 0);
    sandbox.wait_for_note("second");
    if !sandbox.is_cluster() {
        sandbox.wf(&["server", "flow.yaml", "--listen", "127.0.0.1:0"]).exits(2).says("another server");
    }
    drop(api);
    assert_eq!(sandbox.status()["status"], if sandbox.is_cluster() { "running" } else { "interrupted" });
    let api = Api::start(&sandbox);
    sandbox.open_gate("go");
    assert_eq!(api.submit("slow", 170), greeted("slow"));
    assert_eq!(sandbox.noted(), if sandbox.is_cluster() { "second slow" } else { "second second slow" });
}

fn a_reload_runs_the_edited_code_though_the_old_is_warm(sandbox: Sandbox) {
    let flow = r#"
        metadata: {name: greet}
        parameters: {name: string}
        tasks: [{id: a, function: "words:greet", inputs: {name: {parameter: name}}}]
        outputs: {text: $.tasks.a.outputs.result}
    "#;
    let api = Api::serve(sandbox.file("words.py", "def greet(name): return f'hello {name}'"), flow);
    assert_eq!(api.submit("ada", 170), greeted("ada"));
    for (code, text) in
        [("def greet(name): return f'hi {name}'", "hi ada"), ("async def greet(name): return name", "ada")]
    {
        sandbox.file("words.py", code);
        assert_eq!(sandbox.wf(&["resume", "ada", "--changed"]).json(), json!({"text": text}));
    }
}

fn a_server_that_stops_answers_those_who_wait(sandbox: Sandbox) {
    let api = Api::start(&sandbox);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| api.submit("slow", 170));
        sandbox.wait_for_note("second");
        api.process.signal(Signal::TERM);
        let (status, answer) = waiting.join().unwrap();
        assert_eq!((status, &answer["run_id"]), (202, &json!("slow")));
    });
    api.process.wait().exits(0);
}

fn a_prune_spares_what_a_server_has_yet_to_run(sandbox: Sandbox) {
    let api = Api::start(&sandbox);
    assert_eq!(api.submit("early", 170), greeted("early"));
    sandbox.wf(&["run", "flow.yaml", "--param", "name=own"]).exits(0);
    sandbox.wf(&["prune", "--older-than", "0s"]).exits(0).prints("Removed 2 runs");
    assert_eq!(api.submit("late", 170), greeted("late"));
    sandbox.wf(&["status", "late"]).exits(0).prints("second");
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_runs_nothing() {
    let mut sandbox = Sandbox::embedded();
    let api = Api::start(sandbox.env("WF_MAX_REQUEST_MIB", "1"));
    let good = r#"{"workflow": "greet", "params": {"name": "x"}}"#;
    for header in ["accept: */*", "authorization: Bearer wrong", "authorization: Bearer "] {
        assert_eq!(
            [
                send("POST", &api.address, "/api/runs", header, good).0,
                send("GET", &api.address, "/api/runs/x", header, "").0
            ],
            [401, 401]
        );
    }
    let cases = [
        ("/api/runs", "name=x", 400, "line 1"),
        ("/api/runs", r#"{"workflow": "greet", "parameters": {}}"#, 400, "unknown field `parameters`"),
        ("/api/runs", r#"{"workflow": "../flow.yaml"}"#, 404, "it has `greet`"),
        ("/api/runs", r#"{"workflow": "greet", "params": {"nam": "x"}}"#, 400, "did you mean `name`?"),
        (
            "/api/runs",
            r#"{"workflow": "greet", "params": {"name": "x", "pin": 1357}}"#,
            400,
            "its sensitive value",
        ),
        (
            "/api/runs",
            r#"{"workflow": "greet", "params": {"name": "x"}, "run_id": "../x"}"#,
            400,
            "a run id has",
        ),
        ("/api/runs?wait=-1", good, 400, "wait=SECONDS"),
        ("/api/runs?wait=NaN", good, 400, "wait=SECONDS"),
        ("/api/runs", &" ".repeat((1 << 20) + 1), 413, "WF_MAX_REQUEST_MIB"),
        ("/api/runs", "\u{feff}{\"workflow\": \"greet\", \"params\": null}", 400, "parameter `name`"),
        ("/api/runs/x", good, 405, "GET /api/runs/ID"),
        ("/runs", good, 404, "POST /api/runs"),
    ];
    for (path, body, status, cause) in cases {
        let (actual, answer) = api.ask("POST", path, body);
        assert!(
            actual == status && answer["error"]["message"].as_str().unwrap().contains(cause),
            "{actual} {answer}"
        );
    }
    assert_eq!((api.wait_for("none").0, sandbox.wf(&["list", "--json"]).json()), (404, json!([])));
}

#[test]
fn a_server_starts_only_when_all_is_in_order() {
    let mut sandbox = Sandbox::embedded();
    sandbox.flow(FLOW).file("twin.yaml", FLOW).file("broken.yaml", "tasks: [{id: a, function: 'nowhere:f'}]");
    sandbox.wf(&["server", "flow.yaml", "--listen", "192.0.2.1:1"]).exits(2).says("loopback only");
    let start = |sandbox: &Sandbox, other| {
        sandbox.wf(&["server", "--listen", "127.0.0.1:0", "flow.yaml", other]).exits(2)
    };
    start(&sandbox, "twin.yaml").says("another file has the name `greet`");
    start(&sandbox, "broken.yaml").says("No module named 'nowhere'");
    start(sandbox.env("WF_TOKEN", "short"), "twin.yaml").says("WF_TOKEN needs 16");
}

//! `triggers`, and `wf run --watch`

use rustix::process::Signal;

use super::Api;
use crate::support::{Sandbox, Value, assert_subset, json, server::send, wait_until};

in_both_modes!(
    a_tick_starts_one_run_and_one_that_overlaps_is_skipped,
    a_webhook_needs_its_signature_and_runs_once,
    events_and_signals_start_runs_but_no_endless_ones,
    a_run_sees_the_project_as_it_is_and_its_files_come_home,
    a_later_run_replaces_the_file_of_one_that_it_overlaps,
    a_changed_file_starts_a_run_that_sees_it,
    an_ignored_file_that_comes_while_the_workflow_is_broken_gets_its_run,
    run_watch_redoes_only_what_has_changed,
);

/// Of the server's trigger at `index`, oldest first.
fn firings(api: &Api, index: usize) -> Vec<Value> {
    api.get("triggers")[index]["firings"].as_array().unwrap().iter().rev().cloned().collect()
}

fn started(api: &Api, index: usize) -> Vec<Value> {
    firings(api, index).into_iter().filter(|firing| firing["outcome"] == "started").collect()
}

/// The outputs of the trigger's run with this number, from 0.
fn outputs_of(api: &Api, index: usize, number: usize) -> Value {
    wait_until("it has fired", || started(api, index).len() > number);
    api.wait_for(started(api, index)[number]["run_id"].as_str().unwrap()).1["outputs"].take()
}

fn a_run_sees_the_project_as_it_is_and_its_files_come_home(sandbox: Sandbox) {
    let flow = r#"
        triggers: [{cron: "* * * * * *"}]
        tasks:
          - {id: a, shell: cat data, outputs: {page: {type: file, source: $.stdout, path: report.txt, overwrite: true}}}
          - {id: b, depends_on: a, inputs: {ok: {type: user_approval, message: Send?}}}
    "#;
    let api = Api::serve(sandbox.file("data", "old"), flow);
    let report = || std::fs::read_to_string(sandbox.project().join("report.txt")).unwrap_or_default();
    wait_until("the first is there to approve", || report() == "old" && api.get("questions") != json!([]));
    sandbox.file("data", "new").wf(&["approve", "last"]).exits(0);
    wait_until("the second has replaced it", || report() == "new");
}

fn a_later_run_replaces_the_file_of_one_that_it_overlaps(sandbox: Sandbox) {
    let flow = r#"
        parameters: {n: string}
        tasks: [{id: a, shell: "gate {{ parameters.n }}; echo {{ parameters.n }}", outputs: {page: {type: file, source: $.stdout, path: last.txt, overwrite: true}}}]
    "#;
    let api = Api::serve(&sandbox, flow);
    for n in ["first", "second"] {
        api.post("runs", json!({"workflow": "flow", "params": {"n": n}}));
    }
    for n in ["first", "second"] {
        sandbox.open_gate(n);
        wait_until(n, || {
            std::fs::read_to_string(sandbox.project().join("last.txt")).is_ok_and(|text| text == n)
        });
    }
}

fn a_tick_starts_one_run_and_one_that_overlaps_is_skipped(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        parameters: {who: string}
        triggers: [{cron: "* * * * * *", timezone: Europe/Berlin, params: {who: ada}}]
        tasks: [{id: a, inputs: {run: {type: run_context}}, shell: "gate go; echo {{ parameters.who }} {{ run.trigger }}"}]
        outputs: {text: $.tasks.a.outputs.stdout}
        "#,
    );
    let servers: Vec<Api> =
        (0..1 + usize::from(sandbox.is_cluster())).map(|_| Api::with(&sandbox, &["flow.yaml"])).collect();
    let api = &servers[0];
    wait_until("ticks are skipped", || firings(api, 0).len() > 2);
    assert_eq!(api.get("runs")["runs"].as_array().unwrap().len(), 1);
    assert!(firings(api, 0)[1]["note"].as_str().unwrap().ends_with("has not ended"));
    sandbox.open_gate("go");
    assert_eq!(outputs_of(api, 0, 2), json!({"text": "ada cron"}));
    let ticks: Vec<String> = firings(api, 0).iter().map(|firing| firing["at"].to_string()).collect();
    assert!(ticks.is_sorted_by(|a, b| a < b), "{ticks:?}");

    drop(servers);
    std::thread::sleep(std::time::Duration::from_secs(4));
    let api = Api::with(&sandbox, &["flow.yaml"]);
    let second =
        |firing: &Value| firing["at"].as_str().unwrap().parse::<wf_proto::Timestamp>().unwrap().0 / 1_000_000;
    wait_until("only the last of the missed ticks is dealt with", || {
        firings(&api, 0).windows(2).any(|pair| second(&pair[1]) - second(&pair[0]) >= 4)
    });
}

fn a_webhook_needs_its_signature_and_runs_once(mut sandbox: Sandbox) {
    sandbox.flow(
        r#"
        triggers: [{webhook: paid, secret: SHOP_SECRET}]
        tasks: [{id: a, inputs: {paid: {type: webhook}}, shell: "note ran; echo {{ paid.n }} $SHOP_SECRET"}]
        outputs: {text: $.tasks.a.outputs.stdout}
        "#,
    );
    sandbox.wf(&["server", "flow.yaml", "--listen", "127.0.0.1:0"]).exits(2).says("set SHOP_SECRET");
    let api = Api::with(sandbox.env("SHOP_SECRET", "a key of the shop"), &["flow.yaml"]);
    let deliver = |headers: &str, body| {
        let (status, answer) = send("POST", &api.address, "/api/webhooks/flow/paid", headers, body);
        (status, serde_json::from_str::<Value>(&answer).unwrap())
    };
    // From Python's `hmac`.
    let (body, signed) = (
        r#"{"n": 7}"#,
        "x-hub-signature-256: sha256=4cb975b6f38bfe1660b52652caf6e997f58e34dd768ac7656da9d7149ef9045c",
    );
    let token = format!("authorization: Bearer {}", api.token);
    assert_eq!(
        [
            deliver(signed, r#"{"n": 8}"#).0,
            deliver("x-hub-signature-256: sha256=", body).0,
            deliver(&token, body).0
        ],
        [401; 3]
    );
    let answers: Vec<_> = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| deliver(signed, body))).map(|sender| sender.join().unwrap()).into()
    });
    assert_eq!(answers.iter().map(|(status, _)| status).sum::<u16>(), 202 + 3 * 200, "{answers:?}");
    assert_eq!(outputs_of(&api, 0, 0), json!({"text": "7"}));
    let other = format!("{signed}\r\nx-github-delivery: 2");
    assert_eq!([deliver(&other, body).0, deliver(&other, body).0], [202, 200]);
    outputs_of(&api, 0, 1);
    assert_eq!(sandbox.noted(), "ran ran");
}

fn events_and_signals_start_runs_but_no_endless_ones(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        triggers: [{event: built}]
        tasks:
          - id: a
            inputs: {built: {type: webhook}}
            shell: "echo {{ built }}"
            outputs: {text: $.stdout, again: {type: event, event_type: built, payload: again}}
        outputs: {text: $.tasks.a.outputs.text}
        "#,
    );
    sandbox.file(
        "emit.yaml",
        "tasks: [{id: a, shell: 'true', outputs: {e: {type: event, event_type: built, payload: one}}}]",
    );
    sandbox.file("signal.yaml", "tasks: [{id: a, shell: 'true', outputs: {s: {type: signal, signal_name: built, payload: two, target: {workflow: 'fl*'}}}}]");
    // From before the trigger.
    sandbox.wf(&["run", "emit.yaml"]).exits(0);
    let api = Api::with(&sandbox, &["flow.yaml"]);
    sandbox.wf(&["run", "emit.yaml"]).exits(0);
    assert_eq!(outputs_of(&api, 0, 0), json!({"text": "one"}));
    wait_until("its own event is refused", || firings(&api, 0).len() == 2);
    assert!(firings(&api, 0)[1]["note"].as_str().unwrap().ends_with("never end: emit → flow"));
    drop(api);
    sandbox.wf(&["run", "signal.yaml"]).exits(0);
    let api = Api::with(&sandbox, &["flow.yaml"]);
    assert_eq!(outputs_of(&api, 0, 1), json!({"text": "two"}));
    wait_until("that one's is too", || firings(&api, 0).len() == 4);
    assert_eq!(started(&api, 0).len(), 2);
}

const READS: &str = r#"
    tasks:
      - {id: fixed, shell: note fixed}
      - {id: read, inputs: {text: {type: file, path: in.txt, watch: true}}, shell: "note {{ text }}; echo {{ text }}"}
    outputs: {text: $.tasks.read.outputs.stdout}
"#;

fn a_changed_file_starts_a_run_that_sees_it(sandbox: Sandbox) {
    let api = Api::serve(sandbox.file("in.txt", "one"), READS);
    sandbox.file("in.txt", "two");
    assert_eq!(outputs_of(&api, 0, 0), json!({"text": "two"}));
    drop(api);
    let api = Api::with(sandbox.file("in.txt", "three"), &["flow.yaml"]);
    assert_eq!(outputs_of(&api, 0, 1), json!({"text": "three"}));
    assert_subset(&api.get("runs")["runs"], json!([{"trigger": "watch"}, {"trigger": "watch"}]));
}

fn an_ignored_file_that_comes_while_the_workflow_is_broken_gets_its_run(sandbox: Sandbox) {
    let flow = "triggers: [{watch: 'inbox/*.csv'}]\ntasks: [{id: a, shell: ls inbox}]\noutputs: {it: $.tasks.a.outputs.stdout}";
    let api = Api::serve(sandbox.file(".gitignore", "inbox/\n"), flow);
    sandbox.flow("tasks: oops").file("inbox/a.csv", "a");
    wait_until("it is skipped", || !firings(&api, 0).is_empty());
    sandbox.flow(flow);
    assert_eq!(outputs_of(&api, 0, 0), json!({"it": "a.csv"}));
}

fn run_watch_redoes_only_what_has_changed(sandbox: Sandbox) {
    let watching = sandbox.file("in.txt", "one").flow(READS).spawn(&["run", "flow.yaml", "--watch"]);
    let rests = |count| wait_until("it watches", || watching.stderr().matches("Watching").count() == count);
    rests(1);
    sandbox.file("in.txt", "two");
    rests(2);
    sandbox.flow("tasks: [{id: a, shel: x}]");
    watching.hear("did you mean `shell`");
    sandbox.flow(&READS.replace("note fixed", "note edited"));
    rests(3);
    watching.signal(Signal::INT);
    watching.wait().exits(130).prints("two");
    assert_eq!(sandbox.noted(), "edited fixed one two");
}

#[test]
fn run_watch_takes_an_edited_module_but_not_its_own_markers_for_a_change() {
    let sandbox = Sandbox::embedded();
    sandbox
        .file("steps.py", "def word(): return 'one'")
        .flow("tasks: [{id: a, function: 'steps:word'}]\noutputs: {it: $.tasks.a.outputs.result}");
    let watching = sandbox.spawn(&["run", "flow.yaml", "--watch"]);
    watching.hear("Watching flow.yaml, steps.py;");
    sandbox.file("steps.py", "def word(): return 'another'");
    wait_until("it has run again", || watching.stdout().contains("another"));

    let watching = sandbox
        .file("flow.md", "## Greet\n\n```sh run\nnote one\n```\n")
        .spawn(&["run", "flow.md", "--watch"]);
    watching.hear("Watching");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(!watching.stderr().contains("Resuming"));
    sandbox.file("flow.md", &sandbox.read("flow.md").replace("note one", "note two"));
    sandbox.wait_for_note("two");
}

#[test]
fn runs_that_change_what_they_watch_come_to_rest() {
    let sandbox = Sandbox::embedded();
    sandbox.flow("triggers: [{watch: '*.log'}]\ntasks: [{id: a, shell: 'note ran; echo more >>a.log'}]");
    let watching = sandbox.spawn(&["run", "flow.yaml", "--watch"]);
    watching.hear("it waits for the next change");
    assert_eq!(sandbox.noted(), "ran ran ran");
    drop(watching);
    let api = Api::with(&sandbox, &["flow.yaml"]);
    sandbox.file("b.log", "new");
    wait_until("the fourth is put off, and not lost", || firings(&api, 0).len() > 4);
    let outcomes: Vec<Value> = firings(&api, 0).iter().map(|firing| firing["outcome"].clone()).collect();
    assert_eq!(outcomes[..5], ["started", "started", "started", "skipped", "started"]);
}

#[test]
fn mistakes_in_triggers_are_found_at_load() {
    let sandbox = Sandbox::embedded();
    for (trigger, code, cause) in [
        ("{cron: 'every day'}", 2, "is no cron pattern"),
        ("{cron: '0 0 30 2 *'}", 2, "no such day"),
        ("{cron: '0 0 * * *', timezone: Berlin}", 2, "no time zone `Berlin`"),
        ("{cron: '0 0 * * *', event: x}", 2, "exclude each other"),
        ("{event: paid, timezone: UTC}", 2, "no key `timezone`"),
        ("{timezone: UTC}", 2, "does not say when it fires"),
        ("{webhook: paid, secret: hunter2}", 2, "not the key itself"),
        ("{webhook: a/b}", 2, "needs a name"),
        ("{webhook: paid}, {webhook: paid}", 2, "declared twice"),
        ("{watch: '[a'}", 2, "name a file or a glob"),
        ("{event: paid, params: {n: x}}", 2, "parameter `n`"),
        ("{webhook: payd}", 0, "did you mean `paid`"),
    ] {
        let rest =
            "parameters: {n: {type: integer, default: 1}}\ntasks: [{id: a, inputs: {paid: {type: webhook}}}]";
        sandbox
            .flow(&format!("triggers: [{trigger}]\n{rest}"))
            .wf(&["validate", "flow.yaml"])
            .exits(code)
            .says(cause);
    }
}

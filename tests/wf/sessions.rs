//! `wf sessions` and `wf history`

use crate::support::{Sandbox, Value, json, model};

in_both_modes!(runs_of_yaml_have_sessions_through_resumes_until_they_are_pruned, a_run_under_way_is_followed);

fn with_records() -> Sandbox {
    let sandbox = Sandbox::embedded();
    sandbox.file(
        "one.md",
        r#"
        # One
        ## Work
        ```session-toon
        execution[5]{phase,agent,channel,status,duration_ms,timestamp,feature,files,error}:
          Design,architect,design,failed,100,"2025-11-19T10:00:00Z",search,1,no disk
          PlanWork,product-manager,planning,success,200,"2025-11-20T10:00:00Z",search,2,null
          Design,architect,design,success,300,"2025-11-21T10:00:00Z",cart,10,null
          PlanWork,product-manager,planning,timeout,400,"2025-11-22T10:00:00Z",cart,many,null
          Build,architect,build,failed,500,"2025-11-23T10:00:00Z",it's,5,no luck
        ```
        "#,
    );
    sandbox.file("deep/two.md", "## Work\n```session-toon\nexecution[2]{phase,agent,status,duration_ms}:\n Design,Architect,failed,50\n Design,Architect,failed,50\n```\n");
    sandbox
}

fn durations(sandbox: &Sandbox, arguments: &[&str]) -> Vec<u64> {
    let all = sandbox.wf(&[arguments, &["--json"]].concat()).json();
    all.as_array().unwrap().iter().map(|session| session["duration_ms"].as_u64().unwrap()).collect()
}

#[test]
fn filters_find_sessions_newest_first() {
    let sandbox = with_records();
    for (filters, expected) in [
        ("", &[500, 400, 300, 200, 100, 50, 50][..]),
        ("--agent product-manager", &[400, 200]),
        ("--agent @architect --status failed", &[500, 100, 50, 50]),
        ("--phase plan-work", &[400, 200]),
        ("--channel #design", &[300, 100]),
        ("--since 2025-11-21", &[500, 400, 300]),
        ("--since 2025-11-20T11:00:00+01:00 --until 2025-11-21", &[300, 200]),
        ("--until 100years", &[]),
        ("--field feature=cart", &[400, 300]),
        ("--field feature=it's", &[500]),
        ("--field files>2", &[500, 300]),
        ("--field files<=2 --field feature=search --status success", &[200]),
        ("--field duration_ms>=400 --field feature!=cart", &[500]),
        ("--field workflow=two", &[50, 50]),
        ("--field file=deep/two.md --field feature!=cart", &[50, 50]),
        ("deep/two.md --agent architect", &[50, 50]),
        ("--agent nobody", &[]),
        ("--limit 2 --page 2", &[300, 200]),
    ] {
        let arguments: Vec<&str> = ["sessions"].into_iter().chain(filters.split_whitespace()).collect();
        assert_eq!(durations(&sandbox, &arguments), expected, "{filters}");
    }
    sandbox.wf(&["sessions", "--since", "soon"]).exits(2).says("2030-01-31");
    sandbox.wf(&["sessions", "--field", "x"]).exits(2).says("FIELD=VALUE");
}

#[test]
fn failures_are_listed_by_phase_with_their_errors() {
    let table =
        with_records().wf(&["sessions", "--status", "failed", "--since", "2025-01-01"]).exits(0).stdout;
    let rows: Vec<String> =
        table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows[0], "TIME WORKFLOW PHASE AGENT CHANNEL STATUS DURATION ERROR");
    assert_eq!(
        rows[1..],
        [
            "2025-11-23 10:00:00Z One Build architect build failed 500ms no luck",
            "2025-11-19 10:00:00Z One Design architect design failed 100ms no disk"
        ]
    );
}

#[test]
fn groups_are_summed_up() {
    let sandbox = with_records();
    let groups = |arguments: &str| {
        sandbox.wf(&["sessions", "--json"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>()).json()
    };
    let design = &groups("--group-by phase")[1];
    let measures =
        ["phase", "count", "sum_duration_ms", "avg_duration_ms", "min_duration_ms", "max_duration_ms"]
            .map(|name| design[name].clone());
    assert_eq!(Value::from(measures.to_vec()), json!(["Design", 4, 500, 125.0, 50, 300]));
    assert_eq!(
        groups("--group-by feature,status --agent product-manager --sum files"),
        json!([
            {"feature": "cart", "status": "timeout", "count": 1, "sum_files": null},
            {"feature": "search", "status": "success", "count": 1, "sum_files": 2},
        ])
    );
    assert_eq!(groups("--max files --channel design"), json!([{"count": 2, "max_files": 10}]));
    sandbox
        .wf(&["sessions", "--group-by", "channel", "--avg", "duration_ms"])
        .exits(0)
        .prints("AVG DURATION")
        .prints("300ms");
}

#[test]
fn a_history_is_paged() {
    let sandbox = with_records();
    assert_eq!(durations(&sandbox, &["history", "./one.md", "--limit", "2", "--page", "3"]), [100]);
    sandbox
        .wf(&["history", "one.md", "--limit", "2"])
        .exits(0)
        .prints("TIME")
        .prints("architect")
        .prints("400ms")
        .lacks("300ms")
        .says("--page 2");
    sandbox.wf(&["history", "none.md"]).exits(2).says("there is no file none.md");
}

#[test]
fn the_index_follows_the_documents_and_counts_nothing_twice() {
    let sandbox = Sandbox::embedded();
    sandbox.document("## A\n$ true\n").run_document(&[]).exits(0);
    let (marked, count) = (sandbox.read("flow.md"), |command: &[&str]| durations(&sandbox, command).len());
    sandbox.file("copy.md", &marked);
    assert_eq!(
        [count(&["sessions"]), count(&["history", "flow.md"]), count(&["history", "copy.md"])],
        [1, 1, 1]
    );
    sandbox.file(
        "copy.md",
        &format!("{marked}```session-toon\nexecution[1]{{phase,status,duration_ms}}:\n B,success,1\n```\n"),
    );
    assert_eq!([count(&["sessions"]), count(&["sessions"])], [2, 2]);
    sandbox.wf(&["prune", "last"]).exits(0);
    assert_eq!(count(&["sessions"]), 2);
    for (removed, left) in [("copy.md", 1), ("flow.md", 0)] {
        std::fs::remove_file(sandbox.project().join(removed)).unwrap();
        assert_eq!(count(&["sessions"]), left);
    }
}

fn runs_of_yaml_have_sessions_through_resumes_until_they_are_pruned(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        parameters: {pin: {default: "s3cret-pin", sensitive: true}}
        tasks:
          - {id: each, inputs: {all: [1, 2]}, task: {shell: "true"}}
          - {id: flaky, depends_on: [each], shell: 'test -e "$SCRATCH/fixed" || { echo {{ parameters.pin }} >&2; false; }'}
          - {id: slow, depends_on: [flaky], shell: gate never, timeout: 100ms, on_error: continue}
        "#,
    );
    sandbox.run().exits(1);
    assert_eq!(sandbox.outcomes(), "each:success each:success flaky:failed");
    sandbox.open_gate("fixed");
    sandbox.wf(&["resume", "last"]).exits(0);
    for _ in 0..2 {
        assert_eq!(sandbox.outcomes(), "each:success each:success flaky:failed flaky:success slow:timeout");
        sandbox.wf(&["history", "flow.yaml", "--json"]).prints("***").lacks("s3cret");
        std::fs::remove_file(sandbox.project().join(".wf/state/sessions-1.db")).unwrap();
    }
    // Another machine's index hears of a prune too.
    let elsewhere = sandbox.scratch("state").display().to_string();
    let count = || {
        sandbox
            .sessions(if sandbox.is_cluster() { vec!["--state-dir", &elsewhere] } else { vec![] }.as_slice())
            .len()
    };
    assert_eq!(count(), 5);
    sandbox.wf(&["prune", "last"]).exits(0);
    assert_eq!(count(), 0);
}

fn a_run_under_way_is_followed(sandbox: Sandbox) {
    let run = sandbox
        .flow("tasks: [{id: a, shell: 'true'}, {id: b, depends_on: [a], shell: note b; gate go}]")
        .spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("b");
    assert_eq!(sandbox.outcomes(), "a:success");
    sandbox.open_gate("go");
    run.wait().exits(0);
    assert_eq!(sandbox.outcomes(), "a:success b:success");
}

#[test]
fn each_session_has_its_own_tokens_and_outlasts_its_task() {
    let mut sandbox = Sandbox::embedded();
    let _model = model::obliging(&mut sandbox);
    sandbox.flow("tasks: [{id: a, prompt: one}, {id: gone, prompt: two, depends_on: [a]}]").run().exits(0);
    sandbox.flow("tasks: [{id: a, prompt: edited}]").wf(&["resume", "last", "--changed"]).exits(0);
    sandbox.wf(&["resume", "last", "--from-task", "a"]).exits(0);
    assert_eq!(sandbox.outcomes(), "a:success gone:success a:success a:success");
    assert!(sandbox.sessions(&[]).iter().all(|session| session["tokens_used"] == 15));
}

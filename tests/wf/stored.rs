//! State that an earlier build has stored opens whole and resumes, wherever its project now is.
//! `tests/stored/make` has written the fixtures.

use std::{fs, path::PathBuf, process::Command};

use crate::support::{
    Sandbox, assert_subset, json,
    own_servers::{Redis, in_repository},
};

fn formats() -> impl Iterator<Item = PathBuf> {
    (1..=wf_proto::codec::FORMAT_VERSION)
        .map(|format| in_repository(&format!("tests/stored/format-{format}")))
}

fn add_project(sandbox: &Sandbox) -> &Sandbox {
    for file in fs::read_dir(in_repository("tests/stored/project")).unwrap().flatten() {
        sandbox.bytes(file.file_name().to_str().unwrap(), &fs::read(file.path()).unwrap());
    }
    sandbox
}

fn opens_and_resumes(sandbox: &Sandbox) {
    let outputs = |mode: &str| json!({"reply": format!("SAY {mode}"), "last": "5000 6 kept"});
    assert_subset(
        &sandbox.wf(&["list", "--json"]).json(),
        json!([{"run_id": "waiting", "status": "waiting"}, {"status": "failed"}, {"status": "completed"}]),
    );
    assert_eq!(sandbox.wf(&["wait", "finished"]).json(), outputs("FINISH"));
    sandbox.wf(&["logs", "finished", "write"]).exits(0).prints("kept ***");
    assert_subset(
        &sandbox.wf(&["status", "failed", "--json"]).json(),
        json!({"usage": {"calls": 1}, "tasks": {"each[1]": {"error": {"code": "execution"}}}}),
    );
    sandbox.wf(&["sessions", "--status", "failed"]).exits(0).prints("each");

    sandbox.open_gate("mended");
    assert_eq!(sandbox.wf(&["resume", "failed"]).json(), outputs("FAIL"));
    sandbox.wf(&["approve", "waiting"]).exits(0);
    assert_eq!(sandbox.wf(&["resume", "waiting"]).json(), outputs("WAIT"));
    assert_eq!(sandbox.noted(), "item2 last last");
    assert_eq!(
        sandbox.wf(&["prune", "--older-than", "0s", "--json"]).json()["runs"].as_array().unwrap().len(),
        3
    );
}

#[test]
fn every_format_of_sqlite_opens_and_resumes() {
    for format in formats() {
        let sandbox = Sandbox::embedded();
        add_project(&sandbox).bytes(".wf/state/state.db", &fs::read(format.join("state.db")).unwrap());
        // The runs have worked in place, and left these.
        for mode in ["finish", "fail", "wait"] {
            sandbox.file(&format!("out/{mode}.txt"), "kept sesame");
        }
        // Nor does a later build take a finished task for edited.
        sandbox.wf(&["resume", "finished", "--changed"]).exits(0).says("0 finished tasks are stale");
        opens_and_resumes(&sandbox);
    }
}

#[test]
fn a_newer_format_of_sqlite_is_refused_and_left_alone() {
    let sandbox = Sandbox::embedded();
    let mut newer = fs::read(formats().last().unwrap().join("state.db")).unwrap();
    // The last byte of `user_version` in SQLite's header.
    newer[63] += 1;
    sandbox.flow("tasks: [{id: a, shell: note ran}]").bytes(".wf/state/state.db", &newer);
    for arguments in [&["list"][..], &["run", "flow.yaml"], &["prune"]] {
        sandbox.wf(arguments).exits(1).says("and this wf reads format").says("upgrade wf");
    }
    assert!(fs::read(sandbox.project().join(".wf/state/state.db")).unwrap() == newer);
    assert_eq!(sandbox.noted(), "");
}

#[test]
fn a_copy_of_a_project_resumes_in_the_copy() {
    let sandbox = Sandbox::embedded();
    sandbox.flow(
        r#"
        parameters: {n: {default: 0}}
        tasks: [{id: a, shell: "note a; gate go; basename $PWD"}]
        outputs: {place: $.tasks.a.outputs.stdout}
    "#,
    );
    let owner = sandbox.file("rows.csv", "n\n1\n2\n").spawn(&[
        "run",
        "flow.yaml",
        "--each",
        "rows.csv",
        "--slots",
        "shell=1",
    ]);
    sandbox.wait_for_note("a");
    drop(owner);
    sandbox.open_gate("go");
    let copy = sandbox.scratch("copy");
    assert!(Command::new("cp").arg("-r").args([&sandbox.project(), &copy]).status().unwrap().success());
    let resume =
        |more: &[&str]| sandbox.spawn_in(&copy, Sandbox::WF, &[&["resume", "last"], more].concat()).wait();
    assert_eq!(resume(&[]).exits(0).stdout.matches(r#""place":"copy""#).count(), 2);
    fs::write(copy.join("flow.yaml"), sandbox.read("flow.yaml").replace("$PWD", "$PWD-edited")).unwrap();
    resume(&["--changed"]).exits(0).prints("copy-edited");
}

mod own_servers {
    use super::*;

    fn on(redis: &Redis, mut sandbox: Sandbox) -> Sandbox {
        sandbox.env("WF_REDIS_URL", &redis.url()).env("WF_NAMESPACE", "stored");
        sandbox
    }

    #[test]
    fn every_format_of_redis_opens_and_resumes() {
        for format in formats() {
            let (redis, dump) = (Redis::start(""), fs::File::open(format.join("redis.aof")).unwrap());
            let loaded =
                Command::new("redis-cli").args(["-u", &redis.url(), "--pipe"]).stdin(dump).output().unwrap();
            assert!(loaded.status.success(), "{loaded:?}");
            opens_and_resumes(&on(&redis, Sandbox::cluster()));
        }
    }

    #[test]
    fn a_newer_format_of_redis_is_refused() {
        let redis = Redis::start("");
        redis.ask(&format!("SET wf:{{stored}}:format {}", wf_proto::codec::FORMAT_VERSION + 1));
        let sandbox = on(&redis, Sandbox::empty_cluster());
        sandbox.flow("tasks: [{id: a, shell: note ran}]");
        for arguments in [&["list"][..], &["run", "flow.yaml"], &["scheduler"], &["worker"], &["server"]] {
            sandbox.wf(arguments).exits(1).says("and this wf reads format").says("upgrade wf");
        }
        assert_eq!(redis.ask("DBSIZE").lines().next(), Some(":1"));
    }
}

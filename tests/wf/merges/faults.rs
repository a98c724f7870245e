//! Processes that are killed, or stand still, while changesets land.

use rustix::process::Signal;

use super::*;
use crate::support::Process;

/// Items 0 to 4 conflict with a commit that lands while they work, and 5 to 7 fail the check.
const FIFTY: &str = r#"
    parameters: [{name: remote, default: ""}]
    tasks:
      - {id: rival, shell: "gate began; echo rival >title", merge: {remote: "{{ parameters.remote }}"}}
      - {id: then, depends_on: [rival], shell: touch $SCRATCH/go}
      - id: each
        iterator: {over: "[0..49]"}
        task:
          shell: |
            echo {{ item }} >>part-{{ item }}
            if (({{ item }} < 5)); then echo {{ item }} >title; elif (({{ item }} < 8)); then touch broken; fi
            note {{ item }}; gate go
          merge: {remote: "{{ parameters.remote }}", check: "test ! -e broken; git rev-parse HEAD >>$SCRATCH/passed"}
"#;

fn landed(sandbox: &Sandbox, repository: &str) -> usize {
    sh(sandbox, &format!("git -C {repository} rev-list --count main")).parse::<usize>().unwrap() - 1
}

fn release_when_all_have_begun(sandbox: &Sandbox) {
    wait_until("all have begun", || sandbox.ledger().len() >= 50);
    sandbox.open_gate("began");
}

#[track_caller]
fn assert_each_good_one_landed_once(sandbox: &Sandbox) {
    let numbers = sh(sandbox, "cat part-* | sort -n | xargs");
    assert_eq!(numbers, (8..50).map(|item| item.to_string()).collect::<Vec<_>>().join(" "));
    assert_eq!((landed(sandbox, "."), sandbox.read("title")), (43, "rival\n".into()));
    assert_eq!(
        sh(sandbox, "git rev-list main~42..main | grep -vxFf $SCRATCH/passed || true; git status --short"),
        ""
    );
    let codes: Vec<Value> =
        (0..8).map(|item| error_of(sandbox, &format!("each[{item}]"))["code"].clone()).collect();
    assert_eq!(codes, [&["conflict"; 5][..], &["check_failed"; 3]].concat());
    let kept: Vec<String> = own_branches(sandbox)
        .iter()
        .map(|branch| sh(sandbox, &format!("git diff --name-only {branch}~ {branch} -- 'part-*'")))
        .collect();
    assert_eq!(kept, (0..8).map(|item| format!("part-{item}")).collect::<Vec<_>>());
    assert_no_worktree(sandbox);
}

fn fifty_in_a_cluster(remote: &str) {
    let sandbox = Sandbox::empty_cluster();
    start(&sandbox, FIFTY);
    add_remote(&sandbox);
    let worker = || sandbox.start_node(&["worker", "--slots", "shell=30"]);
    let (scheduler, workers) = (sandbox.start_node(&["scheduler"]), [worker(), worker()]);
    let run = sandbox.spawn(&["run", "flow.yaml", "--param", &format!("remote={remote}")]);
    release_when_all_have_begun(&sandbox);
    let repository = if remote.is_empty() { "." } else { "$SCRATCH/remote.git" };
    wait_until("some have landed", || landed(&sandbox, repository) >= 5);
    workers[0].signal(Signal::KILL);
    let _next_worker = worker();
    wait_until("more have landed", || landed(&sandbox, repository) >= 20);
    scheduler.signal(Signal::KILL);
    let _next_scheduler = sandbox.start_node(&["scheduler"]);
    run.wait().exits(1);
    assert_each_good_one_landed_once(&sandbox);
}

#[test]
fn fifty_come_home_though_a_worker_and_a_scheduler_are_killed() {
    fifty_in_a_cluster("");
}

#[test]
fn fifty_reach_a_remote_though_a_worker_and_a_scheduler_are_killed() {
    fifty_in_a_cluster("origin");
}

#[test]
fn fifty_land_in_place_though_wf_is_killed_again_and_again() {
    let sandbox = Sandbox::embedded();
    start(&sandbox, FIFTY);
    let mut run = sandbox.spawn(&["run", "flow.yaml", "--slots", "shell=60"]);
    release_when_all_have_begun(&sandbox);
    // Or those that conflict would start over, on top of their rival.
    wait_until("all are made", || {
        sandbox.wf(&["queue", "last", "--json"]).json().as_array().unwrap().len() == 51
    });
    for count in [5, 15, 25, 35] {
        wait_until("more have landed", || landed(&sandbox, ".") >= count);
        run.signal(Signal::KILL);
        run.wait();
        run = sandbox.spawn(&["resume"]);
    }
    run.wait().exits(1);
    assert_each_good_one_landed_once(&sandbox);
}

/// The remote's `hook` notes its name, and waits at the gate of that name.
fn held_up_in(hook: &str) -> (Sandbox, [Process; 2]) {
    let sandbox = Sandbox::empty_cluster();
    start(&sandbox, "tasks: [{id: a, shell: note made; echo once >>log, merge: {remote: origin}}]");
    add_remote(&sandbox);
    let file = format!("$SCRATCH/remote.git/hooks/{hook}");
    sh(&sandbox, &format!("printf '#!/bin/sh\\nrm $0; note {hook}; gate {hook}' >{file}; chmod +x {file}"));
    let nodes = ["scheduler", "worker"].map(|role| sandbox.start_node(&[role]));
    sandbox.wf(&["run", "flow.yaml", "--detach"]).exits(0);
    sandbox.wait_for_note(hook);
    (sandbox, nodes)
}

#[test]
fn one_that_landed_as_its_worker_died_does_not_land_again() {
    let (sandbox, [_scheduler, worker]) = held_up_in("post-receive");
    worker.signal(Signal::KILL);
    sh(&sandbox, "git pull -q origin main; echo person >log; git commit -qam Later; git push -q origin main");
    let _worker = sandbox.start_node(&["worker"]);
    sandbox.wf(&["wait", "last"]).exits(0);
    assert_eq!((landed(&sandbox, "$SCRATCH/remote.git"), sandbox.noted()), (2, "made post-receive".into()));
    assert_eq!(
        sandbox.wf(&["queue", "last", "--json"]).json()[0]["commit"],
        sh(&sandbox, "git rev-parse main~")
    );
}

#[test]
fn the_late_push_of_a_worker_that_stood_still_overwrites_nothing() {
    let (sandbox, [_scheduler, worker]) = held_up_in("pre-receive");
    worker.signal(Signal::STOP);
    sh(&sandbox, "touch theirs; git add theirs; git commit -qm Theirs; git push -q origin main");
    let _worker = sandbox.start_node(&["worker"]);
    sandbox.wf(&["wait", "last"]).exits(0);
    sandbox.open_gate("pre-receive");
    worker.signal(Signal::CONT);
    worker.hear("joining anew");
    assert_eq!(
        (landed(&sandbox, "$SCRATCH/remote.git"), files_on(&sandbox, "main")),
        (2, "log theirs".into())
    );
    assert_eq!(sh(&sandbox, "git -C $SCRATCH/remote.git rev-parse main"), sh(&sandbox, "git rev-parse main"));
}

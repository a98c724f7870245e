//! A model's limits hold for all workers together. Only least times are asserted, which no slow machine breaks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use crate::support::{
    Sandbox, assert_subset, json,
    model::{self, Reply, text},
    wait_until,
};

in_both_modes!(
    requests_and_tokens_are_paced,
    calls_at_once_are_bounded_across_runs,
    a_pause_holds_everywhere_and_takes_no_slot
);

const MAP: &str = "tasks: [{id: each, iterator: {over: '[1..30]'}, task: {prompt: 'Item {{ item }}'}}]";

fn limit(sandbox: &Sandbox, limits: &str) {
    sandbox.file("wf.toml", &format!("[models.'openai/stand-in']\nlimits = {{{limits}}}")).flow(MAP);
}

fn requests_and_tokens_are_paced(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |_, _| text("ok"));
    // Both allow ten calls a second, once the size of a reply is known.
    for (round, limits) in ["requests_per_minute = 600", "tokens_per_minute = 9000"].into_iter().enumerate() {
        limit(&sandbox, limits);
        let began = std::time::Instant::now();
        sandbox.run().exits(0);
        let requests = model.requests();
        assert_eq!(requests.len(), 30 * (round + 1));
        assert!(requests[requests.len() - 1].at - began >= Duration::from_millis(2000), "{limits}");
        assert_subset(&sandbox.status()["tasks"]["each[29]"], json!({"attempts": 1}));
    }
}

fn calls_at_once_are_bounded_across_runs(mut sandbox: Sandbox) {
    let (open, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let model = model::serve(&mut sandbox, move |_, _| {
        seen.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(50));
        open.fetch_sub(1, SeqCst);
        text("ok")
    });
    limit(&sandbox, "concurrency = 3");
    for run in [(); 2].map(|()| sandbox.spawn(&["run", "flow.yaml"])) {
        run.wait().exits(0);
    }
    assert_eq!((model.requests().len(), most.load(SeqCst)), (60, 3));
}

fn a_pause_holds_everywhere_and_takes_no_slot(mut sandbox: Sandbox) {
    let model =
        model::serve(
            &mut sandbox,
            |asked, _| if asked == "first" { Reply::RetryAfter("600") } else { text("ok") },
        );
    let is_waiting = |run: &str, task: &str| {
        let status = sandbox.wf(&["status", run, "--json"]).json();
        status["tasks"][task]["reason"]
            .as_str()
            .is_some_and(|reason| reason.contains("has asked for a pause"))
    };
    sandbox
        .flow("tasks: [{id: ask, timeout: 10s, prompt: first}]")
        .wf(&["run", "flow.yaml", "-d", "--run-id", "a"])
        .exits(0);
    wait_until("the first is paused", || is_waiting("a", "ask"));
    sandbox.flow(
        "
        tasks:
          - {id: each, iterator: {over: '[1..200]'}, task: {prompt: 'Item {{ item }}'}}
          - {id: gate, shell: gate open}
          - {id: other, depends_on: gate, prompt: {model: openai/other, template: other}}
    ",
    );
    sandbox.wf(&["run", "flow.yaml", "-d", "--run-id", "b", "--slots", "prompt=2"]).exits(0);
    wait_until("the others are paused", || is_waiting("b", "each[199]"));
    sandbox.open_gate("open");
    wait_until("the other model is called", || model.requests().len() == 2);
    assert_eq!(model::bodies(&model)[1]["model"], "other");
    for run in ["a", "b"] {
        sandbox.wf(&["cancel", run]);
    }
}

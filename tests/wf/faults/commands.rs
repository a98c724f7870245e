//! Commands whose sender dies, and commands that race a task.

use std::time::Duration;

use super::*;
use crate::support::{
    assert_subset,
    proxy::{self, Fate, Flag},
    services, wait_until,
};

in_both_modes!(
    a_client_killed_at_any_moment_submits_once_or_never,
    a_reload_that_races_a_finish_leaves_no_stale_value
);

/// Runs a command whose write meets `fate`, and kills it if it is then left waiting.
fn send(sandbox: &Sandbox, fate: Fate, arguments: &[&str]) {
    let came = Flag::default();
    let comes = came.clone();
    let url = proxy::redis(&services::get().redis_url, move |txn| {
        // The first try of a script may only learn that Redis has yet to load it.
        if is_finish(txn) && comes.raise() { fate } else { Fate::Passes }
    });
    let client = sandbox.spawn_with(&sandbox.project(), &[("WF_REDIS_URL", &url)], arguments);
    came.wait();
    if fate == Fate::Cut {
        client.wait().exits(0);
    }
}

fn runs(sandbox: &Sandbox) -> usize {
    sandbox.wf(&["list", "--json"]).json().as_array().unwrap().len()
}

#[test]
fn a_submit_and_a_cancel_take_effect_once_or_never() {
    side_by_side([Fate::Lost, Fate::Unanswered, Fate::Cut], |fate| {
        let sandbox = Sandbox::cluster();
        sandbox.flow(STAGES).start_nodes();
        wait_until("a scheduler is there", || !sandbox.members("scheduler").is_empty());
        let submit = ["run", "flow.yaml", "--detach", "--run-id", "once"];
        send(&sandbox, fate, &submit);
        if fate == Fate::Lost {
            assert_eq!(runs(&sandbox), 0);
        } else {
            reach(&sandbox, "one");
        }
        sandbox.wf(&submit).exits(0);
        reach(&sandbox, "three");
        assert_eq!(runs(&sandbox), 1);

        send(&sandbox, fate, &["cancel", "once"]);
        if fate == Fate::Lost {
            return assert_ends_with_no_rerun(&sandbox);
        }
        sandbox.wf(&["wait", "once"]).exits(1).says("cancelled");
        // A second copy of the cancel would stop this too.
        sandbox.wf(&["resume", "once", "--detach"]).exits(0);
        assert_ends(&sandbox, "one three three two-1 two-2 two-3");
    });
}

fn a_client_killed_at_any_moment_submits_once_or_never(sandbox: Sandbox) {
    sandbox.flow("parameters: {n: integer}\ntasks: [{id: a, shell: 'note {{ parameters.n }}; echo {{ parameters.n }}'}]\noutputs: {n: $.tasks.a.outputs.stdout}");
    for round in 0..20 {
        let (id, parameter) = (format!("round-{round}"), format!("n={round}"));
        let command = ["run", "flow.yaml", "--run-id", &id, "--param", &parameter, "--detach"];
        let client = sandbox.spawn(&command);
        std::thread::sleep(Duration::from_millis(2 * round));
        drop(client);
        assert_eq!(sandbox.wf(&command[..6]).json(), json!({"n": round.to_string()}));
    }
    assert_eq!(sandbox.ledger(), (0..20).map(|round| round.to_string()).collect::<Vec<_>>());
    assert_eq!(runs(&sandbox), 20);
}

/// The worker's claim or finish of `task` is held back until `command` has been applied.
fn overtake(
    sandbox: &Sandbox,
    is_wanted: fn(&str) -> bool,
    task: &'static str,
    command: impl FnOnce(),
) -> [Process; 2] {
    let release = Flag::default();
    let (url, held) = proxy::holding(&services::get().redis_url, &release, move |txn| {
        is_wanted(txn) && txn.contains(&format!("\n{task}@"))
    });
    let nodes =
        [sandbox.start_node(&["scheduler"]), sandbox.start_node_with(&[("WF_REDIS_URL", &url)], &["worker"])];
    sandbox.wf(&["run", "flow.yaml", "--detach"]).exits(0);
    held.wait();
    command();
    release.raise();
    nodes
}

fn two_steps(word: &str) -> String {
    format!(
        "tasks: [{{id: say, shell: 'note {word}; gate go; echo {word}'}}, {{id: use, shell: 'note use-{{{{ tasks.say.outputs.stdout }}}}; echo {{{{ tasks.say.outputs.stdout }}}}'}}]\n\
         outputs: {{word: $.tasks.use.outputs.stdout}}"
    )
}

#[test]
fn nothing_starts_after_a_cancel_that_overtakes_a_claim_or_a_finish() {
    side_by_side(
        [("say", is_finish as fn(&str) -> bool, "old old use-old"), ("use", is_claim, "old use-old")],
        |(task, is_wanted, in_the_end)| {
            let sandbox = Sandbox::empty_cluster();
            sandbox.flow(&two_steps("old")).open_gate("go");
            let [_scheduler, worker] = overtake(&sandbox, is_wanted, task, || {
                sandbox.wf(&["cancel", "last"]).exits(0);
                sandbox.wf(&["wait", "last"]).exits(1).says("cancelled");
            });
            // Once it has drained, it has had every chance.
            worker.signal(rustix::process::Signal::TERM);
            worker.wait().exits(0);
            assert_eq!(sandbox.noted(), "old");
            assert_subset(
                &sandbox.status(),
                json!({"status": "cancelled", "tasks": {task: {"status": "cancelled", "outputs": null}}}),
            );

            let _worker = sandbox.start_node(&["worker"]);
            assert_eq!(sandbox.wf(&["resume", "last"]).json(), json!({"word": "old"}));
            assert_eq!(sandbox.noted(), in_the_end);
        },
    );
}

#[test]
fn a_result_that_a_reload_overtakes_is_refused() {
    let sandbox = Sandbox::empty_cluster();
    sandbox.flow(&two_steps("old")).open_gate("go");
    let _nodes = overtake(&sandbox, is_finish, "say", || {
        sandbox.flow(&two_steps("new")).wf(&["resume", "last", "--reload", "--detach"]).exits(0);
    });
    assert_eq!(sandbox.wf(&["wait", "last"]).json(), json!({"word": "new"}));
    assert_eq!(sandbox.noted(), "new old use-new");
}

fn a_reload_that_races_a_finish_leaves_no_stale_value(sandbox: Sandbox) {
    for round in 0..12 {
        let (old, new) = (format!("old{round}"), format!("new{round}"));
        _ = std::fs::remove_file(sandbox.scratch("go"));
        sandbox.flow(&two_steps(&old)).wf(&["run", "flow.yaml", "--detach"]).exits(0);
        sandbox.wait_for_note(&old);
        sandbox.flow(&two_steps(&new)).open_gate("go");
        std::thread::sleep(Duration::from_millis(4 * round));
        assert_eq!(sandbox.wf(&["resume", "last", "--changed"]).json(), json!({"word": new}));
        let count = |word: &str| sandbox.ledger().iter().filter(|line| *line == word).count();
        assert_eq!((count(&old), count(&new), count(&format!("use-{new}"))), (1, 1, 1));
    }
}

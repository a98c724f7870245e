//! The one process of an embedded run stands still, dies, or cannot write.

use rustix::process::Signal;

use super::*;

#[test]
fn a_run_has_one_owner_through_a_long_stop_a_kill_and_racing_resumes() {
    let sandbox = Sandbox::embedded();
    // One grandchild in the task's process group, and one that has left it.
    let offspring =
        "sleep 600 & echo $! >>$SCRATCH/pids; (setsid sleep 600 & echo $! >>$SCRATCH/pids); note three";
    let owner = sandbox
        .flow(
            &STAGES
                .replace("note three", offspring)
                .replace("gate three;", "gate three; kill $(tail -n 2 $SCRATCH/pids);"),
        )
        .spawn(&["run", "flow.yaml"]);
    reach(&sandbox, "two");
    owner.signal(Signal::STOP);
    let resumes = [(); 2].map(|()| sandbox.spawn(&["resume", "last"]));
    sleep_leases(2);
    assert_eq!(
        (&sandbox.status()["status"], &*sandbox.noted()),
        (&json!("running"), "one two-1 two-2 two-3")
    );

    owner.signal(Signal::CONT);
    reach(&sandbox, "three");
    resumes.iter().for_each(|resume| resume.signal(Signal::STOP));
    drop(owner);
    sandbox.wait_for_deaths(2);
    resumes.iter().for_each(|resume| resume.signal(Signal::CONT));
    open_gates(&sandbox);
    resumes.into_iter().for_each(|resume| assert_eq!(resume.wait().json(), json!({"sum": "306"})));
    assert_ends(&sandbox, "one three three two-1 two-2 two-3");
}

#[test]
fn a_full_disk_is_named_and_the_run_resumes_once_there_is_room() {
    let mut sandbox = Sandbox::embedded();
    let (preload, full) = (sandbox.preload(), sandbox.scratch("full"));
    sandbox.env("LD_PRELOAD", &preload).env("DISK_FULL", full.to_str().unwrap());
    let owner = sandbox.flow(STAGES).spawn(&["run", "flow.yaml"]);
    reach(&sandbox, "three");
    sandbox.open_gate("full");
    sandbox.open_gate("three");
    owner.wait().exits(1).says("disk is full").says("wf resume");
    sandbox.run().exits(1).says("disk is full");

    std::fs::remove_file(full).unwrap();
    sandbox.wf(&["resume", "last"]).exits(0);
    // Only the result that found no room is made again.
    assert_ends(&sandbox, "one three three two-1 two-2 two-3");
}

//! Session markers in documents.

use std::{io::Write, os::unix::fs::PermissionsExt};

use rustix::process::Signal;

use crate::support::{Sandbox, json, wait_until};

in_both_modes!(
    a_marker_is_added_as_each_step_ends_and_edits_stay,
    a_killed_client_s_markers_are_made_up_once,
    no_markers_leaves_the_document_alone,
);

fn without_markers(text: &str) -> String {
    regex::Regex::new(r"(?s)```session-toon\r?\n.*?\n```\r?\n").unwrap().replace_all(text, "").into_owned()
}

const TWO_STEPS: &str = "# T\n\n## First\n$ echo one\n\n---\n\n## Second\n$ note waiting; gate go\n";

fn a_marker_is_added_as_each_step_ends_and_edits_stay(sandbox: Sandbox) {
    let original = sandbox.document(TWO_STEPS).read("flow.md");
    std::fs::set_permissions(sandbox.project().join("flow.md"), PermissionsExt::from_mode(0o640)).unwrap();
    let run = sandbox.spawn(&["run", "flow.md"]);
    wait_until("the first step is marked", || sandbox.read("flow.md").contains("  First,"));
    let marked = sandbox.read("flow.md");
    assert!(marked.contains("```\n```session-toon\nexecution[1]{phase,agent,channel,input,output,duration_ms,status,tokens_used,timestamp,run_id,task}:\n") && marked.contains("first\n```\n\n---"), "{marked}");
    let edit = |text: &str| {
        text.replace("# T\n", "# T\nNew words.\n").replace("## Second", "## Inserted\n## Second !")
    };
    sandbox.bytes("flow.md", edit(&marked).as_bytes()).open_gate("go");
    run.wait().exits(0);
    let marked = sandbox.read("flow.md");
    assert_eq!(without_markers(&marked), edit(&original));
    assert!(marked.split("## Second !").nth(1).unwrap().contains("  Second,"), "{marked}");
    assert_eq!(sandbox.project().join("flow.md").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(sandbox.outcomes(), "First:success Second:success");
}

fn a_killed_client_s_markers_are_made_up_once(sandbox: Sandbox) {
    let original = sandbox.document(TWO_STEPS).read("flow.md");
    let run = sandbox.spawn(&["run", "flow.md"]);
    sandbox.wait_for_note("waiting");
    run.signal(Signal::KILL);
    drop(run);
    sandbox.open_gate("go");
    sandbox.wf(&["resume", "last"]).exits(0);
    sandbox.wf(&["wait", "last"]).exits(0);
    let marked = sandbox.read("flow.md");
    assert_eq!((marked.matches("session-toon").count(), without_markers(&marked)), (2, original));
}

fn no_markers_leaves_the_document_alone(sandbox: Sandbox) {
    let original = sandbox.document(TWO_STEPS).read("flow.md");
    sandbox.open_gate("go");
    sandbox.run_document(&["--no-markers", "--detach"]).exits(0);
    sandbox.wf(&["wait", "last"]).exits(0);
    sandbox.wf(&["resume", "last", "--reload", "--from-task", "second"]).exits(0);
    assert_eq!((sandbox.read("flow.md"), sandbox.sessions(&[]).len()), (original, 3));
}

#[test]
fn lines_that_are_appended_during_runs_are_all_kept() {
    let sandbox = Sandbox::embedded();
    let steps: String = (0..15).map(|step| format!("## Step {step}\n$ sleep 0.02\n")).collect();
    let mut expected = sandbox.document(&format!("{steps}## Notes\n")).read("flow.md");
    let mut runs = [(); 2].map(|()| sandbox.spawn(&["run", "flow.md"]));
    for line in (0..).map(|number| format!("line {number}\n")) {
        std::fs::File::options()
            .append(true)
            .open(sandbox.project().join("flow.md"))
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
        expected += &line;
        std::thread::sleep(std::time::Duration::from_millis(3));
        if runs.iter_mut().all(|run| run.has_exited()) {
            break;
        }
    }
    assert_eq!(without_markers(&sandbox.read("flow.md")), expected);
}

#[test]
fn what_cannot_be_marked_is_told_and_fails_nothing() {
    let sandbox = Sandbox::embedded();
    sandbox
        .document("## Rename\n$ sed -i 's/^## Rename/## Other/' flow.md\n")
        .run_document(&[])
        .exits(0)
        .says("it has no heading `Rename` any more");
    std::fs::set_permissions(
        sandbox.document("## A\n$ true\n").project().join("flow.md"),
        PermissionsExt::from_mode(0o444),
    )
    .unwrap();
    sandbox.run_document(&[]).exits(0).says("it is read-only");
    assert_eq!(sandbox.outcomes(), "Rename:success A:success");
}

#[test]
fn a_link_stays_a_link() {
    let sandbox = Sandbox::embedded();
    sandbox.document("## A\n$ true\n");
    std::os::unix::fs::symlink("flow.md", sandbox.project().join("link.md")).unwrap();
    sandbox.wf(&["run", "link.md"]).exits(0);
    assert!(
        sandbox.project().join("link.md").is_symlink() && sandbox.read("flow.md").contains("session-toon")
    );
}

#[test]
fn markers_are_read_with_their_standard_and_custom_fields() {
    let sandbox = Sandbox::embedded();
    sandbox.document(
        "
        ## Work
        ```session-toon
        execution[2]{phase,agent,status,duration_ms}:
         Planning,product-manager,success,4500
         Design,architect,success,6200
        ```
        ```session-toon
        execution[1]{phase,agent,channel,input,output,duration_ms,status,tokens_used}:
          Full,,orders,a.json,,150,failed,420
        ```
        ```session-toon
        execution[1]{phase,agent,custom_metric,error_code}:
          Custom,bot,1.5,E7
        ```
        ````markdown
        ```session-toon
        execution[1]{phase,status}:
          Quoted,success
        ```
        ````
        ",
    );
    sandbox.validate_document().exits(0).says("flow.md:12:1").says("has no `status`");
    let mut sessions = sandbox.sessions(&[]);
    sessions.iter_mut().for_each(|session| {
        session.as_object_mut().unwrap().retain(|name, _| name != "file" && name != "workflow")
    });
    assert_eq!(
        sessions,
        [
            json!({"phase": "Planning", "agent": "product-manager", "status": "success", "duration_ms": 4500}),
            json!({"phase": "Design", "agent": "architect", "status": "success", "duration_ms": 6200}),
            json!({"phase": "Full", "agent": "", "channel": "orders", "input": "a.json", "output": "", "duration_ms": 150, "status": "failed", "tokens_used": 420}),
            json!({"phase": "Custom", "agent": "bot", "custom_metric": 1.5, "error_code": "E7"}),
        ]
    );
}

#[test]
fn a_broken_marker_is_a_warning_with_line_and_column() {
    let sandbox = Sandbox::embedded();
    for (toon, place, cause) in [
        ("execution[2{phase,agent}:\n Planning,product-manager", "flow.md:3:12", "`]` is missing"),
        ("execution[1]{phase,status}:\n a,b,c", "flow.md:4:", "cannot be read"),
        ("just: words", "flow.md:3:1", "has no table"),
    ] {
        sandbox.document(&format!("## A\n```session-toon\n{toon}\n```\n$ true\n## B\n$ echo fine\n"));
        assert_eq!(
            sandbox.run_document(&["--no-markers"]).says(place).says(cause).json(),
            json!({"b": "fine"})
        );
    }
}

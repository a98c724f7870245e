//! Documents with `type: workflow`, and gates.

use crate::support::{Sandbox, json, model};

in_both_modes!(steps_follow_the_document_and_wait_at_gates);

fn steps_follow_the_document_and_wait_at_gates(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |asked, _| {
        model::text(format!("did {}", asked.split("# ").nth(1).unwrap().lines().next().unwrap()))
    });
    sandbox.document(
        "
        ---
        type: workflow
        title: Ship
        ---
        ## Goals
        - [ ] Happy users
        ## Plan -> plan [owner:: ops]
        Think of a → b.
        ## Mail @team about it
        ## Build
        Follow **plan**, and be **quick**.
        > [!gate]
        > Is {{ this }} wise?
        #### Deep
        ",
    );
    sandbox.run_document(&[]).exits(3).says("Is {{ this }} wise?").lacks("warning");
    assert_eq!(model.requests().len(), 2);
    sandbox.wf(&["approve", "last", "--as", "ada"]).exits(0);
    assert_eq!(sandbox.wf(&["resume", "last"]).json(), json!({"plan": "did Plan", "deep": "did Deep"}));
    let build = model::bodies(&model)[2].to_string();
    assert!(
        build.contains("Happy users") && build.contains("<plan>\\ndid Plan") && !build.contains("wise"),
        "{build}"
    );
    assert_eq!(sandbox.status()["tasks"]["plan"]["metadata"]["owner"], "ops");
    assert_eq!(sandbox.sessions(&["--field", "approver=ada"])[0]["phase"], "BuildGate");

    sandbox.run_document(&[]).exits(3);
    sandbox.wf(&["reject", "last"]).exits(0);
    assert_eq!(sandbox.wf(&["resume", "last"]).json()["deep"], json!(null));
    assert_eq!(model.requests().len(), 6);
}

#[test]
fn marked_steps_run_side_by_side() {
    let sandbox = Sandbox::embedded();
    sandbox.document("---\ntype: workflow\n---\n# Top\nBegin.\n## &A\n### A1\n### A2\n## &B & C\n## Both (Parallel)\n### D\n### E\n## Fan [type:: fan]\n### F\n### G\n## Ask [type:: gate]\n## Summary\n");
    let arrows = sandbox.arrows("flow.md").join(", ").replace("&amp;", "&").replace(" --> ", ">");
    assert_eq!(
        arrows,
        "A1>A2, A2>D, A2>E, B & C>D, B & C>E, D>F, D>G, E>F, E>G, F>Gate: Ask, G>Gate: Ask, Gate: Ask>Summary, Top>A1, Top>B & C"
    );
}

#[test]
fn attributes_set_policies() {
    let sandbox = Sandbox::embedded();
    sandbox.document(
        r#"
        ---
        type: workflow
        ---
        ## Validation
        - `test "$(wc -l < "$SCRATCH/ledger")" -ge 3` passes
        - It looks good
        ## Mend [type:: ralph]
        $ note try
        ## Flaky [on_error:: retry]
        $ test -e "$SCRATCH/once" || { touch "$SCRATCH/once"; false; }
        ## Hang [timeout:: 100ms] [on_error:: halt]
        $ gate never
        ## Never
        $ note never
        "#,
    );
    sandbox.run_document(&[]).exits(1).says("error[timeout]: task `hang`").lacks("`Flaky` failed");
    assert_eq!(sandbox.noted(), "try try try");
}

#[test]
fn a_gate_holds_in_the_first_dialect_too() {
    let sandbox = Sandbox::embedded();
    sandbox.document("## Build\n→ build\n$ echo b7\n## Ship\n> [!gate] Ship it?\n\nbuild → url\n$ note shipped\n## Tell\nbuild, url → told\n$ note told\n");
    sandbox.run_document(&[]).exits(3).says("Ship it?").says("b7");
    sandbox.wf(&["reject", "last"]).exits(0);
    sandbox.wf(&["resume", "last"]).exits(0);
    assert_eq!(
        (sandbox.noted(), sandbox.outcomes()),
        (String::new(), "Build:success ShipGate:skipped".into())
    );
}

#[test]
fn a_gate_of_its_own_holds_back_all_below_unless_its_branch_is_not_taken() {
    let sandbox = Sandbox::embedded();
    sandbox.document("## Build\nrisky → build\nIf risky → Approval\n$ true\n## Approval\n> Note\n> [!gate] Sure?\n\n## Ship\nbuild → url\n$ note shipped\n## Tell\n→ told\n$ note told\n");
    sandbox.run_document(&["-p", "risky=true"]).exits(3);
    sandbox.wf(&["reject", "last"]).exits(0);
    sandbox.wf(&["resume", "last"]).exits(0);
    assert_eq!(sandbox.noted(), "");
    sandbox.run_document(&["-p", "risky=false"]).exits(0);
    sandbox.run_document(&["-p", "risky=true"]).exits(3);
    sandbox.wf(&["approve", "last"]).exits(0);
    sandbox.wf(&["resume", "last"]).exits(0);
    assert_eq!(sandbox.noted(), "shipped shipped told told");
}

//! What steps are given, what they give, and what their failures do.

use crate::support::{Sandbox, json, model};

in_both_modes!(
    steps_pass_their_outputs_on,
    independent_steps_run_side_by_side,
    an_agent_gets_the_step_s_inputs,
    a_critical_failure_halts_the_run,
    other_failures_warn_and_go_on,
    commands_get_values_as_data,
    files_are_read_and_written,
    another_workflow_runs_as_a_step,
    a_handler_stands_in_or_only_cleans_up,
    no_model_is_shown_a_sensitive_parameter_unasked,
);

fn steps_pass_their_outputs_on(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |asked, before| match before {
        1 => model::text(json!({"score": 7, "Tags": ["x"]})),
        _ => model::text(format!("reply {before} to {}", asked.len())),
    });
    sandbox.document(
        "
        ---
        parameters: {tone: dry}
        ---
        # Notes
        All about {{ tone }} tea.
        ## A
        Write about it; keep {{this and {% that %}.
        topic → draft
        ## B
        draft → score::Integer, Tags::String[]
        ## C
        Comment on it.
        ## D
        ",
    );
    sandbox.run_document(&[]).exits(2).says("parameter `topic`");
    let outputs = sandbox.run_document(&["-p", "topic={{ 1 + 1 }}"]).lacks("warning").json();
    let asked: Vec<String> = model::bodies(&model)
        .iter()
        .map(|body| {
            body["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap().to_owned()
        })
        .collect();
    for expected in [
        "All about dry tea.",
        "keep {{this and {% that %}.",
        "<topic>\n{{ 1 + 1 }}\n</topic>",
        "Reply with `draft`",
    ] {
        assert!(asked[0].contains(expected), "{}", asked[0]);
    }
    assert!(
        asked[1].contains("<draft>\nreply 0")
            && asked[2].contains("<score>\n7\n")
            && asked[3].contains("<previous>\nreply 2"),
        "{asked:?}"
    );
    assert_eq!((&outputs["score"], &outputs["Tags"]), (&json!(7), &json!(["x"])));
    assert!(outputs["d"].as_str().unwrap().starts_with("reply 3"), "{outputs}");
    assert_eq!(sandbox.outcomes(), "A:success B:success C:success D:success");
}

fn independent_steps_run_side_by_side(sandbox: Sandbox) {
    sandbox.document(
        r#"
        ## A
        → seed
        $ echo s
        ## B
        seed → b, tasks
        $ touch "$SCRATCH/b"; gate c; echo '{"b": "b", "tasks": [1]}'
        ## C
        seed → c
        $ touch "$SCRATCH/c"; gate b; echo c
        ## Other
        seed → c
        $ echo d
        ## D
        tasks, b, c → all::JSON
        $ cat
        "#,
    );
    assert_eq!(
        sandbox.run_document(&[]).json()["all"],
        json!({"tasks": [1], "b": "b", "c": {"c": "c", "other": "d"}})
    );
}

fn an_agent_gets_the_step_s_inputs(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |_, _| model::text("valid"));
    sandbox
        .file(".wf/agents/cart-service.md", "You check carts.")
        .document("## Validate @cart-service #orders\ncart → verdict\n");
    assert_eq!(sandbox.run_document(&["-p", "cart=tea"]).json(), json!({"verdict": "valid"}));
    let body = model::bodies(&model)[0].to_string();
    assert!(body.contains("You check carts.") && body.contains("<cart>\\ntea"), "{body}");
    assert!(sandbox.read("flow.md").contains("  Validate,cart-service,orders,cart,verdict,"));
    assert_eq!(sandbox.sessions(&[])[0]["tokens_used"], 15);
}

fn a_critical_failure_halts_the_run(sandbox: Sandbox) {
    sandbox.document(
        r#"
        ## Pay !
        → paid
        $ gate slow; test -e "$SCRATCH/fixed" || { echo no funds >&2; exit 3; }
        ## Slow
        → slow
        $ note slow; touch "$SCRATCH/slow"; gate go
        ## Unrelated
        slow → later
        $ note later
        ## Ship
        paid → shipped
        $ note shipped
        "#,
    );
    let run = sandbox.spawn(&["run", "flow.md"]);
    crate::support::wait_until("the failure is marked", || sandbox.read("flow.md").contains(",failed,"));
    sandbox.open_gate("go");
    run.wait().exits(1).says("task `pay` failed").says("flow.md:1");
    assert_eq!((sandbox.noted(), sandbox.outcomes()), ("slow".into(), "Pay:failed Slow:success".into()));
    let marked = sandbox.read("flow.md");
    assert!(
        marked.contains("error_code,error,trace}")
            && marked.contains("status 3")
            && marked.matches("no funds").count() > 1,
        "{marked}"
    );
    sandbox.open_gate("fixed");
    sandbox.wf(&["resume", "last", "--changed"]).exits(0).says("0 finished tasks are stale");
    assert_eq!(sandbox.noted(), "later shipped slow");
    assert_eq!(sandbox.read("flow.md").matches("```session-toon").count(), 5);
    assert_eq!(sandbox.sessions(&["--phase", "pay"]).len(), 2);
}

fn other_failures_warn_and_go_on(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |asked, _| model::text(asked.contains("<url>\n(missing")));
    sandbox.document("## Stage ?\n→ url\n$ exit 1\n## Hang timeout:100ms\n$ gate never\n## Smoke\nurl, later? → told\n## Last\n$ note last\n");
    let output =
        sandbox.run_document(&[]).says("warning: `Stage` failed, and is skipped").says("`Hang` failed");
    assert_eq!(output.json(), json!({"url": null, "told": "true", "hang": null, "last": ""}));
    assert_eq!(
        sandbox
            .sessions(&["--status", "skipped"])
            .iter()
            .map(|session| session["error_code"].clone())
            .collect::<Vec<_>>(),
        ["execution", "timeout"]
    );
}

fn commands_get_values_as_data(sandbox: Sandbox) {
    sandbox.document(
        r#"
        ## Echo
        raw-text → echoed::JSON
        $ python3 -c 'import json, sys; print(json.dumps(sys.argv[1:]))' "$raw_text" {{ raw-text }} "$(cat)"
        "#,
    );
    let hostile = "$(note ran) `note ran` \"; note ran; {{ x }}";
    assert_eq!(
        sandbox.run_document(&["-p", &format!("raw-text={hostile}")]).json(),
        json!({"echoed": [hostile, hostile, hostile]})
    );
    assert_eq!(sandbox.noted(), "");
}

fn files_are_read_and_written(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |asked, _| {
        model::text(asked.split("<upper.txt>\n").nth(1).unwrap().lines().next().unwrap())
    });
    sandbox.file("in.txt", "tea\n").file("old.txt", "stale").document(
        "
        ## Shout
        in.txt → upper.txt
        $ tr a-z A-Z > upper.txt
        ## Report
        upper.txt → out/report.md
        ## Fail
        → old.txt
        $ false
        ## Read
        old.txt → seen
        $ echo [$old_txt]
        ## Open
        old.txt → opened
        $ cat old.txt
        ",
    );
    for _ in 0..2 {
        sandbox.file("out/report.md", "mine");
        let outputs = sandbox.run_document(&[]).says("old.txt is left from an earlier run").json();
        assert_eq!((&outputs["seen"], &outputs["opened"]), (&json!("[]"), &json!(null)));
        assert_eq!(sandbox.read("out/report.md"), "TEA");
        let run = sandbox.status()["run_id"].as_str().unwrap().to_owned();
        assert_eq!(sandbox.read(&format!(".wf/state/removed/{run}/out/report.md")), "mine");
        sandbox.wf(&["resume", "last", "--changed"]).says("0 finished tasks are stale");
    }
}

fn another_workflow_runs_as_a_step(sandbox: Sandbox) {
    sandbox.file("shout.yaml", "parameters: {text: string}\ntasks: [{id: a, shell: {command: tr a-z A-Z, stdin: '{{ parameters.text }}'}}]\noutputs: {loud: $.tasks.a.outputs.stdout}");
    sandbox.document("---\nparameters: {env: staging, tries: 1}\n---\n# Shared Deploy\n## Push\nbuild, env → url\n$ echo $build-$env-{{ tries }}\n");
    std::fs::rename(sandbox.project().join("flow.md"), sandbox.project().join("push.md")).unwrap();
    sandbox.document("## Build\n→ build\n$ echo b1\n## Release\nRun [[Shared Deploy]](env: production, tries: 2)\n## Announce\nurl → [[Shout]] → news\n");
    assert_eq!(
        sandbox.run_document(&[]).lacks("warning").json(),
        json!({"build": "b1", "url": "b1-production-2", "news": "B1-PRODUCTION-2"})
    );
    assert!(
        sandbox.read("push.md").contains("release/push") && sandbox.read("flow.md").contains("  Release,")
    );
    sandbox.flow("tasks: [{id: inner, workflow: push.md, inputs: {build: b2}}]\noutputs: {url: $.tasks.inner.outputs.url}");
    assert_eq!(sandbox.run().json(), json!({"url": "b2-staging-1"}));
}

fn a_handler_stands_in_or_only_cleans_up(sandbox: Sandbox) {
    let text = r#"
        ## Fetch !
        → page
        on_error → Use Cache
        $ exit 7
        ## Use Cache
        → page
        $ echo "cached, as $error"
        ## Deploy MARK
        page → url
        on_error → Roll Back
        $ test -e "$SCRATCH/works"
        ## Roll Back
        $ note rolled-back; EXIT
        ## Announce
        $ note announced
        "#;
    let write = |mark, exit| sandbox.document(&text.replace("MARK", mark).replace("EXIT", exit));
    write("!", "true").run_document(&[]).exits(1).says("task `deploy` failed");
    assert_eq!(sandbox.noted(), "rolled-back");
    assert!(sandbox.arrows("flow.md").contains(&"Deploy -on_error-> Roll Back".into()));
    for exit in ["true", "false"] {
        let outputs = write("?", exit).run_document(&[]).says("`Deploy` failed").json();
        assert!(outputs["page"].as_str().unwrap().contains("status 7"), "{outputs}");
    }
    sandbox.open_gate("works");
    write("!", "true").run_document(&[]).exits(0);
    assert_eq!(sandbox.noted(), "announced announced announced rolled-back rolled-back rolled-back");
}

fn no_model_is_shown_a_sensitive_parameter_unasked(mut sandbox: Sandbox) {
    let model = model::obliging(&mut sandbox);
    sandbox.document(
        r#"
        ---
        parameters: {token: {type: string, sensitive: true}}
        ---
        ## Fetch
        If it is an outage → Alert
        on_error → Explain
        $ echo "401 for $token" >&2; false
        ## Explain
        Say what is wrong with the token.
        ## Alert
        "#,
    );
    assert_eq!(sandbox.run_document(&["-p", "token=SEKRET123"]).lacks("SEKRET").json()["explain"], "text");
    let (sent, marked) = (json!(model::bodies(&model)).to_string(), sandbox.read("flow.md"));
    assert!(
        sent.matches("401 for ***").count() > 1 && !sent.contains("SEKRET") && !marked.contains("SEKRET"),
        "{sent}"
    );
}

#[test]
fn a_mended_failure_is_not_warned_of_again() {
    let sandbox = Sandbox::embedded();
    sandbox
        .document("## Get\n→ x::Integer\n$ cat \"$SCRATCH/x\" || echo none\n")
        .run_document(&[])
        .says("must print `x` as JSON");
    std::fs::write(sandbox.scratch("x"), "1").unwrap();
    assert_eq!(sandbox.wf(&["resume", "last", "--all-failed"]).lacks("warning").json(), json!({"x": 1}));
}

#[test]
fn rows_tell_of_failed_steps_and_share_no_file() {
    let sandbox = Sandbox::embedded();
    let original = sandbox
        .file("rows.csv", "name\nann\nbob\n")
        .document("## Greet\nname → out\n$ test $name = ann\n")
        .read("flow.md");
    sandbox.run_document(&["--each", "rows.csv"]).exits(0).says("a step failed, and was skipped, in 1 row");
    assert_eq!((sandbox.read("flow.md"), sandbox.sessions(&[]).len()), (original, 2));
    sandbox
        .document("## Greet\nname → out.txt\n$ cat > out.txt\n")
        .run_document(&["--each", "rows.csv"])
        .exits(2)
        .says("all rows would write the same file");
}

//! Settings, and where state is kept.

use crate::support::{Sandbox, json, model};

#[test]
fn flags_win_over_the_environment_the_project_and_the_user() {
    let mut sandbox = Sandbox::embedded();
    let model = model::serve(&mut sandbox, |_, _| model::text("ok"));
    sandbox
        .flow("tasks: [{id: ask, prompt: Hello}]")
        .file("../home/.config/wf/wf.toml", "model = 'mine'\n[models]\nmine = 'openai/user'");
    sandbox.wf(&["run", "flow.yaml", "--model", "openai/flag"]).exits(0);
    sandbox.run().exits(0);
    sandbox.env("WF_MODEL", "").run().exits(0);
    sandbox.file("wf.toml", "\u{feff}model = 'openai/project'\r\n").run().exits(0);
    let asked: Vec<_> = model::bodies(&model).iter().map(|body| body["model"].clone()).collect();
    assert_eq!(asked, ["flag", "stand-in", "user", "project"]);
}

#[test]
fn bad_settings_are_usage_errors() {
    let mut sandbox = Sandbox::embedded();
    sandbox.flow("tasks: [{id: a, shell: note ran}]");
    sandbox.wf(&["worker"]).exits(2).says("set WF_AMQP_URL and WF_REDIS_URL");
    sandbox.wf(&["run", "flow.yaml", "--slots", "gpu=1"]).exits(2).says("shell=N");
    sandbox.file("wf.toml", "# mine\nmodle = 'x'").run().exits(2).says("wf.toml:2: unknown field `modle`");
    sandbox.file("wf.toml", "");
    sandbox
        .env("WF_AMQP_URL", "amqp://127.0.0.1")
        .run()
        .exits(2)
        .says("WF_AMQP_URL is set but WF_REDIS_URL is not");
    sandbox.env("WF_AMQP_URL", "").env("WF_MAX_TASKS", "lots").run().exits(2).says("WF_MAX_TASKS");
    assert_eq!(sandbox.noted(), "");
}

#[test]
fn state_lives_with_the_project_and_the_printed_command_finds_it() {
    let mut sandbox = Sandbox::embedded();
    sandbox
        .file("other/wf.toml", "")
        .file("other/jobs/flow.yaml", "tasks: [{id: a, shell: test -e $SCRATCH/mended}]");
    let said = sandbox.wf(&["run", "other/jobs/flow.yaml"]).exits(1).stderr;
    assert_eq!(std::fs::read_to_string(sandbox.project().join("other/.wf/state/.gitignore")).unwrap(), "*\n");
    let command: Vec<&str> = said.rsplit_once(": wf ").unwrap().1.split_whitespace().collect();
    sandbox.open_gate("mended");
    assert_eq!(sandbox.wf(&command).json(), json!({}));
    sandbox
        .spawn_in(&sandbox.project().join("other/jobs"), Sandbox::WF, &["status"])
        .wait()
        .prints("completed");

    sandbox.env("WF_STATE_DIR", "moved").wf(&["run", "other/jobs/flow.yaml"]).exits(0);
    assert!(sandbox.project().join("moved/state.db").exists());
}

//! Programs that are not wf's own, as its clients: Chromium, schemathesis and the MCP SDK. Their scripts are in tests/clients.

use super::Api;
use crate::support::{Sandbox, model, own_servers::in_repository};

in_both_modes!(
    a_browser_submits_watches_approves_and_resumes,
    schemathesis_finds_no_fault,
    the_mcp_sdk_writes_checks_and_runs_a_workflow
);

/// With the packages that ops/test installs.
fn python(sandbox: &Sandbox, arguments: &[&str]) {
    let python = std::env::var("WF_TEST_CLIENT_PYTHON").expect("ops/test sets it");
    sandbox.spawn_in(&sandbox.project(), &python, arguments).wait().exits(0);
}

fn script(name: &str) -> String {
    in_repository(&format!("tests/clients/{name}")).display().to_string()
}

const FLOW: &str = r#"
    metadata: {name: ship, description: "<i>Ships</i> it"}
    parameters:
      text: string
      big: {type: integer, default: 1}
      pin: {type: string, sensitive: true, default: "864213"}
    triggers: [{webhook: hook, params: {text: hooked}}]
    tasks:
      - {id: draft, inputs: {text: {parameter: text}}, prompt: {model: openai/m, template: "Say {{ text }} {{ parameters.pin }}"}}
      - {id: slow, depends_on: draft, shell: "echo {{ parameters.text }}; gate go"}
      - {id: ok, depends_on: slow, inputs: {it: {type: user_approval, message: "Ship {{ parameters.text }}?"}}}
      - id: more
        depends_on: slow
        inputs:
          pick: {type: user_choice, message: Which one, choices: [{value: 1}, {value: two, label: Second}]}
          word: {type: user_prompt, message: Your word, sensitive: true}
          file: {type: user_file, message: A file}
        shell: "echo {{ pick }} $(cat {{ file.path }}) {{ word | length }}"
      - id: each
        depends_on: ok
        iterator: {over: "[0..2]"}
        task: {shell: "note item{{ item }}; test {{ item }} != 1 -o -e $SCRATCH/mended || { echo {{ parameters.text }} >&2; false; }"}
    outputs: {text: $.tasks.slow.outputs.stdout, big: $.parameters.big, more: $.tasks.more.outputs.stdout}
"#;

fn serve(sandbox: &mut Sandbox) -> (Api, impl Sized + use<>) {
    let model = model::serve(sandbox, |asked, _| model::text(format!("You said: {asked}")));
    (Api::serve(sandbox, FLOW), model)
}

fn a_browser_submits_watches_approves_and_resumes(mut sandbox: Sandbox) {
    let (api, _model) = serve(&mut sandbox);
    python(
        &sandbox,
        &[&script("browser.py"), &format!("http://{}", api.address), &api.token, &api.read_token()],
    );
    assert_eq!(sandbox.noted(), "item0 item0 item1 item1 item2");
}

fn schemathesis_finds_no_fault(mut sandbox: Sandbox) {
    let (api, _model) = serve(&mut sandbox);
    sandbox.open_gate("go");
    api.post("runs", crate::support::json!({"workflow": "ship", "run_id": "r", "params": {"text": "x"}}));
    sandbox.wf(&["wait", "r"]).exits(3);
    // With a real run and task, requests get past their first check.
    sandbox.file(
        "real.toml",
        "[parameters]\nid = 'r'\npath = 'draft'\nwait = 0\n\"path.workflow\" = 'ship'\nname = 'hook'",
    );
    sandbox.file("any.toml", "[parameters]\nwait = 0");
    let (url, token) =
        (format!("http://{}/api/openapi.json", api.address), format!("Authorization: Bearer {}", api.token));
    let checks =
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let settings = if sandbox.is_cluster() { "any.toml" } else { "real.toml" };
    let start = [
        "-m",
        "schemathesis.cli",
        "--config-file",
        settings,
        "run",
        &url,
        "--header",
        &token,
        "--checks",
        checks,
    ];
    python(
        &sandbox,
        &[
            &start[..],
            &[
                "--exclude-path-regex=events$",
                "--phases=fuzzing",
                "--max-examples=10",
                "--seed=1",
                "--suppress-health-check=all",
                "--request-timeout=150",
            ],
        ]
        .concat(),
    );
}

fn the_mcp_sdk_writes_checks_and_runs_a_workflow(sandbox: Sandbox) {
    sandbox.flow(super::FLOW).start_nodes();
    python(&sandbox, &[&script("mcp_client.py"), Sandbox::WF]);
    assert_eq!(sandbox.noted(), "ada once");
}

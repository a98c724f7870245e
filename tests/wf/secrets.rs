//! Sensitive values, rules on parameters, and keys.

use crate::support::{Sandbox, json, model};

in_both_modes!(
    sensitive_values_are_masked_wherever_a_run_is_shown,
    a_failure_shows_nothing_that_would_have_been_a_sensitive_output,
    a_condition_sees_only_whether_a_key_is_set
);

fn sensitive_values_are_masked_wherever_a_run_is_shown(sandbox: Sandbox) {
    sandbox.file("pin.txt", "pin-2222").flow(
        r#"
        parameters: {word: {type: string, sensitive: true}}
        tasks:
          - id: a
            inputs: {pin: {file: pin.txt, sensitive: true}}
            shell: echo {{ parameters.word }} {{ pin }} >&2; echo made-3333
            outputs: {made: {source: $.stdout, sensitive: true}}
          - {id: b, shell: "note {{ tasks.a.outputs.made }}; echo {{ parameters.word }} >&2; test -e $SCRATCH/mended"}
        outputs: {word: $.parameters.word}
    "#,
    );
    sandbox
        .wf(&["run", "flow.yaml", "-p", "word=word-1111"])
        .exits(1)
        .says("***")
        .lacks("1111 ")
        .lacks("word-1111");
    let look = || {
        for arguments in [&["status"][..], &["status", "--json"], &["logs"], &["list", "--json"]] {
            sandbox.wf(arguments).exits(0).lacks("word-1111").lacks("pin-2222").lacks("made-3333");
        }
    };
    look();
    sandbox.open_gate("mended");
    assert_eq!(sandbox.wf(&["resume"]).json(), json!({"word": "word-1111"}));
    look();
    assert_eq!(sandbox.noted(), "made-3333 made-3333");
}

fn a_failure_shows_nothing_that_would_have_been_a_sensitive_output(sandbox: Sandbox) {
    sandbox.file("steps.py", "def make(): raise ValueError(f'raised-{6 * 7}')").flow(
        r#"
        tasks:
          - id: a
            shell: note a; test -e $SCRATCH/mended && echo good-$((6 * 7)) && echo done >&2 && exit; echo out-$((6 * 7)); echo busy-$((6 * 7)) >&2; false
            retry: {max_attempts: 2, initial_delay: 1ms, retry_on: [{error_pattern: busy-4}]}
            outputs: {made: {source: $.stdout, sensitive: true}}
          - {id: c, shell: "echo c-$((6 * 7))", on_error: {strategy: fallback, fallback_task: d}, outputs: {n: {source: $number($.stdout), sensitive: true}}}
          - {id: d, inputs: {n: 987654}}
          - {id: b, function: "steps:make", on_error: continue, outputs: {made: {source: $, sensitive: true}}}
    "#,
    );
    let hides = |arguments: &[&str]| sandbox.wf(arguments).lacks("-42");
    hides(&["run", "flow.yaml"]).exits(1).says("exited with status 1; the rest may be sensitive");
    assert_eq!(sandbox.noted(), "a a");
    for arguments in [&["status"][..], &["status", "--json"], &["logs"], &["sessions", "--json"]] {
        hides(arguments).exits(0);
    }
    sandbox.wf(&["logs", "--reveal"]).prints("out-42").prints("busy-42").prints("ValueError: raised-42");
    sandbox.open_gate("mended");
    hides(&["resume"]).exits(0);
    hides(&["logs"]).prints("done");
}

fn a_condition_sees_only_whether_a_key_is_set(mut sandbox: Sandbox) {
    sandbox.env("OPENAI_API_KEY", model::OPENAI_KEY).flow(
        r#"
        tasks: [{id: a, when: env.OPENAI_API_KEY != null, shell: note ran}]
        outputs: {key: $.env.OPENAI_API_KEY, url: $.env.WF_AMQP_URL ?? 'hidden'}
    "#,
    );
    assert_eq!(
        (sandbox.run().json(), sandbox.noted()),
        (json!({"key": "***", "url": "hidden"}), "ran".into())
    );
}

#[test]
fn a_sensitive_value_that_a_message_cuts_short_is_masked_too() {
    let (sandbox, word) = (Sandbox::embedded(), format!("word=HUNTER{}", "0123456789".repeat(50)));
    sandbox.flow(
        r#"
        parameters: {word: {type: string, sensitive: true}, pin: {default: 1, type: integer, sensitive: true}}
        tasks:
          - {id: a, inputs: {x: {parameter: word, type: {pattern: ^sk-}}}}
          - {id: b, shell: "echo $(({{ parameters.word }}))"}
          - {id: c, shell: "echo {{ parameters.word }} >&2; exit 1"}
    "#,
    );
    sandbox.wf(&["run", "flow.yaml", "-p", &word]).exits(1).says("***…").lacks("HUNTER");
    for arguments in [&["status", "--json"][..], &["logs"]] {
        sandbox.wf(arguments).exits(0).lacks("HUNTER");
    }
    sandbox
        .file("rows.csv", "word,pin\na,HUNTER\n")
        .wf(&["run", "flow.yaml", "--each", "rows.csv"])
        .exits(2)
        .says("rows.csv:2")
        .lacks("HUNTER");
}

#[test]
fn settings_with_service_urls_stay_out_of_the_snapshot() {
    let sandbox = Sandbox::cluster();
    sandbox
        .file("wf.toml", "amqp_url = 'amqp://user:password@localhost'")
        .flow("tasks: [{id: a, shell: 'test ! -e wf.toml'}]")
        .run()
        .exits(0);
}

#[test]
fn rules_are_checked_before_anything_runs_and_quote_no_sensitive_value() {
    let sandbox = Sandbox::embedded();
    sandbox.flow(
        r#"
        parameters:
          low: {default: 1, validate: [$ > 0]}
          high: {default: 5, validate: {expression: high > parameters.low, message: must be above low}}
          word: {default: abc, sensitive: true, validate: {pattern: "^[a-z]+$"}}
        tasks: [{id: a, shell: note ran}]
    "#,
    );
    let run = |assignment| sandbox.wf(&["run", "flow.yaml", "-p", assignment]);
    run("low=0").exits(2).says("`$ > 0` does not hold");
    run("low=7").exits(2).says("parameter `high`: must be above low");
    run("word=HUNTER2").exits(2).lacks("HUNTER2");
    sandbox
        .file("p.json", "{\n\"high\": 9,\n\"low\": -1}")
        .wf(&["run", "flow.yaml", "--params", "p.json"])
        .exits(2)
        .says("p.json:3: parameter `low`");
    assert_eq!(sandbox.noted(), "");
}

#[test]
fn credentials_of_the_environment_stay_out_of_logs_errors_and_models() {
    let mut sandbox = Sandbox::embedded();
    sandbox.env("GITHUB_TOKEN", "ghp-0123456789").env("SMTP_URL", "smtp://ada:hunter2hunter2@127.0.0.1");
    let _model = model::in_turns(&mut sandbox, vec![("shell", json!({"command": "env"}))]);
    sandbox.file("flow.md", "## A\n```sh run\necho $GITHUB_TOKEN $SMTP_URL >&2; false\n```\n");
    sandbox.wf(&["run", "flow.md"]).lacks("0123456789").lacks("hunter2");
    assert!(sandbox.read("flow.md").contains("*** ***"), "{}", sandbox.read("flow.md"));
    sandbox.flow("tasks: [{id: a, prompt: {model: openai/m, template: Look, tools: [shell]}}]\noutputs: {it: $.tasks.a.outputs.result}");
    sandbox.run().exits(0).prints("GITHUB_TOKEN=***").lacks("hunter2");
}

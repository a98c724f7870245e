//! Model calls, against a stand-in for both APIs.

use std::time::Duration;

use crate::support::{
    Sandbox, assert_subset, json,
    model::{self, Reply, bodies, text},
};

in_both_modes!(
    each_api_gets_the_request_as_written,
    an_unfit_reply_goes_back_with_its_errors,
    replies_that_never_fit_use_up_the_attempts_and_count_as_usage,
    only_faults_that_may_pass_are_retried,
    a_rate_limit_is_waited_out_and_uses_no_attempt,
    exhausted_credit_stops_the_run_resumably,
    a_missing_key_is_reported_before_anything_runs,
    keys_are_masked_in_all_that_a_task_emits,
    a_call_is_given_up_at_its_timeout,
);

fn each_api_gets_the_request_as_written(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |_, before| {
        text(["{{ pear }}", "Here:\n```json\n{\"ripe\": true}\n```", "a\n\nb\n"][before])
    });
    sandbox.file("wf.toml", "[models]\nlarge = 'anthropic/large-1'").file("ask.md", "\u{feff}Is {{ fruit }} ripe?\r\n{{ sizes | json }}").flow(r#"
        tasks:
          - {id: name, prompt: {template: Name a fruit, system_prompt: Be brief, temperature: 0.5, max_tokens: 9}}
          - id: judge
            inputs: {fruit: {task: name}, sizes: [1, "<2>"]}
            prompt: {template_file: ask.md, model: large}
            outputs: {ripe: $.ripe}
          - {id: list, depends_on: judge, prompt: {template: List, parser: lines}}
        outputs: {ripe: $.tasks.judge.outputs.ripe, list: $.tasks.list.outputs.result}
    "#);
    assert_eq!(
        sandbox.run().says("30 tokens in (9 cached), 15 out").json(),
        json!({"ripe": true, "list": ["a", "b"]})
    );
    let (bodies, requests) = (bodies(&model), model.requests());
    let messages =
        json!([{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Name a fruit"}]);
    assert_eq!(
        bodies[0],
        json!({"model": "stand-in", "messages": messages, "max_tokens": 9, "temperature": 0.5, "stream": true, "stream_options": {"include_usage": true}})
    );
    assert_eq!(
        bodies[1],
        json!({
            "model": "large-1",
            "max_tokens": 4096,
            "stream": true,
            "messages": [{"role": "user", "content": "Is {{ pear }} ripe?\n[1,\"<2>\"]"}],
            "system": "Reply with only a JSON object that has these fields: ripe.",
        })
    );
    assert_eq!(requests[0].headers["authorization"], format!("Bearer {}", model::OPENAI_KEY));
    assert_eq!(requests[1].headers["x-api-key"], model::ANTHROPIC_KEY);
    assert_subset(
        &sandbox.status(),
        json!({
            "usage": {"calls": 3, "input_tokens": 30, "output_tokens": 15},
            "tasks": {"judge": {"usage": {"calls": 1, "input_tokens": 10}}},
        }),
    );
}

const SCORED: &str = r#"
    tasks:
      - id: rate
        prompt: {template: Rate this, output_schema: {type: object, required: [score], properties: {score: {type: integer, maximum: 10}}}}
    outputs: {score: $.tasks.rate.outputs.score}
"#;

fn an_unfit_reply_goes_back_with_its_errors(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |_, before| {
        text(["Very good!", r#"{"score": 11}"#, r#"{"score": 7}"#][before])
    });
    assert_eq!(sandbox.flow(SCORED).run().json(), json!({"score": 7}));
    let bodies = bodies(&model);
    assert_eq!(bodies[0]["response_format"]["json_schema"]["schema"]["required"], json!(["score"]));
    assert!(
        bodies[1]["messages"][3]["content"].as_str().unwrap().contains("it is not JSON"),
        "{}",
        bodies[1]
    );
    assert_eq!(bodies[2]["messages"][2], json!({"role": "assistant", "content": r#"{"score": 11}"#}));
    assert!(
        bodies[2]["messages"][3]["content"]
            .as_str()
            .unwrap()
            .contains("at /score: 11 is greater than the maximum of 10")
    );
    assert_subset(
        &sandbox.status()["tasks"]["rate"],
        json!({"attempts": 3, "error": null, "usage": {"calls": 3}}),
    );
}

fn replies_that_never_fit_use_up_the_attempts_and_count_as_usage(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |_, _| text(r#"{"grade": "A"}"#));
    sandbox
        .flow(SCORED)
        .run()
        .exits(1)
        .says("failed after 3 attempts: the reply does not fit")
        .says(r#"| {"grade": "A"}"#);
    assert_subset(
        &sandbox.status(),
        json!({"usage": {"calls": 3}, "tasks": {"rate": {"error": {"code": "validation"}}}}),
    );
}

fn only_faults_that_may_pass_are_retried(mut sandbox: Sandbox) {
    let overloaded = std::sync::atomic::AtomicBool::new(true);
    let model = model::serve(&mut sandbox, move |asked, _| match asked {
        "overloaded" if overloaded.swap(false, std::sync::atomic::Ordering::Relaxed) => {
            Reply::Error(529, json!({"message": "Overloaded"}))
        }
        "overloaded" => text("fine"),
        "cut" => Reply::Truncated("The first half of"),
        _ => Reply::Error(asked.parse().unwrap(), json!({"message": "no"})),
    });
    sandbox.flow(r#"tasks: [{id: each, inputs: {cases: [overloaded, cut, "400", "401", "404"]}, task: {prompt: "{{ item }}"}}]"#);
    sandbox.run().exits(1);
    let failed = |code: &str| json!({"status": "failed", "attempts": 1, "error": {"code": code}});
    assert_subset(
        &sandbox.status()["tasks"],
        json!({
            "each[0]": {"status": "completed", "attempts": 2},
            "each[1]": failed("truncated"),
            "each[2]": failed("invalid_input"),
            "each[3]": failed("authentication"),
            "each[4]": failed("not_found"),
        }),
    );
    assert_eq!(model.requests().len(), 6);
}

fn a_rate_limit_is_waited_out_and_uses_no_attempt(mut sandbox: Sandbox) {
    let model =
        model::serve(
            &mut sandbox,
            |_, before| if before == 0 { Reply::RetryAfter("1") } else { text("at last") },
        );
    sandbox.flow("tasks: [{id: ask, retry: {max_attempts: 1}, prompt: Hello}]").run().exits(0);
    let requests = model.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_millis(990));
    assert_subset(
        &sandbox.status()["tasks"]["ask"],
        json!({"attempts": 1, "outputs": {"result": "at last"}}),
    );
}

fn exhausted_credit_stops_the_run_resumably(mut sandbox: Sandbox) {
    let broke =
        || Reply::Error(429, json!({"type": "insufficient_quota", "message": "You exceeded your quota"}));
    let model =
        model::serve(&mut sandbox, move |asked, before| if before == 1 { broke() } else { text(asked) });
    sandbox.flow(
        r#"
        tasks:
          - id: each
            inputs: {words: [a, b, c]}
            concurrency: 1
            task: {prompt: "{{ item }}", on_error: continue, retry: {max_attempts: 5}}
        outputs: {all: $.tasks.each.outputs.result}
    "#,
    );
    sandbox.run().exits(1).says("You exceeded your quota").says("wf resume");
    assert_eq!(model.requests().len(), 2);
    assert_eq!(sandbox.wf(&["resume", "last"]).json(), json!({"all": ["a", "b", "c"]}));
    assert_eq!(model.requests().len(), 4);
}

fn a_missing_key_is_reported_before_anything_runs(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |_, _| text("paid"));
    sandbox.env("ANTHROPIC_API_KEY", "").env("WF_MODEL", "").flow(
        r#"
        tasks:
          - {id: first, shell: note ran}
          - {id: second, prompt: {model: openai/small, template: Hello}}
          - {id: third, depends_on: [first, second], prompt: {model: claude-haiku, template: Hello}}
          - {id: fourth, prompt: Hello}
    "#,
    );
    sandbox
        .run()
        .exits(2)
        .says("flow.yaml:4: ANTHROPIC_API_KEY is not set")
        .says("flow.yaml:5: this prompt names no model");
    assert_eq!((sandbox.noted(), model.requests().len()), (String::new(), 0));
    sandbox.wf(&["validate", "flow.yaml"]).exits(0);
    sandbox.wf(&["run", "flow.yaml", "--dry-run"]).exits(0).prints("prompt to anthropic/claude-haiku");
}

fn keys_are_masked_in_all_that_a_task_emits(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |_, _| {
        Reply::Error(401, json!({"message": format!("Wrong key {}", model::OPENAI_KEY)}))
    });
    sandbox.file("lib.py", "import os\ndef leak(): raise ValueError(os.environ['OPENAI_API_KEY'])").flow(
        r#"
        tasks:
          - {id: shell, shell: "echo key=$OPENAI_API_KEY url=${WF_REDIS_URL-hidden}"}
          - {id: python, function: "lib:leak"}
          - {id: prompt, prompt: Hello}
    "#,
    );
    sandbox.run().exits(1).says("Wrong key ***").says("ValueError: ***").lacks(model::OPENAI_KEY);
    sandbox.wf(&["status", "last", "--json"]).prints("key=*** url=hidden").lacks(model::OPENAI_KEY);
    sandbox.wf(&["logs", "last"]).prints("key=***").lacks(model::OPENAI_KEY);
}

fn a_call_is_given_up_at_its_timeout(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |_, _| {
        std::thread::sleep(crate::support::PATIENCE);
        text("too late")
    });
    sandbox
        .flow("tasks: [{id: ask, timeout: 300ms, prompt: Hello}]")
        .run()
        .exits(1)
        .says("timed out after 300ms");
}

#[test]
fn a_server_that_refuses_the_schema_is_asked_without_it() {
    let mut sandbox = Sandbox::embedded();
    let refusal = || Reply::Error(400, json!({"message": "response_format is not supported"}));
    let model = model::serve(
        &mut sandbox,
        move |_, before| if before == 0 { refusal() } else { text(r#"{"score": 3}"#) },
    );
    assert_eq!(sandbox.flow(SCORED).run().json(), json!({"score": 3}));
    assert_eq!(bodies(&model)[1].get("response_format"), None);
}

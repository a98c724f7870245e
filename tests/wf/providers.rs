//! Streams, prices, other servers, and programs as models.

use std::{
    io::{Read, Write},
    net::TcpListener,
    sync::mpsc,
};

use crate::support::{
    Sandbox, assert_subset, json,
    model::{self, Reply, bodies, text},
    wait_until,
};

in_both_modes!(
    a_reply_shows_in_the_log_while_it_is_written,
    a_stream_that_breaks_is_never_taken_for_a_reply,
    calls_are_priced_for_each_task_and_the_run,
    a_server_of_its_own_gets_only_its_own_key,
    a_program_is_a_model,
    a_long_system_prompt_that_repeats_is_marked_for_the_cache,
);

fn a_reply_shows_in_the_log_while_it_is_written(mut sandbox: Sandbox) {
    let (listener, (go_on, told)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    sandbox
        .env("OPENAI_BASE_URL", &format!("http://{}", listener.local_addr().unwrap()))
        .env("OPENAI_API_KEY", "none");
    std::thread::spawn(move || {
        let chunk = |text: &str, end: Option<&str>| {
            model::stream_of(&[json!({"choices": [{"delta": {"content": text}, "finish_reason": end}]})])
        };
        let (mut stream, _) = listener.accept().unwrap();
        assert_ne!(stream.read(&mut [0; 9999]).unwrap(), 0);
        write!(
            stream,
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{}",
            chunk("Once upon", None)
        )
        .unwrap();
        told.recv().unwrap();
        write!(stream, "{}data: [DONE]\n\n", chunk(" a time", Some("stop"))).unwrap();
        _ = stream.read_to_end(&mut Vec::new());
    });
    sandbox
        .flow("tasks: [{id: tell, prompt: {model: openai/slow, template: Tell}}]")
        .wf(&["run", "flow.yaml", "-d"])
        .exits(0);
    let following = sandbox.spawn(&["logs", "last", "-f"]);
    wait_until("the first words show", || following.stdout() == "tell | Once upon");
    go_on.send(()).unwrap();
    assert_eq!(following.wait().stdout, "tell | Once upon a time\n");
}

fn a_stream_that_breaks_is_never_taken_for_a_reply(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |asked, _| {
        let half = json!({"choices": [{"delta": {"content": "Half"}}]});
        let start = json!({"type": "message_start", "message": {"content": [{"type": "text", "text": "Half"}], "usage": {"input_tokens": 9}}});
        Reply::Events(match asked {
            "closed" => vec![half, start],
            "error" => vec![
                half,
                start,
                json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
            ],
            "broke" => {
                vec![json!({"type": "error", "error": {"type": "insufficient_quota", "message": "Pay up"}})]
            }
            _ => vec![
                json!({"choices": [{"delta": {"refusal": "No"}, "finish_reason": "stop"}]}),
                json!({"type": "message_delta", "delta": {"stop_reason": "refusal"}}),
            ],
        })
    });
    sandbox.flow("
        parameters: {cases: array}
        tasks: [{id: each, inputs: {cases: {parameter: cases}}, task: {retry: {max_attempts: 1}, prompt: '{{ item }}'}}]
    ");
    for name in ["openai/x", "anthropic/x"] {
        sandbox
            .wf(&["run", "flow.yaml", "--model", name, "-p", r#"cases=["closed", "error", "refused"]"#])
            .exits(1)
            .says("broke off its reply");
        let failed = |code: &str| json!({"error": {"code": code}, "usage": {"calls": 1}});
        assert_subset(
            &sandbox.status()["tasks"],
            json!({"each[0]": failed("transient"), "each[1]": failed("transient"), "each[2]": failed("refused")}),
        );
        sandbox
            .wf(&["run", "flow.yaml", "--model", name, "-p", r#"cases=["broke"]"#])
            .exits(1)
            .says("error[quota]");
    }
    assert_eq!(model.requests().len(), 8);
}

fn calls_are_priced_for_each_task_and_the_run(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |_, _| text("ok"));
    sandbox
        .file(
            "wf.toml",
            "
        [models.claude-haiku]
        price = {input = 1000, output = 2000, cache_read = 100}
        [models.'openai/stand-in']
        price = {input = 1000, output = 2000}
    ",
        )
        .flow(
            "
        tasks:
          - {id: each, inputs: {all: [a, b]}, task: {prompt: {model: claude-haiku, template: '{{ item }}'}}}
          - {id: plain, prompt: Hello}
          - {id: unpriced, prompt: {model: openai/other, template: Hello}}
    ",
        );
    sandbox.run().exits(0).says("$0.0546 and 1 unpriced call");
    let cost = |usd: Option<f64>| json!({"usage": {"cost_usd": usd}});
    assert_subset(
        &sandbox.status(),
        json!({
            "usage": {"cost_usd": 0.0546, "cache_read_tokens": 12, "unpriced_calls": 1},
            "tasks": {"each[0]": cost(Some(0.0173)), "each": cost(Some(0.0346)), "plain": cost(Some(0.02)), "unpriced": cost(None)},
        }),
    );
    sandbox.wf(&["status"]).prints("COST").prints("$0.0346");
}

fn a_server_of_its_own_gets_only_its_own_key(mut sandbox: Sandbox) {
    let whole =
        json!({"choices": [{"message": {"content": "router-key-0123456789"}, "finish_reason": "stop"}]});
    let model = model::serve(&mut sandbox, move |_, _| Reply::Whole(whole.clone()));
    let url = &model.url;
    sandbox
        .env("ROUTER_API_KEY", "router-key-0123456789")
        .file(
            "wf.toml",
            &format!(
                "
        [models]
        local = {{model = 'openai/llama', base_url = '{url}/v1', price = {{input = 1, output = 1}}}}
        routed = {{model = 'openai/meta/llama', base_url = '{url}/v1', api_key_env = 'ROUTER_API_KEY'}}
    "
            ),
        )
        .flow(
            "
        tasks:
          - {id: a, prompt: {model: local, template: Hello}}
          - {id: b, depends_on: a, prompt: {model: routed, template: Hello}}
        outputs: {said: $.tasks.b.outputs.result}
    ",
        );
    assert_eq!(sandbox.run().json(), json!({"said": "***"}));
    let keys: Vec<_> =
        model.requests().iter().map(|request| request.headers.get("authorization").cloned()).collect();
    assert_eq!(keys, [None, Some("Bearer router-key-0123456789".into())]);
    assert_eq!(bodies(&model)[1]["model"], "meta/llama");
    assert_subset(&sandbox.status()["usage"], json!({"cost_usd": null, "unpriced_calls": 2}));
}

fn a_program_is_a_model(sandbox: Sandbox) {
    let script = "prompt=$(cat); case $prompt in *'cannot be used'*) echo \"{\\\"most\\\": $WF_MAX_TOKENS}\";; *) echo \"$prompt\" | tail -1;; esac";
    sandbox
        .file("model.sh", script)
        .file("wf.toml", "model = 'cli'\n[models.cli]\ncommand = ['sh', 'model.sh']\nprice = {call = 0.25}")
        .flow(
            r#"
        tasks:
          - {id: echo, prompt: "$(note pwned) 'é'"}
          - {id: mend, prompt: {template: Count, max_tokens: 7, parser: json}}
        outputs: {echo: $.tasks.echo.outputs.result, most: $.tasks.mend.outputs.most}
    "#,
        );
    assert_eq!(sandbox.run().says("$0.75").json(), json!({"echo": "$(note pwned) 'é'", "most": 7}));
    assert_eq!(sandbox.noted(), "");
    sandbox
        .file("model.sh", "echo not logged in >&2; exit 3")
        .run()
        .exits(1)
        .says("command/cli: the command exited with status 3: not logged in");
    sandbox
        .file("wf.toml", "model = 'cli'\n[models.cli]\ncommand = ['no-such-agent']")
        .run()
        .exits(2)
        .says("`no-such-agent`, which is not there");
}

#[test]
fn a_program_with_tools_of_its_own_is_no_readonly_agent() {
    let sandbox = Sandbox::embedded();
    let settings = "model = 'cli'\n[models.cli]\ncommand = ['cat']\n";
    sandbox.file("wf.toml", settings).flow("tasks: [{id: a, prompt: {agent: codebase-locator, template: Find}}]\noutputs: {a: $.tasks.a.outputs.result}");
    sandbox.run().exits(2).says("this agent has no shell, and wf cannot keep command/cli from doing more");
    sandbox
        .file("wf.toml", &format!("{settings}tool_level = 'readonly'"))
        .run()
        .exits(0)
        .prints("You say where things are")
        .prints("Find");
    sandbox
        .flow("tasks: [{id: a, prompt: {tools: [read], template: Find}}]")
        .run()
        .exits(2)
        .says("cannot be given others");
}

fn a_long_system_prompt_that_repeats_is_marked_for_the_cache(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |_, _| text("ok"));
    let prompt = format!("{{model: anthropic/x, system_prompt: {}, template: Hi}}", "rule ".repeat(1000));
    sandbox.flow(&format!("tasks: [{{id: once, prompt: {prompt}}}, {{id: often, depends_on: once, max_iterations: 1, task: {{prompt: {prompt}}}}}]")).run().exits(0);
    let bodies = bodies(&model);
    assert!(bodies[0]["system"].is_string());
    assert_eq!(bodies[1]["system"][0]["cache_control"], json!({"type": "ephemeral"}));
}

#[test]
fn mistakes_in_a_models_settings_are_named() {
    let sandbox = Sandbox::embedded();
    sandbox.flow("tasks: [{id: a}]");
    for (table, expected) in [
        ("model = 'openai/x'\nprice = {input = 1}", "needs both `input` and `output`"),
        ("model = 'openai/x'\nlimits = {rpm = 1}", "wf.toml:3: unknown field `rpm`"),
        ("model = 'openai/x'\nbase_url = 'http://me:hunter2@127.0.0.1'", "hold no password"),
        ("model = 'openai/x'\napi_key_env = 'hunter2'", "must end in _API_KEY"),
        ("limits = {concurrency = 1}", "the model `m` needs `model"),
        ("command = []", "the program and its arguments"),
        ("command = ['x']\nlimits = {tokens_per_minute = 9}", "does not tell its tokens"),
    ] {
        sandbox
            .file("wf.toml", &format!("[models.m]\n{table}"))
            .run()
            .exits(2)
            .says(expected)
            .lacks("hunter2");
    }
}

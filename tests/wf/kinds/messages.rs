//! Outputs that go to other services, and what happens when one cannot be delivered.

use rustix::process::Signal;

use super::{api, body, echo, reply};
use crate::support::{Sandbox, Value, assert_subset, json, model, proxy::Flag, wait_until};

in_both_modes!(
    a_failed_delivery_repeats_neither_the_model_call_nor_the_other_outputs,
    a_new_result_has_a_new_key_and_an_optional_message_may_fail,
    a_webhook_is_signed,
    each_channel_gets_plain_text,
    failures_retries_and_recoveries_are_told,
    a_missing_secret_is_found_before_the_first_call,
);

const THREE_DELIVERIES: &str = r#"
    tasks:
      - id: a
        prompt: Write
        outputs:
          first: {type: webhook_sent, url: "{{ env.API_URL }}/first"}
          saved: {type: scratchpad_entry, key: all, merge_strategy: append}
          second: {type: webhook_sent, url: "{{ env.API_URL }}/second"}
      - {id: b, depends_on: [a], inputs: {all: {type: scratchpad, key: all}}}
    outputs: {saved: $.tasks.b.outputs.all}
"#;

fn a_failed_delivery_repeats_neither_the_model_call_nor_the_other_outputs(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |_, _| model::text("paid for"));
    let server =
        api(&mut sandbox, |_, before| reply(if [1, 2].contains(&before) { 500 } else { 200 }, json!({})));
    sandbox.flow(
        &THREE_DELIVERIES
            .replace("prompt: Write", "prompt: Write\n        retry: {max_attempts: 2, initial_delay: 1ms}"),
    );
    sandbox.run().exits(1).says("second").says("500");
    assert_eq!(sandbox.wf(&["resume"]).json(), json!({"saved": ["paid for"]}));
    let requests = server.requests();
    assert_eq!(
        requests.iter().map(|request| &*request.path).collect::<String>(),
        "/first/second/second/second"
    );
    assert_eq!(requests[1].headers["idempotency-key"], requests[3].headers["idempotency-key"]);
    assert_eq!((model.requests().len(), body(&requests[3])), (1, json!("paid for")));
}

#[test]
fn a_kill_during_a_delivery_repeats_only_that_one() {
    let (mut sandbox, release) = (Sandbox::embedded(), Flag::default());
    let (model, held) = (model::serve(&mut sandbox, |_, _| model::text("paid for")), release.clone());
    let server = api(&mut sandbox, move |_, before| {
        if before == 1 {
            held.wait();
        }
        reply(200, json!({}))
    });
    let run = sandbox.flow(THREE_DELIVERIES).spawn(&["run", "flow.yaml"]);
    wait_until("the second is under way", || server.requests().len() == 2);
    run.signal(Signal::KILL);
    run.wait();
    release.raise();
    assert_eq!(sandbox.wf(&["resume"]).json(), json!({"saved": ["paid for"]}));
    assert_eq!((model.requests().len(), server.requests().len()), (1, 3));
}

fn a_new_result_has_a_new_key_and_an_optional_message_may_fail(mut sandbox: Sandbox) {
    let server = api(&mut sandbox, |_, _| reply(400, json!({})));
    sandbox.flow(
        r#"
        tasks:
          - id: a
            shell: echo {{ current.attempt }}
            retry: {max_attempts: 2, initial_delay: 1ms}
            outputs:
              sent: {type: webhook_sent, url: "{{ env.API_URL }}", optional: true}
              bad: {type: error, when: stdout == '1', category: transient}
        outputs: {status: $.tasks.a.outputs.sent.delivery.status}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"status": "failed"}));
    let requests = server.requests();
    assert_ne!(requests[0].headers["idempotency-key"], requests[1].headers["idempotency-key"]);
}

fn a_webhook_is_signed(mut sandbox: Sandbox) {
    let server = echo(&mut sandbox);
    sandbox.env("SIGNING_KEY", "key-of-the-hook").flow(
        r#"tasks: [{id: a, inputs: {id: 7}, outputs: {sent: {type: webhook_sent, url: "{{ env.API_URL }}", secret_ref: SIGNING_KEY, headers: {X-Shop: north}}}}]"#,
    );
    sandbox.run().exits(0);
    let request = &server.requests()[0];
    let header = |name: &str| &request.headers[name];
    let signed = format!(
        "{}.{}.{}",
        header("webhook-id"),
        header("webhook-timestamp"),
        String::from_utf8_lossy(&request.body)
    );
    let program = "import base64, hmac, sys; print('v1,' + base64.b64encode(hmac.digest(b'key-of-the-hook', sys.argv[1].encode(), 'sha256')).decode())";
    let expected = sandbox.spawn_in(&sandbox.project(), "python3", &["-c", program, &signed]).wait().stdout;
    assert_eq!(
        (header("webhook-signature").as_str(), header("idempotency-key")),
        (expected.trim(), header("webhook-id"))
    );
    assert_eq!((body(request), header("x-shop").as_str()), (json!({"id": 7}), "north"));
}

fn each_channel_gets_plain_text(mut sandbox: Sandbox) {
    let server = api(&mut sandbox, |_, _| reply(200, json!({"ok": true, "ts": "17.5"})));
    for (name, path) in [
        ("TEAMS_WEBHOOK_URL", "teams"),
        ("DISCORD_WEBHOOK_URL", "discord"),
        ("SLACK_API_URL", "api"),
        ("TWILIO_API_URL", "twilio"),
    ] {
        sandbox.env(name, &format!("{}/{path}", server.url));
    }
    sandbox.env("TWILIO_CREDENTIALS", "AC1:twilio-token").env("BOT", "xoxb-token").flow(
        r##"
        tasks:
          - id: a
            shell: echo '<!channel> @everyone & co'
            outputs:
              hook: {type: notification, channel: slack}
              bot: {type: notification, channel: slack, secret_ref: BOT, recipients: ["#ops"]}
              answer: {type: notification, channel: slack, secret_ref: BOT, recipients: ["#ops"], message_id: "{{ outputs.bot.message_id }}"}
              teams: {type: notification, channel: teams}
              discord: {type: notification, channel: discord}
              sms: {type: notification, channel: sms, message: a&b, from: "+15550100", recipients: ["+15550101", "+15550102"]}
    "##,
    );
    sandbox.run().exits(0);
    let (text, escaped) = ("<!channel> @everyone & co", "&lt;!channel&gt; @everyone &amp; co");
    let sms = |to| {
        json!([
            "/twilio/2010-04-01/Accounts/AC1/Messages.json",
            format!("To=%2B{to}&From=%2B15550100&Body=a%26b")
        ])
    };
    assert_subset(
        &server.requests().iter().map(|request| json!([request.path, body(request)])).collect::<Value>(),
        json!([
            ["/slack", {"text": escaped}],
            ["/api/chat.postMessage", {"channel": "#ops", "text": escaped}],
            ["/api/chat.postMessage", {"thread_ts": "17.5"}],
            ["/teams", {"attachments": [{"content": {"body": [{"inlines": [{"type": "TextRun", "text": text}]}]}}]}],
            ["/discord?wait=true", {"content": text, "allowed_mentions": {"parse": []}}],
            sms(15550101),
            sms(15550102),
        ]),
    );
}

fn failures_retries_and_recoveries_are_told(mut sandbox: Sandbox) {
    let server = echo(&mut sandbox);
    sandbox.flow(
        r#"
        tasks:
          - id: shaky
            shell: test {{ current.attempt }} = 2
            retry: {max_attempts: 2, initial_delay: 1ms}
            on_error:
              notify:
                - {channel: slack, on: [retry], message: again}
                - {channel: slack, on: [recovery], message: well}
                - {channel: slack, message: never}
          - {id: broken, depends_on: [shaky], shell: echo out of tea >&2; exit 1, on_error: {notify: [slack]}}
    "#,
    );
    sandbox.run().exits(1);
    let mut texts: Vec<String> =
        server.requests().iter().map(|request| body(request)["text"].as_str().unwrap().into()).collect();
    texts.sort_by_key(String::len);
    assert_eq!((&texts[..2], texts.len()), (&["well".to_owned(), "again".into()][..], 3));
    assert!(texts[2].contains("broken") && texts[2].contains("out of tea"), "{texts:?}");
}

fn a_missing_secret_is_found_before_the_first_call(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |_, _| model::text("paid for"));
    sandbox.flow("tasks: [{id: a, prompt: Write}, {id: b, depends_on: [a], shell: echo, outputs: {told: {type: notification, channel: slack}}}]");
    let output = sandbox.run().says("SLACK_WEBHOOK_URL");
    assert!(output.code > 0 && model.requests().is_empty());
}

#[test]
fn a_workflows_own_test_sends_nothing() {
    let mut sandbox = Sandbox::embedded();
    let server = echo(&mut sandbox);
    sandbox.flow(
        r#"
        tasks:
          - id: a
            inputs: {rate: {type: api_call, url: "{{ env.API_URL }}"}, ok: {type: user_approval, message: Go?}}
            outputs: {told: {type: notification, channel: slack, message: "at {{ rate }}"}}
    "#,
    );
    sandbox
        .file("flow.test.yaml", "{workflow: flow.yaml, expect: {status: completed}}")
        .wf(&["test"])
        .exits(1);
    let mocks = "{a.inputs.rate: {result: 3}, a.inputs.ok: {result: true}}";
    let test = format!(
        "{{workflow: flow.yaml, mocks: {mocks}, expect: {{tasks: {{a: {{outputs: {{told: {{message: at 3}}}}}}}}}}}}"
    );
    sandbox.file("flow.test.yaml", &test).wf(&["test"]).exits(0);
    assert!(server.requests().is_empty());
}

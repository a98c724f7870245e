//! Where a secret must not end up.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use super::{api, reply};
use crate::support::{
    Sandbox, json, model,
    proxy::{self, Fate},
    server::Server,
    services, wait_until,
};

in_both_modes!(no_secret_reaches_the_store_a_message_a_log_or_a_span);

const MARK: &str = "HUNTER2";

fn files_under(folder: &Path) -> String {
    let text = |path: &Path| {
        if path.is_dir() {
            files_under(path)
        } else {
            String::from_utf8_lossy(&fs::read(path).unwrap()).into()
        }
    };
    fs::read_dir(folder).into_iter().flatten().map(|entry| text(&entry.unwrap().path())).collect()
}

fn no_secret_reaches_the_store_a_message_a_log_or_a_span(mut sandbox: Sandbox) {
    // In a cluster: every write to Redis, and every message.
    let sent = Arc::new(Mutex::new(String::new()));
    if sandbox.is_cluster() {
        let (writes, messages) = (sent.clone(), sent.clone());
        let redis = proxy::redis(&services::get().redis_url, move |write| {
            writes.lock().unwrap().push_str(write);
            Fate::Passes
        });
        let broker = proxy::rabbit(&services::get().amqp_url, move |headers, body| {
            *messages.lock().unwrap() += &format!("{headers}{}", String::from_utf8_lossy(body));
            1
        });
        sandbox.env("WF_REDIS_URL", &redis).env("WF_AMQP_URL", &broker);
    }
    let collector = Server::start(|_, _| reply(200, json!({})));
    let _model = model::serve(&mut sandbox, |text, _| model::text(text));
    let server = api(&mut sandbox, |request, _| {
        reply(if request.path.starts_with("/ok") { 200 } else { 400 }, json!([request.path, request.headers]))
    });
    sandbox
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
        .env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
    sandbox
        .env("TOKEN", &format!("a \"{MARK}\" token"))
        .env("SLACK_WEBHOOK_URL", &format!("{}/{MARK}-hook", server.url));
    sandbox.file("job.py", "def fail(key):\n    print(key)\n    raise ValueError(key)\n").flow(
        r#"
        defaults: {on_error: continue}
        tasks:
          - id: shell
            inputs: &key {key: {type: secret, ref: TOKEN}}
            shell: echo {{ key }}; echo {{ key }} >&2; echo plain-word
            outputs:
              log: {type: log_entries, entries: [{level: info, message: "{{ key }}"}]}
              span: {type: trace_span, operation: spanned, attributes: {key: "{{ key }}"}}
              audit: {type: audit_record, action: used, after: "{{ key }}"}
              event: {type: event, event_type: used, payload: "{{ key }}"}
              pad: {type: scratchpad_entry, key: k, scope: global}
              cache: {type: cache_entry, key: k}
              lines: {type: stream, on_chunk: line}
              kept: {type: artifact, path: out.txt}
          - {id: line, shell: "echo {{ chunk }}"}
          - {id: inherited, shell: echo "$TOKEN"; exit 1}
          - {id: python, inputs: *key, function: "job:fail"}
          - {id: prompt, inputs: *key, prompt: "Repeat {{ key }}"}
          - {id: cached, inputs: *key, shell: "echo {{ key }}", cache: true}
          - {id: passed, inputs: *key}
          - {id: good, inputs: {x: {type: api_call, url: "{{ env.API_URL }}/ok", auth: {type: api_key, query: k, secret_ref: TOKEN}, cache: 1h}}}
          - {id: bad, on_error: continue, inputs: {x: {type: api_call, url: "{{ env.API_URL }}/bad", auth: {type: bearer, secret_ref: TOKEN}}}}
          - {id: hook, shell: echo, outputs: {told: {type: notification, channel: slack}}}
          - {id: ask, inputs: {key: {type: secret, ref: TOKEN}, x: {type: user_prompt, message: "Is it {{ key }}?", timeout: 10ms, default: no}}}
        outputs: {done: $.tasks.shell.status}
    "#,
    );
    sandbox.run().exits(0).prints("completed").lacks(MARK);
    for arguments in [&["status", "--json"][..], &["logs"], &["audit", "--json"], &["events", "--json"]] {
        sandbox.wf(arguments).exits(0).prints("***").lacks(MARK);
    }
    let spans = || {
        collector
            .requests()
            .iter()
            .map(|request| String::from_utf8_lossy(&request.body).into_owned())
            .collect::<String>()
    };
    wait_until("the spans have come", || {
        ["spanned", "python", "hook"].iter().all(|name| spans().contains(name))
    });
    let nodes =
        sandbox.nodes.get().map(|nodes| nodes.borrow().iter().map(|node| node.stderr()).collect::<String>());
    let stored = sent.lock().unwrap().clone() + &files_under(&sandbox.project().join(".wf"));
    assert!(stored.contains("plain-word"), "the search sees what is stored");
    for (place, text) in [("store", stored), ("spans", spans()), ("logs", nodes.unwrap_or_default())] {
        let found = text.find(MARK).map(|at| &text[text.floor_char_boundary(at.saturating_sub(200))..at]);
        assert_eq!(found, None, "in the {place}");
    }
}

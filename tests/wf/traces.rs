//! Spans, as an OTLP receiver gets them.

use std::collections::{BTreeMap, BTreeSet};

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value},
    trace::v1::Span,
};
use prost::Message;

use crate::faults;
use crate::support::{
    Sandbox, model,
    server::{Response, Server},
    wait_until,
};

in_both_modes!(
    a_run_is_one_tree_of_spans_across_processes_and_resumes,
    each_turn_and_tool_call_of_an_agent_is_a_span_with_its_cost
);

fn attributes(pairs: &[KeyValue]) -> BTreeMap<&str, String> {
    let text = |pair: &KeyValue| match pair.value.clone().and_then(|value| value.value) {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    pairs.iter().map(|pair| (pair.key.as_str(), text(pair))).collect()
}

/// Each with its service's name.
fn spans(receiver: &Server) -> Vec<(String, Span)> {
    let exports = receiver.requests().into_iter().map(|request| {
        assert_eq!(request.path, "/v1/traces");
        ExportTraceServiceRequest::decode(&request.body[..]).unwrap()
    });
    let of_resources = exports.flat_map(|export| export.resource_spans).flat_map(|batch| {
        let service = attributes(&batch.resource.unwrap().attributes)["service.name"].clone();
        batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(move |span| (service.clone(), span))
    });
    of_resources.collect()
}

/// The tree as indented lines, with siblings in order of name and then of time.
fn draw(spans: &[(String, Span)], parent: &[u8], depth: usize) -> String {
    let mut children: Vec<_> =
        spans.iter().filter(|(_, span)| span.parent_span_id == parent && span.name != "check").collect();
    children.sort_by_key(|(_, span)| (&span.name, span.start_time_unix_nano));
    let line = |(service, span): &&(String, Span)| {
        let error = attributes(&span.attributes)
            .get("error.type")
            .map(|code| format!(" !{code}"))
            .unwrap_or_default();
        format!(
            "{}{} ({service}){error}\n{}",
            "  ".repeat(depth),
            span.name,
            draw(spans, &span.span_id, depth + 1)
        )
    };
    children.iter().map(line).collect()
}

const EXPECTED: &str = "\
submit traced (wf)
  resume traced (wf)
  run traced (wf-scheduler) !task_failed
    task each (wf-scheduler)
      task each[0] (wf-scheduler)
        attempt 1 (wf-worker) !validation
          chat stand-in (wf-worker)
        attempt 2 (wf-worker)
          chat stand-in (wf-worker)
    task end (wf-scheduler) !execution
      attempt 1 (wf-worker) !execution
  run traced (wf-scheduler)
    task end (wf-scheduler)
      attempt 2 (wf-worker)
";

fn a_run_is_one_tree_of_spans_across_processes_and_resumes(mut sandbox: Sandbox) {
    let receiver = Server::start(|_, _| Response { status: 200, headers: vec![], body: String::new() });
    let _model = model::serve(&mut sandbox, |_, before| model::text(["confidential reply", "{}"][before]));
    sandbox
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.url)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "60000")
        .flow(
            r#"
        metadata: {name: traced}
        tasks:
          - {id: each, inputs: {all: [1]}, task: {prompt: {template: confidential prompt, parser: json}}}
          - {id: end, depends_on: each, shell: "note $TRACEPARENT; test -e $SCRATCH/mended"}
    "#,
        );
    sandbox.run().exits(1);
    sandbox.open_gate("mended");
    sandbox.wf(&["resume", "last"]).exits(0);

    let expected = if sandbox.is_cluster() {
        EXPECTED.to_owned()
    } else {
        EXPECTED.replace("-scheduler", "").replace("-worker", "")
    };
    wait_until("all spans have arrived", || {
        spans(&receiver).iter().filter(|(_, span)| span.name != "check").count() >= expected.lines().count()
    });
    let spans = spans(&receiver);
    assert_eq!(draw(&spans, &[], 0), expected);

    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let trace_id = sandbox.status()["trace_id"].as_str().unwrap().to_owned();
    assert_eq!(
        spans.iter().map(|(_, span)| hex(&span.trace_id)).collect::<BTreeSet<_>>(),
        [trace_id.clone()].into()
    );
    assert!(sandbox.ledger()[0].starts_with(&format!("00-{trace_id}-")));
    let (_, chat) = spans.iter().find(|(_, span)| span.name == "chat stand-in").unwrap();
    let chat = attributes(&chat.attributes);
    assert_eq!((&*chat["gen_ai.provider.name"], &*chat["gen_ai.usage.input_tokens"]), ("openai", "10"));
    assert!(!format!("{spans:?}").contains("confidential"));
}

fn each_turn_and_tool_call_of_an_agent_is_a_span_with_its_cost(mut sandbox: Sandbox) {
    let receiver = Server::start(|_, _| Response { status: 200, headers: vec![], body: String::new() });
    let _model = model::in_turns(&mut sandbox, vec![("read", serde_json::json!({"path": "confidential"}))]);
    sandbox.env("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.url).env("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
    sandbox.file("wf.toml", "[models.'openai/stand-in']\nprice = {call = 0.25}");
    sandbox.flow("tasks: [{id: ask, prompt: {agent: researcher, template: Go}}]").run().exits(0);
    wait_until("every process has sent its spans", || {
        let count = |name: &str| spans(&receiver).iter().filter(|(_, span)| span.name == name).count();
        ["chat stand-in", "execute_tool read", "task ask", "run flow"].map(count) == [2, 1, 1, 1]
    });
    let spans = spans(&receiver);
    let of = |name: &str, key: &str| {
        let named = spans.iter().filter(|(_, span)| span.name == name);
        named.map(|(_, span)| attributes(&span.attributes)[key].clone()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        [of("chat stand-in", "wf.agent.turn"), of("execute_tool read", "gen_ai.agent.name")],
        ["1 2", "researcher"]
    );
    for (name, cost) in [("chat stand-in", "(0.25)"), ("task ask", "(0.5)"), ("run flow", "(0.5)")] {
        assert!(of(name, "wf.usage.cost_usd").contains(cost), "{name}");
    }
    assert!(!format!("{spans:?}").contains("confidential"));
}

#[test]
fn a_collector_that_never_answers_holds_up_no_run() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sandbox = Sandbox::embedded();
    // Were wf to wait for the collector, it would wait for longer than this test does.
    sandbox
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{}", silent.local_addr().unwrap()))
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    sandbox.flow("tasks: [{id: a, shell: 'true'}]").run().exits(0);
}

#[test]
fn a_trace_stays_whole_when_its_scheduler_dies_with_spans_unsent() {
    let receiver = Server::start(|_, _| Response { status: 200, headers: vec![], body: String::new() });
    let mut sandbox = Sandbox::empty_cluster();
    sandbox.env("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.url).env("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
    let first = sandbox.start_node_with(&[("OTEL_BSP_SCHEDULE_DELAY", "3600000")], &["scheduler"]);
    let _worker = sandbox.start_node(&["worker"]);
    faults::submit(&sandbox);
    faults::reach(&sandbox, "three");
    drop(first);
    let _second = sandbox.start_node(&["scheduler"]);
    faults::assert_ends_with_no_rerun(&sandbox);

    let task = |depth: usize, path: &str| {
        format!("{0}task {path} (wf-scheduler)\n{0}  attempt 1 (wf-worker)\n", "  ".repeat(depth))
    };
    let items: String = (0..3).map(|index| task(3, &format!("two[{index}]"))).collect();
    let expected = format!(
        "submit flow (wf)\n  run flow (wf-scheduler)\n{}{}    task two (wf-scheduler)\n{items}",
        task(2, "one"),
        task(2, "three")
    );
    wait_until("all spans have arrived", || {
        spans(&receiver).iter().filter(|(_, span)| span.name != "check").count() >= expected.lines().count()
    });
    assert_eq!(draw(&spans(&receiver), &[], 0), expected);
}

//! What tasks keep in the store: scratchpads, caches, conversations, vectors and the audit trail.

use super::{api, reply};
use crate::support::{Sandbox, assert_subset, json, model};

in_both_modes!(
    appends_and_merges_at_once_each_count_once,
    a_cache_falls_back_revalidates_and_forgets_by_tag,
    tasks_that_miss_at_once_pay_once,
    a_conversation_is_sent_as_earlier_messages,
    vectors_are_replaced_by_source_filtered_and_bound_to_their_model,
    personal_data_is_replaced_audited_and_pruned,
    personal_data_is_found_in_files_and_kept_out_of_errors,
    reasoning_comes_back_from_the_cache,
);

fn appends_and_merges_at_once_each_count_once(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: each
            inputs: {items: {expression: "[1..60]"}}
            task:
              inputs: {n: "{{ item }}", field: {expression: "{'deep': {$string(item): true}}"}}
              outputs:
                own: {type: scratchpad_entry, key: all, merge_strategy: append, source: $.n}
                shared: {type: scratchpad_entry, key: all, scope: global, merge_strategy: append, source: $.n}
                merged: {type: scratchpad_entry, key: fields, merge_strategy: merge, source: $.field}
          - id: a
            depends_on: [each]
            inputs:
              own: {type: scratchpad, key: all}
              shared: {type: scratchpad, key: all, scope: global}
              task: {type: scratchpad, key: all, scope: task, default: none}
              fields: {type: scratchpad, key: fields}
        outputs: {got: "tasks.a.outputs.[$sum(own), $count(shared), task, $count($keys(fields.deep))]"}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"got": [1830, 60, "none", 60]}));
    assert_eq!(sandbox.run().json(), json!({"got": [1830, 120, "none", 60]}));
}

fn a_cache_falls_back_revalidates_and_forgets_by_tag(mut sandbox: Sandbox) {
    let _server = api(&mut sandbox, |_, before| reply(200, json!(before)));
    let read = |fields: &str| {
        let input = format!(
            "{{type: cache, key: k, {fields}, fallback: {{type: api_call, url: '{{{{ env.API_URL }}}}'}}}}"
        );
        sandbox
            .flow(&format!("tasks: [{{id: a, inputs: {{x: {input}}}}}]\noutputs: {{x: $.tasks.a.outputs.x}}"))
            .run()
            .json()["x"]
            .clone()
    };
    assert_eq!([read("ttl: 1h, tags: [money]"), read("ttl: 1h")], [0, 0]);
    sandbox.wf(&["forget", "cache", "--tag", "money"]).exits(0);
    assert_eq!([read("ttl: 1h"), read("ttl: 1ms")], [1, 2]);
    assert_eq!(
        [read("ttl: 1ms, stale_while_revalidate: true"), read("ttl: 1ms, stale_while_revalidate: true")],
        [2, 3]
    );
}

fn a_conversation_is_sent_as_earlier_messages(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |_, before| model::text(format!("reply {before}")));
    sandbox.flow("parameters: {text: {}}\ntasks: [{id: a, inputs: {chat: {type: conversation, key: ada, max_turns: 1}}, prompt: '{{ parameters.text }}'}]");
    for text in ["text=one", "text=two", "text=three"] {
        sandbox.wf(&["run", "flow.yaml", "-p", text]).exits(0);
    }
    let earlier = json!([{"role": "user", "content": "two"}, {"role": "assistant", "content": "reply 1"}, {"role": "user", "content": "three"}]);
    assert_eq!(model::bodies(&server)[2]["messages"], earlier);
    sandbox.flow("tasks: [{id: a, inputs: {chat: {type: conversation, key: ada, summarize_after: 1}}}]\noutputs: {chat: $.tasks.a.outputs.chat}");
    let chat = &sandbox.run().json()["chat"];
    assert_subset(chat, json!([{"role": "system"}, {"content": "three"}, {"content": "reply 2"}]));
    assert!(chat[0]["content"].as_str().unwrap().contains("reply 3"));
}

fn vectors_are_replaced_by_source_filtered_and_bound_to_their_model(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |_, _| model::text(""));
    let flow = r#"
        tasks:
          - id: read
            inputs:
              all: {type: vector_store, store: menu, query: green tea}
              cheap: {type: vector_store, store: menu, query: green tea, filter: {price: {lt: 3}}}
              close: {type: vector_store, store: menu, query: green tea, threshold: 0.9}
          - id: write
            inputs: {rows: [{id: a, text: green tea, price: 3}, {id: b, text: black tea, price: 2}, {id: c, text: cake, price: 4}]}
            outputs: {stored: {type: vector_embedding, store: menu, source: $.rows, chunks: {metadata: [price]}, embedding_model: openai/embedder}}
        outputs:
          got: "tasks.read.outputs.[$join(all.content, ','), $join(cheap.source), $count(close)]"
          embedded: $.tasks.write.outputs.stored.embedded
    "#;
    assert_eq!(
        sandbox.flow(flow).run().json(),
        json!({"got": ["green tea,black tea,cake", "b", 1], "embedded": 3})
    );
    let changed = flow.replace("text: green tea", "text: green tea leaf pot");
    assert_eq!(
        sandbox.flow(&changed).run().json(),
        json!({"got": ["green tea leaf pot,black tea,cake", "b", 0], "embedded": 1})
    );
    let calls = server.requests().len();
    let output = sandbox.flow(&flow.replace("openai/embedder", "openai/other")).run().says("openai/embedder");
    assert!(output.code > 0 && server.requests().len() == calls);
    sandbox.wf(&["forget", "vectors", "menu"]).exits(0);
    assert_eq!(sandbox.run().json()["embedded"], 3);
}

fn personal_data_is_replaced_audited_and_pruned(sandbox: Sandbox) {
    sandbox
        .file(
            "ticket.txt",
            "Dear Ada Lovelace, mail ada@example.com or call +1 555 010 0199 about 078-05-1120, order 12",
        )
        .flow(
            r#"
        tasks:
          - id: a
            inputs: {text: {type: pii, source: {file: ticket.txt}, anonymize: true, retention: 1ms}}
            outputs: {text: $.text, noted: {type: audit_record, action: answered, resource: ticket/1}}
        outputs: {text: $.tasks.a.outputs.text}
    "#,
        );
    let first = sandbox
        .run()
        .lacks("Lovelace")
        .lacks("ada@")
        .lacks("010 0199")
        .lacks("078-05")
        .prints("order 12")
        .json();
    assert_eq!(sandbox.run().json(), first);
    sandbox.wf(&["prune", "--older-than", "30d"]).exits(0);
    assert_eq!(sandbox.wf(&["list", "--json"]).json(), json!([]));
    let trail = sandbox.wf(&["audit", "--json"]).prints("email").prints("answered").lacks("ada@").json();
    assert_eq!(trail.as_array().unwrap().len(), 4);
}

fn tasks_that_miss_at_once_pay_once(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |_, _| model::text(""));
    let server = api(&mut sandbox, |_, before| reply(200, json!(before)));
    sandbox.file("src/a.txt", "a piece to embed").flow(
        r#"
        tasks:
          - id: each
            inputs: {items: [1, 2, 3, 4, 5, 6]}
            task:
              inputs:
                rate: {type: cache, key: k, fallback: {type: api_call, url: "{{ env.API_URL }}"}}
                found: {type: code_search, mode: semantic, path: src, query: q, embedding_model: openai/embedder}
    "#,
    );
    sandbox.run().exits(0);
    let embeddings =
        model::bodies(&model).iter().filter(|body| body["input"][0] == "a piece to embed").count();
    assert_eq!((server.requests().len(), embeddings), (1, 1));
}

fn personal_data_is_found_in_files_and_kept_out_of_errors(mut sandbox: Sandbox) {
    let _server = api(&mut sandbox, |_, _| reply(200, json!({"name": "Lovelace"})));
    sandbox
        .file("a.json", r#"[{"name": "Zo\u00eb Lovelace", "plan": "gold"}]"#)
        .file("a.csv", "\u{feff}Customer\r\nName;Phone\r\nAda Lovelace;5550100;ragged\r\n");
    let run = |source: &str| {
        let input = format!("{{type: pii, anonymize: true, source: {source}}}");
        sandbox
            .flow(&format!("tasks: [{{id: a, inputs: {{x: {input}}}}}]\noutputs: {{x: $.tasks.a.outputs.x}}"))
            .run()
            .lacks("Lovelace")
    };
    run("{file: a.json}").exits(0).prints("gold").lacks("Zo");
    run("{file: a.csv}").exits(0).prints("Name;Phone").lacks("5550100");
    run("{file: a.csv, encoding: base64}").exits(1).says("bytes");
    run("{type: api_call, url: '{{ env.API_URL }}', response: {validate: {type: array}}}").exits(1);
}

fn reasoning_comes_back_from_the_cache(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |_, _| model::text("<thinking>it is odd</thinking>yes"));
    sandbox.flow("tasks: [{id: a, cache: true, prompt: Prime?, outputs: {why: {type: reasoning}}}]\noutputs: {why: $.tasks.a.outputs.why.thinking}");
    for _ in 0..2 {
        assert_eq!(sandbox.run().json(), json!({"why": "it is odd"}));
    }
    assert_eq!(server.requests().len(), 1);
}

//! `cache` and `--cache`

use std::time::Duration;

use crate::support::{
    Sandbox, assert_subset, json,
    model::{self, Reply, text},
};

in_both_modes!(
    the_flag_caches_prompts_by_their_request,
    identical_calls_under_way_are_made_once,
    a_failure_is_not_cached_and_a_waiting_task_takes_over,
    commands_and_functions_are_keyed_by_their_code_and_inputs,
    an_entry_ends_with_its_age_or_its_run,
    an_agents_turns_are_cached_and_its_tools_run_anew,
);

fn the_flag_caches_prompts_by_their_request(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |_, before| text(before));
    sandbox.flow(
        "
        parameters: {topic: {default: owls}}
        tasks:
          - {id: ask, prompt: 'On {{ parameters.topic }}'}
          - {id: fresh, depends_on: ask, cache: false, prompt: Now}
          - {id: act, shell: note act}
        outputs: {ask: $.tasks.ask.outputs.result}
    ",
    );
    let asked = |more: &[&str]| sandbox.wf(&[&["run", "flow.yaml"], more].concat()).json()["ask"].clone();
    assert_eq!([asked(&["--cache"]), asked(&["--cache"])], ["0", "0"]);
    assert_subset(&sandbox.status(), json!({"usage": {"calls": 1}, "tasks": {"ask": {"cached": true}}}));
    assert_eq!(
        [asked(&[]), asked(&["--cache", "-p", "topic=bats"]), asked(&["--cache", "--model", "openai/other"])],
        ["3", "5", "7"]
    );
    assert_eq!([asked(&["--cache=all"]), asked(&["--cache=all"])], ["0", "0"]);
    assert_eq!(sandbox.ledger().len(), 6);
}

fn identical_calls_under_way_are_made_once(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |asked, _| {
        std::thread::sleep(Duration::from_millis(500));
        text(asked)
    });
    sandbox.flow(
        "
        tasks: [{id: each, cache: true, iterator: {over: '[0..39]'}, task: {prompt: 'No. {{ item % 2 }}'}}]
        outputs: {last: '$.tasks.each.outputs.result[39]'}
    ",
    );
    for run in [(); 2].map(|()| sandbox.spawn(&["run", "flow.yaml"])) {
        assert_eq!(run.wait().json(), json!({"last": "No. 1"}));
    }
    assert_eq!(model.requests().len(), 2);
}

fn a_failure_is_not_cached_and_a_waiting_task_takes_over(mut sandbox: Sandbox) {
    let model =
        model::serve(
            &mut sandbox,
            |_, before| if before == 0 { Reply::Error(400, json!({})) } else { text("ok") },
        );
    sandbox.flow("tasks: [{id: a, cache: true, prompt: Hi}, {id: b, cache: true, prompt: Hi}, {id: c, cache: true, prompt: Hi}]").run().exits(1);
    assert_subset(&sandbox.status()["progress"], json!({"completed": 2, "failed": 1}));
    assert_eq!(model.requests().len(), 2);
}

fn commands_and_functions_are_keyed_by_their_code_and_inputs(sandbox: Sandbox) {
    sandbox
        .file("build.sh", "note build; echo one >out.txt")
        .file("data.txt", "a")
        .file("util/numbers.py", "N = 1");
    sandbox
        .file("lib.py", "import os\nfrom util.numbers import N\ndef get(): os.system('note get'); return N")
        .flow(
            "
        tasks:
          - id: build
            cache: true
            inputs: {data: {file: data.txt}}
            shell: 'sh build.sh {{ data | length }}'
            outputs: {out: {type: file, path: out.txt}}
          - {id: get, cache: true, function: 'lib:get'}
        outputs: {n: $.tasks.get.outputs.result}
    ",
        );
    sandbox.run().exits(0);
    std::fs::remove_file(sandbox.project().join("out.txt")).unwrap();
    assert_eq!(sandbox.run().json(), json!({"n": 1}));
    assert_eq!((sandbox.noted(), sandbox.read("out.txt")), ("build get".into(), "one\n".into()));
    sandbox.file("data.txt", "b").run().exits(0);
    assert_eq!(sandbox.noted(), "build build get");
    assert_eq!(
        sandbox
            .file("build.sh", "note build; echo two >out.txt")
            .file("util/numbers.py", "N = 22")
            .run()
            .json(),
        json!({"n": 22})
    );
    assert_eq!(
        (sandbox.noted(), sandbox.read("out.txt")),
        ("build build build get get".into(), "two\n".into())
    );
}

fn an_agents_turns_are_cached_and_its_tools_run_anew(mut sandbox: Sandbox) {
    let model = model::in_turns(
        &mut sandbox,
        vec![("write", json!({"path": "made.txt", "content": "x"})), ("read", json!({"path": "data.txt"}))],
    );
    sandbox.file("data.txt", "one").flow("tasks: [{id: ask, prompt: {template: Go, tools: [read, write]}}]\noutputs: {said: $.tasks.ask.outputs.result}");
    let run = || sandbox.wf(&["run", "flow.yaml", "--cache"]).exits(0);
    run().prints("one");
    std::fs::remove_file(sandbox.project().join("made.txt")).unwrap();
    run().prints("one");
    assert_eq!((model.requests().len(), sandbox.read("made.txt")), (3, "x".into()));
    assert_subset(&sandbox.status()["tasks"]["ask"], json!({"cached": true}));
    sandbox.file("data.txt", "two");
    run().prints("two");
    assert_eq!(model.requests().len(), 4);
}

fn an_entry_ends_with_its_age_or_its_run(sandbox: Sandbox) {
    let run_with = |age: &str| {
        sandbox.flow(&format!("tasks: [{{id: a, cache: {age}, shell: note ran}}]")).run().exits(0);
        sandbox.ledger().len()
    };
    assert_eq!([run_with("1h"), run_with("1h"), run_with("1ms"), run_with("true")], [1, 1, 2, 2]);
    sandbox.wf(&["prune", "--older-than", "0s"]).exits(0);
    assert_eq!(run_with("true"), 3);
}

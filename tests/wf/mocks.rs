//! `wf test`

use crate::support::{
    Sandbox, assert_subset, json,
    model::{self, call, text},
};

in_both_modes!(a_real_run_becomes_a_test);

const FLOW: &str = "
    parameters: {words: array}
    tasks:
      - id: rate
        inputs: {words: {parameter: words}}
        task: {prompt: {template: 'Rate {{ item }}', output_schema: {type: object, required: [score]}}}
      - {id: save, shell: 'echo {{ tasks.rate.outputs.result[1].score }} | tee saved.txt'}
    outputs: {saved: $.tasks.save.outputs.stdout}
";

fn test_of(sandbox: &Sandbox, rest: &str) -> crate::support::Output {
    sandbox
        .file("flow.test.yaml", &format!("workflow: flow.yaml\nparams: {{words: [a, b]}}\n{rest}"))
        .wf(&["test"])
}

#[test]
fn mocked_replies_are_parsed_and_checked_and_nothing_is_left_behind() {
    let mut sandbox = Sandbox::embedded();
    sandbox.env("WF_AMQP_URL", "amqp://127.0.0.1:1").env("WF_REDIS_URL", "redis://127.0.0.1:1").flow(FLOW);
    let mocks =
        "mocks: {'rate[*]': {reply: {score: 1}}, 'rate[1]': {replies: [no idea, 'So: {\"score\": 9}']}}";
    test_of(
        &sandbox,
        &format!("{mocks}\nexpect: {{outputs: {{saved: '9'}}, tasks: {{'rate[1]': {{attempts: 2}}}}}}"),
    )
    .exits(0)
    .prints("ok flow.test.yaml");
    test_of(&sandbox, &format!("{mocks}\nexpect: {{outputs: {{saved: '8', svaed: 1}}}}"))
        .exits(1)
        .prints("outputs.saved: expected \"8\", got \"9\"")
        .prints("did you mean `saved`?");
    test_of(&sandbox, "mocks: {'*': {reply: '{}'}}")
        .exits(1)
        .prints("status: expected \"completed\"")
        .prints("the reply does not fit");
    assert!(!sandbox.project().join("saved.txt").exists() && !sandbox.project().join(".wf").exists());
}

#[test]
fn any_task_takes_a_result_or_an_error() {
    let sandbox = Sandbox::embedded();
    sandbox.flow(&FLOW.replace("id: save,", "id: save, retry: {initial_delay: 1h},"));
    test_of(&sandbox, "mocks: {rate: {result: [{}, {score: 4}]}}\nexpect: {outputs: {saved: '4'}}").exits(0);
    let expected = "expect: {status: failed, tasks: {save: {attempts: 3, error: {code: timeout}}}}";
    test_of(
        &sandbox,
        &format!(
            "mocks: {{'rate[*]': {{result: {{score: 1}}}}, save: {{error: {{code: timeout}}}}}}\n{expected}"
        ),
    )
    .exits(0);
    assert_subset(
        &sandbox.wf(&["test", "flow.test.yaml", "--json"]).json(),
        json!([{"file": "flow.test.yaml", "passed": true}]),
    );
}

#[test]
fn an_unmocked_call_fails_the_test_whatever_it_expects() {
    let mut sandbox = Sandbox::embedded();
    let model = model::serve(&mut sandbox, |_, _| text("paid"));
    sandbox.flow("parameters: {words: array}\ntasks: [{id: ask, on_error: continue, prompt: Hi}]");
    for expect in ["", "expect: {status: failed}"] {
        test_of(&sandbox, expect).exits(1).prints("it would call openai/stand-in");
    }
    assert!(model.requests().is_empty());
}

#[test]
fn a_mistake_in_a_test_is_named_and_runs_nothing() {
    let sandbox = Sandbox::embedded();
    sandbox
        .flow(&FLOW.replace("tee saved.txt", "note ran"))
        .wf(&["test"])
        .exits(2)
        .says("there is no *.test.yaml");
    for (rest, expected) in [
        ("mocks: {'rate[*]': {reply: x}, svae: {result: 1}}", "did you mean `save`?"),
        ("mocks: {rate: {reply: x}}", "did you mean `rate[*]`?"),
        ("mocks: {save: {reply: x}}", "no prompt has the path `save`"),
        ("mocks: {save: {result: 1, error: x}}", "exclude each other"),
        ("expects: {}", "flow.test.yaml:3"),
    ] {
        test_of(&sandbox, rest).exits(2).prints(expected);
    }
    assert_eq!(sandbox.noted(), "");
}

#[test]
fn an_agents_turns_are_mocked_and_its_tools_are_real() {
    let sandbox = Sandbox::embedded();
    sandbox.flow(
        "
        parameters: {words: array}
        tasks:
          - {id: ask, prompt: {template: Hi, tools: [greet]}}
          - {id: greet, inputs: {who: {type: string}}, shell: 'note {{ who }}'}
    ",
    );
    test_of(&sandbox, "mocks: {ask: {replies: [{tool: greet, arguments: {who: ada}}, done]}}\nexpect: {tasks: {ask: {outputs: {result: done}}}}").exits(0);
    test_of(
        &sandbox,
        "mocks: {ask: {replies: [{tool: greet, arguments: {who: bob}}, done]}, greet: {result: hi}}",
    )
    .exits(0);
    assert_eq!(sandbox.noted(), "ada");
}

fn a_real_run_becomes_a_test(mut sandbox: Sandbox) {
    let model = model::script(&mut sandbox, |asked| match (asked.text, asked.results.len()) {
        ("Look", 0) => call("glob", json!({"pattern": "*"})),
        ("Look" | "List", _) => text("no\n007"),
        ("Quote", _) => text("\"true\""),
        (asked, _) => text(json!({"score": asked.len(), "echo": asked})),
    });
    sandbox.file("jobs/flow.yaml", "
        parameters: {words: array, token: {sensitive: true}}
        tasks:
          - {id: rate, inputs: {words: {parameter: words}}, task: {prompt: {template: '{{ item }} {{ parameters.token }}', parser: json}}}
          - {id: look, prompt: {template: Look, agent: researcher}}
          - {id: list, prompt: {template: List, parser: lines}}
          - {id: quote, prompt: {template: Quote, parser: json}}
          - {id: sum, shell: 'note sum; echo {{ tasks.rate.outputs.result[1].score }}'}
        outputs: {all: '[tasks.sum.outputs.stdout, tasks.look.outputs.result, tasks.list.outputs.result, tasks.quote.outputs.result]'}
    ");
    sandbox.wf(&["run", "jobs/flow.yaml", "-p", "words=[\"a\", \"bb\"]", "-p", "token=hunter2"]).exits(0);
    sandbox.wf(&["test", "--from", "last"]).exits(0).says("Created jobs/flow.test.yaml");
    sandbox.wf(&["test", "--from", "last"]).exits(2).says("is there already");
    sandbox.wf(&["test", "--from", "last", "--mock-all", "-o", "all.test.yaml"]).exits(0);
    assert!(!sandbox.read("jobs/flow.test.yaml").contains("hunter2"));
    let calls = model.requests().len();
    sandbox.wf(&["test"]).exits(0).says("2 tests passed");
    assert_eq!((model.requests().len(), sandbox.noted()), (calls, "sum sum".into()));
    sandbox
        .file("jobs/flow.yaml", &sandbox.read("jobs/flow.yaml").replace("result[1]", "result[0]"))
        .wf(&["test", "jobs"])
        .exits(1);
}

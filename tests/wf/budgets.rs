//! Budgets, and what `--dry-run` says that a run may cost.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::{
    Sandbox, assert_subset, json,
    model::{self, Reply, text},
    server::Server,
    wait_until,
};

in_both_modes!(
    many_calls_at_once_never_overspend_and_a_larger_budget_goes_on,
    reservations_wait_for_each_other_and_fail_nothing,
    a_budget_covers_nested_workflows_and_passes_every_policy,
    one_budget_covers_all_rows,
    a_budget_given_late_counts_what_was_spent,
);

/// A call costs $0.05, and reserves $0.10 for `max_tokens: 10`.
fn priced(sandbox: &mut Sandbox, reply: impl Fn(&str, usize) -> Reply + Send + Sync + 'static) -> Server {
    sandbox.file("wf.toml", "[models.'openai/stand-in']\nprice = {input = 0, output = 10000}");
    model::serve(sandbox, reply)
}

fn slowly(_: &str, _: usize) -> Reply {
    std::thread::sleep(Duration::from_millis(100));
    text("ok")
}

fn map(items: usize, max_tokens: usize) -> String {
    format!(
        "tasks: [{{id: each, iterator: {{over: '[1..{items}]'}}, task: {{prompt: {{max_tokens: {max_tokens}, template: 'No. {{{{ item }}}}'}}}}}}]"
    )
}

fn many_calls_at_once_never_overspend_and_a_larger_budget_goes_on(mut sandbox: Sandbox) {
    let model = priced(&mut sandbox, slowly);
    sandbox
        .flow(&map(400, 5))
        .wf(&["run", "flow.yaml", "--budget", "12.52", "--slots", "prompt=200"])
        .exits(1)
        .says("error[budget]")
        .says("--budget USD");
    assert_eq!(model.requests().len(), 250);
    assert_subset(&sandbox.status(), json!({"usage": {"cost_usd": 12.5}, "error": {"code": "budget"}}));
    sandbox.wf(&["resume"]).exits(1).says("$12.50 of $12.52 is spent");
    assert_eq!(model.requests().len(), 250);
    sandbox.wf(&["resume", "--budget", "$20"]).exits(0).says("$20.00");
    assert_eq!(model.requests().len(), 400);
}

fn reservations_wait_for_each_other_and_fail_nothing(mut sandbox: Sandbox) {
    let model = priced(&mut sandbox, slowly);
    sandbox.flow(&format!("budget: {{usd: 2}}\n{}", map(20, 100))).run().exits(0);
    assert_eq!(model.requests().len(), 20);
}

fn a_budget_covers_nested_workflows_and_passes_every_policy(mut sandbox: Sandbox) {
    let model = priced(&mut sandbox, |_, _| text("not JSON"));
    sandbox.file(
        "inner.yaml",
        "
        tasks:
          - id: ask
            prompt: {template: Hi, max_tokens: 10, parser: json}
            retry: {max_attempts: 9, initial_delay: 0}
            on_error: {strategy: fallback, fallback_task: spare}
          - {id: spare, shell: note spare}
    ",
    );
    sandbox.flow("budget: {usd: 0.2}\ntasks: [{id: inner, workflow: inner.yaml, on_error: continue, retry: {max_attempts: 2}}]");
    sandbox.run().exits(1).says("the budget is exhausted");
    assert_eq!((model.requests().len(), sandbox.noted()), (3, String::new()));

    sandbox
        .file("inner.yaml", "budget: {tokens: 50}\ntasks: [{id: ask, prompt: Hi}]")
        .run()
        .exits(1)
        .says("the budget of `inner` is exhausted: 0 of 50 tokens");
    assert_eq!(model.requests().len(), 3);
}

fn one_budget_covers_all_rows(mut sandbox: Sandbox) {
    let model = priced(&mut sandbox, |_, _| text("ok"));
    sandbox.file("rows.csv", &(0..150).fold("n".to_owned(), |rows, n| format!("{rows}\n{n}")));
    sandbox.flow("parameters: {n: string}\ntasks: [{id: ask, prompt: {max_tokens: 5, template: '{{ parameters.n }}'}}]");
    sandbox
        .wf(&["run", "flow.yaml", "--each", "rows.csv", "--budget", "1", "--slots", "prompt=4"])
        .exits(1)
        .says("exhausted");
    assert_eq!(model.requests().len(), 20);
    assert_eq!(sandbox.wf(&["resume", "--budget", "7.5"]).exits(0).says("$7.50").stdout.lines().count(), 150);
    assert_eq!(model.requests().len(), 150);
}

fn a_budget_given_late_counts_what_was_spent(mut sandbox: Sandbox) {
    let model =
        priced(&mut sandbox, |_, before| if before == 4 { Reply::Error(402, json!({})) } else { text("ok") });
    sandbox.flow(&map(10, 5).replace("id: each,", "id: each, concurrency: 1,")).run().exits(1);
    sandbox.wf(&["resume", "--budget", "0.3"]).exits(1).says("$0.30 of $0.30");
    assert_eq!(model.requests().len(), 7);
}

#[test]
fn a_call_whose_process_was_killed_still_counts() {
    let mut sandbox = Sandbox::embedded();
    let model = priced(&mut sandbox, |_, _| {
        std::thread::sleep(crate::support::PATIENCE);
        text("late")
    });
    let run = sandbox.flow(&map(1, 10)).spawn(&["run", "flow.yaml", "--budget", "0.15"]);
    wait_until("the call is made", || model.requests().len() == 1);
    run.signal(Signal::KILL);
    run.wait();
    sandbox.wf(&["resume"]).exits(1).says("$0.10 of $0.15 is spent");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn dollars_need_a_price_before_anything_runs() {
    let sandbox = Sandbox::embedded();
    let tasks = "tasks: [{id: a, shell: note ran}, {id: b, prompt: {model: openai/x, template: Hi}}]";
    sandbox
        .flow(&format!("budget: {{usd: 1}}\n{tasks}"))
        .wf(&["validate", "flow.yaml"])
        .exits(2)
        .says("openai/x has no price")
        .says("[models.\"openai/x\"]");
    sandbox
        .flow(tasks)
        .wf(&["run", "flow.yaml", "--budget", "1"])
        .exits(2)
        .says("flow.yaml:1: openai/x has no price");
    sandbox.wf(&["run", "flow.yaml", "--budget", "NaN"]).exits(2).says("US dollars");
    assert_eq!(sandbox.noted(), "");
}

#[test]
fn a_dry_run_lists_the_calls_that_the_plan_fixes() {
    let mut sandbox = Sandbox::embedded();
    let model = priced(&mut sandbox, |_, _| text("ok"));
    let fixed = "
        parameters: {all: array}
        tasks:
          - {id: each, inputs: {all: {parameter: all}}, task: {prompt: {max_tokens: 10, template: '{{ item }}'}}}
    ";
    let dry_run = ["run", "flow.yaml", "--dry-run", "-p", "all=[1, 2, 3]"];
    sandbox.flow(fixed).wf(&dry_run).exits(0).prints("each[*]").prints("At most $0.30 in all");
    sandbox.flow(&format!("{fixed}      - {{id: sum, prompt: {{max_tokens: 20, template: '{{{{ tasks.each.outputs.result }}}}'}}}}
          - {{id: more, inputs: {{all: {{task: each}}}}, task: {{prompt: '{{{{ item }}}}'}}}}
          - {{id: again, max_iterations: 4, task: {{prompt: {{max_tokens: 1, template: Hi}}}}}}"));
    assert_subset(
        &sandbox.wf(&[&dry_run[..], &["--json"]].concat()).json(),
        json!({"largest_cost_usd": null, "model_calls": [
            {"task": "each[*]", "model": "openai/stand-in", "calls": 3, "output_tokens": 30, "cost_usd": 0.3},
            {"task": "sum", "calls": 1, "input_tokens": null, "output_tokens": 20, "cost_usd": null},
            {"task": "more[*]", "calls": null},
            {"task": "again[*]", "calls": 4, "cost_usd": 0.04},
        ]}),
    );
    assert!(model.requests().is_empty());
}

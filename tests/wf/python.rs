//! Python functions.

use std::collections::HashSet;

use rustix::process::Signal;

use crate::support::{Sandbox, assert_subset, json};

in_both_modes!(
    calls_that_share_a_large_argument_never_see_each_other_s_changes,
    functions_take_keywords_and_return_json,
    an_exception_comes_with_its_traceback,
    a_function_that_cannot_be_called_is_reported_before_anything_runs,
    processes_stay_warm,
    blocking_and_async_calls_run_side_by_side,
    a_process_takes_more_async_calls_once_a_slow_first_one_lets_go,
    a_crash_or_hang_fails_no_other_call,
    an_async_crash_or_hang_fails_no_other_call,
    the_children_of_an_async_call_end_with_it_while_others_go_on,
    each_call_has_its_own_log_and_key,
    a_cancel_ends_what_a_function_started,
);

const HELPERS: &str = r#"
import asyncio, os, subprocess, sys, time

SCRATCH = os.environ["SCRATCH"]

def note(word):
    with open(SCRATCH + "/ledger", "a") as ledger:
        ledger.write(f"{word}\n")

def noted():
    return open(SCRATCH + "/ledger").read().split()
"#;

fn library<'a>(sandbox: &'a Sandbox, functions: &str) -> &'a Sandbox {
    sandbox
        .bytes("helpers.py", HELPERS.as_bytes())
        .file("lib.py", &format!("\n        from helpers import *{functions}"))
}

fn map_over(items: &str, function: &str, more: &str) -> String {
    format!(
        "tasks: [{{id: each, iterator: {{over: '{items}'}}, task: {{function: 'lib:{function}', inputs: {{n: '{{{{ item }}}}'}}, {more}}}}}]\n\
         outputs: {{all: $.tasks.each.outputs.result, errors: $.tasks.each.outputs.errors.error.code}}"
    )
}

fn functions_take_keywords_and_return_json(sandbox: Sandbox) {
    sandbox
        .file("json.py", "raise SystemExit('the standard module is meant')")
        .file("pkg/text.py", "def large(): return 'é' * 3_000_000");
    library(&sandbox, r#"
        import dataclasses, datetime, functools

        @dataclasses.dataclass
        class Stamp:
            day: datetime.date

        def plain(text, *, times, end="!"):
            return {"text": text * times + end, "stamp": Stamp(datetime.date(2020, 1, 2)), "pair": (1, None)}

        async def later(text):
            await asyncio.sleep(0)
            return len(text)

        def logged(function):
            return functools.wraps(function)(lambda **keywords: function(**keywords))

        wrapped = logged(later)

        def own_loop():
            return asyncio.run(later("abc"))
    "#).flow(r#"
        tasks:
          - {id: plain, executor: {function: {module: lib, name: plain, args: {times: 2}}}, inputs: {text: ab}}
          - {id: large, function: "pkg.text:large"}
          - {id: later, function: "lib:later", inputs: {text: {task: large}}}
          - {id: wrapped, depends_on: later, function: "lib:wrapped", inputs: {text: a}}
          - {id: own, depends_on: wrapped, function: "lib:own_loop"}
        outputs:
          plain: $.tasks.plain.outputs.result
          lengths: "[$.tasks.later.outputs.result, $.tasks.wrapped.outputs.result, $.tasks.own.outputs.result]"
    "#);
    let plain = json!({"text": "abab!", "stamp": {"day": "2020-01-02"}, "pair": [1, null]});
    assert_eq!(sandbox.run().json(), json!({"plain": plain, "lengths": [3_000_000, 1, 3]}));
}

fn an_exception_comes_with_its_traceback(sandbox: Sandbox) {
    library(
        &sandbox,
        r#"
        def inner(row):
            return row["price"]

        def outer():
            print("looking")
            return inner({})

        def not_json():
            return {1, 2}

        def not_finite():
            return float("nan")

        def leaves():
            sys.exit(3)
    "#,
    )
    .flow(
        r#"
        tasks:
          - {id: a, function: "lib:outer"}
          - {id: b, depends_on: {task: a, type: optional}, function: "lib:not_json"}
          - {id: c, depends_on: {task: b, type: optional}, function: "lib:not_finite"}
          - {id: d, depends_on: {task: c, type: optional}, function: "lib:leaves"}
    "#,
    );
    sandbox
        .run()
        .exits(1)
        .says("task `a` failed: KeyError: 'price'")
        .says("| looking")
        .says("line 3, in inner")
        .says("a set is not JSON")
        .lacks("<string>");
    let tasks = &sandbox.status()["tasks"];
    assert!(tasks["a"]["error"]["details"]["traceback"].as_str().unwrap().contains("in outer"));
    assert_subset(
        tasks,
        json!({"c": {"error": {"code": "validation"}}, "d": {"error": {"message": "SystemExit: 3"}}}),
    );
}

fn a_function_that_cannot_be_called_is_reported_before_anything_runs(sandbox: Sandbox) {
    sandbox.file("needy.py", "import no_such_package").file("lib.py", "def tally(rows, top=3): pass").flow(
        r#"
        tasks:
          - {id: paid, shell: note ran}
          - {id: a, depends_on: paid, function: "needy:go"}
          - {id: b, depends_on: paid, function: "lib:taly"}
          - {id: c, depends_on: paid, function: "lib:tally", inputs: {row: 1}}
          - {id: d, depends_on: paid, function: "lib:tally", inputs: {top: 1}}
    "#,
    );
    let output = sandbox
        .run()
        .exits(2)
        .says("flow.yaml:3: cannot import `needy`")
        .says("No module named 'no_such_package'");
    output
        .says("did you mean `tally`?")
        .says("flow.yaml:5: `lib:tally` has no argument `row`")
        .says("flow.yaml:6: `lib:tally` needs the argument `rows`");
    assert_eq!(sandbox.noted(), "");
}

fn processes_stay_warm(sandbox: Sandbox) {
    library(
        &sandbox,
        r#"
        note("import")

        def pid(n):
            return os.getpid()
    "#,
    )
    .flow(&map_over("[1..200]", "pid", "").replace("iterator", "concurrency: 1, iterator"))
    .run()
    .exits(0);
    assert!(sandbox.ledger().len() < 20, "{}", sandbox.noted());
}

fn blocking_and_async_calls_run_side_by_side(sandbox: Sandbox) {
    library(
        &sandbox,
        r#"
        def meet(n):
            note("sync")
            while noted().count("sync") < 6:
                time.sleep(0.01)
            return n

        async def gather(n):
            note("async")
            while noted().count("async") < 40:
                await asyncio.sleep(0.01)
            return n
    "#,
    );
    assert_eq!(sandbox.flow(&map_over("[1..6]", "meet", "")).run().json()["all"], json!([1, 2, 3, 4, 5, 6]));
    assert_eq!(
        sandbox.flow(&map_over("[1..40]", "gather", "")).run().json()["all"],
        json!((1..=40).collect::<Vec<_>>())
    );
}

/// As when a function imports its client on first use.
fn a_process_takes_more_async_calls_once_a_slow_first_one_lets_go(sandbox: Sandbox) {
    library(
        &sandbox,
        r#"
        import functools

        @functools.cache
        def client():
            while time.process_time() < 0.2:
                pass

        async def gather(n):
            client()
            note("async")
            while len(noted()) < 40:
                await asyncio.sleep(0.01)
            return os.getpid()
    "#,
    );
    let output = sandbox.flow(&map_over("[1..40]", "gather", "")).run().json();
    let processes: HashSet<_> = output["all"].as_array().unwrap().iter().map(|pid| pid.as_u64()).collect();
    assert!(processes.len() < 40, "each call had a process of its own");
}

/// The calls are quick, so they are sent ahead in batches, behind the ones that go wrong.
fn a_crash_or_hang_fails_no_other_call(sandbox: Sandbox) {
    library(
        &sandbox,
        r#"
        def work(n):
            note(n)
            if n == 100:
                os._exit(7)
            if n == 150:
                os.kill(os.getpid(), 11)
            if n == 200:
                child = subprocess.Popen(["sleep", "300"], start_new_session=True)
                open(SCRATCH + "/pids", "w").write(f"{os.getpid()} {child.pid}")
                child.wait()
            return n
    "#,
    )
    .flow(&map_over("[1..300]", "work", "timeout: 5s, on_error: continue"));
    let expected: Vec<Option<u32>> =
        (1..=300).map(|n| Some(n).filter(|n| ![100, 150, 200].contains(n))).collect();
    assert_eq!(sandbox.run().json(), json!({"all": expected, "errors": ["crashed", "crashed", "timeout"]}));
    assert_eq!(sandbox.ledger().len(), 300, "some call ran twice");
    sandbox.wait_for_deaths(2);
    sandbox.wf(&["logs", "last", "each[149]"]).prints("Segmentation fault").prints("in work");
}

fn an_async_crash_or_hang_fails_no_other_call(sandbox: Sandbox) {
    library(
        &sandbox,
        r#"
        async def work(n):
            await asyncio.sleep(0.3 if isinstance(n, str) else 0.6)
            if n == "crash":
                os._exit(1)
            if n == "block":
                time.sleep(300)
            if n == "wait":
                await asyncio.sleep(300)
            return n
    "#,
    );
    for (culprit, code) in [("crash", "crashed"), ("block", "timeout"), ("wait", "timeout")] {
        sandbox.flow(&map_over(
            &format!("[1, 2, \"{culprit}\", 3]"),
            "work",
            "timeout: 4s, on_error: continue",
        ));
        assert_eq!(sandbox.run().json(), json!({"all": [1, 2, null, 3], "errors": [code]}), "{culprit}");
    }
}

fn the_children_of_an_async_call_end_with_it_while_others_go_on(sandbox: Sandbox) {
    library(
        &sandbox,
        r#"
        async def work(n):
            child = await asyncio.create_subprocess_shell(f"test {n} = 2 || echo $$ >$SCRATCH/pids; touch $SCRATCH/{n}; gate go")
            await child.wait()
    "#,
    );
    sandbox.flow(
        r#"
        tasks:
          - {id: race, branches: [loser, winner], join: {strategy: any}}
          - {id: loser, function: "lib:work", inputs: {n: 1}}
          - {id: other, function: "lib:work", inputs: {n: 2}}
          - {id: winner, shell: gate 1; gate 2; note won}
    "#,
    );
    let running = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("won");
    sandbox.wait_for_deaths(1);
    sandbox.open_gate("go");
    running.wait().exits(0);
}

fn each_call_has_its_own_log_and_key(sandbox: Sandbox) {
    library(&sandbox, r#"
        def plain(key):
            print("python", end=" ")
            os.system('echo "child $WF_IDEMPOTENCY_KEY"')
            return os.environ["WF_IDEMPOTENCY_KEY"] == key

        async def chatty(n, key):
            print("before", n)
            await asyncio.sleep(0.1)
            print("after", n, file=sys.stderr)
            return os.getenv("WF_IDEMPOTENCY_KEY") == key
    "#).flow(r#"
        tasks:
          - {id: plain, function: "lib:plain", inputs: {key: "{{ current.idempotency_key }}"}}
          - {id: each, inputs: {all: [0, 1, 2]}, task: {function: "lib:chatty", inputs: {n: "{{ item }}", key: "{{ current.idempotency_key }}"}}}
        outputs: {plain: $.tasks.plain.outputs.result, each: $.tasks.each.outputs.result}
    "#);
    assert_eq!(sandbox.run().json(), json!({"plain": true, "each": [true, true, true]}));
    assert_eq!(sandbox.wf(&["logs", "last", "each[1]"]).stdout, "before 1\nafter 1\n");
    assert_eq!(
        sandbox.wf(&["logs", "last", "plain"]).prints("python child ").stdout.len(),
        "python child \n".len() + 32
    );
}

const STARTS_A_CHILD: &str = r#"
        def start():
            child = subprocess.Popen(["sleep", "300"], start_new_session=True)
            open(SCRATCH + "/pids", "w").write(f"{os.getpid()} {child.pid}")
            note("started")
            child.wait()
"#;

fn a_cancel_ends_what_a_function_started(sandbox: Sandbox) {
    let run = library(&sandbox, STARTS_A_CHILD)
        .flow("tasks: [{id: a, function: 'lib:start'}]")
        .spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("started");
    sandbox.wf(&["cancel", "last"]).exits(0);
    run.wait().exits(1);
    sandbox.wait_for_deaths(2);
}

#[test]
fn the_death_of_wf_ends_what_a_function_started() {
    let sandbox = Sandbox::embedded();
    let run = library(&sandbox, STARTS_A_CHILD)
        .flow("tasks: [{id: a, function: 'lib:start'}]")
        .spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("started");
    run.signal(Signal::KILL);
    sandbox.wait_for_deaths(2);
}

#[test]
fn a_missing_interpreter_is_named() {
    let mut sandbox = Sandbox::embedded();
    sandbox.env("WF_PYTHON", "no-such-python").flow("tasks: [{id: a, function: 'lib:f'}]");
    sandbox.run().exits(2).says("cannot start no-such-python").says("WF_PYTHON");
}

#[test]
fn a_module_s_open_files_are_flushed_before_wf_exits() {
    let sandbox = Sandbox::embedded();
    sandbox
        .file("lib.py", "out = open('out.txt', 'w')\ndef write(): out.write('kept')")
        .flow("tasks: [{id: a, function: 'lib:write'}]")
        .run()
        .exits(0);
    assert_eq!(std::fs::read_to_string(sandbox.project().join("out.txt")).unwrap(), "kept");
}

fn calls_that_share_a_large_argument_never_see_each_other_s_changes(mut sandbox: Sandbox) {
    let temporary = sandbox.scratch("tmp");
    std::fs::create_dir(&temporary).unwrap();
    sandbox.env("TMPDIR", temporary.to_str().unwrap()).file(
        "steps.py",
        r#"
        def make(): return {"rows": [{"n": n, "big": 2**63 - 1} for n in range(9000)], "text": "é\r\n" * 100_000}
        def use(rows, text, at):
            seen = [len(rows), rows[0]["n"], rows[1]["big"], text == "é\r\n" * 100_000, at]
            rows[0]["n"] = "changed"
            rows.pop()
            return seen
    "#,
    );
    sandbox.flow(
        r#"
        tasks:
          - {id: make, function: "steps:make"}
          - id: each
            iterator: {over: "[0..7]"}
            task: {function: "steps:use", inputs: {rows: {task: make, output: rows}, text: {task: make, output: text}, at: "{{ item }}"}}
        outputs: {seen: $.tasks.each.outputs.result}
    "#,
    );
    let expected: Vec<_> = (0..8).map(|at| json!([9000, 0, i64::MAX, true, at])).collect();
    assert_eq!(sandbox.run().json(), json!({"seen": expected}));
    assert!(sandbox.is_cluster() || temporary.read_dir().unwrap().next().is_none());
}

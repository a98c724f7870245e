//! Outputs of `type: file`, and runs that work on a copy of the project.

use std::{os::unix::fs::PermissionsExt, path::PathBuf};

use crate::support::{Sandbox, assert_subset, json, wait_until};

in_both_modes!(
    a_value_is_written_in_the_format_of_its_extension,
    a_file_that_the_run_did_not_write_is_never_overwritten_unasked,
    a_path_stays_inside_the_project,
    a_resume_drops_the_files_of_discarded_tasks_and_takes_in_edits,
    a_missing_file_fails_its_task_unless_it_is_optional,
);

fn a_value_is_written_in_the_format_of_its_extension(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: save
            inputs: {rows: [{name: "Zoë, Jr.", n: -1}, {name: "=1+1", n: 2}], word: deep}
            outputs:
              - {name: csv, type: file, source: $.rows, path: "out/{{ word }}/rows.csv"}
              - {name: jsonl, type: file, source: $.rows, path: out/rows.jsonl, mode: "0600"}
              - {name: text, type: file, source: $.word, path: out/word.txt, checksum: true}
          - {id: read, shell: "cat {{ tasks.save.outputs.text.path }}"}
        outputs: {text: $.tasks.read.outputs.stdout, about: $.tasks.save.outputs.text}
    "#,
    );
    let about = json!({"path": "out/word.txt", "size": 4, "checksum": wf_proto::Hash::of(b"deep").as_str()});
    assert_eq!(sandbox.run().json(), json!({"text": "deep", "about": about}));
    assert_eq!(sandbox.read("out/deep/rows.csv"), "name,n\n\"Zoë, Jr.\",-1\n'=1+1,2\n");
    assert_eq!(
        sandbox.read("out/rows.jsonl"),
        "{\"name\":\"Zoë, Jr.\",\"n\":-1}\n{\"name\":\"=1+1\",\"n\":2}\n"
    );
    assert_eq!(
        sandbox.project().join("out/rows.jsonl").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

fn a_file_that_the_run_did_not_write_is_never_overwritten_unasked(sandbox: Sandbox) {
    let flow = "tasks: [{id: a, shell: 'note a; wc -l <$SCRATCH/ledger', outputs: [{name: n, type: file, source: $.stdout, path: n.txt}]}]";
    sandbox.flow(flow).run().exits(0);
    sandbox.wf(&["resume", "last", "--from-task", "a"]).exits(0);
    assert_eq!(sandbox.read("n.txt"), "2");
    sandbox.run().exits(1).says("overwrite: true");
    assert_eq!((&*sandbox.read("n.txt"), &*sandbox.noted()), ("2", "a a"));
    sandbox.flow(&flow.replace("n.txt", "n.txt, overwrite: true")).run().exits(0);
    assert_eq!(sandbox.read("n.txt"), "3");
}

fn a_path_stays_inside_the_project(sandbox: Sandbox) {
    let flow = "parameters: {to: string}\ntasks: [{id: a, shell: note a, outputs: [{name: f, type: file, source: $.stdout, path: 'out/{{ parameters.to }}'}]}]";
    let run = |to| sandbox.wf(&["run", "flow.yaml", "--param", &format!("to={to}")]).exits(1);
    sandbox.flow(flow);
    run("../beside").says("out of its folder");
    sandbox.flow(&flow.replace(".to }}", ".to | raw }}"));
    for to in ["../../escaped", "../.git/hooks/pre-commit"] {
        run(to).says("inside the project");
    }
    sandbox.flow("parameters: {to: string}\ntasks: [{id: a, shell: note a, inputs: {x: {file: 'in/{{ parameters.to }}'}}}]");
    run("../flow.yaml").says("out of its folder");
    assert_eq!(sandbox.noted(), "");
}

fn a_missing_file_fails_its_task_unless_it_is_optional(sandbox: Sandbox) {
    let flow = "tasks: [{id: a, shell: 'true', outputs: [{name: f, type: file, path: none.txt}]}]";
    sandbox.flow(flow).run().exits(1).says("left no file `none.txt`");
    sandbox.flow(&flow.replace("none.txt", "none.txt, optional: true")).run().exits(0);
}

const BUILD_AND_USE: &str = r#"
    tasks:
      - id: build
        shell: printf '#!/bin/sh\necho built\n' >tool; chmod +x tool; echo litter >litter; echo changed >kept.txt
        outputs: [{name: tool, type: file, path: tool}]
      - {id: use, pool: other, depends_on: build, shell: "test ! -e .env; note use; gate go; ./tool"}
    outputs: {text: $.tasks.use.outputs.stdout}
"#;

fn assert_only_the_tool_came_back(sandbox: &Sandbox) {
    assert_eq!((&*sandbox.read("tool"), &*sandbox.read("kept.txt")), ("#!/bin/sh\necho built\n", "kept"));
    assert!(!sandbox.project().join("litter").exists());
}

#[test]
fn a_file_reaches_another_worker_and_comes_back_with_wait() {
    let sandbox = Sandbox::empty_cluster();
    let _nodes = [&["scheduler"][..], &["worker"], &["worker", "--pool", "other"]]
        .map(|arguments| sandbox.start_node(arguments));
    sandbox
        .file("kept.txt", "kept")
        .file(".env", "A=1")
        .flow(BUILD_AND_USE)
        .wf(&["run", "flow.yaml", "--detach"])
        .exits(0);
    sandbox.wait_for_note("use");
    sandbox.file("tool", "edited meanwhile").open_gate("go");
    sandbox.wf(&["wait", "last"]).exits(1).says("left as it is").prints("built");
    assert_eq!(sandbox.read("tool"), "edited meanwhile");
    std::fs::remove_file(sandbox.project().join("tool")).unwrap();
    assert_eq!(sandbox.wf(&["wait", "last"]).json(), json!({"text": "built"}));
    assert_only_the_tool_came_back(&sandbox);

    let copies = || {
        std::process::Command::new("find")
            .arg(sandbox.home())
            .args(["-name", "tool"])
            .output()
            .unwrap()
            .stdout
    };
    crate::support::wait_until("the workers have removed the run's copies", || copies().is_empty());
}

#[test]
fn an_isolated_run_works_as_a_cluster_does_also_after_a_kill() {
    let sandbox = Sandbox::embedded();
    let owner = sandbox.file("kept.txt", "kept").file(".env", "A=1").flow(BUILD_AND_USE).spawn(&[
        "run",
        "flow.yaml",
        "--isolated",
    ]);
    sandbox.wait_for_note("use");
    drop(owner);
    sandbox.open_gate("go");
    assert_eq!(sandbox.wf(&["resume", "last"]).json(), json!({"text": "built"}));
    assert_only_the_tool_came_back(&sandbox);
    assert_subset(&sandbox.status(), json!({"tasks": {"build": {"attempts": 1}}}));
}

fn a_resume_drops_the_files_of_discarded_tasks_and_takes_in_edits(sandbox: Sandbox) {
    sandbox.file(".wfignore", "out").flow(
        r#"
        parameters: {n: integer}
        tasks:
          - id: each
            iterator: {over: "[1..parameters.n]"}
            task: {shell: "echo {{ item }}", outputs: [{name: f, type: file, source: $.stdout, path: "out/{{ item }}"}]}
          - {id: all, depends_on: each, shell: "cat out/*; : {{ parameters.n }}"}
        outputs: {all: $.tasks.all.outputs.stdout}
    "#,
    );
    assert_eq!(
        sandbox.wf(&["run", "flow.yaml", "--isolated", "--param", "n=3"]).json(),
        json!({"all": "123"})
    );
    std::fs::remove_dir_all(sandbox.project().join("out")).unwrap();
    assert_eq!(sandbox.wf(&["resume", "last", "--changed", "--param", "n=2"]).json(), json!({"all": "12"}));
    assert!(sandbox.read("out/2") == "2" && !sandbox.project().join("out/3").exists());

    // File times are coarse.
    std::thread::sleep(std::time::Duration::from_millis(50));
    sandbox.file("out/2", "mended");
    assert_eq!(
        sandbox.wf(&["resume", "last", "--reload", "--from-task", "all"]).json(),
        json!({"all": "1mended"})
    );
}

#[test]
fn what_comes_back_replaces_no_edit_no_secret_and_nothing_of_another_project() {
    let mut sandbox = Sandbox::cluster();
    sandbox
        .env("OPENAI_API_KEY", "sk-0123456789abcdef")
        .file("doc.txt", "first")
        .file(".env", "precious")
        .file("log.txt", "")
        .flow(
            r#"
        parameters: {file: string, text: {type: string, default: new}}
        tasks:
          - id: a
            shell: "note a; gate go; eval echo {{ parameters.text }} >>{{ parameters.file }}"
            outputs: [{name: f, type: file, path: "{{ parameters.file }}"}]
    "#,
        );
    let client = sandbox.spawn(&["run", "flow.yaml", "--param", "file=doc.txt"]);
    sandbox.wait_for_note("a");
    sandbox.file("doc.txt", "edited").open_gate("go");
    client.wait().exits(1).says("since this run was submitted");
    sandbox.wf(&["run", "flow.yaml", "--param", "file=.env"]).exits(1).says("left as it is");
    assert_eq!((&*sandbox.read("doc.txt"), &*sandbox.read(".env")), ("edited", "precious"));
    sandbox
        .wf(&["run", "flow.yaml", "--param", "file=key", "--param", "text=$OPENAI_API_KEY"])
        .exits(1)
        .says("never leave it");

    sandbox
        .file("other.txt", "older")
        .file(".wfignore", "other.txt")
        .wf(&["run", "flow.yaml", "--param", "file=other.txt", "--detach"])
        .exits(0);
    std::fs::remove_file(sandbox.project().join("flow.yaml")).unwrap();
    sandbox.wf(&["wait", "last"]).exits(1).says("another project");
    assert_eq!(sandbox.read("other.txt"), "older");
}

#[test]
fn the_copy_that_runs_share_for_imports_is_read_only() {
    let sandbox = Sandbox::embedded();
    sandbox.file("steps.py", "import os\ndef modes(): return [os.stat(p).st_mode & 0o200 for p in (__file__, os.path.dirname(__file__), 'steps.py')]");
    sandbox.flow("tasks: [{id: a, function: 'steps:modes'}]\noutputs: {modes: $.tasks.a.outputs.result}");
    assert_eq!(sandbox.wf(&["run", "flow.yaml", "--isolated"]).json(), json!({"modes": [0, 0, 0o200]}));
}

#[test]
fn a_copy_passes_to_another_run_only_if_nothing_has_changed_it() {
    let sandbox = Sandbox::empty_cluster();
    let _nodes = crate::faults::start_both(&sandbox);
    sandbox.file("deep/data", "a").flow(
        r#"
        parameters: {harm: string}
        tasks: [{id: a, shell: "note $PWD; ls -R; stat -c %a deep/data; cat deep/data; eval {{ parameters.harm }}"}]
        outputs: {seen: $.tasks.a.outputs.stdout}
    "#,
    );
    let harms = [
        "true",
        "true",
        "printf b >deep/data",
        "touch deep/new",
        "rm deep/data",
        "chmod +x deep/data",
        "mkdir x; rmdir x",
        "true",
    ];
    let seen = harms.map(|harm| sandbox.wf(&["run", "flow.yaml", "--param", &format!("harm={harm}")]).json());
    assert!(seen.iter().all(|later| *later == seen[0]), "{seen:?}");
    assert!(sandbox.ledger().windows(2).any(|pair| pair[0] == pair[1]));
}

#[test]
fn a_worker_keeps_only_eight_idle_snapshots() {
    let sandbox = Sandbox::empty_cluster();
    let _nodes = crate::faults::start_both(&sandbox);
    sandbox.file("steps.py", "def place(): return __file__");
    sandbox.flow("tasks: [{id: a, function: 'steps:place'}]\noutputs: {place: $.tasks.a.outputs.result}");
    let run = |version: usize| sandbox.file("version", &version.to_string()).run().json();
    let places: Vec<_> =
        (0..11).map(|version| PathBuf::from(run(version)["place"].as_str().unwrap())).collect();
    let kept = || places.iter().filter(|place| place.exists()).count();
    wait_until("the surplus is gone", || kept() <= 8);
    assert_eq!(kept(), 8);
}

mod settled_before_the_task_runs {
    use crate::support::Sandbox;

    in_both_modes!(two_items_cannot_write_one_file, a_tasks_own_file_gets_its_folder_and_heeds_overwrite);

    fn two_items_cannot_write_one_file(sandbox: Sandbox) {
        sandbox.flow(
            r#"
            parameters: {names: array}
            tasks:
              - id: each
                iterator: {over: parameters.names}
                task: {shell: "note made; test ! -e $SCRATCH/broken", outputs: {it: {type: file, source: $, path: "{{ item | slug }}.json"}}}
        "#,
        );
        sandbox
            .wf(&["run", "flow.yaml", "-p", r#"names=["A b", "a B"]"#])
            .exits(1)
            .says("is also the file of `each[");
        assert_eq!(sandbox.noted(), "made");
        sandbox.open_gate("broken");
        sandbox.wf(&["resume", "--changed", "-p", r#"names=["x", "y"]"#]).exits(1);
        std::fs::remove_file(sandbox.scratch("broken")).unwrap();
        for names in [r#"names=["z", "x", "y"]"#, r#"names=["y", "x"]"#] {
            sandbox.wf(&["resume", "--changed", "-p", names]).exits(0);
        }
    }

    fn a_tasks_own_file_gets_its_folder_and_heeds_overwrite(sandbox: Sandbox) {
        sandbox.flow("tasks: [{id: a, shell: note ran; echo hi >out/x, outputs: {it: {type: file, path: out/x, overwrite: false}}}]");
        sandbox.run().exits(0);
        sandbox.run().exits(1).says("this run has not written it");
        assert_eq!(sandbox.noted(), "ran");
    }

    #[test]
    fn a_table_for_programs_keeps_its_cells() {
        let sandbox = Sandbox::embedded();
        let output = "{type: file, source: $.rows, path: o.csv, escape_formulas: false}";
        sandbox.flow(&format!(
            "tasks: [{{id: a, inputs: {{rows: [{{phone: '+49 30 1'}}]}}, outputs: {{it: {output}}}}}]"
        ));
        sandbox.run().exits(0);
        assert_eq!(sandbox.read("o.csv"), "phone\n+49 30 1\n");
    }
}

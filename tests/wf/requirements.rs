//! `[python] requirements`

use crate::support::{Sandbox, json};

in_both_modes!(one_environment_is_built_for_each_file_and_reused);

/// A wheel is a zip file of a module and its metadata.
const MAKE_WHEEL: &str = r#"
import zipfile
with zipfile.ZipFile("greeting-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("greeting.py", "TEXT = 'from the wheel'")
    wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
    wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("greeting-1.0.dist-info/RECORD", "")
"#;

fn one_environment_is_built_for_each_file_and_reused(sandbox: Sandbox) {
    sandbox
        .spawn_in(&sandbox.project(), "sh", &["-c", "\"$WF_PYTHON\" -c \"$0\"", MAKE_WHEEL])
        .wait()
        .exits(0);
    sandbox.file("steps.py", "import greeting\ndef greet(): return greeting.TEXT\n").flow(
        r#"
        tasks:
          - {id: call, function: "steps:greet"}
          - {id: script, shell: "python -c 'import greeting; print(greeting.TEXT)'"}
        outputs: {call: $.tasks.call.outputs.result, script: $.tasks.script.outputs.stdout}
    "#,
    );
    sandbox.run().exits(2).says("No module named 'greeting'");
    sandbox
        .file("wf.toml", "[python]\nrequirements = \"requirements.txt\"")
        .run()
        .exits(2)
        .says("requirements.txt");

    sandbox.file("requirements.txt", "--no-index\n./greeting-1.0-py3-none-any.whl\n");
    let marks = || {
        let environments = sandbox.home().join(".cache/wf/python").read_dir().unwrap().flatten();
        environments
            .filter_map(|folder| folder.path().join("wf-ready").metadata().ok()?.modified().ok())
            .collect::<Vec<_>>()
    };
    let earlier: Vec<_> =
        (0..10).map(|number| sandbox.home().join(format!(".cache/wf/python/{number}"))).collect();
    for folder in &earlier {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.with_extension("used"), "").unwrap();
    }
    assert_eq!(sandbox.run().json(), json!({"call": "from the wheel", "script": "from the wheel"}));
    assert_eq!(
        earlier.iter().filter(|folder| folder.exists()).count(),
        7,
        "eight are kept, with the new one"
    );
    let built = marks();
    sandbox.file("unrelated.txt", "another snapshot").run().exits(0);
    assert_eq!((built.len(), marks()), (1, built));

    sandbox.file("requirements.txt", "--no-index\n-e ./lib\n").run().exits(2).says("requirements.txt:2");
    sandbox
        .file("requirements.txt", "--no-index\nno-such-package\n")
        .run()
        .exits(2)
        .says("cannot install requirements.txt")
        .says("no-such-package");
}

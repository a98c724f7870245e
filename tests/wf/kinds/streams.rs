//! `stream` outputs and their `on_chunk`.

use crate::support::{Sandbox, json, model};

in_both_modes!(
    a_generator_is_held_while_its_buffer_is_full,
    a_command_is_handled_while_it_runs,
    a_failed_chunk_fails_the_stream_and_a_resume_goes_on_from_it,
    a_models_lines_are_chunks,
);

fn a_generator_is_held_while_its_buffer_is_full(sandbox: Sandbox) {
    let generator = "import os\ndef count():\n    for n in range(12):\n        os.system(f'note made-{n}')\n        yield n\n";
    sandbox.file("numbers_.py", generator).flow(
        r#"
        tasks:
          - {id: a, function: "numbers_:count", outputs: {all: {type: stream, on_chunk: eat, buffer_size: 2}}}
          - {id: eat, shell: "sleep 0.05; note ate-{{ chunk }}"}
        outputs: {count: $count(tasks.a.outputs.all)}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"count": 12}));
    let ledger = sandbox.ledger();
    let place = |word: String| ledger.iter().position(|line| *line == word).unwrap();
    for n in 0..8 {
        assert!(place(format!("ate-{n}")) < place(format!("ate-{}", n + 1)), "{ledger:?}");
        assert!(place(format!("ate-{n}")) < place(format!("made-{}", n + 4)), "{ledger:?}");
    }
}

fn a_command_is_handled_while_it_runs(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: a, shell: echo one; gate one; printf two, outputs: {lines: {type: stream, on_chunk: open}}}
          - {id: open, shell: "touch $SCRATCH/{{ chunk }}; note {{ chunk_index }}-{{ chunk }}"}
        outputs: {lines: $.tasks.a.outputs.lines}
    "#,
    );
    assert_eq!(
        (sandbox.run().json(), sandbox.noted()),
        (json!({"lines": ["one", "two"]}), "0-one 1-two".into())
    );
}

fn a_failed_chunk_fails_the_stream_and_a_resume_goes_on_from_it(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: a, shell: seq 3, outputs: {lines: {type: stream, on_chunk: eat}}}
          - {id: eat, shell: "test {{ chunk }} != 2 -o -e $SCRATCH/mended; note {{ chunk }}"}
    "#,
    );
    sandbox.run().exits(1).says("eat");
    sandbox.open_gate("mended");
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(sandbox.ledger(), ["1", "2", "3"]);
    sandbox.flow("tasks: [{id: a, shell: echo 1; echo x, outputs: {n: {type: stream, chunk_schema: {type: integer}}}}]");
    sandbox.run().exits(1).says("chunk");
}

fn a_models_lines_are_chunks(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |_, _| model::text("first line\nsecond"));
    sandbox.flow("tasks: [{id: a, prompt: List, outputs: {lines: {type: stream, on_chunk: eat}}}, {id: eat, shell: 'note {{ chunk }}'}]");
    sandbox.run().exits(0);
    assert_eq!(sandbox.ledger(), ["first line", "second"]);
}

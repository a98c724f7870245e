//! Agent definitions, and `wf agents`.

use crate::support::{
    Sandbox, Value, assert_subset, json,
    model::{self, bodies, text, tools_in},
};

in_both_modes!(a_definition_is_text_and_frozen_at_submit);

fn listed(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.wf(&["agents", "list", "--json"]).json().as_array().unwrap().clone()
}

#[test]
fn the_project_wins_over_the_user_and_both_over_what_is_built_in() {
    let sandbox = Sandbox::embedded();
    let levels = || {
        listed(&sandbox)
            .iter()
            .map(|agent| format!("{}={}", agent["name"], agent["tool_level"]).replace('"', ""))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        levels(),
        "architect=readonly codebase-analyzer=readonly codebase-locator=readonly codebase-pattern-finder=readonly planner=planner researcher=researcher reviewer=readonly tester=readonly"
    );
    for (folder, level) in [
        ("../home/.config/wf/agents", "minimal"),
        (".claude/agents/team", "orchestrator"),
        (".wf/agents", "readonly"),
    ] {
        sandbox
            .file(&format!("{folder}/planner.md"), &format!("---\ntool_level: {level}\n---\nFrom {folder}"));
        assert!(levels().contains(&format!("planner={level} ")));
        sandbox.wf(&["agents", "show", "planner"]).exits(0).prints(&format!("From {folder}"));
    }
    sandbox.wf(&["agents", "show", "planer"]).exits(2).says("did you mean `planner`?");
    sandbox
        .bytes(".wf/agents/researcher.md", b"caf\xe9")
        .wf(&["agents", "show", "researcher"])
        .exits(2)
        .says("save the file as UTF-8");
}

fn a_definition_is_text_and_frozen_at_submit(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |_, _| text("ok"));
    let definition = "\u{feff}---\r\nname: Code Reviewer\r\ndescription: Use when: asked\r\nmodel: haiku\r\ntools: Read, Bash, WebFetch\r\n---\r\nKeep {{ braces }}.\r\n";
    sandbox.file(".claude/agents/review.agent.md", definition).flow(
        "
        tasks:
          - {id: wait, shell: 'note waiting; gate open'}
          - {id: ask, depends_on: wait, prompt: {agent: review, system_prompt: Be brief, template: Look}}
    ",
    );
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("waiting");
    sandbox.file(".claude/agents/review.agent.md", "Edited").open_gate("open");
    run.wait().exits(0).says("neither wf nor an MCP server in wf.toml has `WebFetch`");
    assert_subset(
        &bodies(&model)[0],
        json!({"model": "claude-haiku-5-5", "system": "Keep {{ braces }}.\n\nBe brief"}),
    );
    assert_eq!(tools_in(&bodies(&model)[0]), "read shell");
    sandbox.wf(&["resume", "--changed"]).exits(0).says("will be redone: ask");
}

#[test]
fn mistakes_with_agents_and_tools_are_found_at_load() {
    let sandbox = Sandbox::embedded();
    sandbox.file(".wf/agents/blank.md", "\n");
    let tool = "{id: look, inputs: {q: {type: string}}, shell: 'echo {{ q }}'}";
    for (prompt, others, expected) in [
        ("agent: resercher", "", "did you mean `researcher`?"),
        ("agent: blank", "", "blank.md: it is empty"),
        ("tools: [raed]", "", "did you mean `read`?"),
        ("agent: planner, tools: [shell]", "", "the level `planner` does not allow `shell`"),
        ("tools: [git/log]", "", "wf.toml has no MCP server `git`"),
        ("tools: [a]", "", "is this very task"),
        ("max_turns: 3", "", "has one turn"),
        ("tools: [read], max_turns: 201", "", "WF_MAX_AGENT_TURNS"),
        ("tools: [read]", tool, "the input `q` has no source"),
        ("tools: [grep]", &tool.replace("look", "grep"), "both a built-in tool and a task"),
        ("tools: [look]", &format!("{tool}, {{id: b, depends_on: look}}"), "nothing can wait for it"),
        ("tools: [b]", "{id: b, prompt: {template: x, tools: [a]}}", "cycle"),
    ] {
        sandbox
            .flow(&format!("tasks: [{{id: a, prompt: {{template: Hi, {prompt}}}}}, {others}]"))
            .wf(&["validate", "flow.yaml"])
            .exits(2)
            .says(expected);
    }
}

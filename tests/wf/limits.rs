//! Accidents far past a limit are refused, and bring no process down.

use crate::support::{Sandbox, json};

#[test]
fn a_value_is_refused_before_it_is_built() {
    let mut sandbox = Sandbox::embedded();
    sandbox.env("WF_MAX_VALUE_MIB", "1");
    for task in [
        json!({"id": "a", "inputs": {"x": "{% for i in range(100000) %}{{ 'a' * 1000000 }}{% endfor %}"}}),
        json!({"id": "a", "inputs": {"x": "{{ range(100000) | join('a' * 1000000) }}"}}),
        json!({"id": "a", "shell": {"command": "head -c 1000000 <(yes)", "parser": "lines"}}),
    ] {
        sandbox.flow(&json!({"tasks": [task]}).to_string()).run().exits(1).says("WF_MAX_VALUE_MIB");
    }
}

#[test]
fn what_nests_too_deep_is_refused_where_it_enters() {
    let sandbox = Sandbox::embedded();
    for template in [
        format!("{{{{ 1{} }}}}", "+1".repeat(50_000)),
        format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(50_000)),
    ] {
        sandbox.flow(&json!({"tasks": [{"id": "a", "inputs": {"x": template}}]}).to_string());
        sandbox.run().exits(2).says("chains more than");
    }
    let deep = format!("x={}{}", "[".repeat(126), "]".repeat(126));
    sandbox.flow("parameters: {x: array}\ntasks: [{id: a}]");
    sandbox.wf(&["run", "flow.yaml", "-p", &deep]).exits(2).says("120 levels");
}

#[test]
fn distinct_values_are_found_in_a_large_list() {
    let sandbox = Sandbox::embedded();
    sandbox.flow(
        r#"
        parameters: {rows: {default: [{a: 1, b: "1"}, {b: "1", a: 1}, {a: "1", b: 1}]}, one: {default: [{n: 1}, {n: 1}]}}
        tasks: [{id: a}]
        outputs:
          many: $count($distinct([1..200000, 1..10]))
          rows: $count($distinct(parameters.rows))
          one: $distinct(parameters.one.n)
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"many": 200_000, "rows": 2, "one": [1]}));
}

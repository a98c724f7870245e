use serde_json::json;

use crate::{context, task};

fn render(template: &str) -> Result<serde_json::Value, String> {
    let x = json!({"n": 2, "flag": true, "nothing": null, "list": [1, "<a>"], "text": "{{ n }}", "items": {"a": 1}, "big": u64::MAX});
    let node = task(json!({"inputs": {"x": {"parameter": "x"}, "out": template}}));
    Ok(context(&node, x).map_err(|error| error.message)?.inputs()["out"].to_serde())
}

#[test]
fn values_print_as_json_and_are_not_rendered_again() {
    for (template, expected) in [
        (
            "{{ x.flag }} {{ x.nothing }} {{ x.list }} {{ x.big }}",
            json!("true null [1,\"<a>\"] 18446744073709551615"),
        ),
        ("<{{ x.text }}> {{ x.text | json }}\n", json!("<{{ n }}> \"{{ n }}\"\n")),
        ("{{ x.items | json(indent=1) }}", json!("{\n \"a\": 1\n}")),
        ("{{ x.nothing | default('a') }}{{ x.missing | default('b') }}{{ 0 | default('c') }}", json!("ab0")),
        (
            "{% for key, value in inputs.x['items'].items() %}{{ loop.index }}{{ key }}{{ value }}{% endfor %}",
            json!("1a1"),
        ),
        ("{% set twice = x.n * 2 %}{% if x.missing %}no{% endif %}{{ twice }}{# aside #}", json!("4")),
        (
            "{{ [x.flag, x.nothing, x.items, 'a'] | join(',') }} {{ x.flag | string }}",
            json!("true,null,{\"a\":1},a true"),
        ),
        (
            "{{ 'one two three four' | truncate(9, leeway=0) }} {{ 'a b' | wordcount }} {{ 'a&b' | urlencode }}",
            json!("one... 2 a%26b"),
        ),
        ("{% raw %}{{ tasks.a-b }}{% endraw %}", json!("{{ tasks.a-b }}")),
    ] {
        assert_eq!(render(template), Ok(expected), "{template}");
    }
}

#[test]
fn exactly_one_tag_keeps_its_type() {
    for (template, expected) in [
        ("{{ x.n + 1 }}", json!(3)),
        ("{{ [x.list, none] }}", json!([[1, "<a>"], null])),
        (" {{ x.n }}", json!(" 2")),
    ] {
        assert_eq!(render(template), Ok(expected), "{template}");
    }
}

#[test]
fn a_missing_property_is_an_error_that_names_it() {
    for template in [
        "{{ x.missing }}",
        "a {{ x.missing }}",
        "a {{ x.missing.deeper }}",
        "a {{ x.missing | json }}",
        "{{ [x.missing] }}",
    ] {
        let error = render(template).unwrap_err();
        assert!(error.contains("x.missing") && error.contains("has no value"), "{template}: {error}");
    }
}

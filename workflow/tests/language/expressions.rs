use serde_json::json;
use wf_proto::Value;
use wf_workflow::Expression;

fn evaluate(source: &str) -> Result<Option<serde_json::Value>, String> {
    let data = Value::from(json!({
        "tasks": {"load-rows": {"success": true}, "2nd": {"success": false}},
        "rows": [{"n": 1, "ok": true, "id": 9_007_199_254_740_993_u64}, {"n": 2, "ok": false, "id": 9_007_199_254_740_992_u64}],
        "one": [{"n": 5}], "none": [], "nothing": null, "limit": 1, "text": "a == b && c", "owner": {"n": 3},
    }));
    Ok(Expression::parse(source)?
        .evaluate(&data)
        .map_err(|error| error.message)?
        .map(|value| value.to_serde()))
}

#[track_caller]
fn check(cases: &[(&str, serde_json::Value)]) {
    for (source, expected) in cases {
        assert_eq!(evaluate(source), Ok(Some(expected.clone())), "{source}");
    }
}

#[test]
fn the_added_spellings_work() {
    check(&[
        ("$.limit == 1 && ($.limit != 1 || true)", json!(true)),
        ("!$.tasks.load-rows.success || !($.limit > 0)", json!(false)),
        ("$.tasks['load-rows'].success and $not($.tasks.2nd.success)", json!(true)),
        ("$.rows[?(@.n > $.limit)].n", json!([2])),
        ("$.rows[?(@.ok == false)][0].n", json!(2)),
        ("$.rows[*].n", json!([1, 2])),
        ("length($.rows[?(@.n > 9)]) + length($.rows[ok]) + length('né')", json!(3)),
        ("$.text = 'a == b && c' and $contains($.text, /b && c/)", json!(true)),
        ("rows[-1].n - limit", json!(1)),
        ("[$.rows.length(), $.none.length(), $.rows[ok].length(), text.length()]", json!([2, 0, 1, 11])),
    ]);
}

#[test]
fn null_and_absent_are_alike() {
    check(&[
        ("$.nothing ?? $.missing ?? 'spare'", json!("spare")),
        ("false ?? 1", json!(false)),
        (
            "[$.missing == null, $.nothing == null, $.limit != null, $.missing != null]",
            json!([true, true, true, false]),
        ),
    ]);
    assert_eq!(evaluate("$.missing.deeper"), Ok(None));
}

#[test]
fn a_list_stays_a_list() {
    check(&[
        ("$.one", json!([{"n": 5}])),
        ("$.one.n", json!([5])),
        ("$.none.n", json!([])),
        ("$.one[0].n", json!(5)),
        ("$.rows[n > 1].n", json!([2])),
        ("$.rows[n > 1][0].n", json!(2)),
        ("$.rows[n > 9]", json!([])),
        ("$.one.(n * 2)", json!([10])),
        ("$.owner.(n * 2)", json!(6)),
        ("$map($.one, function($row) { $row.n })", json!([5])),
        ("{'kept': $.rows[ok].n, 'sum': $sum($.one.n)}", json!({"kept": [1], "sum": 5})),
        ("$.rows[n = 2].ok = false", json!(true)),
    ]);
}

#[test]
fn large_integers_are_exact_or_refused() {
    check(&[
        ("$.rows[ok].{'id': id}", json!([{"id": 9_007_199_254_740_993_u64}])),
        ("$.rows[id == 9007199254740993].n", json!([1])),
        ("'#' & $string($.rows[0].id)", json!("#9007199254740993")),
        ("$.rows[id > 9007199254740992 and id > 0].n", json!([1])),
        (
            "$sort([10000000000000000000, $.rows[0].id, 5])",
            json!([5, 9_007_199_254_740_993_u64, 10_000_000_000_000_000_000_u64]),
        ),
        ("[{'n': 3, 'id': 10000000000000000000}, $.rows[0]]^(id).n", json!([1, 3])),
    ]);
    assert!(evaluate("$.rows[0].id + 1").unwrap_err().contains("above 2^53"));
}

#[test]
fn a_condition_must_be_a_boolean() {
    let holds = |source: &str| {
        Expression::parse(source).unwrap().holds(&json!({"n": 1}).into()).map_err(|error| error.message)
    };
    assert_eq!((holds("n > 0"), holds("missing")), (Ok(true), Ok(false)));
    assert!(holds("n").unwrap_err().contains("gives a number"));
}

#[test]
fn depth_is_refused_and_does_not_overflow() {
    for source in [
        "(".repeat(20_000),
        format!("{}1{}", "[".repeat(5_000), "]".repeat(5_000)),
        format!("{}a", "!".repeat(5_000)),
    ] {
        assert!(evaluate(&source).is_err());
    }
}

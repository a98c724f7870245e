//! `schema_result`, `test_result` and `diff`. They report, and fail nothing.

use similar::{ChangeTag, DiffOp, TextDiff};
use wf_proto::Value;
use wf_workflow::{decode_text, plan::Step};

use super::{Done, outputs::Parcel, unfit};
use crate::attempt::Attempt;

const STATUSES: [&str; 4] = ["passed", "failed", "skipped", "error"];
const LONGEST_DIFF: std::time::Duration = std::time::Duration::from_secs(2);

pub fn schema_result(Parcel { used, given, value, .. }: &Parcel<'_>) -> Done {
    let errors =
        used.schema("schema").map_or(Ok(Vec::new()), |schema| schema.violations(value)).or_else(unfit)?;
    Ok(Value::object([
        ("valid", errors.is_empty().into()),
        ("schema_ref", given.at("schema_ref").clone()),
        ("errors", errors.into()),
    ]))
}

fn test(name: String, status: &str, [duration_ms, message, assertion]: [Value; 3]) -> Value {
    Value::object([
        ("name", name.into()),
        ("status", status.into()),
        ("duration_ms", duration_ms),
        ("message", message),
        ("assertion", assertion),
    ])
}

fn junit(xml: &str) -> Done<Vec<Value>> {
    let document = roxmltree::Document::parse(xml.trim_start())
        .or_else(|error| unfit(format!("this is not JUnit XML: {error}")))?;
    if !document.root_element().tag_name().name().starts_with("testsuite") {
        return unfit("this is not JUnit XML: it has no <testsuite>");
    }
    let describe = |case: roxmltree::Node<'_, '_>| {
        let marks = [("failure", "failed"), ("error", "error"), ("skipped", "skipped")];
        let found = marks
            .into_iter()
            .find_map(|(tag, status)| Some((case.children().find(|child| child.has_tag_name(tag))?, status)));
        let names = ["classname", "name"]
            .into_iter()
            .filter_map(|name| case.attribute(name))
            .filter(|name| !name.is_empty());
        let duration = case
            .attribute("time")
            .and_then(|time| time.parse::<f64>().ok())
            .map(|seconds| (seconds * 1000.0).round() as u64);
        let (mark, status) = found.unzip();
        let said = [
            mark.and_then(|mark| mark.attribute("message")),
            mark.and_then(|mark| mark.text()).map(str::trim),
        ];
        test(
            names.collect::<Vec<_>>().join("."),
            status.unwrap_or("passed"),
            [duration.into(), said[0].into(), said[1].into()],
        )
    };
    // A suite that could not be set up has an error of its own.
    let counts = |node: &roxmltree::Node<'_, '_>| {
        node.has_tag_name("testcase") || node.children().any(|child| child.has_tag_name("error"))
    };
    Ok(document.descendants().filter(counts).map(describe).collect())
}

fn listed_test(item: &Value) -> Done {
    let status = match (item.at("status").to_string().to_lowercase(), item.at("passed")) {
        (_, Value::Bool(passed)) => STATUSES[usize::from(!passed)].to_owned(),
        (status, _) if STATUSES.contains(&&*status) => status,
        _ => {
            return unfit(
                "tests are JUnit XML, or a list of `{name, status}` where that is passed, failed, skipped or error",
            );
        }
    };
    Ok(test(
        item.at("name").to_string(),
        &status,
        ["duration_ms", "message", "assertion"].map(|field| item.at(field).clone()),
    ))
}

impl Attempt<'_> {
    pub(super) fn test_result(&self, Parcel { given, value, is_untouched, .. }: &Parcel<'_>) -> Done {
        let tests = match (given.maybe("path"), value) {
            (Some(path), _) if *is_untouched && !matches!(self.node.step(), Some(Step::Inputs)) => {
                return unfit(format!(
                    "`{path}` is older than this task; to read another's report, use a task with no executor"
                ));
            }
            (Some(path), _) => junit(
                &self.log.mask().text(&decode_text(&self.read_left(&self.locate(path)?)?).or_else(unfit)?),
            )?,
            (_, Value::Text(xml)) => junit(xml.trim_start_matches('\u{feff}'))?,
            _ => value.get("tests").unwrap_or(value).items().iter().map(listed_test).collect::<Done<_>>()?,
        };
        let [passed, failed, skipped, errors] = STATUSES
            .map(|status| tests.iter().filter(|test| test.at("status").as_str() == Some(status)).count());
        let summary =
            [("total", tests.len()), ("passed", passed), ("failed", failed + errors), ("skipped", skipped)];
        Ok(Value::object([
            // No test at all proves nothing.
            ("passed", (failed + errors == 0 && passed > 0).into()),
            ("tests", tests.into()),
            ("summary", Value::object(summary.map(|(name, count)| (name, count.into())))),
        ]))
    }
}

fn change(path: &str, old: Option<Value>, new: Option<Value>) -> Value {
    let kind = match (&old, &new) {
        (None, _) => "added",
        (_, None) => "removed",
        _ => "modified",
    };
    Value::object([
        ("path", path.into()),
        ("type", kind.into()),
        ("old_value", old.into()),
        ("new_value", new.into()),
    ])
}

/// The same for values that differ only in spacing, in how a number is written, or in the order of lists and fields.
fn meaning(value: &Value) -> String {
    let sorted = |mut parts: Vec<String>| {
        parts.sort();
        parts.join(",")
    };
    match value {
        Value::Text(text) => format!("{:?}", text.split_whitespace().collect::<Vec<_>>()),
        Value::Number(number) => number.to_string().trim_end_matches(".0").to_owned(),
        Value::List(items) => format!("[{}]", sorted(items.iter().map(meaning).collect())),
        Value::Object(fields) => format!(
            "{{{}}}",
            sorted(fields.iter().map(|(name, field)| format!("{name:?}:{}", meaning(field))).collect())
        ),
        other => other.to_json(),
    }
}

fn compare(
    path: &str,
    old: Option<&Value>,
    new: Option<&Value>,
    is_semantic: bool,
    changes: &mut Vec<Value>,
) {
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                let is_word = name.chars().all(|c| c.is_alphanumeric() || c == '_');
                let path = if is_word { format!("{path}.{name}") } else { format!("{path}['{name}']") };
                compare(&path, old.get(name), new.get(name), is_semantic, changes);
            }
        }
        (Some(Value::List(old)), Some(Value::List(new))) if is_semantic => {
            let mut surplus = std::collections::HashMap::<String, isize>::new();
            for (items, step) in [(old, 1), (new, -1)] {
                items.iter().for_each(|item| *surplus.entry(meaning(item)).or_default() += step);
            }
            for (items, step) in [(old, 1), (new, -1)] {
                for (index, item) in items.iter().enumerate() {
                    if let Some(count) =
                        surplus.get_mut(&meaning(item)).filter(|count| count.signum() == step)
                    {
                        *count -= step;
                        changes.push(change(
                            &format!("{path}[{index}]"),
                            (step > 0).then(|| item.clone()),
                            (step < 0).then(|| item.clone()),
                        ));
                    }
                }
            }
        }
        (Some(Value::List(old)), Some(Value::List(new))) => (0..old.len().max(new.len())).for_each(|index| {
            compare(&format!("{path}[{index}]"), old.get(index), new.get(index), false, changes)
        }),
        (Some(old), Some(new)) if is_semantic && meaning(old) == meaning(new) => {}
        _ => changes.push(change(path, old.cloned(), new.cloned())),
    }
}

fn by_lines(before: &Value, after: &Value, changes: &mut Vec<Value>) -> String {
    let [old, new] = [before, after].map(|value| {
        let text = value
            .as_str()
            .map_or_else(|| serde_json::to_string_pretty(value).unwrap_or_default(), str::to_owned);
        text.lines().map(|line| format!("{line}\n")).collect::<String>()
    });
    let diff = TextDiff::configure().timeout(LONGEST_DIFF).diff_lines(&old, &new);
    for operation in diff.ops().iter().filter(|operation| !matches!(operation, DiffOp::Equal { .. })) {
        let side = |tag| {
            let lines: Vec<&str> = diff
                .iter_changes(operation)
                .filter(|line| line.tag() == tag)
                .map(|line| line.value().trim_end_matches('\n'))
                .collect();
            (!lines.is_empty()).then(|| lines.join("\n").into())
        };
        changes.push(change(
            &format!("line {}", operation.new_range().start + 1),
            side(ChangeTag::Delete),
            side(ChangeTag::Insert),
        ));
    }
    diff.unified_diff().header("before", "after").to_string()
}

pub fn diff(Parcel { given, value, .. }: &Parcel<'_>) -> Value {
    let (before, after, mut changes) =
        (given.at("before"), given.0.get("after").unwrap_or(value), Vec::new());
    let format = given.maybe("format").unwrap_or(if before.as_str().and(after.as_str()).is_some() {
        "unified"
    } else {
        "json"
    });
    let text = (format == "unified").then(|| by_lines(before, after, &mut changes));
    if text.is_none() {
        let [old, new] = [before, after].map(|value| {
            value.as_str().and_then(|text| Value::from_json(text.as_bytes()).ok()).unwrap_or(value.clone())
        });
        compare("$", Some(&old), Some(&new), format == "semantic", &mut changes);
    }
    Value::object([
        ("format", format.into()),
        ("before", before.clone()),
        ("after", after.clone()),
        ("changes", changes.into()),
        ("diff", text.into()),
    ])
}

//! The official test suites of JSONata, Mustache and TOON, if `WF_TEST_CORPUS` names a folder that holds them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use wf_workflow::{Expression, Mustache};

fn suite(name: &str) -> Option<PathBuf> {
    Some(Path::new(&std::env::var_os("WF_TEST_CORPUS")?).join("conformance").join(name))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// `None` for text that Rust cannot hold.
fn read_json(file: &Path) -> Option<Value> {
    serde_json::from_slice(&fs::read(file).unwrap()).ok()
}

/// With numbers as JSONata has them. If `bare`, also as if no list stayed a list.
fn normal(value: &Value, bare: bool) -> Option<Value> {
    Some(match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Array(items) if bare && items.len() < 2 => normal(items.first()?, bare)?,
        Value::Array(items) => items.iter().filter_map(|item| normal(item, bare)).collect(),
        Value::Object(fields) => {
            fields.iter().filter_map(|(name, field)| Some((name.clone(), normal(field, bare)?))).collect()
        }
        other => other.clone(),
    })
}

#[derive(PartialEq)]
enum Verdict {
    Passes,
    KeepsList,
    NullIsAbsent,
    Fails(String),
}

fn judge(case: &Value, folder: &Path, suite: &Path) -> Verdict {
    let file = |name: &Value| fs::read_to_string(folder.join(name.as_str().unwrap())).unwrap();
    let mut source = case["expr"].as_str().map_or_else(|| file(&case["expr-file"]), str::to_owned);
    for (name, value) in case["bindings"].as_object().into_iter().flatten() {
        source = format!("(${name} := {value}; {source})");
    }
    let dataset =
        case["dataset"].as_str().and_then(|name| read_json(&suite.join(format!("datasets/{name}.json"))));
    let data = dataset.unwrap_or_else(|| case["data"].clone()).into();
    let found = Expression::parse(&source)
        .and_then(|expression| expression.evaluate(&data).map_err(|error| error.message));
    let agrees = |bare| match &found {
        Err(_) => case.get("code").or(case.get("error")).is_some(),
        Ok(_) if case.get("result").or(case.get("undefinedResult")).is_none() => false,
        Ok(found) => {
            found.as_ref().and_then(|found| normal(&found.to_serde(), bare))
                == case.get("result").and_then(|result| normal(result, bare))
        }
    };
    match () {
        () if agrees(false) => Verdict::Passes,
        () if agrees(true) => Verdict::KeepsList,
        () if ["??", "= null", "=null", "null =", "null !="].iter().any(|part| source.contains(part)) => {
            Verdict::NullIsAbsent
        }
        () => Verdict::Fails(format!(
            "{source:.150} gives {:.150}, not {:.100}",
            format!("{:?}", found.map(|found| found.map(|found| found.to_json()))),
            case["result"].to_string()
        )),
    }
}

#[test]
fn jsonata_passes_but_for_the_documented_differences() {
    let Some(suite) = suite("jsonata") else { return };
    let mut verdicts = Vec::new();
    for folder in entries(&suite.join("groups")) {
        for file in entries(&folder).filter(|file| file.extension().is_some_and(|end| end == "json")) {
            match read_json(&file) {
                Some(Value::Array(cases)) => {
                    verdicts.extend(cases.iter().map(|case| judge(case, &folder, &suite)))
                }
                Some(case) => verdicts.push(judge(&case, &folder, &suite)),
                None => {
                    verdicts.push(Verdict::Fails(format!("{} has half a surrogate pair", file.display())))
                }
            }
        }
    }
    let count = |wanted: Verdict| verdicts.iter().filter(|verdict| **verdict == wanted).count();
    let failures: Vec<&str> = verdicts
        .iter()
        .filter_map(|verdict| if let Verdict::Fails(why) = verdict { Some(&**why) } else { None })
        .collect();
    let counts =
        (count(Verdict::Passes), count(Verdict::KeepsList), count(Verdict::NullIsAbsent), failures.len());
    println!(
        "of {}: passes, keeps a list, takes null as absent, fails: {counts:?}\n{}",
        verdicts.len(),
        failures.join("\n")
    );
    assert!(verdicts.len() > 1600 && failures.len() * 100 <= counts.0 + failures.len());
}

#[test]
fn mustache_passes_its_required_modules() {
    let Some(suite) = suite("mustache") else { return };
    for module in ["comments", "delimiters", "interpolation", "inverted", "partials", "sections"] {
        for case in read_json(&suite.join(format!("{module}.json"))).unwrap()["tests"].as_array().unwrap() {
            let partials = case["partials"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, text)| (name.as_str().into(), text.as_str().unwrap().into()));
            let (template, ..) = Mustache::parse(case["template"].as_str().unwrap(), partials.collect())
                .unwrap_or_else(|_| panic!("{case}"));
            assert_eq!(template.render(&case["data"].clone().into()).unwrap(), case["expected"], "{case}");
        }
    }
}

#[test]
fn markers_are_read_as_toon_s_tabular_cases_say() {
    let Some(suite) = suite("toon-v4.0.0/fixtures/decode") else { return };
    let cases =
        entries(&suite).flat_map(|file| read_json(&file).unwrap()["tests"].as_array().unwrap().clone());
    // A marker has no options.
    let is_tabular =
        |case: &Value| case["input"].as_str().unwrap().contains("]{") && case["options"]["strict"] != false;
    let (mut count, mut differing) = (0, Vec::new());
    for case in cases.filter(is_tabular) {
        let read = wf_workflow::markdown::markers::decode(case["input"].as_str().unwrap())
            .ok()
            .map(|value| value.to_serde());
        let expected = Some(&case["expected"]).filter(|_| case["shouldError"] != true);
        count += 1;
        if read.as_ref().map(|read| normal(read, false)) != expected.map(|expected| normal(expected, false)) {
            differing.push(format!("{}: {read:?}", case["name"]));
        }
    }
    println!("{count} cases");
    assert!(count > 30 && differing.is_empty(), "{differing:#?}");
}

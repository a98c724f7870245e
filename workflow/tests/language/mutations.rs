//! Seeded property tests: damaged input is accepted or explained, and never a panic.

use serde_json::json;
use wf_workflow::{Arguments, Expression};

use crate::load;

const PIECES: [&str; 30] = [
    "{{",
    "}}",
    "{%",
    "%}",
    "[",
    "]",
    "{",
    "}",
    "(",
    ")",
    "'",
    "\"",
    "`",
    "$",
    ".",
    ":",
    ",",
    "-",
    "\n",
    " ",
    "\t",
    "#",
    "é",
    "\\",
    "!",
    "?",
    "*",
    "&",
    "null",
    "99999999999999999999",
];

pub fn damage(text: &str, random: &mut fastrand::Rng) -> String {
    let mut text = text.to_owned();
    for _ in 0..random.usize(1..4) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.ceil_char_boundary(start + random.usize(..3) * random.usize(..12));
        text.replace_range(start..end, if random.bool() { PIECES[random.usize(..PIECES.len())] } else { "" });
    }
    text
}

#[test]
fn a_damaged_workflow_loads_or_is_explained() {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples"))
        .unwrap()
        .flatten()
        .map(|entry| entry.path());
    for example in examples.filter(|path| path.extension().is_some_and(|end| end == "yaml")) {
        let (text, mut random) = (std::fs::read_to_string(example).unwrap(), fastrand::Rng::with_seed(1));
        let text: String =
            text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect();
        for _ in 0..400 {
            let damaged = damage(&text, &mut random);
            if let Err(problems) = load(&damaged) {
                assert!(problems.to_string().contains(" --> "), "{damaged}\n{problems}");
            }
        }
    }
}

#[test]
fn a_damaged_expression_gives_a_value_or_an_error() {
    let (data, mut random) = (
        json!({"tasks": {"a-b": {"rows": [{"n": 1}, {"n": u64::MAX}]}}}).into(),
        fastrand::Rng::with_seed(2),
    );
    let mut evaluated = 0;
    for source in [
        "length($.tasks.a-b.rows[?(@.n > 0 && !@.skip)]) == 1 || $.tasks['a-b'].x ?? null",
        "$map(tasks.*.rows^(>n), function($r) { $formatNumber($r.n, '#,##0.00') & $fromMillis(0, '[Y]-[M01]') })",
    ] {
        for _ in 0..3000 {
            evaluated += usize::from(
                Expression::parse(&damage(source, &mut random))
                    .is_ok_and(|expression| expression.evaluate(&data).is_ok()),
            );
        }
    }
    assert!(evaluated > 100, "only {evaluated} reached the engine");
}

#[test]
fn any_table_survives_the_way_through_csv() {
    let loaded = load("parameters: {rows: array}\ntasks: [{id: a}]").unwrap();
    let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..300 {
        let names: Vec<String> = (0..random.usize(1..5)).map(|column| format!("c{column}")).collect();
        let mut cell = || {
            format!(
                "x{}",
                (0..random.usize(..4))
                    .map(|_| random.choice([",", ";", "\t", "|", "\"", "\n", " ", "é"]).unwrap())
                    .collect::<String>()
            )
        };
        let rows: Vec<Vec<String>> = (0..3).map(|_| names.iter().map(|_| cell()).collect()).collect();
        let (separator, newline) =
            (random.choice([",", ";", "\t"]).unwrap(), random.choice(["\n", "\r\n"]).unwrap());
        let quote = |cell: &String| match cell.contains(separator)
            || cell.contains(['"', '\n'])
            || names.len() == 1
        {
            true => format!("\"{}\"", cell.replace('"', "\"\"")),
            false => cell.clone(),
        };
        let text: String = std::iter::once(&names)
            .chain(&rows)
            .map(|row| row.iter().map(quote).collect::<Vec<_>>().join(separator) + newline)
            .collect();
        std::fs::write(file.path(), &text).unwrap();

        let arguments = Arguments {
            assignments: vec![format!("rows=@{}", file.path().display())],
            ..Arguments::default()
        };
        let read = loaded.bind(&arguments).unwrap_or_else(|problems| panic!("{text:?}\n{problems}"))["rows"]
            .to_serde();
        let expected: Vec<serde_json::Map<_, _>> = rows
            .iter()
            .map(|row| names.iter().cloned().zip(row.iter().map(|cell| json!(cell))).collect())
            .collect();
        assert_eq!(read, json!(expected), "{text:?}");
    }
}

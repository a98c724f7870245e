//! `pii`: personal data is found by its form or by its field's name, and masked or replaced.

use std::{cmp::Reverse, collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use wf_backend::{Guard, Txn, layout};
use wf_proto::{ErrorCode, Mask, TaskError, Value};
use wf_workflow::plan::{Encoding, Source};

use super::{Done, digest, inputs::Fetch, invalid, texts};
use crate::{attempt::Attempt, pattern};

const SALT: &str = "pseudonym-salt";
/// A shorter name would be found inside too many words.
const SHORTEST_NAME: usize = 3;
/// A table's header is looked for among so many.
const HEADER_LINES: usize = 20;

/// Each category, the words that its fields have, and its form in free text. Where that has a group, the group counts.
const CATEGORIES: [(&str, &str, &str); 5] = [
    ("email", r"e_?mail", r"[\w.%+'-]+@[\w-]+(?:\.[\w-]+)+"),
    ("ssn", r"ssn|social_security(_number)?", r"\b\d{3}[- ]\d{2}[- ]\d{4}\b"),
    (
        "phone",
        r"phone|mobile|tel|telephone|fax",
        r"\+\d[\d ().-]{6,16}\d|(?:\(\d{2,4}\) ?|\b\d{3}[ .-])\d{3,4}[ .-]\d{4}\b|\b0\d{2,4}[ /-]\d{3,4}[ -]?\d{3,4}\b|\b\d{3}-\d{4}\b",
    ),
    (
        "address",
        r"address|street|postcode|postal_code|zip|city",
        r"\b\d{1,5}[A-Za-z]?,? (?:\p{Lu}[\w'.-]* ){1,4}(?:Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Ln|Drive|Dr|Court|Ct|Place|Pl|Way|Square|Terrace)\b",
    ),
    (
        "name",
        r"^((first|last|full|given|family|middle|display|customer|contact|user|patient|author)_?)?name$|surname|^(customer|contact|patient|author|person)$",
        r"(?:\b(?:Mr|Mrs|Ms|Miss|Dr|Prof)\.?|\b[Mm]y name is|\bDear|\bName:) (\p{Lu}[\p{L}'-]+(?: \p{Lu}[\p{L}'-]+){0,2})",
    ),
];

struct Category {
    name: &'static str,
    field: Regex,
    form: Regex,
}

static ALL: LazyLock<[Category; 5]> = LazyLock::new(|| {
    CATEGORIES.map(|(name, field, form)| Category {
        name,
        field: pattern(&format!("(^|_)({field})(_|$)")),
        form: pattern(form),
    })
});

/// By each text, its category.
type Found = BTreeMap<String, &'static str>;

fn category_of(field: &str, wanted: &[&'static Category]) -> Option<&'static str> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\p{Ll})(\p{Lu})|[ -]"));
    let field = WORD.replace_all(field, "${1}_$2").to_lowercase();
    wanted.iter().find(|category| category.field.is_match(&field)).map(|category| category.name)
}

/// The values of a text that is JSON or JSONL, as a file's may be.
fn json_in(text: &str) -> Option<Vec<Value>> {
    let text = Some(text).filter(|text| text.trim_start().starts_with(['{', '[']))?;
    serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().ok()
}

/// For a text that is a table. Unlike a table that is read for its values, it may be ragged or have anything above it.
fn find_in_columns(text: &str, wanted: &[&'static Category], found: &mut Found) {
    const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
    let categories = |line: &str| {
        let names = line.split(SEPARATORS).map(|name| name.trim_matches(['"', ' ']));
        let each =
            names.map(|name| (name.split_whitespace().count() <= 3).then(|| category_of(name, wanted)));
        each.collect::<Option<Vec<_>>>().filter(|all| all.iter().any(Option::is_some))
    };
    let lines = text.split_inclusive(['\r', '\n']).take(HEADER_LINES).scan(0, |end, line| {
        *end += line.len();
        Some((line, *end)).filter(|_| *end < text.len())
    });
    let headers = lines.filter_map(|(line, end)| Some((categories(line.trim_end())?, line, end)));
    let Some((columns, line, end)) =
        headers.min_by_key(|(columns, ..)| Reverse(columns.iter().flatten().count()))
    else {
        return;
    };
    let separator = line.chars().find(|c| SEPARATORS.contains(c)).unwrap_or(',') as u8;
    let rows = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(&text.as_bytes()[end..]);
    for row in rows.into_records().flatten() {
        let cells = row.iter().zip(&columns).filter(|(cell, _)| cell.contains(char::is_alphanumeric));
        found.extend(cells.filter_map(|(cell, category)| Some((cell.trim().to_owned(), (*category)?))));
    }
}

/// An error may quote the data that was read.
fn without_data(mut error: TaskError) -> TaskError {
    if error.code == ErrorCode::Validation {
        return error
            .code
            .because("its source does not fit; the cause is left out, as it would quote personal data");
    }
    let mut found = Found::new();
    find(&error.message.as_str().into(), None, &ALL.each_ref(), &mut found);
    Mask::of_values([&texts(found.into_keys())]).error(&mut error);
    error
}

/// `known` is the category of the field that holds the value.
fn find(value: &Value, known: Option<&'static str>, wanted: &[&'static Category], found: &mut Found) {
    match (value, known) {
        (Value::List(items), _) => items.iter().for_each(|item| find(item, known, wanted, found)),
        (Value::Object(fields), _) => {
            for (name, field) in fields.iter() {
                find(&name.clone().into(), None, wanted, found);
                // All of an address is one, but not all of a `customer` is a name.
                find(
                    field,
                    category_of(name, wanted).or(known.filter(|known| *known != "name")),
                    wanted,
                    found,
                );
            }
        }
        (Value::Text(_) | Value::Number(_), Some(category)) => {
            found.insert(value.to_string().trim().to_owned(), category);
        }
        (Value::Text(text), None) if let Some(values) = json_in(text) => {
            find(&values.into(), None, wanted, found)
        }
        (Value::Text(text), None) => {
            find_in_columns(text, wanted, found);
            for category in wanted {
                let each = category.form.captures_iter(text).filter_map(|all| all.get(1).or(all.get(0)));
                each.for_each(|text| _ = found.entry(text.as_str().to_owned()).or_insert(category.name));
            }
        }
        _ => {}
    }
}

fn replace(
    value: &Value,
    known: Option<&'static str>,
    wanted: &[&'static Category],
    swap: &impl Fn(&str, bool) -> String,
) -> Value {
    match value {
        Value::List(items) => items.iter().map(|item| replace(item, known, wanted, swap)).collect(),
        Value::Object(fields) => {
            let each = fields.iter().map(|(name, field)| {
                let known = category_of(name, wanted).or(known.filter(|known| *known != "name"));
                (swap(name, false).into(), replace(field, known, wanted, swap))
            });
            each.collect::<wf_proto::Object>().into()
        }
        Value::Text(text)
            if known.is_none()
                && let Some(values) = json_in(text) =>
        {
            let lines = values.iter().map(|value| replace(value, None, wanted, swap).to_json());
            lines.collect::<Vec<_>>().join("\n").into()
        }
        Value::Text(text) => swap(text, known.is_some()).into(),
        Value::Number(number) if known.is_some() => swap(&number.to_string(), true).into(),
        _ => value.clone(),
    }
}

fn anonymized(
    value: &Value,
    whole: Option<&'static str>,
    wanted: &[&'static Category],
    mut found: Found,
    salt: u128,
) -> Result<Value, aho_corasick::BuildError> {
    let pseudonym = |text: &str, category: &str| {
        let mark = digest(&(salt, text.to_lowercase())).as_str()[..10].to_owned();
        if category == "email" {
            format!("email-{mark}@example.invalid")
        } else {
            format!("{category}-{mark}")
        }
    };
    // "Ada Lovelace" is also "Ada" further on.
    let parts = found
        .iter()
        .filter(|(_, category)| **category == "name")
        .flat_map(|(name, _)| name.split_whitespace());
    let parts: Vec<String> = parts.map(str::to_owned).collect();
    parts.into_iter().for_each(|part| _ = found.entry(part).or_insert("name"));
    let sought: Vec<(&String, &&str)> =
        found.iter().filter(|(text, _)| text.len() >= SHORTEST_NAME).collect();
    let finder = aho_corasick::AhoCorasick::builder()
        .match_kind(aho_corasick::MatchKind::LeftmostLongest)
        .build(sought.iter().map(|(text, _)| text))?;
    let swap = |text: &str, is_whole: bool| {
        if let Some(category) = found.get(text.trim()).filter(|_| is_whole && !text.trim().is_empty()) {
            return pseudonym(text.trim(), category);
        }
        let mut swapped = String::new();
        finder.replace_all_with(text, &mut swapped, |at, matched, swapped| {
            let is_in_word = matched.starts_with(char::is_alphabetic)
                && (text[..at.start()].ends_with(char::is_alphabetic)
                    || text[at.end()..].starts_with(char::is_lowercase));
            *swapped += &if is_in_word {
                matched.to_owned()
            } else {
                pseudonym(matched, sought[at.pattern().as_usize()].1)
            };
            true
        });
        swapped
    };
    Ok(replace(value, whole, wanted, &swap))
}

impl Attempt<'_> {
    /// The same for all runs of the store, so that a person has one pseudonym in all of them.
    async fn salt(&self) -> Done<u128> {
        let (table, store) = (layout::settings(), &self.worker.backend.store);
        loop {
            if let Some(salt) = self.stored(|| store.get(&table, SALT)).await? {
                return Ok(salt);
            }
            let (mut txn, mut random) = (Txn::guarded([Guard::Absent(table.clone(), SALT.into())]), [0; 16]);
            getrandom::fill(&mut random).map_err(|error| ErrorCode::Internal.because(error.to_string()))?;
            txn.put(&table, SALT, &u128::from_le_bytes(random));
            self.stored(|| store.commit(txn.clone())).await?;
        }
    }

    pub(super) async fn personal_data(&self, Fetch { input, used, given, context, key }: &Fetch<'_>) -> Done {
        let Some(source) = used.input("source") else { return invalid("it has no source") };
        let value = self.value_of(source, context, false).await.map_err(|halt| halt.map(without_data))?;
        let is_encoded = match &source.source {
            Source::File(file) => file.encoding == Encoding::Base64,
            Source::Kind(_) => value
                .items()
                .iter()
                .any(|item| item.at("data").as_str().is_some() && item.get("media_type").is_some()),
            _ => false,
        };
        if is_encoded && given.flag("anonymize", false) {
            return invalid("its source gives bytes, in which nothing can be replaced; give it text");
        }
        let named = given.texts("categories");
        let wanted: Vec<&Category> =
            ALL.iter().filter(|category| named.is_empty() || named.contains(&category.name)).collect();
        // One short line that is said to be a name or an address is that, whatever its form.
        let is_short = value.as_str().is_some_and(|text| text.len() < 100 && !text.contains('\n'));
        let whole = Some(wanted[0].name)
            .filter(|name| wanted.len() == 1 && is_short && ["name", "address"].contains(name));
        let (mut found, anonymizes) = (Found::new(), given.flag("anonymize", false));
        find(&value, whole, &wanted, &mut found);
        // What a task has fetched itself and then replaced is stored nowhere, not even to be masked.
        if !anonymizes || !matches!(source.source, Source::Kind(_) | Source::File(_)) {
            self.hide(
                [texts(found.keys().map(String::as_str))]
                    .into_iter()
                    .chain((!anonymizes).then(|| value.clone()))
                    .collect(),
            )
            .await?;
        }
        let key = digest(&("audit", key));
        if self.recall(&key).await?.is_none() {
            let counts = wanted.iter().map(|category| {
                (category.name, found.values().filter(|name| **name == category.name).count().into())
            });
            let fields = [
                ("action", "read_pii".into()),
                ("actor", self.site.path.into()),
                ("resource", input.name.clone().into()),
                (
                    "after",
                    Value::object([("anonymized", anonymizes.into()), ("found", Value::object(counts))]),
                ),
            ];
            let mut txn = Txn::default();
            self.add_audit(&mut txn, Value::object(fields), None);
            self.keep_with(&key, &true.into(), txn).await?;
        }
        if !anonymizes {
            return Ok(value);
        }
        anonymized(&value, whole, &wanted, found, self.salt().await?)
            .or_else(|error| invalid(error.to_string()))
    }
}

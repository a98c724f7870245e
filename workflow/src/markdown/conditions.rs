//! A condition is an expression if it names known data. Any other is for a model to judge.

use super::{
    Document,
    data::{Datum, Form, key_of},
};
use crate::Expression;

/// An expression over the keys of the data that it reads.
pub struct Test<'t> {
    pub source: String,
    pub reads: Vec<(Datum<'t>, Option<Form>)>,
}

fn tokens(text: &str) -> impl Iterator<Item = regex::Match<'_>> {
    pattern!(r#""[^"]*"|'[^']*'|[$.]?\w(?:[\w./-]*\w)?"#).find_iter(text)
}

pub fn words(condition: &str) -> impl Iterator<Item = &str> {
    tokens(condition).map(|token| token.as_str())
}

/// The known name that `word` is, or that it reaches into, as `order` in `order.total`.
pub fn known_start<'w>(word: &'w str, is_known: &dyn Fn(&str) -> bool) -> Option<&'w str> {
    let ends = word.match_indices('.').map(|(at, _)| at).chain([word.len()]);
    ends.rev()
        .map(|end| &word[..end])
        .find(|name| !name.is_empty() && !name.starts_with(['.', '$', '"', '\'']) && is_known(&key_of(name)))
}

/// What a value must be, for what stands before and after its name to make sense.
fn form_between(before: &str, after: &str) -> Option<Form> {
    let compared = |test: &str| {
        pattern!(r"^\s*(?:==?|!=)\s*").find(after).is_some_and(|sign| after[sign.end()..].starts_with(test))
    };
    if after.starts_with(['.', '[']) {
        Some(Form::Json)
    } else if pattern!(r#"^\s*(?:[<>]=?\s*[^\s"'=]|[-+*/%]|(?:==?|!=)\s*-?\d)"#).is_match(after)
        || pattern!(r"[<>]=?\s*$").is_match(before)
    {
        Some(Form::Number)
    } else {
        let stands_alone = pattern!(r"(?:^|\band|\bor|\bnot|&&|\|\||!)[\s(]*$").is_match(before)
            && pattern!(r"^[\s)]*(?:$|and\b|or\b|&&|\|\|)").is_match(after);
        (stands_alone || compared("true") || compared("false")).then_some(Form::Boolean)
    }
}

pub fn parse<'t>(
    document: &mut Document<'_>,
    condition: &'t str,
    is_known: &dyn Fn(&str) -> bool,
) -> Option<Test<'t>> {
    let (mut source, mut reads, mut at) = (String::new(), Vec::new(), 0);
    for token in tokens(condition) {
        let Some(name) = known_start(token.as_str(), is_known) else { continue };
        let (end, datum) = (token.start() + name.len(), Datum::new(name, name));
        source += &format!("{}{}", &condition[at..token.start()], datum.key);
        let bare = |text: &'t str| text.trim_matches(['`', '*']);
        reads.push((datum, form_between(bare(&condition[..token.start()]), bare(&condition[end..]))));
        at = end;
    }
    let source = (source + &condition[at..]).replace("**", "").replace('`', "");
    let source = match source
        .strip_prefix("not ")
        .filter(|rest| !pattern!(r"\b(?:and|or)\b|&&|\|\|").is_match(rest))
    {
        Some(rest) => format!("!({rest})"),
        None => pattern!(r#"("[^"]*"|'[^']*')|\bnot +"#)
            .replace_all(&source, |found: &regex::Captures<'_>| {
                found.get(1).map_or("!", |text| text.as_str()).to_owned()
            })
            .into_owned(),
    };
    let is_read = |path: &Vec<String>| {
        path.first().is_some_and(|name| reads.iter().any(|(datum, _)| datum.key == *name))
    };
    let parsed = Expression::parse(&source).ok();
    if !reads.is_empty()
        && parsed.is_some_and(|parsed| !parsed.reads().is_empty() && parsed.reads().iter().all(is_read))
    {
        return Some(Test { source, reads });
    } else if pattern!(r"[<>=]|&&|\|\|").is_match(condition) {
        let help = "in an expression, each name is a parameter or stands in a flow, and text is in quotes";
        document.warn(condition, "this is no expression over known data, so a model judges it", help);
    }
    None
}

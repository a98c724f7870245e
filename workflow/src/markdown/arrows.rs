//! The lines with arrows: `a, b → c::Type`, `If … →`, `Otherwise →`, `while … →` and `on_error →`.

use super::data::Datum;

/// Also as editors and formatters rewrite `->`.
const ARROWS: [&str; 10] = ["→", "->", "⟶", "–>", "—>", "-\\>", "-&gt;", "➔", "➜", "\u{F0E0}"];

pub enum Line<'t> {
    /// What stands between its arrows.
    Flow(Vec<&'t str>),
    /// Without a condition, it is `Otherwise`.
    Branch(Option<&'t str>, &'t str),
    While(&'t str, &'t str),
    OnError(&'t str),
}

/// Without what makes it an item of a list or a quote.
pub fn unlisted(line: &str) -> &str {
    line[pattern!(r"^[\s>]*(?:(?:[-*+]|\d+[.)])\s+(?:\[[ xX]\]\s+)?)?")
        .find(line)
        .map_or(0, |lead| lead.end())..]
        .trim()
}

fn has_arrow(line: &str) -> bool {
    ARROWS.iter().any(|arrow| line.contains(arrow))
}

/// A line's parts, each of which starts a sentence that may steer, as in `Check it. If ok → Ship. Otherwise → Stop`.
pub fn sentences(line: &str) -> Vec<&str> {
    let (mut all, mut at) = (Vec::new(), 0);
    let starts = pattern!(r"`[^`]*`|[.;!?,] +((?i-u:if|otherwise|else|while|on_error)(?-u:\b))");
    for start in has_arrow(line)
        .then(|| starts.captures_iter(line))
        .into_iter()
        .flatten()
        .filter_map(|found| found.get(1))
    {
        let (before, rest) = (&line[at..start.start()], &line[start.start()..]);
        if has_arrow(rest) && (has_arrow(before) || !before.trim_end().ends_with(',')) {
            all.push(before);
            at = start.start();
        }
    }
    all.push(&line[at..]);
    all
}

/// Splits at the arrows that are not in backticks.
fn segments(line: &str) -> Vec<&str> {
    let found = pattern!(r"`[^`]*`|\{\{.*?\}\}|[<-]-+>|->>|[-–—]>|-\\>|-&gt;|[→⟶➔➜\u{F0E0}]").find_iter(line);
    let (mut all, mut at) = (Vec::new(), 0);
    for arrow in found.filter(|found| ARROWS.contains(&found.as_str())) {
        all.push(line[at..arrow.start()].trim());
        at = arrow.end();
    }
    all.push(line[at..].trim());
    all
}

impl<'t> Line<'t> {
    pub fn parse(line: &'t str) -> Option<Self> {
        if let Some(target) =
            unlisted(line).strip_prefix("on_error:").filter(|target| segments(target).len() == 1)
        {
            return Some(Self::OnError(target.trim()));
        }
        let line = Some(line).filter(|line| has_arrow(line)).map(unlisted)?;
        let all = Some(segments(line)).filter(|all| all.len() > 1 && !line.starts_with('|'))?;
        let keywords = pattern!(
            r"(?i)^[*_]*(?:(?:(?:else|otherwise),? +)?if\b[*_:]* +(?<if>.+?)|while\b[*_:]* +(?<while>.+?)|(?<else>otherwise|else)|on[_ -](?:error|failure|fail))(?:\*\*)?(?:[,:]? +then)?[,:]?$"
        );
        let Some(found) = keywords.captures(all[0]) else { return Some(Self::Flow(all)) };
        let condition = |name: &str| found.name(name).map(|found| found.as_str());
        Some(match (condition("if"), condition("while"), condition("else")) {
            (None, None, None) => Self::OnError(all[1]),
            (_, Some(condition), _) => Self::While(condition, all[1]),
            (condition, ..) => Self::Branch(condition, all[1]),
        })
    }
}

fn name(text: &str) -> Option<Datum<'_>> {
    let found = pattern!(r"^[`*]*(?<whole>(?<name>(?:\./)?\w(?:[\w./-]*\w)?)[`*]*(?: *:: *(?<kind>\w[\w.<>]*(?:\[\])*))?)(?<optional>\?)?[`*]*$")
        .captures(text.trim())?;
    let name = found.name("name")?.as_str();
    let datum = Datum {
        kind: found.name("kind").map(|kind| kind.as_str()),
        is_optional: found.name("optional").is_some(),
        ..Datum::new(name, name)
    };
    name.contains(char::is_alphabetic).then_some(datum)
}

/// `None` unless all of `text` is a list of names.
pub fn names(text: &str) -> Option<Vec<Datum<'_>>> {
    pattern!(r", *and +|, *| +and +| +\+ +")
        .split(text.trim().trim_end_matches(['.', ';']))
        .map(name)
        .collect()
}

/// The names that end a sentence before an arrow, as in `Takes a, b` or `Input: a`.
pub fn names_before_arrow(text: &str) -> Option<Vec<Datum<'_>>> {
    let last = pattern!(r"[.:!]\**\s+").split(text).last()?;
    let verb = pattern!(r"(?i)^(?:takes?|given|needs?|receives?)\s+(?:the\s+)?").find(last);
    names(text).or_else(|| names(&last[verb.map_or(0, |verb| verb.end())..]))
}

/// Without a remark that follows, or the sentence's end.
pub fn before_remark(text: &str) -> &str {
    pattern!(r"\s+\(|[.;]\s|\s[-–—]\s")
        .split(text)
        .next()
        .unwrap_or(text)
        .trim_end_matches(['.', ';', ',', ' '])
}

/// The names that follow an arrow, as in `creates a, b`.
pub fn names_after_arrow(text: &str) -> Option<Vec<Datum<'_>>> {
    let verb = pattern!(
        r"(?i)^(?:creates?|produces?|outputs?|gives?|yields?|returns?|generates?):?\s+(?:(?:an?|the)\s+)?"
    );
    names(before_remark(&text[verb.find(text).map_or(0, |verb| verb.end())..]))
}

/// The name that an item of a list of outputs starts with.
pub fn listed_name(line: &str) -> Option<Datum<'_>> {
    let item = before_remark(unlisted(line));
    name(item).or_else(|| name(item.split_once(": ")?.0))
}

pub fn is_stop(target: &str) -> bool {
    pattern!(r"(?i)^(?:stop|end|exit|finish|done|halt|abort|quit)(?: (?:here|early|the [a-z]+))?\.?$")
        .is_match(target)
}

pub fn is_item(line: &str) -> bool {
    pattern!(r"^\s*(?:[-*+]|\d+[.)])\s").is_match(line)
}

/// Each word of some prose that could be a name.
pub fn words(text: &str) -> impl Iterator<Item = Datum<'_>> {
    text.split([' ', ',', '(', ')', '\n', '"', '\''])
        .filter_map(|word| name(word.trim_end_matches(['.', ';', ':', '!', '?'])))
}

//! What a heading says beside its name.

use super::{arrows, data::Datum};

#[derive(Default, Clone)]
pub struct Heading<'t> {
    pub name: String,
    pub agents: Vec<&'t str>,
    pub channels: Vec<&'t str>,
    /// `!` or `?`
    pub is_critical: Option<bool>,
    pub timeout: Option<&'t str>,
    pub outputs: Vec<Datum<'t>>,
    /// `[key:: value]`
    pub attributes: Vec<(&'t str, &'t str)>,
    /// It starts with `&`.
    pub runs_beside: bool,
    /// `(parallel)`
    pub fans_out: bool,
}

/// What tells a name from others, however it is typed.
pub fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl<'t> Heading<'t> {
    /// In the later dialect, only what trails the name is markup.
    pub fn parse(text: &'t str, is_later_dialect: bool) -> Self {
        let mut heading = Self::default();
        let text = text.strip_prefix('&').inspect(|_| heading.runs_beside = true).unwrap_or(text);
        let tokens = pattern!(
            r"(?i)`[^`]*`\S*|\[\[[^\]]*\]\](?:\([^)]*\))?|\[[\w-]+::[^\]]*\]|timeout:\s*\d\S*|(?:→|->)[^@#\[!?(]*(?:\[\][^@#\[!?(]*)*|[@#] +[\w.:/-]+$|\S+"
        );
        let mut words = Vec::new();
        for token in
            tokens.find_iter(text).map(|token| token.as_str().trim()).collect::<Vec<_>>().into_iter().rev()
        {
            let is_open = !is_later_dialect || words.is_empty() || token.starts_with('[');
            if !(is_open && heading.takes(token)) {
                words.push(token);
            }
        }
        words.reverse();
        heading.name = words.join(" ");
        heading
    }

    fn takes(&mut self, token: &'t str) -> bool {
        let Some(found) = pattern!(
            r"(?i)^(?:(?<sign>[@#]) *(?<name>\w[\w.:/-]*)|timeout:\s*(?<time>[\w.]+)|\[(?<key>[\w-]+)::(?<value>.*)\]|(?:→|->)(?<outputs>.*)|(?<fan>\(parallel\)))?(?<mark>[!?])?$"
        )
        .captures(token) else {
            return false;
        };
        let part = |name: &str| found.name(name).map(|part| part.as_str().trim());
        match (part("sign"), part("name"), part("outputs").map(arrows::names)) {
            (Some("@"), Some(name), _) => self.agents.insert(0, name),
            // The number of an issue.
            (_, Some(name), _) if name.bytes().all(|byte| byte.is_ascii_digit()) => return false,
            (_, Some(name), _) => self.channels.insert(0, name),
            (.., Some(Some(outputs))) => self.outputs = outputs,
            (.., Some(None)) => return false,
            _ => {}
        }
        self.attributes.extend(part("key").zip(part("value")));
        self.timeout = part("time").or(self.attribute("timeout")).or(self.timeout);
        self.is_critical = part("mark").map(|mark| mark == "!").max(self.is_critical);
        self.fans_out |= part("fan").is_some();
        true
    }

    pub fn attribute(&self, wanted: &str) -> Option<&'t str> {
        self.attributes.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| *value)
    }

    pub fn is_bare(&self) -> bool {
        self.agents.is_empty()
            && self.channels.is_empty()
            && self.is_critical.is_none()
            && self.timeout.is_none()
            && self.outputs.is_empty()
            && self.attributes.is_empty()
            && !self.name.contains("[[")
    }

    /// Whether all its words are such as head a text about a workflow.
    pub fn sounds_like_commentary(&self) -> bool {
        let words = pattern!(
            r"(?i)^(?:(?:workflow|run|execution|final|closing|executive|and|summary|retrospective|statistics|conclusions?|notes?|references|appendix(?: \w)?|changelog|licen[cs]e|see also|overview|introduction|about|background|purpose|description|goals|lessons learned|next steps)(?:\W+|$))+$"
        );
        words.is_match(&self.name)
            && !pattern!(r"(?i)^(?:run|execution|final|workflow|closing)\W*$").is_match(&self.name)
    }
}

/// Whether a line tells someone to do something.
pub fn is_order(line: &str) -> bool {
    let verbs = "write summarize summarise sum list describe give produce create draft explain tell compose generate report combine collect make";
    line.split_whitespace()
        .next()
        .is_some_and(|first| verbs.split(' ').any(|verb| verb.eq_ignore_ascii_case(first)))
}

/// "Re-run tests" is `Reruntests` in a marker.
pub fn phase(name: &str) -> String {
    name.replace([' ', '-'], "")
}

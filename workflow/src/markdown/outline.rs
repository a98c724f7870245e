//! A document's headings, each with what stands under it. What is code is decided as in CommonMark.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

pub const MARKER_FENCE: &str = "session-toon";

pub struct Outline<'t> {
    /// Without its lines of dashes.
    pub front_matter: Option<&'t str>,
    /// The first is what stands before any heading.
    pub parts: Vec<Part<'t>>,
    /// One that has swallowed headings.
    pub unclosed_fence: Option<&'t str>,
}

#[derive(Default)]
pub struct Part<'t> {
    pub level: usize,
    pub heading: &'t str,
    /// From the heading's end to the next heading.
    pub body: Range<usize>,
    /// All of the body, in order.
    pub pieces: Vec<Piece<'t>>,
}

pub enum Piece<'t> {
    Line(&'t str),
    Code(&'t str),
    /// A fence marked `sh run`, and its content.
    Command(&'t str, String),
    /// Likewise.
    Marker(&'t str, String),
    /// A fence that is marked to run, in another language.
    Foreign(&'t str),
    Gate(&'t str),
    /// A rule or a comment.
    Blank,
}

/// The fields, and where the rest begins.
pub fn split_front_matter(text: &str) -> Option<(&str, usize)> {
    let found =
        pattern!(r"(?s)\A\s*---[ \t]*\r?\n(.*?\n)??(?:---|\.\.\.)[ \t]*(?:\r?\n|\z)").captures(text)?;
    let fields = found.get(1).map_or(&text[..0], |fields| fields.as_str());
    let first = fields.lines().find(|line| !line.trim().is_empty() && !line.starts_with("# "));
    // Between two mere rules, there are steps.
    first
        .is_none_or(|line| pattern!(r#"^\s*["']?[\w -]+["']?:"#).is_match(line))
        .then(|| (fields, found[0].len()))
}

pub fn has_open_front_matter(text: &str) -> bool {
    text.trim_start().starts_with("---")
        && split_front_matter(text).is_none()
        && pattern!(r"\A\s*---\s+[A-Za-z_]+:\s").is_match(text)
}

/// Where a comment opens that is not closed, or with a dash that an editor has put in. It hides all up to the next `-->`.
pub fn unclosed_comment(text: &str) -> Option<&str> {
    let mut blocks = text.contains("<!--").then(|| Parser::new(text).into_offset_iter())?;
    blocks.find_map(|(event, range)| {
        let block = Some(text[range].trim_start()).filter(|_| event == Event::Start(Tag::HtmlBlock))?;
        let inside = block.strip_prefix("<!--")?;
        let is_open =
            inside.split_once("-->").is_none_or(|(inside, _)| pattern!(r"(?m)[–—]>\s*$").is_match(inside));
        is_open.then(|| &block[..4])
    })
}

fn whole_lines(text: &str, range: Range<usize>) -> Range<usize> {
    let start = text[..range.start].rfind('\n').map_or(0, |at| at + 1);
    let rest = if text[..range.end].ends_with('\n') {
        Some(0)
    } else {
        text[range.end..].find('\n').map(|at| at + 1)
    };
    start..rest.map_or(text.len(), |rest| range.end + rest)
}

enum Found<'t> {
    Heading { level: usize, text: &'t str, is_underlined: bool },
    Piece(Piece<'t>),
}

fn code<'t>(info: &str, source: &'t str, content: String) -> Piece<'t> {
    match info.to_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
        [MARKER_FENCE, ..] => Piece::Marker(source, content),
        ["sh" | "bash" | "shell", "run", ..] => Piece::Command(source, content),
        [_, "run", ..] | ["run", ..] => Piece::Foreign(source),
        _ => Piece::Code(source),
    }
}

fn heading(level: usize, source: &str) -> Found<'_> {
    let (source, line) = (source.trim(), source.trim().trim_start_matches('#'));
    let is_underlined = source.contains('\n');
    let text = match source.rsplit_once('\n') {
        Some((above, _)) => above,
        None => Some(line.trim_end_matches('#')).filter(|open| open.ends_with([' ', '\t'])).unwrap_or(line),
    };
    Found::Heading { level, text: text.trim(), is_underlined }
}

impl<'t> Outline<'t> {
    pub fn of(text: &'t str) -> Self {
        let (front_matter, start) = split_front_matter(text).unzip();
        let mut outline = Self { front_matter, parts: vec![Part::default()], unclosed_fence: None };
        let mut at = start.unwrap_or(0);
        let found = outline.blocks(text, at);
        // Among `##` headings, dashes right below a line are a rule that lacks its blank line.
        let has_hashes = found
            .iter()
            .any(|(_, found)| matches!(found, Found::Heading { level: 2.., is_underlined: false, .. }));
        outline.parts[0].body = at..text.len();
        let mut part = 0;
        for (mut range, mut found) in found {
            if has_hashes && matches!(found, Found::Heading { level: 2, is_underlined: true, .. }) {
                range.start = text[..range.end].trim_end().rfind('\n').map_or(range.start, |at| at + 1);
                found = Found::Piece(Piece::Blank);
            }
            let Some(before) = text.get(at..range.start) else { continue };
            outline.parts[part].pieces.extend(before.split_inclusive('\n').map(Piece::Line));
            at = range.end;
            match found {
                Found::Piece(piece) => outline.parts[part].pieces.push(piece),
                Found::Heading { level, text: heading, .. } => {
                    outline.parts[part].body.end = range.start;
                    outline.parts.push(Part { level, heading, body: at..text.len(), pieces: Vec::new() });
                    part += 1;
                }
            }
        }
        outline.parts[part].pieces.extend(text[at..].split_inclusive('\n').map(Piece::Line));
        outline
    }

    /// The lines that look as if they were meant as a gate, and are none.
    pub fn misspelled_gates(&self) -> impl Iterator<Item = &'t str> {
        let texts = self.parts.iter().flat_map(|part| &part.pieces).filter_map(|piece| match piece {
            Piece::Line(text) | Piece::Code(text) => Some(*text),
            _ => None,
        });
        let looks_like_gate = pattern!(r"(?i)\A[\s>*_\\]*\[\s*\\?!\s*gate[\s\\]*\]");
        texts.filter(|text| text.contains('!') && looks_like_gate.is_match(text)).map(str::trim)
    }

    pub fn is_later_dialect(&self) -> bool {
        self.front_matter
            .is_some_and(|fields| pattern!(r#"(?im)^type: *["']?workflow["']?\s*(?:#.*)?$"#).is_match(fields))
    }

    /// The workflow's name, without reading more of the document.
    pub fn title(&self) -> Option<String> {
        let stated =
            self.front_matter.and_then(|fields| pattern!(r"(?im)^(?:title|name):(.*)").captures(fields));
        let is_lone = self.parts.len() > 2
            && self.parts[2..].iter().all(|part| part.level > 1)
            && !self.is_later_dialect();
        let heading = self.parts.get(1).filter(|part| part.level == 1 && is_lone);
        let stated = stated.map(|found| found[1].trim().trim_matches(['"', '\'']).to_owned());
        stated.or(heading.map(|part| super::heading::Heading::parse(part.heading, false).name))
    }

    fn blocks(&mut self, text: &'t str, start: usize) -> Vec<(Range<usize>, Found<'t>)> {
        let (mut all, mut depth, mut events) =
            (Vec::new(), 0, Parser::new(&text[start..]).into_offset_iter());
        while let Some((event, range)) = events.next() {
            let range = start + range.start..start + range.end;
            let source = &text[range.clone()];
            let found = match &event {
                Event::Start(Tag::CodeBlock(kind)) => {
                    let inside =
                        events.by_ref().take_while(|(event, _)| *event != Event::End(TagEnd::CodeBlock));
                    let content: String = inside
                        .filter_map(|(event, _)| {
                            if let Event::Text(text) = event { Some(text.into_string()) } else { None }
                        })
                        .collect();
                    let info = if let CodeBlockKind::Fenced(info) = kind { info } else { "" };
                    let is_open = kind.is_fenced()
                        && source.trim_end().ends_with(content.trim_end())
                        && source.lines().count() <= content.lines().count() + 1;
                    if is_open && content.contains("\n##") {
                        self.unclosed_fence = source.lines().next();
                    }
                    let lines = whole_lines(text, range);
                    all.push((lines.clone(), Found::Piece(code(info, &text[lines], content))));
                    continue;
                }
                Event::Start(Tag::Heading { level, .. }) if depth == 0 => {
                    Some(heading(*level as usize, source))
                }
                Event::Start(Tag::BlockQuote(_))
                    if pattern!(r"(?im)^[ \t]*>[ \t]*\[!gate\]").is_match(source) =>
                {
                    Some(Found::Piece(Piece::Gate(source)))
                }
                Event::Start(Tag::HtmlBlock)
                    if source.trim_start().starts_with("<!--") && source.trim_end().ends_with("-->") =>
                {
                    Some(Found::Piece(Piece::Blank))
                }
                Event::InlineHtml(html) if html.starts_with("<!--") => {
                    all.push((range, Found::Piece(Piece::Blank)));
                    continue;
                }
                Event::Rule if depth == 0 => Some(Found::Piece(Piece::Blank)),
                _ => None,
            };
            depth += i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
            all.extend(found.map(|found| (whole_lines(text, range), found)));
        }
        all
    }
}

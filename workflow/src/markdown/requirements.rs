//! The requirements of a spec in Markdown, each with the command that the spec gives for it.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::split_front_matter;

#[derive(Debug, PartialEq)]
pub struct Requirement {
    /// Its own, or else its number.
    pub id: String,
    pub title: String,
    /// All of it, as Markdown.
    pub text: String,
    pub line: usize,
    pub command: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Block {
    Heading(usize),
    /// Of a list, or a table's row.
    Item,
    Paragraph,
    /// Code, or a line that gives a command.
    Detail,
}

type Blocks = [(Block, Range<usize>)];

/// How freely blocks count as requirements.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// Only those with an id or a checkbox.
    Marked,
    /// Right under a heading such as "Requirements": each item, or else each paragraph.
    Listed,
    /// Further down: a section with prose is one requirement, and one with only a list is a group.
    Grouped,
}

fn blocks(text: &str) -> Vec<(Block, Range<usize>)> {
    let (mut all, mut depth) = (Vec::new(), 0);
    let start = split_front_matter(text).map_or(0, |(_, start)| start);
    for (event, range) in Parser::new_ext(&text[start..], Options::ENABLE_TABLES).into_offset_iter() {
        let range = start + range.start..start + range.end;
        let gives_command = || {
            pattern!(r"(?i)^[*_]*(?:verify|verification|check|test|command|run)[*_]*:")
                .is_match(&text[range.clone()])
        };
        let block = match (&event, depth) {
            (Event::Start(Tag::Heading { level, .. }), 0) => Some(Block::Heading(*level as usize)),

            (Event::Start(Tag::Item | Tag::TableRow), 1) => Some(Block::Item),
            (Event::Start(Tag::Paragraph), 0) if gives_command() => Some(Block::Detail),
            (Event::Start(Tag::Paragraph | Tag::BlockQuote(_)), 0) => Some(Block::Paragraph),
            (Event::Start(Tag::CodeBlock(_)), 0) => Some(Block::Detail),
            _ => None,
        };
        depth += i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
        all.extend(block.map(|block| (block, range)));
    }
    all
}

/// Only what is marked as one: a spec also shows commands that must not be run.
fn command_in(source: &str) -> Option<String> {
    let label = pattern!(
        r"(?:(?i:^\s*(?:verify|verification|check|test|command|run))|[\s(](?:Verify|Verification|Check|Test|Command))\s*:\s*$"
    );
    let (mut commands, mut words, mut events) = (Vec::new(), String::new(), Parser::new(source).peekable());
    while let Some(event) = events.next() {
        match event {
            Event::Text(text) => words += &text,
            Event::Code(code) => {
                let goes_on =
                    matches!(events.peek(), Some(Event::Text(rest)) if rest.contains(char::is_alphanumeric));
                commands.extend((label.is_match(&words) && !goes_on).then(|| code.to_string()));
                words += &code;
            }
            Event::Start(Tag::CodeBlock(kind)) => {
                let info =
                    if let CodeBlockKind::Fenced(info) = &kind { info.to_lowercase() } else { String::new() };
                let inside = events.by_ref().take_while(|event| *event != Event::End(TagEnd::CodeBlock));
                let code: String = inside
                    .filter_map(
                        |event| if let Event::Text(text) = event { Some(text.into_string()) } else { None },
                    )
                    .collect();
                let is_command = match info.split_whitespace().collect::<Vec<_>>()[..] {
                    ["sh" | "bash" | "shell", "run", ..] => true,
                    [] | ["sh" | "bash" | "shell", ..] => label.is_match(&words),
                    _ => false,
                };
                commands.extend(is_command.then(|| code.trim().replace("\r\n", "\n")));
                words.clear();
            }
            Event::SoftBreak
            | Event::HardBreak
            | Event::Start(Tag::Paragraph | Tag::Item | Tag::Heading { .. }) => words.clear(),
            _ => {}
        }
    }
    commands.retain(|command| !command.trim().is_empty());
    match &commands[..] {
        [] | [_] => commands.pop(),
        several => {
            Some(several.iter().map(|command| format!("(\n{command}\n)")).collect::<Vec<_>>().join("\n"))
        }
    }
}

/// Its first line without markup, and the id that this starts with.
fn name_of(source: &str) -> (Option<String>, String) {
    let line = source.trim_start().lines().next().unwrap_or_default().replace("**", "").replace('|', " ");
    let line = pattern!(r"^\s*(?:#+|[-*+>]|\d+[.)])?\s*(?:\[[ xX]\]\s*)?").replace(&line, "");
    let id = pattern!(
        r"^((?i:req|requirement|n?fr|ac|us|r)(?:-[A-Za-z]+)*[- ]?\d+(?:\.\d+)*\b|[A-Z][A-Z0-9]*(?:-[A-Z]+)*-\d+(?:\.\d+)*\s*(?:[:–—]|\s{2}))[\s:.–—-]*(.*)"
    );
    let tidy = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    match id.captures(&line) {
        Some(found) => (Some(found[1].trim_end_matches([' ', ':', '–', '—']).into()), tidy(&found[2])),
        None => (None, tidy(&line)),
    }
}

struct Finder<'t> {
    text: &'t str,
    found: Vec<Range<usize>>,
}

impl Finder<'_> {
    fn take(&mut self, blocks: &Blocks) {
        self.found
            .extend(blocks.first().zip(blocks.last()).map(|((_, first), (_, last))| first.start..last.end));
    }

    /// `blocks` are all that is under a heading.
    fn body(&mut self, blocks: &Blocks, scope: Scope) {
        let own = blocks.iter().take_while(|(block, _)| !matches!(block, Block::Heading(_))).count();
        let (own, mut rest) = blocks.split_at(own);
        let is_prose_alone =
            scope == Scope::Listed && rest.is_empty() && own.iter().all(|(block, _)| *block != Block::Item);
        for group in own.chunk_by(|_, (next, _)| *next == Block::Detail) {
            let (block, source) = (group[0].0, &self.text[group[0].1.clone()]);
            let is_marked = name_of(source).0.is_some()
                || pattern!(r"^\s*(?:[-*+]|\d+[.)])\s+\[[ xX]\]").is_match(source);
            if is_marked || (block == Block::Item && scope != Scope::Marked) || is_prose_alone {
                self.take(group);
            }
        }
        while let Some(((Block::Heading(level), _), below)) = rest.split_first() {
            let inside = below
                .iter()
                .take_while(|(block, _)| !matches!(block, Block::Heading(other) if other <= level))
                .count();
            let (section, after) = rest.split_at(1 + inside);
            self.section(section, if scope == Scope::Marked { scope } else { Scope::Grouped });
            rest = after;
        }
    }

    /// With its heading.
    fn section(&mut self, blocks: &Blocks, scope: Scope) {
        let ((id, title), body) = (name_of(&self.text[blocks[0].1.clone()]), &blocks[1..]);
        let is_aside = pattern!(
            r"(?i)^[\d.\s]*(?:non[- ]?(?:goals?|requirements?)|out of scope|open questions?|overview|background|introduction|summary|notes?|references|glossary)\W*$"
        );
        let is_list = pattern!(
            r"(?i)\b(?:requirements|acceptance|criteria|done when|definition of done|must haves?)\b"
        );
        let has_parts = body.iter().any(|(block, range)| {
            matches!(block, Block::Heading(_)) || name_of(&self.text[range.clone()]).0.is_some()
        });
        // A line that ends in a colon only leads up to a list.
        let is_group = body.iter().any(|(block, _)| *block == Block::Item)
            && body.iter().all(|(block, range)| {
                *block != Block::Paragraph || self.text[range.clone()].trim_end().ends_with(':')
            });
        if id.is_some() || pattern!(r"(?i)^requirement\s*:").is_match(&title) {
            self.take(blocks);
        } else if is_aside.is_match(&title) {
        } else if is_list.is_match(&title) {
            self.body(body, Scope::Listed);
        } else if scope == Scope::Grouped && !has_parts && !is_group {
            self.take(blocks);
        } else {
            self.body(body, scope);
        }
    }
}

/// In the order of the text. In a spec that marks none and has no heading for them, each item or section is one.
pub fn requirements(text: &str) -> Vec<Requirement> {
    let (blocks, mut finder) = (blocks(text), Finder { text, found: Vec::new() });
    for scope in [Scope::Marked, Scope::Listed] {
        if finder.found.is_empty() {
            finder.body(&blocks, scope);
        }
    }
    let (mut line, mut counted) = (1, 0);
    let describe = |(index, range): (usize, Range<usize>)| {
        (line, counted) = (line + text[counted..range.start].matches('\n').count(), range.start);
        let source = text[range].trim();
        let (id, title) = name_of(source);
        let is_row = source.starts_with('|');
        let command = command_in(&if is_row { source.replace('|', "\n") } else { source.into() });
        Requirement {
            id: id.unwrap_or_else(|| (index + 1).to_string()),
            title,
            text: source.replace("\r\n", "\n"),
            line,
            command,
        }
    };
    finder.found.into_iter().enumerate().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> String {
        let each = requirements(text).into_iter().map(|it| {
            format!("{} {}{}", it.id, it.title, it.command.map(|it| format!(" <{it}>")).unwrap_or_default())
        });
        each.collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn specs_are_read_as_people_write_them() {
        for (text, expected) in [
            (
                "# T\n## Overview\n- no\n## 2. Requirements\n### REQ-A-001: One\n- a\n- b\n#### More\nx\n### REQ-A-002 Two\n## Gaps\n- no",
                "REQ-A-001 One; REQ-A-002 Two",
            ),
            (
                "## Acceptance criteria\nIt must:\n1. add\n   - nested\n2. list\n## Non-goals\n- [ ] fly",
                "1 add; 2 list",
            ),
            (
                "# Requirements\n## Input\nIt must:\n- read\n- stop\n## Speed\nIt is quick.\n- even so\n## Notes\nNone.",
                "1 read; 2 stop; 3 Speed",
            ),
            (
                "Intro\n\n**FR-1**: Adds\n\n- no\n- [x] Lists\n- SEC-2: Locks\n- UTF-8 is no id",
                "FR-1 Adds; 2 Lists; SEC-2 Locks",
            ),
            (
                "## Requirements\n| Id | What |\n|-|-|\n| R1 | Adds | \n| R2 | Check: `true` |",
                "R1 Adds; R2 Check: `true` <true>",
            ),
            ("---\ntitle: x\n---\n# Tool\n## Adds\nIt adds.\n## Lists\nIt lists.", "1 Adds; 2 Lists"),
            ("- adds\n- lists", "1 adds; 2 lists"),
            ("It adds.\n\nIt lists.", "1 It adds.; 2 It lists."),
            ("```\n- [ ] no\n```\n<!-- - [ ] no -->\n## Requirement: one\n- a", "1 Requirement: one"),
            ("", ""),
        ] {
            assert_eq!(found(text), expected, "{text}");
            assert_eq!(found(&text.replace('\n', "\r\n")), expected, "{text}");
        }
    }

    #[test]
    fn only_a_command_that_is_marked_as_one_is_run() {
        for (text, command) in [
            ("- Adds. Check: `make add`.", Some("make add")),
            ("- Adds\n  - **verify:** `make add`", Some("make add")),
            ("- Adds\n\nVerify: `make add`", Some("make add")),
            ("- Adds\n\n```sh run\nmake\r\nmake add\n```", Some("make\nmake add")),
            ("### R1 Adds\n**Verify**:\n\n```bash\nmake add\n```", Some("make add")),
            ("### R1 Adds\nTest: `a`\nTest: `b`", Some("(\na\n)\n(\nb\n)")),
            ("### R1 Removes\n```sh\nrm -rf data\n```", None),
            ("- It passes the test: `test_add`", None),
            ("- Check: `add` returns a sum", None),
            ("### R1 Adds\nVerify:\n```python\nadd()\n```", None),
        ] {
            let commands: Vec<_> = requirements(text).into_iter().map(|it| it.command).collect();
            assert_eq!(commands, [command.map(str::to_owned)], "{text}");
        }
    }

    #[test]
    fn no_text_makes_it_panic_or_lose_its_order() {
        let pieces = [
            "# ",
            "## Requirements",
            "\n",
            "\n\n",
            "- ",
            "[ ] ",
            "R1",
            "é",
            "Verify: ",
            "`",
            "```sh run",
            "|",
            "|-|",
            "> ",
            "---",
            "  ",
            "\r\n",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let text: String =
                (0..random.usize(..30)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(requirements(&text).is_sorted_by_key(|it| it.line), "{text:?}");
        }
    }
}

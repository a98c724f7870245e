//! The requirements of a spec in Markdown, each with the command that the spec gives for it.
//!
//! Whatever has an id, a checkbox or a command of its own is a requirement by itself, so that no command decides its neighbours.

use super::spec_blocks::{Block, Shape, Token, blocks};

#[derive(Debug, Default)]
pub struct Spec {
    pub requirements: Vec<Requirement>,
    /// The headings of the sections that have text, and no requirement.
    pub passed_over: Vec<String>,
}

#[derive(Debug)]
pub struct Requirement {
    /// Its own, or else its number.
    pub id: String,
    pub title: String,
    /// The titles of what it stands under.
    pub section: String,
    /// As Markdown.
    pub text: String,
    pub line: usize,
    pub command: Option<String>,
}

/// The blocks that make up one.
struct Found<'b> {
    blocks: Vec<&'b Block>,
    section: String,
    /// Other requirements stand inside it.
    is_split: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Listing {
    /// Only what is marked counts.
    #[default]
    None,
    /// The spec has no ids and no heading for its requirements, so all but its commentary counts.
    Whole,
    /// Under a heading such as "Requirements".
    Stated,
}

#[derive(Clone, Default)]
struct Around {
    listing: Listing,
    /// The requirement that plain blocks are a part of.
    owner: Option<usize>,
    titles: Vec<String>,
}

/// The id that a title starts with, and the rest.
fn split_id(title: &str) -> Option<(String, String)> {
    let id = pattern!(
        r"^[\s*_`\[]*((?i:req|requirement|n?fr|ac|us|r)(?:-[A-Za-z]+)*[- ]?\d+(?:\.\d+)*|[A-Z][A-Z0-9]*(?:-[A-Z]+)*-\d+(?:\.\d+)*)([*_`\]:.)–—\s-]+|$)(.*)"
    );
    let found = id.captures(title)?;
    // "UTF-8 is…" and "R2 is…" are sentences.
    let is_plain = pattern!(r"(?i)^(?:req|n?fr)").is_match(&found[1]);
    let is_set_off = found[2] != *" " || found[3].starts_with(char::is_uppercase);
    (is_plain || is_set_off)
        .then(|| (found[1].into(), found[3].split_whitespace().collect::<Vec<_>>().join(" ")))
}

fn is_excluded(title: &str) -> bool {
    pattern!(r"(?i)^[\d.\s]*(?:non[- ]?(?:goals?|requirements?)|(?:out[- ]of|not in)[- ]scope|open questions?|future (?:work|ideas|requirements)|(?:rejected|deferred|dropped) (?:requirements|ideas|alternatives))\W*(?:\(.*\))?:?$").is_match(title)
}

fn is_commentary(title: &str) -> bool {
    pattern!(r"(?i)^[\d.\s]*(?:overview|background|introduction|summary|notes?|references|glossary)\W*$")
        .is_match(title)
}

fn lists_requirements(title: &str) -> bool {
    pattern!(r"(?i)\b(?:requirements|acceptance|criteria|done when|definition of done|must haves?)\b")
        .is_match(title)
}

/// Only what is marked as one: a spec also shows commands that must not be run. Also says whether more may follow.
fn commands_in<'t>(tokens: impl Iterator<Item = &'t Token>) -> (Vec<String>, bool) {
    let label = pattern!(
        r"(?:(?i:(?:^|[\s(])(?:verify|verification)|^\s*(?:check|test))|[\s(](?:Check|Test))\s*:\s*$"
    );
    let (mut commands, mut line, mut is_labelled, mut tokens) =
        (Vec::new(), String::new(), false, tokens.peekable());
    let says_nothing = |words: &str| pattern!(r"^\W*(?:and\W*|\(.*)?$").is_match(words);
    while let Some(token) = tokens.next() {
        match token {
            Token::Break => line.clear(),
            Token::Words(words) => {
                line += words;
                is_labelled = label.is_match(&line)
                    || (is_labelled && pattern!(r"^[\s,]*(?:and\s*)?$").is_match(words));
            }
            Token::Code(code) => {
                is_labelled &= !matches!(tokens.peek(), Some(Token::Words(rest)) if !says_nothing(rest));
                commands.extend(is_labelled.then(|| code.clone()));
                line += "code";
            }
            Token::Fence(info, code) => {
                commands.extend(match info.split_whitespace().collect::<Vec<_>>()[..] {
                    ["sh" | "bash" | "shell", "run", ..] => Some(code.clone()),
                    [] | ["sh" | "bash" | "shell", ..] if is_labelled => Some(code.clone()),
                    ["console", ..] if is_labelled => Some(
                        code.lines()
                            .filter_map(|line| line.strip_prefix("$ "))
                            .collect::<Vec<_>>()
                            .join("\n"),
                    ),
                    _ => None,
                })
            }
        }
    }
    let commands = commands.iter().map(|command| command.trim().replace("\r\n", "\n"));
    (commands.filter(|command| !command.is_empty()).collect(), is_labelled)
}

impl Block {
    /// Other than code, and the label of a command.
    fn says(&self) -> String {
        let words = self
            .tokens
            .iter()
            .map(|token| if let Token::Words(words) = token { words.as_str() } else { " " });
        let words = words.collect::<String>();
        let rest = pattern!(r"(?i)^\s*(?:verify|verification|check|test)\s*:(?:\W|and\b|\([^)]*\))*$")
            .replace(&words, "");
        if rest.contains(char::is_alphanumeric) { rest.trim().into() } else { String::new() }
    }

    /// It does more than lead up to a list.
    fn is_prose(&self) -> bool {
        let says = self.says();
        self.shape == Shape::Paragraph && !says.is_empty() && !says.ends_with(':')
    }

    fn id(&self, text: &str) -> Option<(String, String)> {
        // Only the source shows an id that is set off by its markup alone.
        let source = text[self.range.clone()].lines().next().unwrap_or_default();
        let marked_up = || split_id(&pattern!(r"^\s*(?:#+|[-*+]|\d+[.)])\s+").replace(source, ""));
        split_id(&self.title()).or_else(|| marked_up().filter(|(id, _)| self.title().contains(id)))
    }
}

impl Found<'_> {
    fn commands(&self) -> (Vec<String>, bool) {
        commands_in(self.blocks.iter().flat_map(|block| [&Token::Break].into_iter().chain(&block.tokens)))
    }
}

#[derive(Default)]
struct Finder<'b> {
    text: &'b str,
    found: Vec<Found<'b>>,
    passed_over: Vec<String>,
    /// The spec has ids, or a heading for its requirements.
    is_explicit: bool,
}

impl<'b> Finder<'b> {
    fn start(&mut self, block: &'b Block, around: &Around) -> usize {
        around.owner.into_iter().for_each(|owner| self.found[owner].is_split = true);
        self.found.push(Found { blocks: vec![block], section: around.titles.join(" > "), is_split: false });
        self.found.len() - 1
    }

    fn visit_inside(&mut self, block: &'b Block, mut around: Around) {
        around.titles.push(block.title());
        self.visit(&block.children, &around);
    }

    fn visit(&mut self, blocks: &'b [Block], around: &Around) {
        let is_all_prose = blocks.iter().all(|block| block.shape == Shape::Paragraph);
        // The requirement that the block before has started, and what a paragraph has said of the list below it.
        let (mut previous, mut lead_in) = (None::<usize>, String::new());
        for block in blocks {
            let (says, id) = (block.says(), block.id(self.text));
            self.is_explicit |= id.is_some();
            match block.shape {
                Shape::Heading(_) => {
                    self.visit_section(block, id.is_some(), around.clone());
                    continue;
                }
                Shape::Item if is_excluded(&lead_in) => continue,
                Shape::Item => {}
                Shape::Paragraph => lead_in.clone_from(&says),
            }
            let has_command = !commands_in(block.tokens.iter()).0.is_empty();
            let is_listed = around.listing != Listing::None
                || (lists_requirements(&lead_in) && lead_in.split(' ').count() < 4);
            let follows = previous
                .filter(|&it| around.owner.is_none() || self.found[it].blocks[0].shape == Shape::Paragraph);
            let is_detail = says.is_empty()
                && id.is_none()
                && !block.has_checkbox
                && (block.shape == Shape::Paragraph
                    || around.owner.is_some()
                    || follows.is_some_and(|it| self.found[it].commands().1 && !has_command));
            let starts = match (block.shape, around.owner) {
                _ if is_detail => has_command && follows.or(around.owner).is_none(),
                _ if block.title().is_empty() || is_excluded(&says) => false,
                _ if id.is_some() || block.has_checkbox => true,
                (Shape::Item, owner) => has_command || (owner.is_none() && is_listed),
                (_, Some(_)) => false,
                _ => {
                    let demands = pattern!(r"(?i)\b(?:must|shall|should|never|always)\b").is_match(&says);
                    has_command || (is_listed && block.is_prose() && (is_all_prose || demands))
                }
            };
            let owner = if starts {
                Some(self.start(block, around))
            } else {
                follows.filter(|_| is_detail).or(around.owner)
            };
            match owner {
                _ if is_excluded(&says) => continue,
                Some(owner) if !starts => self.found[owner].blocks.push(block),
                _ => {}
            }
            previous = if starts { owner } else { previous.filter(|_| is_detail) };
            self.visit_inside(block, Around { owner, ..around.clone() });
        }
    }

    fn visit_section(&mut self, block: &'b Block, has_id: bool, mut around: Around) {
        let (title, before) = (block.title(), (self.found.len(), self.passed_over.len()));
        let is_marked = |found: &Found<'_>| {
            found.blocks[0].id(self.text).is_some() || found.blocks[0].title().starts_with("Requirement:")
        };
        let is_part = around.owner.is_some_and(|owner| is_marked(&self.found[owner]));
        if has_id || title.starts_with("Requirement:") {
            self.is_explicit = true;
            around.owner = Some(self.start(block, &around));
        } else if is_excluded(&title) {
            return self.passed_over.push(title);
        } else if lists_requirements(&title) {
            around.owner.into_iter().for_each(|owner| self.found[owner].is_split = true);
            (around.listing, around.owner, self.is_explicit) = (Listing::Stated, None, true);
        } else if let Some(owner) = around.owner.filter(|_| is_part) {
            self.found[owner].blocks.push(block);
        } else if around.listing == Listing::Whole && is_commentary(&title) {
            (around.listing, around.owner) = (Listing::None, None);
        } else {
            // One with only a list, or only sections, is a group.
            let is_one = block.children.iter().any(Block::is_prose)
                || block.children.iter().all(|it| it.shape == Shape::Paragraph);
            around.owner = (around.listing != Listing::None && is_one).then(|| self.start(block, &around));
        }
        let is_taken = around.owner.is_some();
        self.visit_inside(block, around);
        if !is_taken && self.found.len() == before.0 && !block.children.is_empty() {
            self.passed_over.truncate(before.1);
            self.passed_over.push(title);
        }
    }
}

impl Spec {
    pub fn of(text: &str) -> Self {
        let blocks = blocks(text, |line| split_id(line).is_some());
        let find = |listing| {
            let mut finder = Finder { text, ..Finder::default() };
            finder.visit(&blocks, &Around { listing, ..Around::default() });
            finder
        };
        let Finder { mut found, passed_over, .. } =
            Some(find(Listing::None)).filter(|it| it.is_explicit).unwrap_or_else(|| find(Listing::Whole));
        // One that only names those inside it asks for nothing.
        found.retain(|it| {
            let only_names = |block: &&Block| {
                matches!(block.shape, Shape::Heading(_))
                    || block.says().ends_with(':')
                    || (block.shape == Shape::Item
                        && it.blocks.len() == 1
                        && block.says().split(' ').count() < 3)
            };
            !(it.is_split && it.blocks.iter().all(only_names) && it.commands().0.is_empty())
        });
        let (mut line, mut counted) = (1, 0);
        let describe = |(index, found): (usize, Found<'_>)| {
            let (first, mut commands) = (found.blocks[0], found.commands().0);
            let start = first.range.start.max(counted);
            (line, counted) = (line + text[counted..start].matches('\n').count(), start);
            let (id, title) = first.id(text).unwrap_or_else(|| ((index + 1).to_string(), first.title()));
            let parts: Vec<&str> =
                found.blocks.iter().map(|block| text[block.range.clone()].trim()).collect();
            let command = match &commands[..] {
                [] | [_] => commands.pop(),
                several => Some(
                    several.iter().map(|command| format!("(\n{command}\n)")).collect::<Vec<_>>().join("\n"),
                ),
            };
            Requirement {
                id,
                title,
                section: found.section,
                text: parts.join("\n\n").replace("\r\n", "\n"),
                line,
                command,
            }
        };
        Self { requirements: found.into_iter().enumerate().map(describe).collect(), passed_over }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each one's id, the first word of its title, and its command.
    fn found(text: &str) -> String {
        let each = Spec::of(text).requirements.into_iter().map(|it| {
            let command = it.command.map(|it| format!(" <{}>", it.replace('\n', " "))).unwrap_or_default();
            format!("{} {}{command}", it.id, it.title.split([' ', '.']).next().unwrap())
        });
        each.collect::<Vec<_>>().join("; ")
    }

    fn assert_all(cases: &[(&str, &str)]) {
        for (text, expected) in cases {
            assert_eq!(
                (&*found(text), &*found(&text.replace('\n', "\r\n"))),
                (*expected, *expected),
                "{text}"
            );
        }
    }

    #[test]
    fn specs_are_read_as_people_write_them() {
        assert_all(&[
            (
                "# T\n## Overview\n- no\n## 2. Requirements\n### REQ-A-001: One\n- a\n#### More\nx\n### REQ-A-002 Two\n## Gaps\n- no",
                "REQ-A-001 One; REQ-A-002 Two",
            ),
            (
                "## Acceptance criteria\nIt must:\n1. add\n   - nested\n2. list\n## Non-goals (v1)\n- [ ] fly",
                "1 add; 2 list",
            ),
            (
                "# Requirements\n## Input\nIt must:\n- read\n- stop\n## Speed\nIt is quick.\n- even so\n## Notes\nKeeps them.",
                "1 read; 2 stop; 3 Speed; 4 Notes",
            ),
            (
                "Intro\n\n**FR-1**: Adds\n\n- no\n- [x] Lists\n- SEC-2: Locks\n- UTF-8 is no id\n\nR2 is a store.",
                "FR-1 Adds; 2 Lists; SEC-2 Locks",
            ),
            ("- [REQ-1] a\n- `REQ-2` b\n- *REQ-3*: c\n- **SEC-4** d", "REQ-1 a; REQ-2 b; REQ-3 c; SEC-4 d"),
            (
                "## Requirements\nHere they are.\n\nNever deletes.\n\n- exports\n\nIt must run offline.",
                "1 Never; 2 exports; 3 It",
            ),
            ("## Requirements\n### Export\nMust hide keys.\n#### CSV\nHas a header.", "1 Export; 2 CSV"),
            ("## Notes\n### REQ-1: adds\n## Tags\n### REQ-2: tags", "REQ-1 adds; REQ-2 tags"),
            (
                "---\ntitle: x\n---\n# Tool\n## Overview\nA tool.\n## Adds\nIt adds.\n## Plan\n- [ ] ask",
                "1 Adds; 2 ask",
            ),
            ("- adds\n- ~~flies. Check: `no`~~\n\n**Out-of-scope**\n- sings", "1 adds"),
            ("It adds.\n\nIt lists.", "1 It; 2 It"),
            (
                "```\n- [ ] no\n```\n<!-- - [ ] no -->\n## Requirement: one\n> - [ ] a\n> ## b\n> Check: `no`",
                "1 Requirement:",
            ),
            ("", ""),
        ]);
        assert_eq!(
            Spec::of("# T\n## Why\nSo.\n### More\nSo.\n## Requirements\n- a\n## Non-goals\n- b").passed_over,
            ["Why", "Non-goals"]
        );
    }

    #[test]
    fn no_command_decides_its_neighbours() {
        assert_all(&[
            (
                "# SHOP-123: Export\n## Acceptance criteria\n- [ ] csv. Check: `a`\n- [ ] docs\n## Non-goals\n- wipe. Check: `no`",
                "1 csv <a>; 2 docs",
            ),
            (
                "## REQ-1: Export\n### REQ-1.1: csv\nVerify: `a`\n### REQ-1.2: docs",
                "REQ-1.1 csv <a>; REQ-1.2 docs",
            ),
            (
                "## Requirements\n- Export\n  - REQ-1: csv. Check: `a`\n  - REQ-2: docs",
                "REQ-1 csv <a>; REQ-2 docs",
            ),
            ("### REQ-1: Export\n- csv. Check: `a`\n- docs", "REQ-1 Export; 2 csv <a>"),
            ("REQ-1: csv. Check: `a`\nREQ-2: json\n\nVerify: `b`", "REQ-1 csv <a>; REQ-2 json <b>"),
            (
                "## Requirements\nVerify: `a`\n\n- b\n## Verification\n```sh run\nc\n```",
                "1 Verify: <a>; 2 b; 3  <c>",
            ),
            ("- Check: `a`\n- Check: `b`", "1 Check: <a>; 2 Check: <b>"),
        ]);
    }

    #[test]
    fn only_a_command_that_is_marked_as_one_is_run() {
        assert_all(&[
            ("- Adds. Check: `make add` (it must pass).", "1 Adds <make add>"),
            ("- Adds\n  - **verify:** `a`, `b`", "1 Adds <( a ) ( b )>"),
            ("- Adds\n\nVerify: `a`", "1 Adds <a>"),
            ("- Adds\n\n```sh run\na\nb\n```", "1 Adds <a b>"),
            (
                "### R1 Adds\n**Verify**:\n\n```bash\na\n```\n```console\n$ b\nok\n```\nAs in:\n```sh\nno\n```",
                "R1 Adds <( a ) ( b )>",
            ),
            ("### R1 Adds\nTest:\n- `a`\n- `b`", "R1 Adds <( a ) ( b )>"),
            (
                "Id | What | Verify\n-|-|-\nR1 | Adds | `a \\| b`\nR2 | Lists `no` | by eye",
                "R1 Adds <a | b>; R2 Lists",
            ),
            ("### R1 Removes\nCommand: `no`\n\nRun: `no`\n```sh\nno\n```", "R1 Removes"),
            ("- It passes the test: `no`", "1 It"),
            ("- Check: `no` returns a sum", "1 Check:"),
            ("### R1 Adds\nVerify:\n```python\nno()\n```", "R1 Adds"),
        ]);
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
            "~~",
            "Non-goals:",
            "  ",
            "\r\n",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let text: String =
                (0..random.usize(..30)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(Spec::of(&text).requirements.is_sorted_by_key(|it| it.line), "{text:?}");
        }
    }
}

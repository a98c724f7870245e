//! A spec as a tree of sections, items and paragraphs, each with its words and its code.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::split_front_matter;

/// Beyond this, lists are flattened.
const DEEPEST: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Heading(usize),
    /// Of a list, or a table's row.
    Item,
    Paragraph,
}

#[derive(Clone)]
pub enum Token {
    Words(String),
    Code(String),
    /// With what follows its backticks, in lower case.
    Fence(String, String),
    Break,
}

pub struct Block {
    pub shape: Shape,
    /// Without its children.
    pub range: Range<usize>,
    pub tokens: Vec<Token>,
    pub has_checkbox: bool,
    pub children: Vec<Block>,
}

impl Block {
    /// Its first line, without markup.
    pub fn title(&self) -> String {
        let line =
            self.tokens.iter().skip_while(|token| matches!(token, Token::Break)).map_while(
                |token| match token {
                    Token::Words(words) => Some(words.clone()),
                    Token::Code(code) => Some(format!("`{code}`")),
                    _ => None,
                },
            );
        line.collect::<String>().trim().to_owned()
    }
}

/// In order, each with how many items it is inside of. `starts_anew` tells a line of a paragraph that is one by itself.
fn flat(text: &str, starts_anew: impl Fn(&str) -> bool) -> Vec<(usize, Block)> {
    let start = split_front_matter(text).map_or(0, |(_, start)| start);
    let options = Options::ENABLE_TABLES | Options::ENABLE_TASKLISTS | Options::ENABLE_STRIKETHROUGH;
    let mut events = Parser::new_ext(&text[start..], options).into_offset_iter();
    let (mut all, mut depth, mut columns, mut column) = (Vec::<(usize, Block)>::new(), 0, Vec::new(), 0);
    while let Some((event, range)) = events.next() {
        let range = start + range.start..start + range.end;
        let mut words_inside = || {
            let mut open = 1;
            let inside = events.by_ref().map(|(event, _)| event).take_while(|event| {
                open +=
                    i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
                open > 0
            });
            let words = inside.map(|event| match event {
                Event::Text(text) => text.into_string(),
                Event::End(TagEnd::TableCell) => "|".into(),
                _ => String::new(),
            });
            words.collect::<String>()
        };
        // What follows a list inside an item is no part of that list's last item.
        let is_loose = depth == 0 || all.last().is_some_and(|(inside, _)| *inside >= depth);
        let next_line = || text[range.end..].lines().next().unwrap_or_default();
        let (opens, token) = match event {
            Event::Start(Tag::Heading { level, .. }) if depth == 0 => {
                (Some((Shape::Heading(level as usize), range)), None)
            }
            Event::Start(Tag::Item | Tag::TableRow) => (Some((Shape::Item, range)), None),
            Event::End(TagEnd::Item | TagEnd::TableRow) => {
                (depth, column) = (depth - 1, 0);
                continue;
            }
            Event::Start(Tag::Paragraph) if is_loose => (Some((Shape::Paragraph, range)), None),
            Event::SoftBreak | Event::HardBreak if depth == 0 && starts_anew(next_line()) => {
                let end = all.last().map_or(range.end, |(_, block)| block.range.end);
                (Some((Shape::Paragraph, range.end..end.max(range.end))), None)
            }
            Event::SoftBreak | Event::HardBreak | Event::Start(Tag::Paragraph) => (None, Some(Token::Break)),
            Event::Start(Tag::TableHead) => {
                columns = words_inside().split('|').map(str::to_owned).collect();
                continue;
            }
            Event::Start(Tag::TableCell) => {
                let gives_commands = columns
                    .get(column)
                    .is_some_and(|name| pattern!(r"(?i)^\s*(?:verif|check|test)\w*\s*$").is_match(name));
                column += 1;
                (None, Some(Token::Words(if gives_commands { " Verify: " } else { "  " }.into())))
            }
            Event::Start(Tag::Strikethrough) => (None, Some(words_inside()).and(None)),
            Event::Start(Tag::BlockQuote(_)) => {
                (is_loose.then_some((Shape::Paragraph, range)), Some(Token::Words(words_inside())))
            }
            Event::Start(Tag::CodeBlock(kind)) => {
                let info =
                    if let CodeBlockKind::Fenced(info) = kind { info.to_lowercase() } else { String::new() };
                (is_loose.then_some((Shape::Paragraph, range)), Some(Token::Fence(info, words_inside())))
            }
            Event::TaskListMarker(_) => {
                all.last_mut().into_iter().for_each(|(_, block)| block.has_checkbox = true);
                continue;
            }
            Event::Text(words) => (None, Some(Token::Words(words.into_string()))),
            Event::Code(code) => (None, Some(Token::Code(code.into_string()))),
            _ => continue,
        };
        if let Some((shape, range)) = opens {
            all.last_mut()
                .into_iter()
                .for_each(|(_, last)| last.range.end = last.range.end.min(range.start).max(last.range.start));
            all.push((
                depth.min(DEEPEST),
                Block { shape, range, tokens: Vec::new(), has_checkbox: false, children: Vec::new() },
            ));
            depth += usize::from(shape == Shape::Item);
        }
        all.last_mut().into_iter().for_each(|(_, block)| block.tokens.extend(token.clone()));
    }
    all
}

pub fn blocks(text: &str, starts_anew: impl Fn(&str) -> bool) -> Vec<Block> {
    const BELOW_HEADINGS: usize = 7;
    // Backwards, so that each block finds its children at the top of the stack.
    let mut stack: Vec<(usize, Block)> = Vec::new();
    for (depth, mut block) in flat(text, starts_anew).into_iter().rev() {
        let rank = if let Shape::Heading(level) = block.shape { level } else { BELOW_HEADINGS + depth };
        while let Some((_, child)) = stack.pop_if(|(inner, _)| *inner > rank) {
            block.children.push(child);
        }
        stack.push((rank, block));
    }
    stack.into_iter().rev().map(|(_, block)| block).collect()
}

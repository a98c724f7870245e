//! `parser: markdown`

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use wf_proto::{Object, Value};

/// `{text, title, sections: {HEADING: BODY}, code_blocks: [{language, code}]}`. A section runs to the next
/// heading of its level or higher; sections with the same heading are joined.
pub fn markdown(text: &str) -> Value {
    let (mut headings, mut blocks) = (Vec::new(), Vec::new());
    let mut words = String::new();
    let mut language = None;
    for (event, range) in Parser::new(text).into_offset_iter() {
        match event {
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Start(Tag::CodeBlock(kind)) => {
                words.clear();
                language = if let CodeBlockKind::Fenced(info) = kind {
                    info.split_whitespace().next().map(Value::from)
                } else {
                    None
                };
            }
            Event::Text(part) | Event::Code(part) => words.push_str(&part),
            Event::End(TagEnd::Heading(level)) => headings.push((level, words.clone(), range)),
            Event::End(TagEnd::CodeBlock) => {
                blocks.push(Value::object([
                    ("language", language.take().into()),
                    ("code", words.trim_end_matches('\n').into()),
                ]));
            }
            _ => {}
        }
    }
    let mut sections = Object::new();
    for (index, (level, heading, range)) in headings.iter().enumerate() {
        let end = headings[index + 1..]
            .iter()
            .find(|(next, ..)| next <= level)
            .map_or(text.len(), |(.., next)| next.start);
        let body = text[range.end..end].trim();
        let joined =
            sections.get(heading.as_str()).map_or(body.to_owned(), |earlier| format!("{earlier}\n\n{body}"));
        sections.insert(heading.as_str().into(), joined.into());
    }
    let title = headings.first().map(|(_, heading, _)| heading.as_str());
    Value::object([
        ("text", text.into()),
        ("title", title.into()),
        ("sections", sections.into()),
        ("code_blocks", blocks.into()),
    ])
}

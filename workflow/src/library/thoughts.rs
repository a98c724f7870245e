//! Research and plans: Markdown documents with front matter, which outlast the runs that write them.

use std::path::{Path, PathBuf};

use wf_proto::{Value, limits};

use super::{files_under, front_matter::Document};
use crate::read_text;

pub const FOLDER: &str = ".wf/thoughts";
pub const KINDS: [&str; 2] = ["research", "plans"];
const LONGEST_SLUG: usize = 60;

pub struct Thought {
    /// `plans/retry-logic`
    pub name: String,
    /// From the project's root.
    pub path: PathBuf,
}

/// Words in lower case with `-` between them, which any file system takes as a name.
pub fn slug(text: &str) -> String {
    let lower = text.to_lowercase();
    let slug = lower
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    slug[..slug.floor_char_boundary(LONGEST_SLUG)].trim_end_matches('-').to_owned()
}

pub fn all(root: &Path) -> Vec<Thought> {
    let folder = root.join(FOLDER);
    let files = KINDS.iter().flat_map(|kind| files_under(&folder.join(kind), &["md"]));
    let thoughts = files.filter_map(|file| {
        let inside = file.strip_prefix(&folder).ok()?;
        Some(Thought {
            name: inside.with_extension("").to_str()?.to_owned(),
            path: Path::new(FOLDER).join(inside),
        })
    });
    thoughts.collect()
}

/// `name` is a thought's name or path, or a part of just one name.
pub fn find(root: &Path, name: &str) -> Result<Thought, String> {
    let name = name
        .trim_start_matches("./")
        .trim_start_matches(FOLDER)
        .trim_start_matches('/')
        .trim_end_matches(".md");
    let mut found: Vec<Thought> =
        all(root).into_iter().filter(|thought| thought.name.contains(name)).collect();
    let is_whole = |thought: &Thought| thought.name == name || thought.name.ends_with(&format!("/{name}"));
    if found.iter().any(is_whole) {
        found.retain(is_whole);
    }
    match <[Thought; 1]>::try_from(found) {
        Ok([only]) => Ok(only),
        Err(none) if none.is_empty() => Err(format!("there is no thought `{name}`")),
        Err(several) => Err(format!(
            "`{name}` fits several thoughts, such as `{}` and `{}`",
            several[0].name, several[1].name
        )),
    }
}

/// A document with `fields` as its front matter, in place of any that `content` has.
pub fn compose(fields: &[(&str, &str)], content: &str) -> String {
    let head: String =
        fields.iter().map(|(key, text)| format!("{key}: {}\n", Value::from(*text).to_json())).collect();
    let document = Document::parse(content);
    let body = if document.text("title").is_some() { &document.body } else { content.trim() };
    format!("---\n{head}---\n\n{body}\n")
}

impl Thought {
    pub fn read(&self, root: &Path) -> Result<String, String> {
        read_text(&root.join(&self.path), &limits::FILE_BYTES)
            .map_err(|cause| format!("cannot read {}: {cause}", self.path.display()))
    }

    /// Its name, kind and path, and what the front matter in `text` says.
    pub fn describe(&self, text: &str) -> Vec<(&'static str, Value)> {
        let document = Document::parse(text);
        let heading = document.body.lines().find_map(|line| line.strip_prefix("# ")).map(str::to_owned);
        vec![
            ("name", self.name.as_str().into()),
            ("kind", self.name.split('/').next().into()),
            ("path", self.path.to_str().into()),
            ("title", document.text("title").or(heading).into()),
            ("date", document.text("date").into()),
            ("agent", document.text("agent").into()),
            ("run_id", document.text("run_id").into()),
        ]
    }
}

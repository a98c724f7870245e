//! `thoughts`

use std::path::PathBuf;

use wf_proto::{RunId, Timestamp, Value};
use wf_workflow::library::thoughts::{self, FOLDER, Thought};

use super::{Confines, Said, files, text_at};

pub struct Author {
    pub agent: String,
    pub run: RunId,
    pub now: Timestamp,
}

fn read(confines: &Confines, thought: &Thought) -> Said {
    let typed = thought.path.to_string_lossy();
    files::text_of(&confines.resolve(&typed)?, &typed)
}

/// The tool's schema has decided whether `write` is among the actions.
pub fn act(confines: &Confines, arguments: &Value, author: &Author, changed: &mut Vec<PathBuf>) -> Said {
    match text_at(arguments, "action") {
        "write" => write(confines, arguments, author, changed),
        "read" => read(confines, &thoughts::find(&confines.root, text_at(arguments, "name"))?),
        _ => {
            let line = |thought: &Thought| {
                let about = Value::object(thought.describe(&read(confines, thought).ok()?));
                Some(format!("{}: {}\n", thought.name, text_at(&about, "title")))
            };
            Ok(thoughts::all(&confines.root).iter().filter_map(line).collect())
        }
    }
}

fn write(confines: &Confines, arguments: &Value, author: &Author, changed: &mut Vec<PathBuf>) -> Said {
    let [name, kind, title, content] =
        ["name", "kind", "title", "content"].map(|field| text_at(arguments, field));
    let (date, slug) = (author.now.to_string(), thoughts::slug(title));
    if slug.is_empty() || content.trim().is_empty() || (name.is_empty() && kind.is_empty()) {
        return Err("`write` needs `title` and `content`, and `kind` for a new thought".into());
    }
    let earlier = thoughts::all(&confines.root).into_iter().find(|thought| thought.name == name);
    let path = match earlier {
        Some(thought) => thought.path.to_string_lossy().into_owned(),
        None if kind.is_empty() => {
            return Err(format!("there is no thought `{name}`; give `kind` for a new one"));
        }
        None => {
            // The run tells it from a thought of that title which another writes on another machine.
            let run = thoughts::slug(author.run.as_str());
            let stem =
                format!("{FOLDER}/{kind}/{}-{slug}-{}", &date[..10], &run[run.len().saturating_sub(12)..]);
            let mut paths = (1..)
                .map(|count| if count == 1 { format!("{stem}.md") } else { format!("{stem}-{count}.md") });
            paths.find(|path| !confines.root.join(path).exists()).unwrap_or_default()
        }
    };
    // A link must not lead a planner to other files.
    if !confines.resolve(&path)?.starts_with(confines.root.join(FOLDER)) {
        return Err(format!("`{path}` leads out of {FOLDER}"));
    }
    let fields =
        [("title", title), ("date", &date), ("agent", &author.agent), ("run_id", author.run.as_str())];
    files::save(confines, &path, &thoughts::compose(&fields, content), changed)
        .map(|()| format!("Saved as `{path}`."))
}

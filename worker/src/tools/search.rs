//! `glob` and `grep`

use std::path::PathBuf;

use globset::GlobBuilder;
use regex::Regex;
use wf_proto::{Value, shorten};

use super::{Confines, Said, files::text_of, text_at};

const MOST_FOUND: usize = 500;
const LONGEST_LINE: usize = 300;

/// The files under the argument `path` that `pattern` matches, from there or from the root. An empty one matches all.
fn matching(
    confines: &Confines,
    arguments: &Value,
    pattern: &str,
) -> Result<impl Iterator<Item = PathBuf>, String> {
    let typed = text_at(arguments, "path");
    let start = Some(confines.resolve(typed)?)
        .filter(|start| start.exists())
        .ok_or_else(|| format!("there is no `{typed}`"))?;
    let pattern = match pattern.trim_start_matches("./") {
        "" => "**".to_owned(),
        path if path.contains('/') => path.to_owned(),
        name => format!("**/{name}"),
    };
    let glob = GlobBuilder::new(&pattern)
        .literal_separator(true)
        .build()
        .map_err(|error| error.to_string())?
        .compile_matcher();
    let files = confines.walk(&start, true);
    Ok(files.filter(move |file| {
        [&start, &confines.root]
            .iter()
            .any(|base| file.strip_prefix(base).is_ok_and(|path| glob.is_match(path)))
    }))
}

fn listed(found: impl Iterator<Item = String>) -> String {
    let mut lines: Vec<String> = found.take(MOST_FOUND + 1).collect();
    if let Some(last) = lines.get_mut(MOST_FOUND) {
        *last = format!("[there are more than these {MOST_FOUND}; narrow the search]");
    }
    if lines.is_empty() { "Nothing matches.".into() } else { lines.join("\n") }
}

pub fn glob(confines: &Confines, arguments: &Value) -> Said {
    let files = matching(confines, arguments, text_at(arguments, "pattern"))?;
    Ok(listed(files.map(|file| confines.relative(&file).display().to_string())))
}

pub fn grep(confines: &Confines, arguments: &Value) -> Said {
    let pattern = Regex::new(text_at(arguments, "pattern")).map_err(|error| error.to_string())?;
    let found = matching(confines, arguments, text_at(arguments, "glob"))?.flat_map(|file| {
        let (text, name) =
            (text_of(&file, "").unwrap_or_default(), confines.relative(&file).display().to_string());
        let lines =
            (1..).zip(text.lines()).filter(|(_, line)| pattern.is_match(line) && !line.contains('\0'));
        lines
            .take(MOST_FOUND + 1)
            .map(|(number, line)| format!("{name}:{number}:{}", shorten(line, LONGEST_LINE)))
            .collect::<Vec<_>>()
    });
    Ok(listed(found))
}

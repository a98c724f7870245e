//! `read`, `write` and `edit`

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use wf_backend::files::write_whole;
use wf_proto::{Value, limits};

use super::{Confines, MOST_TOLD_BYTES, Said, text_at};

/// A pipe or device would be read for ever.
pub fn text_of(real: &Path, typed: &str) -> Said {
    if real.exists() && !real.is_file() {
        return Err(format!("`{typed}` is no file; `glob` lists a folder"));
    }
    wf_workflow::read_text(real, &limits::FILE_BYTES)
        .map_err(|cause| format!("cannot read `{typed}`: {cause}"))
}

fn within(limit: Option<u64>, text: &str, typed: &str) -> Result<(), String> {
    match limit.filter(|most| text.len() as u64 > *most) {
        Some(most) => Err(format!("`{typed}` has {} bytes, and you are limited to {most}", text.len())),
        None => Ok(()),
    }
}

pub fn read(confines: &Confines, arguments: &Value) -> Said {
    let (typed, number) = (text_at(arguments, "path"), |name: &str| {
        arguments.get(name)?.as_u64().map(|number| number as usize)
    });
    let (text, mut told) = (text_of(&confines.resolve(typed)?, typed)?, String::new());
    within(confines.limits.0, &text, typed)?;
    let wanted = (1..)
        .zip(text.lines())
        .skip(number("offset").unwrap_or(1) - 1)
        .take(number("limit").unwrap_or(usize::MAX));
    for (number, line) in wanted {
        if !told.is_empty() && told.len() + line.len() > MOST_TOLD_BYTES - 200 {
            return Ok(
                told + &format!("[the file has {} lines; go on with offset {number}]", text.lines().count())
            );
        }
        told += &format!("{number}\t{line}\n");
    }
    Ok(if told.is_empty() { format!("[the file has {} lines]", text.lines().count()) } else { told })
}

/// A file that is there keeps its mode.
pub fn save(confines: &Confines, typed: &str, text: &str, changed: &mut Vec<PathBuf>) -> Result<(), String> {
    let real = confines.resolve(typed)?;
    if real.exists() && !real.is_file() {
        return Err(format!("`{typed}` is no file"));
    }
    within(confines.limits.1, text, typed)?;
    let mode = real.metadata().ok().map(|about| about.permissions().mode() & 0o777);
    write_whole(&real, text.as_bytes(), mode).map_err(|error| format!("cannot write `{typed}`: {error}"))?;
    changed.push(confines.relative(&real).to_owned());
    Ok(())
}

pub fn write(confines: &Confines, arguments: &Value, changed: &mut Vec<PathBuf>) -> Said {
    let [typed, content] = ["path", "content"].map(|name| text_at(arguments, name));
    save(confines, typed, content, changed).map(|()| format!("Wrote {} bytes to `{typed}`.", content.len()))
}

pub fn edit(confines: &Confines, arguments: &Value, changed: &mut Vec<PathBuf>) -> Said {
    let [typed, old, new] = ["path", "old_string", "new_string"].map(|name| text_at(arguments, name));
    let real = confines.resolve(typed)?;
    text_of(&real, typed)?;
    // As it is on disk, so that its byte order mark stays.
    let text = std::fs::read_to_string(&real).map_err(|error| format!("cannot edit `{typed}`: {error}"))?;
    // `read` shows no carriage returns.
    let has_returns =
        text.contains("\r\n") && !old.contains('\r') && (!old.contains('\n') || !text.contains(old));
    let [old, new] = [old, new].map(|piece| {
        if has_returns { piece.replace("\r\n", "\n").replace('\n', "\r\n") } else { piece.to_owned() }
    });
    match text.matches(&old).count() {
        _ if old.is_empty() => Err("`old_string` is empty; `write` makes a new file".into()),
        0 => Err(format!("`old_string` is not in `{typed}`; read the file, and copy the text exactly")),
        count @ 2.. if arguments.get("replace_all") != Some(&Value::Bool(true)) => Err(format!(
            "`old_string` is in `{typed}` {count} times; add the lines around it, or set `replace_all`"
        )),
        count => save(confines, typed, &text.replace(&old, &new), changed)
            .map(|()| format!("Replaced {count} in `{typed}`.")),
    }
}

//! The input kind `file`: one file's content, or `[{path, content}]` for a glob.

use std::path::{Path, PathBuf};

use base64::Engine;
use wf_proto::{ErrorCode, Hash, TaskError, Value, limits};

use crate::{
    package::is_open_to_packages,
    plan::{Encoding, FileSource},
    source,
};

/// A name such as `notes[1].txt` is a pattern only if no file has it.
fn is_glob(folder: &Path, path: &str) -> bool {
    path.contains(['*', '?', '[']) && !folder.join(path).is_file()
}

/// The files that `path` names, as seen from `folder`, sorted. Finding none is an error.
pub fn matching_files(folder: &Path, path: &str) -> Result<Vec<PathBuf>, TaskError> {
    if !is_glob(folder, path) {
        return match folder.join(path) {
            file if file.is_dir() => {
                Err(ErrorCode::InvalidInput
                    .because(format!("`{path}` is a folder; `{path}/*` reads its files")))
            }
            file if file.exists() => Ok(vec![path.into()]),
            _ if path.contains('\\') => matching_files(folder, &path.replace('\\', "/")),
            _ => Err(ErrorCode::NotFound.because(format!("there is no file `{path}`"))),
        };
    }
    let invalid =
        |cause: &dyn std::fmt::Display| ErrorCode::InvalidInput.because(format!("`{path}`: {cause}"));
    let folder = std::path::absolute(Path::new(".").join(folder)).map_err(|error| invalid(&error))?;
    let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(path);
    // As in a shell, `*` passes over hidden files, so no pattern picks up `.env` by accident.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut files = Vec::new();
    for found in glob::glob_with(&pattern.to_string_lossy(), options).map_err(|error| invalid(&error.msg))? {
        let file = found.map_err(|error| invalid(&error))?;
        if file.is_file() {
            let shown = file.strip_prefix(&folder).ok().filter(|_| Path::new(path).is_relative());
            files.push(shown.unwrap_or(&file).to_owned());
        }
    }
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    if files.is_empty() {
        Err(ErrorCode::NotFound.because(format!("no file matches `{path}`")))
    } else {
        Ok(files)
    }
}

pub fn read(file: &FileSource, context: &Value, folder: &Path) -> Result<Value, TaskError> {
    read_all(file, context, folder).or_else(|error| {
        match file.is_confined && error.code != ErrorCode::NotFound {
            true => Ok(format!("({})", error.message.split(", or use").next().unwrap_or_default()).into()),
            false => Err(error),
        }
    })
}

fn read_all(file: &FileSource, context: &Value, folder: &Path) -> Result<Value, TaskError> {
    let path = file.path.source_path(context)?;
    let checksum = file.checksum.as_ref().map(|checksum| checksum.required(context)).transpose()?;
    let mut total = 0;
    let mut content = |name: &Path| {
        let invalid = |cause: String| {
            ErrorCode::InvalidInput.because(format!("cannot read `{}`: {cause}", name.display()))
        };
        let full = folder.join(name);
        if file.is_confined && !is_open_to_packages(folder, name) {
            return Err(invalid("it is none of the project's own files".into()));
        }
        let size = full.metadata().map_or(0, |metadata| metadata.len());
        if let Some(most) = file.max_size.filter(|most| size > *most) {
            return Err(invalid(format!("it has {size} bytes, and `max_size` allows {most}")));
        }
        let bytes = source::read_bytes(&full, &limits::VALUE_BYTES).map_err(invalid)?;
        total += bytes.len();
        limits::VALUE_BYTES.check(total)?;
        if let Some(expected) = checksum.as_ref().map(Value::to_string) {
            let actual = Hash::of(&bytes);
            if !expected.trim_start_matches("sha256:").eq_ignore_ascii_case(actual.as_str()) {
                return Err(invalid(format!("its SHA-256 is {actual}, not the `checksum` {expected}")));
            }
        }
        Ok(Value::from(match file.encoding {
            Encoding::Text | Encoding::Verbatim => source::decode_text(&bytes)
                .map_err(|cause| invalid(format!("{cause}, or use `encoding: base64`")))?,
            Encoding::Base64 => base64::engine::general_purpose::STANDARD.encode(bytes),
        }))
    };
    let names = matching_files(folder, &path)?;
    if !is_glob(folder, &path) {
        return content(&names[0]);
    }
    let entry = |name: &PathBuf| {
        Ok(Value::object([("path", name.to_string_lossy().as_ref().into()), ("content", content(name)?)]))
    };
    names.iter().map(entry).collect()
}

/// Without `.` and `..`. `None` if it leads out of where it starts.
pub fn normalize(path: &Path) -> Option<PathBuf> {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            std::path::Component::Normal(name) => normal.push(name),
            std::path::Component::ParentDir => normal.pop().then_some(())?,
            _ => {}
        }
    }
    Some(normal)
}

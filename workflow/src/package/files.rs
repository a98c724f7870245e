//! The files of a folder or a zip. No path leads out of either, and nothing is unpacked onto the disk.

use std::{
    collections::HashMap,
    io::Read,
    path::{Path, PathBuf},
};

use wf_proto::limits;
use zip::ZipArchive;

use super::{GRAPH, MANIFEST, is_zip};
use crate::{decode_text, diagnostic::Diagnostic, normalize, read_text};

/// What each entry of a zip counts for beside its content, so that their number is bounded too.
const ENTRY_BYTES: usize = 1024;

/// Links may lead in circles.
const MOST_ASSETS: usize = 100_000;

pub enum Files {
    /// With links resolved.
    Folder(PathBuf),
    Zip(HashMap<PathBuf, Vec<u8>>),
}

pub enum Unread {
    Outside,
    Missing,
    Failed(String),
}

/// `path` from where it starts, unless it leads out of there. Windows writes `\`.
pub fn inside(path: &str) -> Option<PathBuf> {
    let path = path.replace('\\', "/");
    let is_absolute = path.starts_with('/') || path.as_bytes().get(1) == Some(&b':');
    normalize(Path::new(&path)).filter(|_| !is_absolute && !path.contains('\0'))
}

fn unzip(file: &Path) -> Result<HashMap<PathBuf, Vec<u8>>, Diagnostic> {
    let refusal = |code, cause: String, help| {
        Diagnostic::error(format!("cannot read {}: {cause}", file.display())).code(code).help(help)
    };
    let invalid = |cause: String| {
        refusal("PACKAGE_INVALID", cause, "a package is a zip, stored or deflated, with no password")
    };
    let within = |bytes| {
        limits::PACKAGE_BYTES
            .check(bytes)
            .map_err(|error| refusal("PACKAGE_TOO_LARGE", error.message, "that counts its files unpacked"))
    };
    within(file.metadata().map_or(0, |about| about.len()).try_into().unwrap_or(usize::MAX))?;
    let bytes = crate::read_bytes(file, &limits::PACKAGE_BYTES).map_err(invalid)?;
    let mut zip = ZipArchive::new(std::io::Cursor::new(bytes)).map_err(|error| invalid(error.to_string()))?;
    let (mut files, mut total) = (HashMap::new(), zip.len().saturating_mul(ENTRY_BYTES));
    within(
        total.saturating_add(zip.decompressed_size().map_or(0, |size| size.try_into().unwrap_or(usize::MAX))),
    )?;
    for index in 0..zip.len() {
        let entry = zip.by_index(index).map_err(|error| invalid(error.to_string()))?;
        let (name, is_folder) = (String::from_utf8_lossy(entry.name_raw()).into_owned(), entry.is_dir());
        let Some(path) = inside(&name).filter(|_| !entry.is_symlink()) else {
            let cause = format!("its entry `{}` is a link, or leads out of it", name.escape_debug());
            return Err(refusal("PACKAGE_PATH_INVALID", cause, "zip plain files, from the package's root"));
        };
        // The sizes that a zip states may be lies.
        let (mut content, room) = (Vec::new(), limits::PACKAGE_BYTES.get() - total);
        entry
            .take(room as u64 + 1)
            .read_to_end(&mut content)
            .map_err(|error| invalid(format!("`{name}`: {error}")))?;
        total += content.len();
        within(total)?;
        if !is_folder && !path.starts_with("__MACOSX") && files.insert(path, content).is_some() {
            return Err(invalid(format!("it holds `{name}` twice")));
        }
    }
    // Zipping a folder puts all of it under the folder's path.
    let marks = files.keys().filter(|path| path.ends_with(MANIFEST) || path.ends_with(GRAPH));
    let top = marks.min_by_key(|path| path.components().count()).and_then(|path| path.parent());
    let top = top.map(Path::to_owned).unwrap_or_default();
    Ok(files
        .into_iter()
        .filter_map(|(path, content)| Some((path.strip_prefix(&top).ok()?.to_owned(), content)))
        .collect())
}

impl Files {
    pub fn open(root: &Path) -> Result<Self, Diagnostic> {
        match root.canonicalize() {
            Ok(_) if is_zip(root) => unzip(root).map(Self::Zip),
            Ok(real) => Ok(Self::Folder(real)),
            Err(_) => {
                Err(Diagnostic::error(format!("cannot read {}: there is no such file", root.display()))
                    .code("PACKAGE_NOT_FOUND"))
            }
        }
    }

    pub fn has(&self, path: &str) -> bool {
        inside(path).is_some_and(|path| match self {
            Self::Folder(root) => root.join(path).symlink_metadata().is_ok(),
            Self::Zip(files) => files.contains_key(&path),
        })
    }

    /// The paths of the files under `folder`, sorted.
    pub fn under(&self, folder: &str) -> Vec<String> {
        let Some(folder) = inside(folder).filter(|folder| folder != Path::new("")) else { return Vec::new() };
        let mut paths: Vec<PathBuf> = match self {
            Self::Zip(files) => files.keys().filter(|path| path.starts_with(&folder)).cloned().collect(),
            Self::Folder(root) => {
                let real = root.join(&folder).canonicalize().ok().filter(|real| real.starts_with(root));
                let pattern =
                    real.map(|real| format!("{}/**/*", glob::Pattern::escape(&real.to_string_lossy())));
                let found = pattern
                    .and_then(|pattern| glob::glob(&pattern).ok())
                    .into_iter()
                    .flatten()
                    .flatten()
                    .take(MOST_ASSETS);
                found.filter_map(|path| Some(path.strip_prefix(root).ok()?.to_owned())).collect()
            }
        };
        paths.sort();
        paths.into_iter().filter_map(|path| path.into_os_string().into_string().ok()).collect()
    }

    pub fn read(&self, path: &str) -> Result<String, Unread> {
        let path = inside(path).ok_or(Unread::Outside)?;
        match self {
            Self::Zip(files) => decode_text(files.get(&path).ok_or(Unread::Missing)?).map_err(Unread::Failed),
            Self::Folder(root) => match root.join(path).canonicalize().map_err(|_| Unread::Missing)? {
                real if !real.starts_with(root) => Err(Unread::Outside),
                // A pipe would be read for ever.
                real if !real.is_file() => Err(Unread::Failed("it is no file".into())),
                real => read_text(&real, &limits::FILE_BYTES).map_err(Unread::Failed),
            },
        }
    }
}

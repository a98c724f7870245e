//! Adds markers to a document that someone may be editing.
//!
//! The new version is swapped with the old in one step, so a kill leaves either. The old one is then read again:
//! if it was written meanwhile, that edit is taken over.

use std::{
    collections::HashSet,
    fs::File,
    io::{Error, Result, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use wf_proto::limits;
use wf_workflow::markdown::markers::{self, Addition};

use super::execution_of;

/// For a writer that had the old version open.
const SETTLING: Duration = Duration::from_millis(20);
const MOST_TRIES: usize = 200;

/// With the additions that it lacks. Also returns those that have no place in it.
fn marked(bytes: &[u8], additions: &[Addition]) -> Result<(Vec<u8>, Vec<Addition>)> {
    let text = wf_workflow::decode_text(bytes).map_err(Error::other)?;
    let present: HashSet<u64> =
        markers::read(Path::new(""), &text).records.iter().filter_map(execution_of).collect();
    let is_new =
        |addition: &&Addition| execution_of(&addition.fields).is_none_or(|own| !present.contains(&own));
    let new: Vec<Addition> = additions.iter().filter(is_new).cloned().collect();
    let (text, homeless) = markers::add(&text, &new);
    let bytes: Vec<u8> = match bytes {
        [0xFF, 0xFE, ..] => {
            [0xFEFF].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
        }
        [0xFE, 0xFF, ..] => {
            [0xFEFF].into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes).collect()
        }
        [0xEF, 0xBB, 0xBF, ..] => [&bytes[..3], text.as_bytes()].concat(),
        _ => text.into_bytes(),
    };
    // A document past the limit would no longer run.
    limits::FILE_BYTES.check(bytes.len()).map_err(|refusal| Error::other(refusal.message))?;
    Ok((bytes, homeless.into_iter().map(|index| new[index].clone()).collect()))
}

/// Returns those that have no place in it.
pub fn mark(file: &Path, additions: Vec<Addition>) -> Result<Vec<Addition>> {
    let (folder, about) = (File::open(file.parent().unwrap_or(file))?, file.metadata()?);
    if about.permissions().readonly() {
        return Err(Error::other("it is read-only"));
    }
    // Against other runs of the same document.
    folder.lock()?;
    let spare =
        file.with_file_name(format!(".{}.wf", file.file_name().unwrap_or_default().to_string_lossy()));
    let outcome = swap_in(file, &spare, &about, &additions);
    _ = std::fs::remove_file(spare);
    outcome
}

fn swap_in(
    file: &Path,
    spare: &Path,
    about: &std::fs::Metadata,
    additions: &[Addition],
) -> Result<Vec<Addition>> {
    // What wf has put in the file's place, and the edited version that this has displaced.
    let mut lost: Option<(Vec<u8>, Vec<u8>)> = None;
    for _ in 0..MOST_TRIES {
        _ = std::fs::remove_file(spare);
        let mut new = File::options().write(true).create_new(true).mode(0o600).open(spare)?;
        _ = std::os::unix::fs::fchown(&new, Some(about.uid()), Some(about.gid()));
        new.set_permissions(about.permissions())?;
        let seen = std::fs::read(file)?;
        // What was appended to wf's version follows the displaced one. A whole new save supersedes both.
        let restored = lost
            .as_ref()
            .and_then(|(own, displaced)| Some([displaced, seen.strip_prefix(&own[..])?].concat()));
        let (wanted, homeless) = marked(restored.as_ref().unwrap_or(&seen), additions)?;
        if wanted == seen {
            return Ok(homeless);
        }
        new.write_all(&wanted)?;
        new.sync_data()?;
        if lost.is_none() && std::fs::read(file)? != seen {
            continue;
        } else if renameat_with(CWD, spare, CWD, file, RenameFlags::EXCHANGE).is_err() {
            // Some network file systems cannot swap.
            return std::fs::rename(spare, file).map(|()| homeless);
        }
        std::thread::sleep(SETTLING);
        let displaced = std::fs::read(spare)?;
        if displaced == seen {
            return Ok(homeless);
        }
        let edited = displaced
            .strip_prefix(&seen[..])
            .map_or(displaced.clone(), |appended| [&wanted, appended].concat());
        lost = Some((wanted, edited));
    }
    Err(Error::other("it keeps changing"))
}

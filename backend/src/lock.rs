//! Ownership of an embedded run: a file lock, which the system frees when the process dies.

use std::{
    fs::{File, TryLockError},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use crate::{Error, Result};

#[derive(Debug)]
pub struct RunLock {
    file: File,
    path: PathBuf,
}

impl RunLock {
    pub(crate) fn take(path: &Path) -> Result<Option<Self>> {
        let attempt = || -> std::io::Result<Option<Self>> {
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
            loop {
                let file = File::options().create(true).append(true).open(path)?;
                match file.try_lock() {
                    // A shared lock is only somebody looking, and goes at once.
                    Err(TryLockError::WouldBlock) if file.try_lock_shared().is_ok() => {
                        std::thread::yield_now()
                    }
                    Err(TryLockError::WouldBlock) => return Ok(None),
                    Err(TryLockError::Error(error)) => return Err(error),
                    // The last owner may have removed the file between the open and the lock.
                    Ok(())
                        if path.metadata().ok().map(|named| named.ino()) != Some(file.metadata()?.ino()) => {}
                    Ok(()) => return Ok(Some(Self { file, path: path.to_owned() })),
                }
            }
        };
        attempt().map_err(|error| Error::local(path, error))
    }

    /// The other end of [`RunLock::into_file`], for a child that got the file as its standard input.
    pub(crate) fn from_stdin(path: &Path) -> Result<Self> {
        let file = File::from(
            std::io::stdin().as_fd().try_clone_to_owned().map_err(|error| Error::local(path, error))?,
        );
        match (file.metadata(), path.metadata()) {
            (Ok(held), Ok(named)) if held.ino() == named.ino() => Ok(Self { file, path: path.to_owned() }),
            _ => Err(Error::local(path, "this process was not handed the lock")),
        }
    }

    pub(crate) fn is_free(path: &Path) -> bool {
        File::open(path).map_or(true, |file| file.try_lock_shared().is_ok())
    }

    /// The lock lasts while any process has this file open, so a child can inherit the run.
    pub fn into_file(self) -> File {
        self.file
    }

    /// Frees the lock and tidies its file away. Just dropping it frees it too.
    pub fn release(self) {
        _ = std::fs::remove_file(&self.path);
    }
}

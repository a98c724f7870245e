//! The names of runs, plan nodes, deliveries and content.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A node's position in its plan.
pub type NodeId = usize;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(Arc<str>);

const ALPHABET: &[u8] = b"0123456789abcdefghjkmnpqrstvwxyz";
const ROW_MARK: char = '~';

impl RunId {
    /// Random from the first character on, so that a short prefix is enough to name the run.
    pub fn random() -> Self {
        let letters = (0..12).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())]));
        Self(letters.collect::<String>().into())
    }

    /// For runs that come by the thousand: ids that follow the time keep their rows together in the store.
    pub fn in_order(now: crate::Timestamp) -> Self {
        let digits = (0..11).rev().map(|place| (now.0 >> (5 * place)) as usize % ALPHABET.len());
        let letters = digits
            .chain((0..7).map(|_| fastrand::usize(..ALPHABET.len())))
            .map(|digit| char::from(ALPHABET[digit]));
        Self(letters.collect::<String>().into())
    }

    /// An id that a user has chosen.
    pub fn for_new_run(text: &str) -> Result<Self, String> {
        let id: Self = text.parse()?;
        if id.batch().is_some() {
            Err("`~` marks the rows of an `--each`; choose another id".into())
        } else {
            Ok(id)
        }
    }

    /// The run of one row of this `--each`.
    pub fn row(&self, name: &str) -> Self {
        Self(format!("{self}{ROW_MARK}{name}").into())
    }

    /// The `--each` that this run is a row of.
    pub fn batch(&self) -> Option<Self> {
        self.0.split_once(ROW_MARK).map(|(batch, _)| Self(batch.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for RunId {
    type Err = String;

    /// A run id becomes part of file names and store keys, hence the narrow alphabet.
    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-:+@=".contains(c);
        let (own, row) = text.split_once(ROW_MARK).unwrap_or((text, ""));
        if text == "last" {
            Err("`last` always means the newest run; choose another id".into())
        } else if own.len() > 128
            || row.len() > 32
            || !text.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !own.chars().chain(row.chars()).all(allowed)
        {
            Err("a run id has up to 128 letters, digits and . _ - : + @ =, and starts with a letter or digit"
                .into())
        } else {
            Ok(Self(text.into()))
        }
    }
}

/// Names one delivery, and is never reused: `PATH@SERIAL`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Token(Arc<str>);

impl Token {
    pub fn new(path: &str, serial: u64) -> Self {
        Self(format!("{path}@{serial:x}").into())
    }

    /// The path of the task that is delivered.
    pub fn path(&self) -> &str {
        self.0.rsplit_once('@').map_or("", |(path, _)| path)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Token {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

/// The SHA-256 of some content, in hex.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hash(Arc<str>);

impl From<&str> for Hash {
    fn from(hex: &str) -> Self {
        Self(hex.into())
    }
}

impl Hash {
    pub fn of(content: &[u8]) -> Self {
        Self(hex::encode(Sha256::digest(content)).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A number that depends on the content alone, in every release.
    pub fn short(content: &[u8]) -> u64 {
        let digest = Sha256::digest(content);
        digest.iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte))
    }
}

macro_rules! display_as_text {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}
display_as_text!(RunId, Token, Hash);

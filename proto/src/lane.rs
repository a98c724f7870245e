//! Which workers a delivery may go to.

use std::{
    fmt,
    ops::{Index, IndexMut},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

/// A worker has a number of slots of each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SlotKind {
    Shell,
    Function,
    /// Model calls, and whatever else only waits or evaluates.
    Prompt,
}

impl SlotKind {
    pub const ALL: [Self; 3] = [Self::Shell, Self::Function, Self::Prompt];

    pub fn name(self) -> &'static str {
        match self {
            Self::Shell => "shell",
            Self::Function => "function",
            Self::Prompt => "prompt",
        }
    }
}

/// One `T` for each slot kind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Slots<T = usize>(pub [T; 3]);

impl<T> Slots<T> {
    pub fn from_fn(make: impl FnMut(SlotKind) -> T) -> Self {
        Self(SlotKind::ALL.map(make))
    }
}

impl<T> Index<SlotKind> for Slots<T> {
    type Output = T;

    fn index(&self, kind: SlotKind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<SlotKind> for Slots<T> {
    fn index_mut(&mut self, kind: SlotKind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

/// A named group of workers.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pool(Option<Arc<str>>);

impl Pool {
    const DEFAULT: &str = "default";

    pub fn name(&self) -> &str {
        self.0.as_deref().unwrap_or(Self::DEFAULT)
    }
}

impl std::str::FromStr for Pool {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        check_name("a pool's name", name).map(|()| Self((name != Self::DEFAULT).then(|| name.into())))
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// For the names that become part of queue names and keys.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    let fits =
        (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if fits {
        Ok(())
    } else {
        Err(format!("{what} must be up to 64 letters, digits, `-` and `_`, which `{name}` is not"))
    }
}

/// There is one queue for each.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    pub pool: Pool,
    pub kind: SlotKind,
}

impl From<SlotKind> for Lane {
    fn from(kind: SlotKind) -> Self {
        Self { pool: Pool::default(), kind }
    }
}

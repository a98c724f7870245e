//! A small process that outlives its worker, even after `kill -9`, to end the trees that were running.
//!
//! The worker writes to its standard input a line `MARK LEADER` to watch a tree, and `MARK` to forget
//! it. When that input ends, the worker is gone.

use std::{
    collections::HashMap,
    io::{BufRead, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use super::tree::{self, Tree};

/// The binary must answer this first argument with [`guard_trees`].
pub const GUARDIAN_COMMAND: &str = "--guard-task-processes";

pub struct Guardian {
    /// Each worker marks with a variable of its own, so that a wf inside a task does not unmark its tasks.
    variable: String,
    trees: AtomicU64,
    process: Mutex<Option<Child>>,
}

impl Default for Guardian {
    fn default() -> Self {
        Self {
            variable: format!("WF_TREE_{:012X}", fastrand::u64(..1 << 48)),
            trees: AtomicU64::new(0),
            process: Mutex::default(),
        }
    }
}

impl Guardian {
    pub(super) fn new_tree(&self) -> Tree {
        Tree {
            mark: format!("{}={}", self.variable, self.trees.fetch_add(1, Ordering::Relaxed)),
            leader: None,
        }
    }

    pub(super) fn watch(&self, tree: &Tree) -> std::io::Result<()> {
        let line = format!("{} {}\n", tree.mark, tree.leader.unwrap_or(0));
        // The second try starts a new guardian, if somebody has killed the first.
        self.tell(&line).or_else(|_| self.tell(&line))
    }

    pub(super) fn forget(&self, tree: &Tree) {
        _ = self.tell(&format!("{}\n", tree.mark));
    }

    fn tell(&self, line: &str) -> std::io::Result<()> {
        let mut process = self.process.lock().unwrap_or_else(PoisonError::into_inner);
        let mut child = process.take().map_or_else(start, Ok)?;
        child.stdin.iter_mut().try_for_each(|input| input.write_all(line.as_bytes()))?;
        *process = Some(child);
        Ok(())
    }
}

fn start() -> std::io::Result<Child> {
    // This name stays valid when an upgrade replaces the binary, and `killall wf` does not match it.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("task-guardian").arg(GUARDIAN_COMMAND).env_clear().current_dir("/").process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// The guardian's whole life.
pub fn guard_trees() {
    let mut trees = HashMap::new();
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        match line.split_once(' ') {
            Some((mark, leader)) => {
                trees.insert(mark.to_owned(), leader.parse().ok().filter(|leader| *leader > 0))
            }
            None => trees.remove(&line),
        };
    }
    if !trees.is_empty() {
        tree::end_all(&trees.into_iter().map(|(mark, leader)| Tree { mark, leader }).collect::<Vec<_>>());
    }
}

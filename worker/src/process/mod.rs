//! Processes that tasks start, and how all of them end when the task or the worker does.

mod guardian;
mod tree;

use std::{os::unix::process::ExitStatusExt, process::ExitStatus, sync::Arc};

use tokio::process::{Child, Command};

pub use self::guardian::{GUARDIAN_COMMAND, Guardian, guard_trees};
use self::tree::Tree;
pub use self::tree::is_on_cpu;
use wf_proto::environment;

/// A process with all its descendants. Should the worker die before dropping this, they are ended.
pub struct Guarded {
    tree: Tree,
    guardian: Arc<Guardian>,
}

impl Guarded {
    pub fn spawn(guardian: &Arc<Guardian>, command: &mut Command) -> std::io::Result<(Self, Child)> {
        let mut guarded = Self { tree: guardian.new_tree(), guardian: guardian.clone() };
        let (variable, value) = guarded.tree.mark.split_once('=').unwrap_or_default();
        command.env(variable, value).process_group(0);
        for hidden in environment::hidden() {
            command.env_remove(hidden);
        }
        // Told before the start too, or a worker that died in between would leave the process behind.
        guardian.watch(&guarded.tree)?;
        let child = command.spawn()?;
        guarded.tree.leader = child.id().and_then(|id| id.try_into().ok());
        _ = guardian.watch(&guarded.tree);
        Ok((guarded, child))
    }

    pub fn leader(&self) -> Option<i32> {
        self.tree.leader
    }

    /// Completes when no process of the tree is left. The work goes on if it is dropped.
    pub fn end(&self) -> impl Future<Output = ()> + use<> {
        let tree = self.tree.clone();
        let ending = tokio::task::spawn_blocking(move || tree::end_all(&[tree]));
        async { _ = ending.await }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        self.guardian.forget(&self.tree);
    }
}

/// A program with its arguments, to run in `folder`. A path to the program is from there too.
pub fn command_in(folder: &std::path::Path, words: &[String]) -> Command {
    let program = words.first().map_or("", String::as_str);
    let mut command =
        if program.contains('/') { Command::new(folder.join(program)) } else { Command::new(program) };
    command.args(words.iter().skip(1)).current_dir(folder);
    command
}

/// Ends the processes that have `NAME=VALUE` in their environment, with their descendants.
pub fn end_marked(mark: String) {
    tokio::task::spawn_blocking(move || tree::end_all(&[Tree { mark, leader: None }]));
}

/// "exited with status 3"
pub fn describe_exit(status: ExitStatus) -> String {
    let name = match status.signal() {
        Some(6) => " (SIGABRT)",
        Some(9) => " (SIGKILL, as when memory runs out)",
        Some(11) => " (SIGSEGV)",
        Some(15) => " (SIGTERM)",
        _ if status.code() == Some(141) => {
            " (SIGPIPE: under `pipefail`, a command such as `head` that stops reading fails its pipeline)"
        }
        _ => "",
    };
    match status.signal() {
        Some(signal) => format!("was killed by signal {signal}{name}"),
        None => format!("exited with status {}{name}", status.code().unwrap_or(-1)),
    }
}

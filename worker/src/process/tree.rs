//! Finds and ends every process that a task started.
//!
//! A process belongs to a tree if it is in the leader's process group, carries the tree's mark in its
//! environment, or descends from one that does. The last two need `/proc`; without it, the group is all.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};

/// Time for `trap … EXIT` to clean up, between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
/// A process stuck in the kernel cannot be killed, and is not waited for beyond this.
const LONGEST: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(5);

#[derive(Debug, Clone)]
pub struct Tree {
    /// `NAME=VALUE`
    pub mark: String,
    pub leader: Option<i32>,
}

struct Stat {
    state: char,
    parent: i32,
    group: i32,
}

fn stat(pid: i32) -> Option<Stat> {
    let bytes = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before these fields is in parentheses, and may hold anything.
    let after_name = std::str::from_utf8(bytes.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut fields = after_name.split_whitespace();
    Some(Stat {
        state: fields.next()?.chars().next()?,
        parent: fields.next()?.parse().ok()?,
        group: fields.next()?.parse().ok()?,
    })
}

/// Whether the process is computing rather than waiting. False where that cannot be told.
pub fn is_on_cpu(pid: i32) -> bool {
    stat(pid).is_some_and(|stat| stat.state == 'R')
}

/// The living members of the trees, or `None` without `/proc`. `known` members count, wherever they have moved.
fn members(trees: &[Tree], known: &HashSet<i32>) -> Option<HashSet<i32>> {
    let marks: HashSet<&[u8]> = trees.iter().map(|tree| tree.mark.as_bytes()).collect();
    let is_marked = |pid| {
        std::fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|all| all.split(|byte| *byte == 0).any(|one| marks.contains(one)))
    };
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    let mut frontier = Vec::new();
    for pid in
        std::fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
    {
        let Some(stat) = stat(pid).filter(|stat| !matches!(stat.state, 'Z' | 'X')) else { continue };
        children.entry(stat.parent).or_default().push(pid);
        if known.contains(&pid) || trees.iter().any(|tree| tree.leader == Some(stat.group)) || is_marked(pid)
        {
            frontier.push(pid);
        }
    }
    let mut found = HashSet::new();
    while let Some(pid) = frontier.pop() {
        found.insert(pid);
        frontier.extend(children.remove(&pid).unwrap_or_default());
    }
    Some(found)
}

/// Blocks until the trees are gone.
pub fn end_all(trees: &[Tree]) {
    let began = Instant::now();
    let groups: Vec<Pid> = trees.iter().filter_map(|tree| Pid::from_raw(tree.leader?)).collect();
    let mut known = HashSet::new();
    let mut signal = Some(Signal::TERM);
    while began.elapsed() < LONGEST {
        let is_gone = match members(trees, &known) {
            Some(living) => {
                known = living;
                known.is_empty()
            }
            None => groups.iter().all(|&group| test_kill_process_group(group).is_err()),
        };
        if is_gone {
            return;
        }
        if let Some(signal) = signal {
            // Groups first: in one stroke, so that no shell sees its child die and goes on to its next line.
            groups.iter().for_each(|&group| _ = kill_process_group(group, signal));
            let outside = known.iter().filter(|&&pid| {
                stat(pid).is_some_and(|stat| !trees.iter().any(|tree| tree.leader == Some(stat.group)))
            });
            let mut outside: Vec<i32> = outside.copied().collect();
            outside.sort_unstable();
            outside.into_iter().filter_map(Pid::from_raw).for_each(|pid| _ = kill_process(pid, signal));
        }
        std::thread::sleep(LOOK_EVERY.max(began.elapsed() / 4));
        signal = (began.elapsed() >= GRACE).then_some(Signal::KILL);
    }
}

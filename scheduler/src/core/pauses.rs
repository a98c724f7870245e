//! A delivery that is suspended waits without a slot, for a time, a person, a signal or its turn, and is then made again.

use wf_proto::{Pause, Phase, TaskStatus, Timestamp};

use super::{
    Run,
    task::{Idle, TaskKey},
};

impl Run {
    pub(super) fn pause(&mut self, key: TaskKey, pause: Pause, until: Option<Timestamp>, reason: String) {
        if std::mem::take(&mut self.tasks[key].record.is_woken) && pause != Pause::Timer {
            self.save(key);
            return self.enqueue(key);
        }
        // A task that has not started, or that holds others, keeps the status that tells its phase.
        if self.tasks[key].record.status == TaskStatus::Ready {
            self.transition(key, TaskStatus::Waiting);
        }
        let record = &mut self.tasks[key].record;
        (record.pause, record.reason) = (Some(pause), Some(reason));
        self.set_timer(key, until);
        self.enter_pause(key);
        self.save(key);
    }

    pub(super) fn enter_pause(&mut self, key: TaskKey) {
        self.set_idle(key, Some(Idle::Asleep));
        if self.tasks[key].record.pause == Some(Pause::Timer) {
            return;
        }
        self.asking.insert(self.tasks[key].path.clone(), key);
        self.in_line += usize::from(self.tasks[key].record.pause == Some(Pause::Turn));
        for outer in self.timed_around(key) {
            let task = &mut self.tasks[outer];
            task.asking_inside += 1;
            if let Some(deadline) = task.record.wake_at {
                task.record.time_left = Some(deadline.since(self.now));
                self.set_timer(outer, None);
                self.save(outer);
            }
        }
    }

    pub(super) fn leave_pause(&mut self, key: TaskKey) {
        let pause = self.tasks[key].record.pause.take();
        if pause.is_none() || self.asking.remove(&self.tasks[key].path).is_none() {
            return;
        }
        self.in_line -= usize::from(pause == Some(Pause::Turn));
        for outer in self.timed_around(key) {
            let task = &mut self.tasks[outer];
            task.asking_inside = task.asking_inside.saturating_sub(1);
            if let Some(left) = task.record.time_left.take_if(|_| task.asking_inside == 0) {
                self.set_timer(outer, Some(self.now + left));
                self.save(outer);
            }
        }
    }

    /// The tasks around this one whose timeout the scheduler keeps.
    fn timed_around(&self, key: TaskKey) -> Vec<TaskKey> {
        let outer = self.lineage(key).skip(1).map(|(outer, _)| outer);
        outer
            .filter(|&outer| self.node(outer).timeout.is_some() && self.node(outer).step().is_none())
            .collect()
    }

    pub(super) fn wake(&mut self, key: TaskKey) {
        self.leave_pause(key);
        self.set_timer(key, None);
        self.tasks[key].record.reason = None;
        match self.tasks[key].record.status {
            TaskStatus::Waiting => self.continue_attempt(key),
            TaskStatus::Pending => self.request(key, Phase::Gate),
            _ => {
                self.set_timer(key, self.node(key).timeout.map(|timeout| self.now + timeout));
                self.request(key, Phase::Open);
            }
        }
        self.save(key);
    }

    /// `path` is that of the task that was answered or woken. Without it, a signal has come.
    pub(super) fn on_news(&mut self, path: Option<&str>) {
        let paused: Vec<TaskKey> = match path {
            Some(path) => self.asking.get(path).copied().into_iter().collect(),
            None => {
                let all = self.asking.values().copied();
                all.filter(|&key| self.tasks[key].record.pause == Some(Pause::Signal)).collect()
            }
        };
        let under_way = self.deliveries.iter().filter(|(token, (key, _))| {
            path.map_or_else(|| self.node(*key).listens(), |path| token.path() == path)
        });
        for key in under_way.map(|(_, (key, _))| *key).collect::<Vec<_>>() {
            self.tasks[key].record.is_woken = true;
            self.save(key);
        }
        paused.into_iter().for_each(|key| self.wake(key));
    }

    /// Whether nothing moves until a person answers or a signal comes.
    pub(super) fn only_asks(&self) -> bool {
        let is_asleep = |&(_, key): &(Timestamp, TaskKey)| {
            let record = &self.tasks[key].record;
            record.status == TaskStatus::Retrying || record.pause == Some(Pause::Timer)
        };
        // A task that streams keeps its delivery while its `on_chunk` asks.
        !self.asking.is_empty()
            && self.in_line == 0
            && self.deliveries.is_empty()
            && !self.timers.iter().any(is_asleep)
            && self.tasks.values().all(|task| task.job.is_none() && !task.wants_slot)
    }
}

//! The processes for one project folder, and which call goes to which.
//!
//! The pool starts with one process and grows only while calls are kept waiting, so quick functions are
//! served by one, and functions that wait get one each.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    process::ExitStatus,
    sync::Arc,
    time::Duration,
};

use indexmap::IndexMap;
use tokio::{sync::mpsc, task::JoinHandle, time::Instant};
use wf_proto::{ErrorCode, TaskError};

use super::{Call, Signature, frames::Frame, process::Process};
use crate::process::{Guardian, describe_exit, is_on_cpu};

/// How often the pool looks for calls that are held up, and how long one waits before a process is added.
const PATIENCE: Duration = Duration::from_millis(10);
/// With every core busy, another process helps only if the others never finish.
const PATIENCE_IF_BUSY: Duration = Duration::from_secs(5);
/// One process gets through thousands of quick calls a second, so these wait longer for another.
const PATIENCE_IF_QUICK: Duration = Duration::from_millis(100);
const MOST_SENT_AHEAD: usize = 256;
/// The C library keeps every value that a variable has had, and each call sets its idempotency key.
const MOST_CALLS: u64 = 200_000;
const MOST_PROCESSES: usize = 256;
/// An async call that has not stopped this long after being cancelled is blocked, or blocks the others.
const CANCEL_GRACE: Duration = Duration::from_secs(1);
const EXIT_GRACE: Duration = Duration::from_secs(2);
const LONGEST_IMPORT: Duration = Duration::from_secs(10 * 60);
const LONGEST_IDLE: Duration = Duration::from_secs(5 * 60);

pub enum Input {
    Call(Call),
    Cancel(u64),
    Frames(u64, Vec<Frame>),
    Exited(u64, Option<ExitStatus>),
    Retire,
    Close,
}

/// One function.
#[derive(Default)]
struct Target {
    /// Each with the time since when.
    waiting: VecDeque<(Call, Instant)>,
    /// As JSON, once some process has loaded it.
    signature: Option<Vec<u8>>,
    is_async: bool,
    /// Its last call took next to no time, so its calls are sent ahead, in batches.
    is_quick: bool,
}

pub struct Pool {
    program: PathBuf,
    paths: [PathBuf; 2],
    guardian: Arc<Guardian>,
    inputs: mpsc::UnboundedSender<Input>,
    targets: IndexMap<Arc<str>, Target>,
    processes: BTreeMap<u64, Process>,
    started: u64,
    /// When a call last ended, or a process was last added.
    progressed_at: Instant,
    next_look: Instant,
}

impl Pool {
    pub fn start(
        program: PathBuf,
        paths: [PathBuf; 2],
        guardian: Arc<Guardian>,
    ) -> (mpsc::UnboundedSender<Input>, JoinHandle<()>) {
        let (inputs, received) = mpsc::unbounded_channel();
        let (targets, processes, now) = (IndexMap::new(), BTreeMap::new(), Instant::now());
        let pool = Self {
            program,
            paths,
            guardian,
            inputs: inputs.clone(),
            targets,
            processes,
            started: 0,
            progressed_at: now,
            next_look: now,
        };
        (inputs, tokio::spawn(pool.run(received)))
    }

    async fn run(mut self, mut received: mpsc::UnboundedReceiver<Input>) {
        let mut is_closing = false;
        let mut inputs = Vec::new();
        let mut timer = std::pin::pin!(tokio::time::sleep_until(self.next_look));
        while !(is_closing && self.processes.is_empty()) {
            if timer.deadline() != self.next_look {
                timer.as_mut().reset(self.next_look);
            }
            tokio::select! {
                _ = received.recv_many(&mut inputs, 4096) => {}
                () = &mut timer => {}
            }
            // Frames first, so that no call is judged late whose answer is already here.
            for input in inputs.drain(..) {
                match input {
                    Input::Call(call) => self.enqueue(call),
                    Input::Cancel(id) => self.cancel(id),
                    Input::Frames(id, frames) => {
                        frames.into_iter().for_each(|frame| self.on_frame(id, frame))
                    }
                    Input::Exited(id, status) => self.on_exit(id, status),
                    Input::Retire => self.retire(),
                    Input::Close => {
                        is_closing = true;
                        self.close();
                    }
                }
            }
            if Instant::now() >= self.next_look {
                self.look();
            }
            self.assign();
        }
    }

    fn look_soon(&mut self) {
        self.next_look = self.next_look.min(Instant::now() + PATIENCE);
    }

    fn retire(&mut self) {
        for process in self.processes.values_mut().filter(|process| !process.is_retired) {
            process.active_at = Instant::now();
            // What it was importing is out of date, and so is any error from that.
            match process.loading.take() {
                Some(_) => process.kill(),
                None if process.calls.is_empty() => process.dismiss(),
                None => process.is_retired = true,
            }
        }
        self.targets.values_mut().for_each(|target| target.signature = None);
        self.look_soon();
    }

    fn close(&mut self) {
        self.targets.clear();
        for process in self.processes.values_mut() {
            process.active_at = Instant::now();
            if process.is_idle() { process.dismiss() } else { process.kill() }
        }
        self.look_soon();
    }

    fn enqueue(&mut self, call: Call) {
        let target = self.targets.entry(call.target.clone()).or_default();
        match target.signature.as_ref().filter(|_| call.arguments.is_none()) {
            Some(signature) => _ = call.reply.send(Ok(signature.clone())),
            None => target.waiting.push_back((call, Instant::now())),
        }
        self.look_soon();
    }

    /// Puts calls that did not start, or must start again, before all others.
    fn requeue(&mut self, calls: Vec<Call>) {
        for call in calls.into_iter().rev() {
            if let Some(target) = self.targets.get_mut(&call.target) {
                target.is_quick = false;
                target.waiting.push_front((call, Instant::now()));
            }
        }
        self.look_soon();
    }

    /// Gives the waiting calls to the processes that can take them now.
    fn assign(&mut self) {
        for (name, target) in &mut self.targets {
            while let Some((first, _)) = target.waiting.front() {
                let (alone, is_shared) = (first.alone, target.is_async && !first.alone);
                let room = |process: &Process| match process.calls.values().next() {
                    _ if process.is_retired
                        || process.loading.is_some()
                        || !process.loaded.contains(name) =>
                    {
                        0
                    }
                    None if is_shared || (target.is_quick && !alone) => MOST_SENT_AHEAD,
                    None => 1,
                    Some(sent) if process.is_stalled || alone || sent.call.alone => 0,
                    Some(sent)
                        if sent.call.target != *name
                            && !(process.is_batching && target.is_quick && !is_shared) =>
                    {
                        0
                    }
                    Some(_) if is_shared => MOST_SENT_AHEAD.saturating_sub(process.unstarted() as usize),
                    Some(_) if target.is_quick => MOST_SENT_AHEAD.saturating_sub(process.calls.len()),
                    Some(_) => 0,
                };
                let with_room = self
                    .processes
                    .values_mut()
                    .map(|process| (room(process), process))
                    .filter(|(room, _)| *room > 0);
                let Some((room, process)) = with_room.min_by_key(|(_, process)| process.calls.len()) else {
                    break;
                };
                let count =
                    target.waiting.iter().take(room).take_while(|(call, _)| call.alone == alone).count();
                process.is_batching =
                    target.is_quick && !is_shared && (process.is_batching || process.calls.is_empty());
                process.send(target.waiting.drain(..count).map(|(call, _)| call).collect(), is_shared);
                self.next_look = self.next_look.min(Instant::now() + PATIENCE);
            }
        }
        for index in 0..self.targets.len() {
            while self.lacks_processes(index)
                && let Some(process) = self.processes.values_mut().find(|process| process.is_idle())
            {
                process.load(&self.targets[index].waiting[0].0);
            }
            if self.lacks_processes(index) && self.processes.values().all(|process| process.is_retired) {
                self.add_process(index);
            }
        }
    }

    /// Whether more of the target's calls wait than will be served by the processes that are loading it.
    fn lacks_processes(&self, index: usize) -> bool {
        let Some((name, target)) =
            self.targets.get_index(index).filter(|(_, target)| !target.waiting.is_empty())
        else {
            return false;
        };
        let loading =
            self.processes.values().filter(|process| process.loading.as_ref() == Some(name)).count();
        let one_serves_all =
            target.signature.is_none() || target.is_quick || (target.is_async && !target.waiting[0].0.alone);
        loading < if one_serves_all { 1 } else { target.waiting.len() }
    }

    fn add_process(&mut self, index: usize) {
        self.started += 1;
        self.progressed_at = Instant::now();
        match Process::start(&self.program, &self.paths, &self.guardian, self.started, self.inputs.clone()) {
            Ok(mut process) => {
                process.load(&self.targets[index].waiting[0].0);
                self.processes.insert(self.started, process);
            }
            // The calls can still have the processes that there are.
            Err(_) if self.processes.values().any(|process| !process.is_retired) => {}
            Err(error) => {
                let message = format!(
                    "cannot start {}: {error}; install Python 3, or name it in WF_PYTHON",
                    self.program.display()
                );
                self.fail_waiting(&self.targets.keys()[index].clone(), &ErrorCode::NotFound.because(message));
            }
        }
    }

    fn fail_waiting(&mut self, name: &str, error: &TaskError) {
        let waiting =
            self.targets.get_mut(name).map(|target| std::mem::take(&mut target.waiting)).unwrap_or_default();
        waiting.into_iter().for_each(|(call, _)| _ = call.reply.send(Err(error.clone())));
    }

    /// All that depends on time: calls held up, timeouts, growth and idleness.
    fn look(&mut self) {
        let now = Instant::now();
        self.next_look = now + LONGEST_IDLE;
        for id in self.processes.keys().copied().collect::<Vec<_>>() {
            self.look_at(id, now);
        }
        if self.targets.values().all(|target| target.waiting.is_empty()) {
            return;
        }
        self.look_soon();
        self.assign();
        let cores = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        for index in 0..self.targets.len() {
            let is_flowing = self.targets[index].is_quick && now - self.progressed_at < PATIENCE;
            let patience = if is_flowing { PATIENCE_IF_QUICK } else { PATIENCE };
            let has_waited =
                self.targets[index].waiting.front().is_some_and(|(_, since)| now - *since >= patience);
            for _ in (0..cores).filter(|_| has_waited) {
                let working = self.processes.values().filter(|process| !process.is_idle());
                let on_cpu = || {
                    working.filter_map(|process| process.tree.leader()).filter(|&pid| is_on_cpu(pid)).count()
                };
                let loading = self.processes.values().filter(|process| {
                    process.loading.is_some() && now - process.active_at < PATIENCE_IF_BUSY
                });
                let has_room = self.processes.len() < MOST_PROCESSES && loading.count() < 2 * cores;
                if has_room
                    && self.lacks_processes(index)
                    && (now - self.progressed_at >= PATIENCE_IF_BUSY || on_cpu() < cores)
                {
                    self.add_process(index);
                }
            }
        }
    }

    fn look_at(&mut self, id: u64, now: Instant) {
        let Some(process) = self.processes.get_mut(&id).filter(|process| !process.is_ending) else { return };
        if process.calls.is_empty() {
            let limit = match process.loading {
                _ if process.is_dismissed() => EXIT_GRACE,
                Some(_) => LONGEST_IMPORT,
                None => LONGEST_IDLE,
            };
            if now - process.active_at < limit {
                self.next_look = self.next_look.min(process.active_at + limit);
            } else if process.is_idle() {
                process.active_at = now;
                process.dismiss();
                self.look_soon();
            } else {
                process.kill();
            }
            return;
        }
        let held_up = if process.holds_up_calls() { process.retract() } else { Vec::new() };
        if !held_up.is_empty() && !process.calls.is_empty() {
            process.stall();
        }
        let (mut expired, mut is_blocked) = (Vec::new(), false);
        let running = if process.is_shared { process.calls.len() } else { 1 };
        for (&serial, sent) in process.calls.iter().take(running) {
            let Some(limit) = sent.verdict.as_ref().map(|_| CANCEL_GRACE).or(sent.call.timeout) else {
                continue;
            };
            match sent.since + limit {
                due if due > now => self.next_look = self.next_look.min(due),
                _ if sent.verdict.is_some() => is_blocked = true,
                _ => expired.push((serial, TaskError::timeout(limit))),
            }
        }
        if is_blocked {
            process.kill();
        }
        // While calls are under way, one may yet be held up, or come to its turn and so to its time limit.
        if process.unstarted() > 0 || (!process.is_shared && process.calls.len() > 1) {
            self.look_soon();
        }
        if !held_up.is_empty() {
            self.requeue(held_up);
        }
        expired.into_iter().for_each(|(serial, error)| self.stop(id, serial, error));
    }

    fn cancel(&mut self, call_id: u64) {
        let sent = self.processes.iter().find_map(|(&id, process)| {
            process.calls.iter().find(|(_, sent)| sent.call.id == call_id).map(|(&serial, _)| (id, serial))
        });
        if let Some((id, serial)) = sent {
            self.stop(id, serial, crate::attempt::stopped());
        }
        // Dropping a call answers it.
        self.targets.values_mut().for_each(|target| target.waiting.retain(|(call, _)| call.id != call_id));
    }

    /// Ends a call that was sent, with `verdict`. If it has not started, it only goes back to wait.
    fn stop(&mut self, id: u64, serial: u64, verdict: TaskError) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        let unstarted = process.retract();
        let (is_last, is_only) =
            (process.calls.keys().next_back() == Some(&serial), process.calls.len() == 1);
        // Behind a plain call that has started, another one starts only when it has ended.
        if let Some(sent) = process.calls.get_mut(&serial).filter(|_| process.is_shared || is_last) {
            (sent.verdict, sent.since) = (Some(verdict), Instant::now());
            // It may have started processes, so this one must go too, once the others in it have finished.
            process.is_retired = true;
            if process.is_shared && !is_only { process.cancel(serial) } else { process.kill() }
        }
        self.requeue(unstarted);
    }

    fn on_frame(&mut self, id: u64, frame: Frame) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        let (serial, answer) = match frame {
            Frame::Printed(serial, bytes) => return process.printed(serial, &bytes),
            Frame::Slow => return process.was_slow = true,
            Frame::Awake => return process.is_stalled = false,
            Frame::Blocker(serial) => return process.blocker = Some(serial),
            Frame::Answer(serial, answer) => (serial, answer),
        };
        let now = Instant::now();
        (process.active_at, process.is_stalled) = (now, false);
        if let Some(name) = process.loading.take() {
            return self.on_loaded(id, &name, answer);
        }
        let Some(sent) = process.calls.remove(&serial) else { return };
        self.progressed_at = now;
        if !process.is_shared {
            process.calls.values_mut().take(1).for_each(|next| next.since = now);
            self.targets
                .get_mut(&sent.call.target)
                .into_iter()
                .for_each(|target| target.is_quick = !std::mem::take(&mut process.was_slow));
        }
        if process.is_retired && process.calls.is_empty() {
            process.kill();
        } else if process.is_idle() && serial >= MOST_CALLS {
            process.dismiss();
        }
        _ = sent.call.reply.send(answer.map_err(|error| sent.verdict.unwrap_or(error)));
    }

    fn on_loaded(&mut self, id: u64, name: &Arc<str>, answer: Result<Vec<u8>, TaskError>) {
        let (Some(process), Some(target)) = (self.processes.get_mut(&id), self.targets.get_mut(name)) else {
            return;
        };
        let signature = match answer {
            Ok(signature) => signature,
            Err(error) => return self.fail_waiting(name, &error),
        };
        process.loaded.insert(name.clone());
        target.is_async =
            serde_json::from_slice::<Signature>(&signature).is_ok_and(|signature| signature.is_async);
        let (asked, calls): (VecDeque<_>, _) =
            target.waiting.drain(..).partition(|(call, _)| call.arguments.is_none());
        asked.into_iter().for_each(|(call, _)| _ = call.reply.send(Ok(signature.clone())));
        (target.waiting, target.signature) = (calls, Some(signature));
    }

    fn on_exit(&mut self, id: u64, status: Option<ExitStatus>) {
        let Some(mut process) = self.processes.remove(&id) else { return };
        let mut again = process.retract();
        let how = status.map_or_else(|| "vanished".to_owned(), describe_exit);
        let stray = String::from_utf8_lossy(&process.stray).trim().to_owned();
        if let Some(name) = &process.loading {
            let how = if process.is_ending { "did not finish" } else { &how };
            let error = ErrorCode::Crashed.because(
                format!("{} {how} while importing `{name}`\n{stray}", self.program.display()).trim_end(),
            );
            self.fail_waiting(name, &error);
        }
        let was_alone = process.calls.len() == 1;
        let mut answers = Vec::new();
        for (serial, sent) in std::mem::take(&mut process.calls) {
            let is_to_blame = was_alone || process.blocker == Some(serial);
            match sent.verdict {
                Some(verdict) if is_to_blame || verdict.code != ErrorCode::Timeout => {
                    answers.push((sent.call, verdict))
                }
                None if was_alone && !process.is_ending => {
                    answers
                        .push((sent.call, ErrorCode::Crashed.because(format!("the Python process {how}"))));
                }
                _ => {
                    let note = format!(
                        "the process that this call shared with others {how}; running it again in one of its own"
                    );
                    sent.call.log.iter().for_each(|log| log.note(&note));
                    again.push(Call { alone: true, ..sent.call });
                }
            }
        }
        // An attempt has not ended until all that it started has.
        let ending = (!process.is_dismissed() || process.is_ending).then(|| process.tree.end());
        tokio::spawn(async move {
            if let Some(ending) = ending {
                ending.await;
            }
            drop(process);
            answers.into_iter().for_each(|(call, error)| _ = call.reply.send(Err(error)));
        });
        self.requeue(again);
    }
}

//! One Python process, and the calls that it has been sent.

use std::{
    collections::{BTreeMap, HashSet},
    io::{PipeReader, PipeWriter, Read, Write},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use command_fds::{CommandFdExt, FdMapping};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    process::{Child, Command},
    sync::mpsc,
    time::Instant,
};
use wf_proto::{TaskError, Value};

use super::{
    Call,
    frames::{Mark, Splitter},
    pool::Input,
};
use crate::process::{Guarded, Guardian, end_marked};

const SHIM: &str = include_str!("shim.py");
const TICKETS_DESCRIPTOR: i32 = 3;
const MOST_STRAY_BYTES: usize = 4096;

pub struct Sent {
    pub call: Call,
    /// For a plain function, when the call before it ended.
    pub since: Instant,
    /// What it ends with, because it has timed out or was cancelled.
    pub verdict: Option<TaskError>,
}

pub struct Process {
    pub tree: Guarded,
    /// Closing it asks the process to exit.
    requests: Option<mpsc::UnboundedSender<Vec<u8>>>,
    tickets: (PipeReader, PipeWriter),
    /// In hex.
    mark: String,
    serial: u64,
    /// By serial, so in the order of their tickets.
    pub calls: BTreeMap<u64, Sent>,
    /// Its calls are of one async function, and run side by side.
    pub is_shared: bool,
    pub loaded: HashSet<Arc<str>>,
    pub loading: Option<Arc<str>>,
    /// The tickets sent, and those taken at the last look.
    tickets_sent: u64,
    tickets_taken: Option<u64>,
    /// Calls were taken back from it, and it has shown no sign of life since.
    pub is_stalled: bool,
    /// It gets no more calls, and is ended when it has none.
    pub is_retired: bool,
    pub is_ending: bool,
    /// The answer that comes next is of a slow call.
    pub was_slow: bool,
    /// Its calls are all of quick functions.
    pub is_batching: bool,
    pub blocker: Option<u64>,
    pub active_at: Instant,
    /// The end of the output that belongs to no one call.
    pub stray: Vec<u8>,
}

impl Process {
    /// Its frames, and at last its exit, go to `pool` under `id`.
    pub fn start(
        program: &Path,
        paths: &[PathBuf],
        guardian: &Arc<Guardian>,
        id: u64,
        pool: mpsc::UnboundedSender<Input>,
    ) -> std::io::Result<Self> {
        // Text never holds a NUL, so ordinary output is never held back as the possible start of a mark.
        let mark: Mark = std::array::from_fn(|at| if at == 0 { 0 } else { fastrand::u8(1..) });
        let hex_mark = format!("{:016x}", u64::from_be_bytes(mark));
        let (output, output_end) = std::io::pipe()?;
        let tickets = std::io::pipe()?;
        rustix::io::ioctl_fionbio(&tickets.0, true)?;
        let mut command = Command::new(program);
        command.args(["-X", "faulthandler", "-c", SHIM, &hex_mark]).args(paths);
        command.stdin(Stdio::piped()).stdout(output_end.try_clone()?).stderr(output_end);
        let mapping = FdMapping { parent_fd: tickets.0.try_clone()?.into(), child_fd: TICKETS_DESCRIPTOR };
        command.as_std_mut().fd_mappings(vec![mapping]).map_err(std::io::Error::other)?;
        let (tree, mut child) = Guarded::spawn(guardian, &mut command)?;

        let (requests, mut outgoing) = mpsc::unbounded_channel::<Vec<u8>>();
        let mut input = child.stdin.take().ok_or(std::io::ErrorKind::BrokenPipe)?;
        tokio::spawn(async move {
            while let Some(bytes) = outgoing.recv().await
                && input.write_all(&bytes).await.is_ok()
            {}
        });
        tokio::spawn(relay(
            child,
            pipe::Receiver::from_owned_fd(output.into())?,
            Splitter::new(mark),
            id,
            pool,
        ));
        Ok(Self {
            tree,
            requests: Some(requests),
            tickets,
            mark: hex_mark,
            serial: 0,
            calls: BTreeMap::new(),
            is_shared: false,
            loaded: HashSet::new(),
            loading: None,
            tickets_sent: 0,
            tickets_taken: None,
            is_stalled: false,
            is_retired: false,
            is_ending: false,
            was_slow: false,
            is_batching: false,
            blocker: None,
            active_at: Instant::now(),
            stray: Vec::new(),
        })
    }

    fn write(&self, requests: Vec<u8>) {
        if let Some(sender) = &self.requests {
            _ = sender.send(requests);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty() && self.loading.is_none() && !self.is_retired
    }

    pub fn load(&mut self, call: &Call) {
        self.serial += 1;
        (self.loading, self.active_at) = (Some(call.target.clone()), Instant::now());
        self.stray.clear();
        self.write(format!("[\"load\",{},{}]\n", self.serial, address(call)).into_bytes());
    }

    pub fn send(&mut self, calls: Vec<Call>, is_shared: bool) {
        let (mut tickets, mut requests, since) = (Vec::new(), Vec::new(), Instant::now());
        if self.calls.is_empty() {
            self.tickets_taken = None;
            self.stray.clear();
        }
        for call in calls {
            self.serial += 1;
            self.tickets_sent += 1;
            tickets.extend(self.serial.to_be_bytes());
            _ = writeln!(
                requests,
                "[\"call\",{},{},{}]",
                self.serial,
                address(&call),
                call.arguments.as_deref().unwrap_or_default()
            );
            self.calls.insert(self.serial, Sent { call, since, verdict: None });
        }
        self.is_shared = is_shared;
        // The pool keeps far fewer tickets waiting than a pipe holds, so this cannot block.
        _ = self.tickets.1.write_all(&tickets);
        self.write(requests);
    }

    /// An async call that held up the others may go on for long after it has let go, so its answer is not waited for.
    pub fn stall(&mut self) {
        self.is_stalled = true;
        self.write(b"[\"probe\"]\n".into());
    }

    pub fn cancel(&self, serial: u64) {
        self.write(format!("[\"cancel\",{serial}]\n").into_bytes());
        end_marked(format!("WF_CALL={}-{serial}", self.mark));
    }

    /// The calls that have not started.
    pub fn unstarted(&self) -> u64 {
        rustix::io::ioctl_fionread(&self.tickets.0).unwrap_or(0) / 8
    }

    /// Whether calls wait, and none has started since the last time that this was asked.
    pub fn holds_up_calls(&mut self) -> bool {
        let unstarted = self.unstarted();
        let taken = (unstarted > 0).then(|| self.tickets_sent - unstarted);
        std::mem::replace(&mut self.tickets_taken, taken) == taken && taken.is_some()
    }

    /// Takes back the calls that have not started. The process will pass over them.
    pub fn retract(&mut self) -> Vec<Call> {
        let mut tickets = Vec::new();
        _ = self.tickets.0.read_to_end(&mut tickets);
        let serials = tickets.as_chunks().0.iter().map(|ticket| u64::from_be_bytes(*ticket));
        serials.filter_map(|serial| self.calls.remove(&serial)).map(|sent| sent.call).collect()
    }

    pub fn printed(&mut self, serial: u64, bytes: &[u8]) {
        let only_runner = self.calls.values().next().filter(|_| !self.is_shared || self.calls.len() == 1);
        match self.calls.get(&serial).or(only_runner).and_then(|sent| sent.call.log.as_ref()) {
            Some(log) => log.write(bytes),
            None => {
                self.stray.extend(bytes);
                self.stray.drain(..self.stray.len().saturating_sub(MOST_STRAY_BYTES));
            }
        }
    }

    /// Lets the process exit by itself.
    pub fn dismiss(&mut self) {
        (self.requests, self.is_retired) = (None, true);
    }

    pub fn is_dismissed(&self) -> bool {
        self.requests.is_none()
    }

    pub fn kill(&mut self) {
        self.is_retired = true;
        if !std::mem::replace(&mut self.is_ending, true) {
            drop(self.tree.end());
        }
    }
}

fn address(call: &Call) -> String {
    format!("{},{}", Value::from(call.target.clone()).to_json(), Value::from(call.folder.as_str()).to_json())
}

/// The exit is reported after all that the process wrote. Its children may hold the pipe open for longer.
async fn relay(
    mut child: Child,
    mut output: pipe::Receiver,
    mut splitter: Splitter,
    id: u64,
    pool: mpsc::UnboundedSender<Input>,
) {
    let mut is_open = true;
    let status: Option<ExitStatus> = loop {
        splitter.buffer.reserve(1 << 16);
        tokio::select! {
            biased;
            read = output.read_buf(&mut splitter.buffer), if is_open => is_open = read.is_ok_and(|length| length > 0),
            status = child.wait() => break status.ok(),
        }
        _ = pool.send(Input::Frames(id, splitter.split()));
    };
    if let Ok(descriptor) = output.into_nonblocking_fd() {
        _ = PipeReader::from(descriptor).take(1 << 20).read_to_end(&mut splitter.buffer);
    }
    _ = pool.send(Input::Frames(id, splitter.split()));
    _ = pool.send(Input::Exited(id, status));
}

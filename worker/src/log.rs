//! What one attempt prints, on its way to the store.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::sync::Notify;
use wf_proto::{Mask, limits};

use crate::locked;

/// Of a log past its limit, this much of the end is kept too.
const END_BYTES: usize = 64 << 10;
const TAIL_BYTES: usize = 2000;
const TAIL_LINES: usize = 20;

#[derive(Clone)]
pub struct TaskLog(Arc<Shared>);

struct Shared {
    buffer: Mutex<Buffer>,
    written: Notify,
    /// It grows with each secret that the task reads.
    mask: Mutex<Arc<Mask>>,
}

#[derive(Default)]
struct Buffer {
    /// Not yet stored.
    pending: Vec<u8>,
    /// The last bytes written.
    end: VecDeque<u8>,
    total: usize,
}

impl TaskLog {
    pub fn new(mask: Arc<Mask>) -> Self {
        Self(Arc::new(Shared { buffer: Mutex::default(), written: Notify::new(), mask: mask.into() }))
    }

    /// For all that the task emits.
    pub fn mask(&self) -> Arc<Mask> {
        locked(&self.0.mask).clone()
    }

    pub fn set_mask(&self, mask: Arc<Mask>) {
        *locked(&self.0.mask) = mask;
    }

    pub fn hide(&self, secret: &str) {
        self.set_mask(Arc::new(self.mask().and_secret(secret)));
    }

    fn conceal(&self, bytes: &mut Vec<u8>) {
        if !bytes.is_empty() {
            self.mask().bytes(bytes);
            Mask::of_credentials().bytes(bytes);
        }
    }

    fn buffer(&self) -> MutexGuard<'_, Buffer> {
        locked(&self.0.buffer)
    }

    pub fn write(&self, bytes: &[u8]) {
        let mut buffer = self.buffer();
        let room = limits::LOG_BYTES.get().saturating_sub(buffer.total);
        buffer.pending.extend_from_slice(&bytes[..room.min(bytes.len())]);
        buffer.total += bytes.len();
        buffer.end.extend(&bytes[bytes.len().saturating_sub(END_BYTES)..]);
        let excess = buffer.end.len().saturating_sub(END_BYTES);
        buffer.end.drain(..excess);
        if room > 0 && !bytes.is_empty() {
            self.0.written.notify_one();
        }
    }

    pub fn end_line(&self) {
        if self.buffer().end.back().is_some_and(|last| *last != b'\n') {
            self.write(b"\n");
        }
    }

    /// A line from wf itself.
    pub fn note(&self, text: &str) {
        self.end_line();
        self.write(format!("wf: {text}\n").as_bytes());
    }

    pub async fn written(&self) {
        self.0.written.notified().await;
    }

    /// What can be stored now.
    pub fn take(&self) -> Vec<u8> {
        let pending = &mut self.buffer().pending;
        self.conceal(pending);
        let undecided = self.mask().undecided(pending).max(Mask::of_credentials().undecided(pending));
        let undecided = pending.split_off(pending.len() - undecided);
        std::mem::replace(pending, undecided)
    }

    /// All that is left to store.
    pub fn finish(&self) -> Vec<u8> {
        let Buffer { mut pending, end, total } = std::mem::take(&mut *self.buffer());
        let beyond = total.saturating_sub(limits::LOG_BYTES.get());
        if beyond > end.len() {
            let (left_out, limit) = (beyond - end.len(), limits::LOG_BYTES.refusal());
            pending.extend(format!("\nwf: {left_out} bytes are left out here: {limit}\n").bytes());
        }
        pending.extend(end.iter().skip(end.len().saturating_sub(beyond)));
        self.conceal(&mut pending);
        pending
    }

    /// The last few lines, for an error.
    pub fn tail(&self) -> Option<String> {
        let mut end: Vec<u8> = self.buffer().end.iter().copied().collect();
        self.conceal(&mut end);
        let text = String::from_utf8_lossy(&end[end.len().saturating_sub(TAIL_BYTES)..]);
        // Half a word could be half a sensitive value, which nothing would know.
        let text = if end.len() > TAIL_BYTES {
            text.trim_start_matches(|c: char| !c.is_whitespace()).trim_start()
        } else {
            &text
        };
        let lines: Vec<&str> = text.trim_end().lines().collect();
        (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_arrives_in_pieces_is_masked() {
        let key = "sk-0123456789abcdef";
        for cut in 0..key.len() {
            let log = TaskLog::new(Arc::new(Mask::of_keys([key.to_owned()])));
            log.write(format!("key={}", &key[..cut]).as_bytes());
            let mut stored = log.take();
            log.write(format!("{} ok", &key[cut..]).as_bytes());
            stored.extend(log.finish());
            assert_eq!(String::from_utf8(stored).unwrap(), "key=*** ok", "cut at {cut}");
        }
    }
}

//! Separates the shim's frames from what else is written to its pipe.
//!
//! A frame is the process's mark, a kind, a call's serial (8 bytes), a length (2 bytes) and the payload.

use std::collections::HashMap;

use wf_proto::{ErrorCode, TaskError, limits};

pub type Mark = [u8; 8];

const HEADER: usize = size_of::<Mark>() + 11;

#[derive(Debug, PartialEq)]
pub enum Frame {
    /// A call has ended, or a function is loaded.
    Answer(u64, Result<Vec<u8>, TaskError>),
    /// By the call with this serial, or by who knows whom if it is 0.
    Printed(u64, Vec<u8>),
    /// The call that was running when the process was told to end.
    Blocker(u64),
    /// The plain call whose answer follows was not quick.
    Slow,
    /// The answer to a probe: the process reads requests again.
    Awake,
}

pub struct Splitter {
    mark: Mark,
    pub buffer: Vec<u8>,
    unfinished: HashMap<u64, Vec<u8>>,
}

impl Splitter {
    pub fn new(mark: Mark) -> Self {
        Self { mark, buffer: Vec::new(), unfinished: HashMap::new() }
    }

    /// Takes what is complete out of the buffer.
    pub fn split(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        let mut rest = &self.buffer[..];
        loop {
            let could_start_mark = |length: &usize| rest.ends_with(&self.mark[..*length]);
            let next =
                if rest.starts_with(&self.mark) { Some(0) } else { memchr::memmem::find(rest, &self.mark) };
            let stray = next
                .unwrap_or_else(|| rest.len() - (1..self.mark.len()).rfind(could_start_mark).unwrap_or(0));
            if stray > 0 {
                frames.push(Frame::Printed(0, rest[..stray].to_vec()));
                rest = &rest[stray..];
            }
            let Some(([.., kind, a, b, c, d, e, f, g, h, high, low], body)) =
                rest.split_first_chunk::<HEADER>()
            else {
                break;
            };
            let Some((payload, after)) = body.split_at_checked(u16::from_be_bytes([*high, *low]).into())
            else {
                break;
            };
            let serial = u64::from_be_bytes([*a, *b, *c, *d, *e, *f, *g, *h]);
            rest = after;
            match kind {
                b'P' => frames.push(Frame::Printed(serial, payload.to_vec())),
                b'S' => frames.push(Frame::Slow),
                b'A' => frames.push(Frame::Awake),
                b'B' => frames.push(Frame::Blocker(serial)),
                _ => {
                    let mut whole = self.unfinished.remove(&serial).unwrap_or_default();
                    if whole.len() <= limits::VALUE_BYTES.get() {
                        whole.extend_from_slice(payload);
                    }
                    match kind {
                        b'+' => drop(self.unfinished.insert(serial, whole)),
                        b'R' => frames.push(Frame::Answer(
                            serial,
                            limits::VALUE_BYTES.check(whole.len()).map(|()| whole),
                        )),
                        _ => {
                            let error = serde_json::from_slice(&whole)
                                .unwrap_or_else(|error| ErrorCode::Internal.because(error.to_string()));
                            frames.push(Frame::Answer(serial, Err(error)));
                        }
                    }
                }
            }
        }
        let used = self.buffer.len() - rest.len();
        self.buffer.drain(..used);
        frames
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_any_split_and_any_noise_between_them() {
        let mark = *b"\0wf-mark";
        let frame = |kind: u8, payload: &[u8]| {
            [&mark[..], &[kind], &7_u64.to_be_bytes(), &[0, payload.len() as u8], payload].concat()
        };
        let stream = [
            b"noise\0wf".to_vec(),
            frame(b'+', b"[1,"),
            b"\0more".to_vec(),
            frame(b'R', b"2]"),
            b"end".to_vec(),
        ]
        .concat();
        for size in 1..=stream.len() {
            let mut splitter = Splitter::new(mark);
            let (mut printed, mut answers) = (Vec::new(), Vec::new());
            for piece in stream.chunks(size) {
                splitter.buffer.extend(piece);
                for frame in splitter.split() {
                    match frame {
                        Frame::Printed(0, bytes) => printed.extend(bytes),
                        other => answers.push(other),
                    }
                }
            }
            assert_eq!(printed, b"noise\0wf\0moreend", "pieces of {size}");
            assert_eq!(answers, [Frame::Answer(7, Ok(b"[1,2]".to_vec()))], "pieces of {size}");
        }
    }
}

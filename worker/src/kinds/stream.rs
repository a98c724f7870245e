//! `stream`: the lines that a command prints or a model writes, or what a generator yields, each handed to `on_chunk` in turn.

use std::{sync::Mutex, time::Duration};

use tokio::sync::{Semaphore, mpsc};
use wf_backend::layout;
use wf_proto::{Call, ChunkEnd, Inbound, Packer, Value};
use wf_workflow::{
    data,
    kinds::{OutputKind, Use},
    plan::{Parser, Step},
};

use super::{Done, Halt, outputs::Parcel, unfit};
use crate::{
    attempt::{Attempt, stopped},
    locked,
};

const USUAL_BUFFER: usize = 16;
/// The end of a call is asked for after a quarter of its time so far, within these.
const WAITS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(250));

/// Where an executor puts its chunks while it runs.
pub struct Chunks {
    sender: mpsc::UnboundedSender<Option<Value>>,
    /// A place for each chunk that may wait to be handled.
    room: Semaphore,
    /// The start of a line, and the number of chunks so far.
    progress: Mutex<(Vec<u8>, usize)>,
}

impl Chunks {
    fn send(&self, chunk: Value) {
        locked(&self.progress).1 += 1;
        _ = self.sender.send(Some(chunk));
    }

    /// Waits while the buffer is full.
    pub async fn push(&self, chunk: Value) {
        self.room.acquire().await.into_iter().for_each(tokio::sync::SemaphorePermit::forget);
        self.send(chunk);
    }

    fn whole_lines(&self, bytes: &[u8]) -> Value {
        let partial = &mut locked(&self.progress).0;
        let Some(end) = memchr::memrchr(b'\n', bytes) else {
            partial.extend_from_slice(bytes);
            return Value::Null;
        };
        let whole = [&std::mem::replace(partial, bytes[end + 1..].to_vec()), &bytes[..=end]].concat();
        data::lines(String::from_utf8_lossy(&whole).trim_start_matches('\u{feff}'))
    }

    pub async fn print(&self, bytes: &[u8]) {
        for line in self.whole_lines(bytes).items() {
            self.push(line.clone()).await;
        }
    }

    /// A model is not held up: its reply is paid for, and no longer than `max_tokens`.
    pub fn say(&self, text: &str) {
        self.whole_lines(text.as_bytes()).items().iter().for_each(|line| self.send(line.clone()));
    }
}

/// A line is read as JSON where the schema wants no text.
fn typed(chunk: Value, stream: &Use<OutputKind>, index: usize) -> Done {
    let Some(schema) = stream.schema("chunk_schema") else { return Ok(chunk) };
    let parsed =
        chunk.as_str().filter(|_| schema.check(&chunk).is_err() || schema.document().get("type").is_none());
    let chunk = parsed.and_then(|line| Value::from_json(line.as_bytes()).ok()).unwrap_or(chunk);
    schema
        .check(&chunk)
        .map(|()| chunk)
        .or_else(|cause| unfit(format!("chunk {index} does not fit: {cause}")))
}

impl Attempt<'_> {
    fn chunks_of(&self, result: &Value) -> Value {
        let whole = self.usual_value(result);
        whole.as_str().map_or_else(|| whole.items().to_vec().into(), data::lines)
    }

    /// Set where what the executor puts out, as it comes, is just what its result will be made of.
    pub fn live_chunks(&self) -> Option<&Chunks> {
        let is_by_lines = |parser| matches!(parser, Parser::Text | Parser::Lines);
        self.chunks.get().map(|chunks| &**chunks).filter(|_| match self.node.step() {
            Some(Step::Shell(shell)) => is_by_lines(shell.parser),
            Some(Step::Prompt(prompt)) => {
                is_by_lines(prompt.parser)
                    && prompt.output_schema.is_none()
                    && !self.node.has_output(OutputKind::Reasoning)
            }
            _ => true,
        })
    }

    pub(super) fn whole_stream(&self, Parcel { used, result, .. }: &Parcel<'_>) -> Done {
        let all = self
            .chunks_of(result)
            .items()
            .iter()
            .enumerate()
            .map(|(index, chunk)| typed(chunk.clone(), used, index))
            .collect::<Done>()?;
        match used.schema("complete_schema").map(|schema| schema.check(&all)) {
            Some(Err(cause)) => unfit(cause),
            _ => Ok(all),
        }
    }

    /// Gives the result of `making` once all its chunks have been handled.
    pub(super) async fn with_stream(&self, making: impl Future<Output = Done>) -> Done {
        let Some((output, stream)) =
            self.node.outputs_of_kind(OutputKind::Stream).next().filter(|_| self.node.streams())
        else {
            return making.await;
        };
        let (given, (sender, mut receiver)) =
            (stream.given(&self.context.root())?, mpsc::unbounded_channel());
        let room = Semaphore::new(given.count("buffer_size").unwrap_or(USUAL_BUFFER).min(1 << 20));
        let chunks =
            self.chunks.get_or_init(|| Box::new(Chunks { sender, room, progress: Mutex::default() }));
        let producing = async {
            let made = making.await;
            let sent = locked(&chunks.progress).1;
            made.iter().for_each(|result| {
                self.chunks_of(result).items().iter().skip(sent).for_each(|chunk| chunks.send(chunk.clone()))
            });
            _ = chunks.sender.send(None);
            made
        };
        let handling = async {
            for index in 0.. {
                let Some(chunk) = receiver.recv().await.flatten() else { break };
                let handled = async {
                    self.hand_over(
                        given.text("on_chunk"),
                        index,
                        typed(self.log.mask().value(chunk), stream, index)?,
                    )
                    .await
                };
                if let Err(halt) = handled.await {
                    chunks.room.close();
                    // A reply that is being paid for is let finish, and kept.
                    if self.node.prompt().is_none() {
                        self.stop.cancel();
                    }
                    return Err(halt.map(|error| output.at_fault(error)));
                }
                chunks.room.add_permits(1);
            }
            Ok(())
        };
        let (made, handled): (_, Done<()>) = tokio::join!(producing, handling);
        handled.and(made)
    }

    async fn hand_over(&self, task: &str, index: usize, chunk: Value) -> Done<()> {
        let (backend, table, mut packer) = (&self.worker.backend, layout::kept(self.run), Packer::default());
        let arguments = packer.pack_fields(&wf_proto::Object::from([
            ("chunk".into(), chunk),
            ("chunk_index".into(), index.into()),
        ]))?;
        let (mut txn, call) = (
            backend.as_holder(self.run, self.token, self.claim),
            Call { number: index, task: task.into(), arguments },
        );
        txn.lazy = true;
        txn.add_packed(self.run, packer);
        txn.append(
            &layout::inbox(&backend.partition(self.run)),
            &Inbound::Chunk { run: self.run.clone(), token: self.token.clone(), call },
        );
        if !self.stored(|| backend.store.commit(txn.clone())).await? {
            return Err(stopped().into());
        }
        let began = std::time::Instant::now();
        loop {
            self.stop
                .run_until_cancelled(tokio::time::sleep((began.elapsed() / 4).clamp(WAITS.0, WAITS.1)))
                .await
                .ok_or_else(stopped)?;
            match self.stored(|| backend.store.get::<ChunkEnd>(&table, self.token.as_str())).await? {
                Some(ChunkEnd { number, error }) if number == index => {
                    return error.map_or(Ok(()), |error| Err(Halt::Failed(error)));
                }
                _ => {}
            }
        }
    }
}

//! What a generator yields comes over a socket of its own, where each item waits for a byte that lets the generator go on.

use std::convert::Infallible;

use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixListener,
};
use wf_proto::{ErrorCode, TaskError, Value};

use crate::kinds::Chunks;

pub struct Yields<'a> {
    chunks: &'a Chunks,
    listener: UnixListener,
    folder: TempDir,
}

impl<'a> Yields<'a> {
    pub fn open(chunks: &'a Chunks) -> Result<Self, TaskError> {
        let opened = TempDir::new().and_then(|folder| {
            Ok(Self { chunks, listener: UnixListener::bind(folder.path().join("s"))?, folder })
        });
        opened.map_err(|error| {
            ErrorCode::Execution.because(format!("cannot open a socket for the stream: {error}"))
        })
    }

    pub fn path(&self) -> Value {
        self.folder.path().join("s").display().to_string().into()
    }

    pub async fn pass_on(&self) -> Infallible {
        if let Ok((socket, _)) = self.listener.accept().await {
            let mut lines = BufReader::new(socket).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                self.chunks.push(Value::from_json(line.as_bytes()).unwrap_or_default()).await;
                _ = lines.get_mut().write_all(b".").await;
            }
        }
        std::future::pending().await
    }
}

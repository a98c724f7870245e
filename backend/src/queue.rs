//! The contract of a queue.
//!
//! A queue is only a cache of the store's unclaimed deliveries. It may lose or repeat a message:
//! the scheduler's sweep repairs the first, and the claim makes the second harmless.

use async_trait::async_trait;
use bytes::Bytes;
use wf_proto::{Lane, RunId, Token, trace::SpanRef};

use crate::Result;

#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    /// These two are outside the body, so that a body that cannot be read still fails its own task.
    pub run: RunId,
    pub token: Token,
    /// The task's span.
    pub parent_span: Option<SpanRef>,
    /// An encoded `Delivery`.
    pub body: Bytes,
}

/// A task's result, for other programs.
pub struct Announcement {
    /// Words between dots, which the namespace goes before.
    pub topic: String,
    pub json: String,
}

#[async_trait]
pub trait Queue: Send + Sync {
    async fn publish(&self, lane: &Lane, messages: Vec<Message>) -> Result<()>;

    /// The subscriber is sent up to `prefetch` messages that it has not acknowledged.
    async fn subscribe(&self, lane: &Lane, prefetch: usize) -> Result<Box<dyn Subscription>>;

    /// The number of messages that no subscriber holds.
    async fn depth(&self, lane: &Lane) -> Result<usize>;

    /// For whoever listens. It never waits, and drops what the broker cannot take.
    fn announce(&self, announcement: &dyn Fn() -> Announcement);
}

#[async_trait]
pub trait Subscription: Send {
    /// Waits for one message, and adds those at hand, up to `most` in all. Safe to cancel.
    async fn receive(&mut self, most: usize) -> Result<Vec<Message>>;

    /// Acknowledges all that was received.
    async fn acknowledge(&mut self) -> Result<()>;

    /// Hands back what was not acknowledged, for other subscribers.
    async fn close(self: Box<Self>);
}

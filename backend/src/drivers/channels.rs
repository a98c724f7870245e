//! Queues inside one process, whose one worker serves every pool.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use tokio::sync::Notify;
use wf_proto::{Lane, Slots};

use crate::{Announcement, Message, Queue, Result, Subscription};

#[derive(Default)]
pub struct Channels(Slots<Arc<Channel>>);

#[derive(Default)]
struct Channel {
    messages: Mutex<VecDeque<Message>>,
    arrived: Notify,
}

impl Channel {
    fn messages(&self) -> MutexGuard<'_, VecDeque<Message>> {
        self.messages.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Queue for Channels {
    async fn publish(&self, lane: &Lane, messages: Vec<Message>) -> Result<()> {
        self.0[lane.kind].messages().extend(messages);
        self.0[lane.kind].arrived.notify_waiters();
        Ok(())
    }

    async fn subscribe(&self, lane: &Lane, prefetch: usize) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(Receiver { channel: self.0[lane.kind].clone(), prefetch, held: Vec::new() }))
    }

    async fn depth(&self, lane: &Lane) -> Result<usize> {
        Ok(self.0[lane.kind].messages().len())
    }

    fn announce(&self, _: &dyn Fn() -> Announcement) {}
}

struct Receiver {
    channel: Arc<Channel>,
    prefetch: usize,
    held: Vec<Message>,
}

#[async_trait]
impl Subscription for Receiver {
    async fn receive(&mut self, most: usize) -> Result<Vec<Message>> {
        loop {
            let arrived = self.channel.arrived.notified();
            let taken: Vec<Message> = {
                let mut messages = self.channel.messages();
                let count = most.min(self.prefetch - self.held.len()).min(messages.len());
                messages.drain(..count).collect()
            };
            if !taken.is_empty() {
                self.held.extend_from_slice(&taken);
                return Ok(taken);
            }
            arrived.await;
        }
    }

    async fn acknowledge(&mut self) -> Result<()> {
        self.held.clear();
        Ok(())
    }

    async fn close(self: Box<Self>) {
        let mut messages = self.channel.messages();
        self.held.into_iter().rev().for_each(|message| messages.push_front(message));
        self.channel.arrived.notify_waiters();
    }
}

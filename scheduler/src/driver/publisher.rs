//! Publishes apart from the driver's rounds, so that a broker that is away holds up no commit.
//!
//! When slots are free, a few messages go out while their commit is still syncing. That is safe, as
//! a claim checks the store, and it hides the broker's delay. But such a message may get there first
//! and lose its claim, so it is sent once more after the commit, unless its task has ended by then.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use wf_backend::{Message, Queue, persist};
use wf_proto::Lane;

const MOST_EARLY: usize = 8;
const REPEAT_AFTER: Duration = Duration::from_millis(20);

pub type Messages = BTreeMap<Lane, Vec<Message>>;

pub struct Publisher {
    outgoing: mpsc::UnboundedSender<Messages>,
    /// Oldest first.
    repeats: VecDeque<(Instant, Messages)>,
    _publishing: AbortOnDropHandle<()>,
}

fn count(messages: &Messages) -> usize {
    messages.values().map(Vec::len).sum()
}

impl Publisher {
    pub fn start(queue: Arc<dyn Queue>) -> Self {
        let (outgoing, mut waiting) = mpsc::unbounded_channel::<Messages>();
        let publishing = tokio::spawn(async move {
            let mut declared = HashSet::new();
            while let Some(messages) = waiting.recv().await {
                for (lane, messages) in messages.iter().filter(|(_, messages)| !messages.is_empty()) {
                    // Or the first messages would have nowhere to go.
                    if declared.insert(lane.clone()) {
                        _ = persist(|| queue.depth(lane)).await;
                    }
                    _ = persist(|| queue.publish(lane, messages.clone())).await;
                }
            }
        });
        Self { outgoing, repeats: VecDeque::new(), _publishing: AbortOnDropHandle::new(publishing) }
    }

    pub fn is_few(messages: &Messages) -> bool {
        (1..=MOST_EARLY).contains(&count(messages))
    }

    pub fn send(&self, messages: Messages) {
        if count(&messages) > 0 {
            _ = self.outgoing.send(messages);
        }
    }

    pub fn repeat_later(&mut self, messages: Messages) {
        self.repeats.push_back((Instant::now(), messages));
    }

    /// Twice the delay, so that one wake-up serves all the messages of that span.
    pub fn next_repeat(&self) -> Option<Instant> {
        self.repeats.front().map(|(sent, _)| *sent + 2 * REPEAT_AFTER)
    }

    pub fn repeat(&mut self, is_awaited: impl Fn(&Message) -> bool) {
        while let Some((_, mut messages)) =
            self.repeats.pop_front_if(|(sent, _)| sent.elapsed() >= REPEAT_AFTER)
        {
            messages.values_mut().for_each(|messages| messages.retain(&is_awaited));
            self.send(messages);
        }
    }
}

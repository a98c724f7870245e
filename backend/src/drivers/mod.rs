//! The two stores and the two queues. One test suite holds each pair to its contract.

mod channels;
mod objects;
mod patient;
mod rabbit;
mod redis;
mod redis_commit;
mod redis_sentinel;
mod sqlite;
mod sqlite_thread;

pub(crate) use self::objects::pointed_to;
pub use self::{
    channels::Channels, objects::Objects, patient::Patient, rabbit::Rabbit, redis::Redis, sqlite::Sqlite,
};

/// A service that has not answered by then counts as unreachable.
const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(4);

/// The most rows or entries in one reply.
const PAGE: usize = 2048;

//! The store on Redis 7 or later: a hash for a table, a sorted set for an index, a stream for a log.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use bytes::Bytes;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, RedisError,
    aio::{ConnectionManager, ConnectionManagerConfig, MultiplexedConnection},
    cmd,
};
use tokio::sync::{mpsc, oneshot};
use wf_proto::{Hash, Timestamp};

use super::{
    CONNECT_TIMEOUT, PAGE,
    redis_commit::{self, Program, blob_name, stream_id},
};
use crate::{Cursor, Entry, Error, Name, Page, Result, Store, Txn, error::service_name};

/// Long enough for the largest value on a slow disk.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// A script blocks the server, so a batch stops growing here.
const BATCH_BYTES: usize = 4 << 20;

type Commit = (Vec<Txn>, oneshot::Sender<Result<Vec<bool>>>);
type StreamEntries = Vec<(String, (String, Bytes))>;

pub struct Redis {
    link: Arc<Link>,
    commits: mpsc::UnboundedSender<Commit>,
    /// A blocking read holds up all else on its connection, so each takes one of these.
    idle_followers: Mutex<Vec<MultiplexedConnection>>,
}

struct Link {
    client: Client,
    connection: ConnectionManager,
    service: String,
    prefix: String,
    /// The server's clock less this machine's, in microseconds.
    clock_offset: AtomicI64,
}

impl Redis {
    pub async fn connect(url: &str, namespace: &str) -> Result<Self> {
        let client = Client::open(url)
            .map_err(|_| Error::BadUrl("WF_REDIS_URL", "redis://[:PASSWORD@]HOST[:PORT]"))?;
        Self::with_client(client, service_name("Redis", url, 6379), format!("wf:{{{namespace}}}:")).await
    }

    async fn with_client(client: Client, service: String, prefix: String) -> Result<Self> {
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        let connecting = async {
            let mut connection = ConnectionManager::new_with_config(client.clone(), config).await?;
            let time = cmd("TIME").query_async(&mut connection).await?;
            Ok::<_, RedisError>((connection, time))
        };
        let unreachable = |cause: String| Error::Unreachable { service: service.clone(), cause };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .map_err(|_| unreachable("no answer".into()))?;
        let (connection, time) = connected.map_err(|error| unreachable(error.to_string()))?;
        let link = Arc::new(Link { client, connection, service, prefix, clock_offset: AtomicI64::new(0) });
        link.set_clock(time);
        let (commits, waiting) = mpsc::unbounded_channel();
        tokio::spawn(link.clone().commit_in_groups(waiting));
        Ok(Self { link, commits, idle_followers: Mutex::default() })
    }

    fn on(&self, command: &str, name: &str) -> Cmd {
        let mut command = cmd(command);
        command.arg(self.link.key(name));
        command
    }
}

impl Link {
    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn unreachable(&self, cause: impl ToString) -> Error {
        Error::Unreachable { service: self.service.clone(), cause: cause.to_string() }
    }

    fn set_clock(&self, (seconds, microseconds): (i64, i64)) {
        let own = Timestamp::from(SystemTime::now());
        self.clock_offset.store(seconds * 1_000_000 + microseconds - own.0, Ordering::Relaxed);
    }

    /// The first command after a disconnect only finds it out, so a read is tried twice.
    async fn read<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let mut connection = self.connection.clone();
        match command.query_async(&mut connection).await {
            Err(error) if error.is_connection_dropped() => command.query_async(&mut connection).await,
            answer => answer,
        }
        .map_err(|error| self.unreachable(error))
    }

    async fn commit_in_groups(self: Arc<Self>, mut waiting: mpsc::UnboundedReceiver<Commit>) {
        let script = redis::Script::new(redis_commit::SCRIPT);
        while let Some(first) = waiting.recv().await {
            let weigh = |(txns, _): &Commit| txns.iter().map(redis_commit::weight).sum::<usize>();
            let (mut weight, mut group) = (weigh(&first), vec![first]);
            while weight < BATCH_BYTES
                && let Ok(next) = waiting.try_recv()
            {
                weight += weigh(&next);
                group.push(next);
            }
            let command = Program::of(group.iter().flat_map(|(txns, _)| txns))
                .to_command(script.get_hash(), &self.prefix);
            let mut applied = self
                .run(&script, &command)
                .await
                .map(Vec::into_iter)
                .map_err(|error| self.unreachable(error));
            for (txns, reply) in group {
                _ = reply.send(
                    applied
                        .as_mut()
                        .map(|held| held.take(txns.len()).collect())
                        .map_err(|error| error.clone()),
                );
            }
        }
    }

    async fn run(&self, script: &redis::Script, command: &Cmd) -> Result<Vec<bool>, RedisError> {
        let mut connection = self.connection.clone();
        let (time, applied) = match command.query_async(&mut connection).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                script.load_async(&mut connection).await?;
                command.query_async(&mut connection).await?
            }
            answer => answer?,
        };
        self.set_clock(time);
        Ok(applied)
    }
}

fn cursor(id: &str) -> Cursor {
    let (milliseconds, sequence) = id.split_once('-').unwrap_or_default();
    Cursor(milliseconds.parse().unwrap_or_default(), sequence.parse().unwrap_or_default())
}

#[async_trait]
impl Store for Redis {
    async fn commit_all(&self, txns: Vec<Txn>) -> Result<Vec<bool>> {
        let (reply, answer) = oneshot::channel();
        _ = self.commits.send((txns, reply));
        answer.await.map_err(|_| self.link.unreachable("the connection was closed"))?
    }

    async fn get_all(&self, table: &Name, keys: Vec<String>) -> Result<Vec<Option<Bytes>>> {
        if keys.is_empty() { Ok(Vec::new()) } else { self.link.read(self.on("HMGET", table).arg(keys)).await }
    }

    async fn scan_page(&self, table: &Name, from: Option<String>) -> Result<Page> {
        let mut command = self.on("HSCAN", table);
        command.arg(from.as_deref().unwrap_or("0")).arg("COUNT").arg(PAGE);
        let (next, rows): (String, _) = self.link.read(&command).await?;
        Ok(Page { rows, next: Some(next).filter(|next| next != "0") })
    }

    async fn range(&self, index: &Name, prefix: &str, limit: usize) -> Result<Vec<String>> {
        let mut command = self.on("ZRANGE", index);
        command.arg(format!("[{prefix}{}", char::MAX)).arg(format!("[{prefix}"));
        self.link
            .read(command.arg(&["BYLEX", "REV", "LIMIT", "0"]).arg(i64::try_from(limit).unwrap_or(-1)))
            .await
    }

    async fn follow(&self, logs: Vec<(Name, Cursor)>, wait: Duration) -> Result<Vec<Entry>> {
        let keys: Vec<String> = logs.iter().map(|(log, _)| self.link.key(log)).collect();
        let mut command = cmd("XREAD");
        command.arg("COUNT").arg(PAGE);
        if !wait.is_zero() {
            command.arg("BLOCK").arg(wait.min(RESPONSE_TIMEOUT / 2).as_millis().max(1) as u64);
        }
        command
            .arg("STREAMS")
            .arg(&keys)
            .arg(logs.iter().map(|(_, after)| stream_id(*after)).collect::<Vec<_>>());

        let idle = || self.idle_followers.lock().unwrap_or_else(PoisonError::into_inner);
        let reused = idle().pop();
        let reading = async {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(CONNECT_TIMEOUT))
                .set_response_timeout(Some(RESPONSE_TIMEOUT));
            let mut connection = match reused {
                Some(connection) => connection,
                None => self.link.client.get_multiplexed_async_connection_with_config(&config).await?,
            };
            let streams: Option<Vec<(String, StreamEntries)>> = command.query_async(&mut connection).await?;
            idle().push(connection);
            Ok::<_, RedisError>(streams.unwrap_or_default())
        };
        let streams = reading.await.map_err(|error| self.link.unreachable(error))?;
        let entries = streams.into_iter().flat_map(|(key, entries)| {
            let log = keys.iter().position(|known| *known == key).unwrap_or_default();
            entries.into_iter().map(move |(id, (_, bytes))| Entry { log, cursor: cursor(&id), bytes })
        });
        Ok(entries.collect())
    }

    async fn end_of(&self, log: &Name) -> Result<Cursor> {
        let newest: StreamEntries =
            self.link.read(self.on("XREVRANGE", log).arg(&["+", "-", "COUNT", "1"])).await?;
        Ok(newest.first().map(|(id, _)| cursor(id)).unwrap_or_default())
    }

    async fn blob(&self, hash: &Hash) -> Result<Option<Bytes>> {
        self.link.read(&self.on("GET", &blob_name(hash))).await
    }

    async fn has_blobs(&self, hashes: Vec<Hash>) -> Result<Vec<bool>> {
        let commands: Vec<Cmd> = hashes.iter().map(|hash| self.on("EXISTS", &blob_name(hash))).collect();
        futures_util::future::try_join_all(commands.iter().map(|command| self.link.read(command))).await
    }

    async fn reconnect(&self) -> Result<Arc<dyn Store>> {
        let Link { client, service, prefix, .. } = &*self.link;
        Ok(Arc::new(Self::with_client(client.clone(), service.clone(), prefix.clone()).await?))
    }

    fn now(&self) -> Timestamp {
        Timestamp(Timestamp::from(SystemTime::now()).0 + self.link.clock_offset.load(Ordering::Relaxed))
    }
}

//! The store on Redis 7 or later: a hash for a table, a sorted set for an index, a stream for a log.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use bytes::Bytes;
use redis::{
    Cmd, FromRedisValue, InfoDict, RedisError, RedisResult, Script, aio::MultiplexedConnection, cmd,
};
use tokio::sync::{mpsc, oneshot};
use wf_proto::{Hash, Timestamp};

use super::{
    CONNECT_TIMEOUT, PAGE,
    redis_address::{Address, RESPONSE_TIMEOUT},
    redis_commit::{self, Program, blob_name, stream_id},
};
use crate::{Cursor, Durability, Entry, Error, Health, Name, Page, Result, Store, Txn, Write};

/// How long a commit waits for the replicas, and how often they are counted.
const REPLICA_PATIENCE: Duration = Duration::from_secs(1);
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
    address: Address,
    /// Made anew after any failure, which also finds the primary again.
    connection: tokio::sync::Mutex<Option<MultiplexedConnection>>,
    prefix: String,
    /// The server's clock less this machine's, in microseconds.
    clock_offset: AtomicI64,
}

impl Redis {
    pub async fn connect(url: &str, namespace: &str) -> Result<Self> {
        Self::at(Address::parse(url)?, format!("wf:{{{namespace}}}:")).await
    }

    async fn at(address: Address, prefix: String) -> Result<Self> {
        let link = Arc::new(Link {
            address,
            connection: Default::default(),
            prefix,
            clock_offset: AtomicI64::new(0),
        });
        let time = tokio::time::timeout(CONNECT_TIMEOUT, link.query(&cmd("TIME")))
            .await
            .map_err(|_| link.unreachable("no answer"))?;
        link.set_clock(time.map_err(|error| link.explain(&error))?);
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

    fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Error::unreachable(&self.address.service, cause)
    }

    fn explain(&self, error: &RedisError) -> Error {
        if error.code() == Some("OOM") {
            Error::Full(self.address.service.clone())
        } else {
            self.unreachable(error)
        }
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let mut connection = match &mut *self.connection.lock().await {
            Some(open) => open.clone(),
            closed => closed.insert(self.address.connect().await?).clone(),
        };
        let answer = command.query_async(&mut connection).await;
        if answer.as_ref().is_err_and(|error| !matches!(error.code(), Some("NOSCRIPT" | "OOM"))) {
            *self.connection.lock().await = None;
        }
        answer
    }

    fn set_clock(&self, (seconds, microseconds): (i64, i64)) {
        let own = Timestamp::from(SystemTime::now());
        self.clock_offset.store(seconds * 1_000_000 + microseconds - own.0, Ordering::Relaxed);
    }

    /// The first command after a disconnect only finds it out, so a read is tried twice.
    async fn read<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        match self.query(command).await {
            Err(error) if error.is_connection_dropped() => self.query(command).await,
            answer => answer,
        }
        .map_err(|error| self.explain(&error))
    }

    async fn commit_in_groups(self: Arc<Self>, mut waiting: mpsc::UnboundedReceiver<Commit>) {
        // The first line makes a full Redis refuse a script before it starts, not halfway through; unless it only frees room.
        let sources = ["#!lua\n", "#!lua flags=allow-oom\n"]
            .map(|first_line| first_line.to_owned() + redis_commit::SCRIPT);
        let hashes = sources.each_ref().map(|source| Script::new(source).get_hash().to_owned());
        let mut replicas = None;
        while let Some(first) = waiting.recv().await {
            let weigh = |(txns, _): &Commit| txns.iter().map(redis_commit::weight).sum::<usize>();
            let (mut weight, mut group) = (weigh(&first), vec![first]);
            while weight < BATCH_BYTES
                && let Ok(next) = waiting.try_recv()
            {
                weight += weigh(&next);
                group.push(next);
            }
            let txns = || group.iter().flat_map(|(txns, _)| txns);
            let script = usize::from(txns().flat_map(|txn| &txn.writes).all(Write::frees_room));
            let command = Program::of(txns()).to_command(&hashes[script], &self.prefix);
            let applied = self.run(&sources[script], &command, &mut replicas).await;
            let mut applied = applied.map(Vec::into_iter).map_err(|error| self.explain(&error));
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

    /// `replicas` is their number, and when they were counted.
    async fn run(
        &self,
        source: &str,
        command: &Cmd,
        replicas: &mut Option<(usize, Instant)>,
    ) -> RedisResult<Vec<bool>> {
        let (time, applied) = match self.query(command).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                self.query::<()>(cmd("SCRIPT").arg("LOAD").arg(source)).await?;
                self.query(command).await?
            }
            answer => answer?,
        };
        self.set_clock(time);
        // What a replica has not received would be gone after a failover.
        if self.address.fails_over() {
            if replicas.is_none_or(|(_, counted)| counted.elapsed() > REPLICA_PATIENCE) {
                let info: String = self.query(cmd("INFO").arg("replication")).await?;
                *replicas = Some((info.matches("state=online").count(), Instant::now()));
            }
            let count = replicas.map_or(0, |(count, _)| count);
            self.query::<()>(cmd("WAIT").arg(count).arg(REPLICA_PATIENCE.as_millis() as u64)).await?;
        }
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
            let mut connection = match reused {
                Some(connection) => connection,
                None => self.link.address.connect().await?,
            };
            let streams: Option<Vec<(String, StreamEntries)>> = command.query_async(&mut connection).await?;
            idle().push(connection);
            Ok::<_, RedisError>(streams.unwrap_or_default())
        };
        // The other idle connections have most likely broken with it.
        let streams =
            reading.await.inspect_err(|_| idle().clear()).map_err(|error| self.link.explain(&error))?;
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

    async fn health(&self) -> Result<Health> {
        let info: InfoDict = self.link.read(&cmd("INFO")).await?;
        let text = |name: &str| info.get::<String>(name).unwrap_or_default();
        let number = |name: &str| info.get::<u64>(name).unwrap_or_default();
        // Hosted services refuse CONFIG.
        let settings: HashMap<String, String> =
            self.link.read(cmd("CONFIG").arg(&["GET", "appendfsync", "save"])).await.unwrap_or_default();
        let is = |name: &str, value: &str| settings.get(name).is_some_and(|set| set == value);
        Ok(Health {
            service: self.link.address.service.clone(),
            version: text("redis_version"),
            eviction: Some(text("maxmemory_policy"))
                .filter(|policy| !["noeviction", ""].contains(&policy.as_str())),
            durability: match number("aof_enabled") {
                1 if is("appendfsync", "always") => Durability::EveryCommit,
                0 if is("save", "") => Durability::None,
                _ => Durability::Delayed,
            },
            is_full: (1..=number("used_memory").saturating_sub(number("mem_not_counted_for_evict")))
                .contains(&number("maxmemory")),
        })
    }

    async fn compact(&self) -> Result<()> {
        Ok(())
    }

    async fn reconnect(&self) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Self::at(self.link.address.clone(), self.link.prefix.clone()).await?))
    }

    fn now(&self) -> Timestamp {
        Timestamp(Timestamp::from(SystemTime::now()).0 + self.link.clock_offset.load(Ordering::Relaxed))
    }
}

//! The store on Redis 7 or later: a hash for a table, a sorted set for an index, a stream for a log.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use bytes::Bytes;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, InfoDict, RedisError, RedisResult, Script,
    aio::MultiplexedConnection, cmd,
};
use tokio::sync::{mpsc, oneshot};
use wf_proto::{
    Hash, Timestamp,
    codec::{DecodeError, FORMAT_VERSION},
};

use super::{
    CONNECT_TIMEOUT, PAGE,
    redis_commit::{self, Program, blob_name, stream_id},
    redis_sentinel::{Primary, Sentinels},
};
use crate::{
    Cursor, Durability, Entry, Error, Health, Name, Page, Result, Store, Txn, Write, error::service_name,
};

/// Long enough for the largest value on a slow disk.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// A script blocks the server, so a batch stops growing here.
const BATCH_BYTES: usize = 4 << 20;
/// A namespace without this key has format 1. A release that writes another sets it first, to keep older ones out.
const FORMAT_KEY: &str = "format";
const FORMS: &str = "redis://[USER:PASSWORD@]HOST[:PORT], or redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/PRIMARY[?sentinel_password=PASSWORD]";

type Commit = (Vec<Txn>, oneshot::Sender<Result<Vec<bool>>>);
type StreamEntries = Vec<(String, (String, Bytes))>;

pub struct Redis {
    link: Arc<Link>,
    commits: mpsc::UnboundedSender<Commit>,
}

#[derive(Clone)]
enum Address {
    Direct(Client),
    Watched(Sentinels),
}

struct Link {
    address: Address,
    /// "Redis at 127.0.0.1:6379"
    service: String,
    /// Made anew after any failure, which also finds the primary again.
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
    prefix: String,
    /// The server's clock less this machine's, in microseconds.
    clock_offset: AtomicI64,
}

/// The connections to one server.
struct Session {
    connection: MultiplexedConnection,
    primary: Option<tokio::sync::Mutex<Primary>>,
    /// A blocking read holds up all else on its connection, so each takes one of these.
    idle_followers: Mutex<Vec<MultiplexedConnection>>,
}

pub(super) async fn open(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT));
    client.get_multiplexed_async_connection_with_config(&config).await
}

impl Address {
    async fn connect(&self) -> RedisResult<(MultiplexedConnection, Option<Primary>)> {
        match self {
            Self::Direct(client) => Ok((open(client).await?, None)),
            Self::Watched(sentinels) => {
                sentinels.connect().await.map(|(connection, primary)| (connection, Some(primary)))
            }
        }
    }
}

impl Redis {
    pub async fn connect(url: &str, namespace: &str) -> Result<Self> {
        let parsed = match url.split_once("+sentinel://") {
            Some((scheme, rest)) => Sentinels::parse(scheme, rest)
                .map(|sentinels| (sentinels.service.clone(), Address::Watched(sentinels))),
            None => Client::open(url)
                .ok()
                .map(|client| (service_name("Redis", url, 6379), Address::Direct(client))),
        };
        let (service, address) = parsed.ok_or(Error::BadUrl("WF_REDIS_URL", FORMS))?;
        Self::at(address, service, format!("wf:{{{namespace}}}:")).await
    }

    async fn at(address: Address, service: String, prefix: String) -> Result<Self> {
        let link = Arc::new(Link {
            address,
            service,
            session: Default::default(),
            prefix,
            clock_offset: AtomicI64::new(0),
        });
        let (time, format) = (cmd("TIME"), Cmd::get(link.key(FORMAT_KEY)));
        let greeting = async { tokio::try_join!(link.query(&time), link.query::<Option<u8>>(&format)) };
        let greeting = tokio::time::timeout(CONNECT_TIMEOUT, greeting).await;
        let (time, format) =
            greeting.map_err(|_| link.unreachable("no answer"))?.map_err(|error| link.explain(&error))?;
        if let Some(newer) = format.filter(|format| *format > FORMAT_VERSION) {
            return Err(DecodeError::Version(newer).into());
        }
        link.set_clock(time);
        let (commits, waiting) = mpsc::unbounded_channel();
        tokio::spawn(link.clone().commit_in_groups(waiting));
        Ok(Self { link, commits })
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
        Error::unreachable(&self.service, cause)
    }

    fn explain(&self, error: &RedisError) -> Error {
        if error.code() == Some("OOM") { Error::Full(self.service.clone()) } else { self.unreachable(error) }
    }

    async fn in_session<T, F: Future<Output = RedisResult<T>>>(
        &self,
        work: impl FnOnce(Arc<Session>) -> F,
    ) -> RedisResult<T> {
        let session = match &mut *self.session.lock().await {
            Some(open) => open.clone(),
            closed => {
                let (connection, primary) = self.address.connect().await?;
                let session = Session {
                    connection,
                    primary: primary.map(Into::into),
                    idle_followers: Mutex::default(),
                };
                closed.insert(Arc::new(session)).clone()
            }
        };
        let answer = work(session.clone()).await;
        if answer.as_ref().is_err_and(|error| !matches!(error.code(), Some("OOM" | "NOPERM" | "ERR"))) {
            self.session.lock().await.take_if(|current| Arc::ptr_eq(current, &session));
        }
        answer
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        self.in_session(|session| async move { command.query_async(&mut session.connection.clone()).await })
            .await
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
            let applied = self.in_session(|session| self.run(session, &sources[script], &command)).await;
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

    async fn run(&self, session: Arc<Session>, source: &str, command: &Cmd) -> RedisResult<Vec<bool>> {
        let connection = &mut session.connection.clone();
        let (time, applied) = match command.query_async(connection).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                cmd("SCRIPT").arg("LOAD").arg(source).exec_async(connection).await?;
                command.query_async(connection).await?
            }
            answer => answer?,
        };
        self.set_clock(time);
        if let (Address::Watched(sentinels), Some(primary)) = (&self.address, &session.primary) {
            sentinels.confirm(connection, &mut *primary.lock().await).await?;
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

        let reading = self.link.in_session(|session| async move {
            let idle = || session.idle_followers.lock().unwrap_or_else(PoisonError::into_inner);
            let reused = idle().pop();
            let mut connection = match reused {
                Some(connection) => connection,
                None => self.link.address.connect().await?.0,
            };
            let streams: Option<Vec<(String, StreamEntries)>> = command.query_async(&mut connection).await?;
            idle().push(connection);
            Ok(streams.unwrap_or_default())
        });
        let streams = reading.await.map_err(|error| self.link.explain(&error))?;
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
            service: self.link.service.clone(),
            is_replica: text("role") == "slave",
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
        Ok(Arc::new(
            Self::at(self.link.address.clone(), self.link.service.clone(), self.link.prefix.clone()).await?,
        ))
    }

    fn now(&self) -> Timestamp {
        Timestamp(Timestamp::from(SystemTime::now()).0 + self.link.clock_offset.load(Ordering::Relaxed))
    }
}

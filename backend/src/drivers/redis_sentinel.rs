//! Finding the primary through Sentinel, and not trusting one that has been replaced.
//!
//! In a planned failover the old primary takes writes for some seconds more, and then drops them. The only sign is that
//! a replica has left it. So a commit counts once the replicas have it, or once the Sentinels still name this primary.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use redis::{
    AsyncConnectionConfig, Client, ErrorKind, RedisError, RedisResult, aio::MultiplexedConnection, cmd,
};

use super::redis::open;

/// For a Sentinel's answer, and for the replicas. They are also counted this often.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Sentinels {
    /// "Redis `main` through a:26379,b:26379"
    pub service: String,
    clients: Vec<Client>,
    name: String,
    /// What goes before and after the primary's address in its URL.
    around: (String, String),
}

/// What is known of the primary behind one connection.
pub struct Primary {
    address: String,
    replicas: usize,
    counted: Instant,
}

fn trouble(what: &'static str) -> RedisError {
    (ErrorKind::Client, what).into()
}

async fn count_replicas(connection: &mut MultiplexedConnection) -> RedisResult<usize> {
    let info: String = cmd("INFO").arg("replication").query_async(connection).await?;
    if info.contains("role:master") {
        Ok(info.matches("state=online").count())
    } else {
        Err(trouble("its Sentinels name a replica"))
    }
}

impl Sentinels {
    /// `rest` is `[USER:PASSWORD@]HOSTS/NAME[/DB][?sentinel_password=…]`.
    pub fn parse(scheme: &str, rest: &str) -> Option<Self> {
        let (rest, password) = match rest.split_once('?') {
            Some((rest, query)) => (rest, format!(":{}@", query.strip_prefix("sentinel_password=")?)),
            None => (rest, String::new()),
        };
        let (hosts, path) = rest.split_once('/')?;
        let (credentials, hosts) = hosts.split_at(hosts.rfind('@').map_or(0, |at| at + 1));
        let (name, database) = path.split_once('/').unwrap_or((path, ""));
        let around = (format!("{scheme}://{credentials}"), format!("/{database}"));
        // Otherwise a piece of a password that is not percent-encoded could pass for the name, and be shown.
        Client::open(format!("{}primary{}", around.0, around.1))
            .ok()
            .filter(|_| !name.is_empty() && !path.contains('@'))?;
        let client = |host: &str| {
            Client::open(format!(
                "{scheme}://{password}{host}{}",
                if host.contains(':') { "" } else { ":26379" }
            ))
            .ok()
        };
        let clients = hosts.split(',').map(client).collect::<Option<_>>()?;
        Some(Self {
            service: format!("Redis `{name}` through {hosts}"),
            clients,
            name: name.to_owned(),
            around,
        })
    }

    /// The epoch of what one Sentinel knows, and the primary's address unless it is just choosing a new one.
    async fn ask(&self, client: &Client) -> RedisResult<(u64, Option<String>)> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        let watched: HashMap<String, String> =
            cmd("SENTINEL").arg("MASTER").arg(&self.name).query_async(&mut connection).await?;
        let (host, port): (String, String) = cmd("SENTINEL")
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(&self.name)
            .query_async(&mut connection)
            .await?;
        let field = |name: &str| watched.get(name).map_or("", String::as_str);
        let is_choosing =
            field("flags").contains("failover_in_progress") && (field("ip"), field("port")) == (&host, &port);
        let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        Ok((field("config-epoch").parse().unwrap_or(0), Some(address).filter(|_| !is_choosing)))
    }

    /// All are asked, as only the one that leads a failover knows of it at first.
    async fn address(&self) -> RedisResult<String> {
        let answers = join_all(self.clients.iter().map(|client| self.ask(client))).await;
        match answers.iter().flatten().max_by_key(|(epoch, address)| (*epoch, address.is_none())) {
            Some((_, address)) => address.clone().ok_or_else(|| trouble("a failover is under way")),
            None => Err(match answers.into_iter().find_map(Result::err) {
                Some(error)
                    if error.kind() != ErrorKind::AuthenticationFailed && error.code() != Some("NOAUTH") =>
                {
                    error
                }
                _ => trouble("its Sentinels want another password; give it as `?sentinel_password=…`"),
            }),
        }
    }

    pub async fn connect(&self) -> RedisResult<(MultiplexedConnection, Primary)> {
        let address = self.address().await?;
        let mut connection =
            open(&Client::open(format!("{}{address}{}", self.around.0, self.around.1))?).await?;
        let primary =
            Primary { address, replicas: count_replicas(&mut connection).await?, counted: Instant::now() };
        // A replica may have been promoted just before the count.
        self.insist_on(&primary).await.map(|()| (connection, primary))
    }

    async fn insist_on(&self, primary: &Primary) -> RedisResult<()> {
        if self.address().await? == primary.address {
            Ok(())
        } else {
            Err(trouble("its primary has changed"))
        }
    }

    /// After a write on `connection`. On an error, that write may be lost.
    pub async fn confirm(
        &self,
        connection: &mut MultiplexedConnection,
        primary: &mut Primary,
    ) -> RedisResult<()> {
        let reached: usize = cmd("WAIT")
            .arg(primary.replicas)
            .arg(PATIENCE.as_millis() as u64)
            .query_async(connection)
            .await?;
        if reached < primary.replicas || primary.counted.elapsed() > PATIENCE {
            let online = count_replicas(connection).await?;
            if reached.min(online) < primary.replicas {
                self.insist_on(primary).await?;
            }
            (primary.replicas, primary.counted) = (online, Instant::now());
        }
        Ok(())
    }
}

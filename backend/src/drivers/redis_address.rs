//! Where Redis is: at one address, or wherever its Sentinels say that the primary now is.

use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Client, RedisResult, TlsMode,
    aio::MultiplexedConnection,
    sentinel::{Sentinel, SentinelNodeConnectionInfo},
};

use super::CONNECT_TIMEOUT;
use crate::{Error, Result, error::service_name};

/// Long enough for the largest value on a slow disk.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
const FORMS: &str =
    "redis://[USER:PASSWORD@]HOST[:PORT], or redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/PRIMARY";

#[derive(Clone)]
pub struct Address {
    /// "Redis at 127.0.0.1:6379"
    pub service: String,
    way: Way,
}

#[derive(Clone)]
enum Way {
    Direct(Client),
    Watched { sentinels: Vec<String>, name: String, primary: SentinelNodeConnectionInfo },
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let direct = || {
            Some(Self {
                way: Way::Direct(Client::open(url).ok()?),
                service: service_name("Redis", url, 6379),
            })
        };
        let parsed =
            url.split_once("+sentinel://").map_or_else(direct, |(scheme, rest)| Self::watched(scheme, rest));
        parsed.ok_or(Error::BadUrl("WF_REDIS_URL", FORMS))
    }

    /// `rest` is `[USER:PASSWORD@]HOSTS/NAME[/DB][?sentinel_password=…]`.
    fn watched(scheme: &str, rest: &str) -> Option<Self> {
        let (rest, sentinel_password) = rest
            .split_once("?sentinel_password=")
            .map_or((rest, String::new()), |(rest, word)| (rest, format!(":{word}@")));
        let (hosts, path) = rest.split_once('/')?;
        let (credentials, hosts) = hosts.split_at(hosts.rfind('@').map_or(0, |at| at + 1));
        let (name, database) = path.split_once('/').unwrap_or((path, ""));
        let settings = Client::open(format!("{scheme}://{credentials}primary/{database}"))
            .ok()?
            .get_connection_info()
            .redis_settings()
            .clone();
        let mut primary = SentinelNodeConnectionInfo::default().set_redis_connection_info(settings);
        if scheme == "rediss" {
            primary = primary.set_tls_mode(TlsMode::Secure);
        }
        let sentinel = |host: &str| {
            format!("{scheme}://{sentinel_password}{host}{}", if host.contains(':') { "" } else { ":26379" })
        };
        let sentinels: Vec<String> = hosts.split(',').map(sentinel).collect();
        Sentinel::build(sentinels.clone()).ok().filter(|_| !name.is_empty())?;
        Some(Self {
            service: format!("Redis `{name}` through {hosts}"),
            way: Way::Watched { sentinels, name: name.to_owned(), primary },
        })
    }

    /// Whether a replica may take the primary's place.
    pub fn fails_over(&self) -> bool {
        matches!(self.way, Way::Watched { .. })
    }

    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let client = match &self.way {
            Way::Direct(client) => client.clone(),
            Way::Watched { sentinels, name, primary } => {
                Sentinel::build(sentinels.clone())?.async_master_for(name, Some(primary)).await?
            }
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        client.get_multiplexed_async_connection_with_config(&config).await
    }
}

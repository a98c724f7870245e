//! Queues on RabbitMQ: classic queues, transient messages and no confirms, since the store is the truth.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{AsyncReadExt, AsyncWriteExt, FutureExt, StreamExt, future::try_join_all};
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, Consumer, ExchangeKind,
    message::Delivery,
    options::{BasicAckOptions, ExchangeDeclareOptions, QueueDeclareOptions},
    protocol::{AMQPClass, connection::AMQPMethod, parse_class},
    tcp::AMQPUriTcpExt,
    types::{AMQPValue, FieldTable, ShortString},
    uri::AMQPUri,
};
use tokio::sync::{Mutex, mpsc};
use wf_proto::{Lane, trace::SpanRef};

use super::CONNECT_TIMEOUT;
use crate::{Announcement, Error, Message, Queue, Result, Subscription, error::service_name};

/// A broker under a memory or disk alarm stops reading from publishers, and says nothing more.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(10);
const RESULTS: &str = "wf.results";
/// Past this many that wait for the broker, announcements are dropped.
const MOST_ANNOUNCEMENTS: usize = 8192;
/// They are gathered this long, so that they stay out of the way of the next task's message.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(50);
const TOKEN: &str = "wf-token";
const TRACEPARENT: &str = "traceparent";

/// A connection either publishes or consumes, so an alarm that blocks publishers never blocks a consumer.
pub struct Rabbit {
    uri: AMQPUri,
    service: Arc<str>,
    namespace: String,
    link: Mutex<Option<Arc<Link>>>,
    announcements: Option<mpsc::Sender<Announcement>>,
}

struct Link {
    connection: Connection,
    channel: Channel,
}

/// Runs `operation` against the broker, within `limit`.
async fn within<T>(
    service: &str,
    limit: Duration,
    operation: impl Future<Output = lapin::Result<T>>,
) -> Result<T> {
    let answer =
        tokio::time::timeout(limit, operation).await.map_err(|_| Error::unreachable(service, "no answer"))?;
    answer.map_err(|error| Error::unreachable(service, error.to_string().trim_start_matches("IO error: ")))
}

impl Rabbit {
    pub async fn connect(url: &str, namespace: &str) -> Result<Self> {
        let mut uri: AMQPUri = url
            .parse()
            .map_err(|_| Error::BadUrl("WF_AMQP_URL", "amqp://[USER:PASSWORD@]HOST[:PORT][/VHOST]"))?;
        // By the letter of the standard, a final `/` names a vhost with no name, which RabbitMQ cannot have.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let service =
            service_name("RabbitMQ", url, if url.starts_with("amqps") { 5671 } else { 5672 }).into();
        let rabbit = Self {
            uri,
            service,
            namespace: namespace.to_owned(),
            link: Mutex::default(),
            announcements: None,
        };
        rabbit.link().await?;
        Ok(rabbit)
    }

    /// Declares the exchange of results, and publishes them there over a connection of their own.
    pub async fn with_announcements(mut self) -> Result<Self> {
        within(&self.service, CONNECT_TIMEOUT, declare_results(&self.link().await?.channel)).await?;
        let (sender, waiting) = mpsc::channel(MOST_ANNOUNCEMENTS);
        let (uri, service, namespace) = (self.uri.clone(), self.service.clone(), self.namespace.clone());
        tokio::spawn(
            Self { uri, service, namespace, link: Mutex::default(), announcements: None }
                .keep_announcing(waiting),
        );
        self.announcements = Some(sender);
        Ok(self)
    }

    async fn keep_announcing(self, mut waiting: mpsc::Receiver<Announcement>) {
        let properties = BasicProperties::default().with_content_type("application/json".into());
        while let Some(first) = waiting.recv().await {
            tokio::time::sleep(ANNOUNCE_AFTER).await;
            let all: Vec<_> =
                std::iter::once(first).chain(std::iter::from_fn(|| waiting.try_recv().ok())).collect();
            let Ok(link) = self.link().await else { continue };
            let publishes = all.iter().map(|Announcement { topic, json }| {
                let key = format!("{}.{topic}", self.namespace).into();
                link.channel.basic_publish(
                    RESULTS.into(),
                    key,
                    Default::default(),
                    json.as_bytes(),
                    properties.clone(),
                )
            });
            let publishing = async {
                declare_results(&link.channel).await?;
                try_join_all(publishes).await
            };
            _ = within(&self.service, PUBLISH_TIMEOUT, publishing).await;
        }
    }

    /// Gives the announcements that wait a moment to go out, before the process ends.
    pub async fn flush(&self) {
        tokio::time::sleep(3 * ANNOUNCE_AFTER).await;
    }

    /// "RabbitMQ at 127.0.0.1:5672, version 4.2.0"
    pub async fn describe(&self) -> String {
        let version = tokio::time::timeout(CONNECT_TIMEOUT, self.version()).await.ok().flatten();
        format!("{}, version {}", self.service, version.as_deref().unwrap_or("unknown"))
    }

    /// The broker tells it only in its greeting, which lapin keeps to itself.
    async fn version(&self) -> Option<String> {
        let mut stream = self.uri.connect_async(&lapin::runtime::default_runtime().ok()?).await.ok()?;
        stream.write_all(b"AMQP\0\0\x09\x01").await.and(stream.flush().await).ok()?;
        let mut head = [0; 7];
        stream.read_exact(&mut head).await.ok()?;
        let mut greeting = vec![0; u16::from_be_bytes([head[5], head[6]]).into()];
        stream.read_exact(&mut greeting).await.ok()?;
        let (_, AMQPClass::Connection(AMQPMethod::Start(start))) = parse_class(&greeting[..]).ok()? else {
            return None;
        };
        Some(start.server_properties.inner().get("version")?.as_long_string()?.to_string())
    }

    /// Says goodbye, which keeps a warning out of the broker's log.
    pub async fn close(self) {
        if let Some(link) = self.link.into_inner() {
            _ = within(&self.service, CONNECT_TIMEOUT, link.connection.close(200, "done".into())).await;
        }
    }

    fn queue_name(&self, lane: &Lane) -> ShortString {
        format!("wf.{}.{}.{}", self.namespace, lane.pool, lane.kind.name()).into()
    }

    async fn declare(&self, channel: &Channel, lane: &Lane) -> lapin::Result<usize> {
        let options = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
        Ok(channel.queue_declare(self.queue_name(lane), options, arguments).await?.message_count() as usize)
    }

    /// The connection, made anew if it has broken.
    async fn link(&self) -> Result<Arc<Link>> {
        let mut current = self.link.lock().await;
        if let Some(link) = current
            .as_ref()
            .filter(|link| link.connection.status().connected() && link.channel.status().connected())
        {
            return Ok(link.clone());
        }
        let connecting = async {
            let properties = ConnectionProperties::default().with_connection_name("wf".into());
            let connection = Connection::connect_uri(self.uri.clone(), properties).await?;
            let channel = connection.create_channel().await?;
            Ok(Link { connection, channel })
        };
        Ok(current.insert(Arc::new(within(&self.service, CONNECT_TIMEOUT, connecting).await?)).clone())
    }
}

async fn declare_results(channel: &Channel) -> lapin::Result<()> {
    let options = ExchangeDeclareOptions { durable: true, ..ExchangeDeclareOptions::default() };
    channel.exchange_declare(RESULTS.into(), ExchangeKind::Topic, options, FieldTable::default()).await
}

fn properties(message: &Message) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert(TOKEN.into(), AMQPValue::LongString(message.token.as_str().into()));
    if let Some(span) = message.parent_span {
        headers.insert(TRACEPARENT.into(), AMQPValue::LongString(span.to_header().into()));
    }
    BasicProperties::default().with_correlation_id(message.run.as_str().into()).with_headers(headers)
}

/// `None` for a message that is not wf's.
fn message(delivery: Delivery) -> Option<Message> {
    let headers = delivery.properties.headers().as_ref()?.inner();
    let header = |name: &str| std::str::from_utf8(headers.get(name)?.as_long_string()?.as_bytes()).ok();
    Some(Message {
        run: delivery.properties.correlation_id().as_ref()?.as_str().parse().ok()?,
        token: header(TOKEN)?.into(),
        parent_span: header(TRACEPARENT).and_then(SpanRef::from_header),
        body: delivery.data.into(),
    })
}

#[async_trait]
impl Queue for Rabbit {
    async fn publish(&self, lane: &Lane, messages: Vec<Message>) -> Result<()> {
        let (link, queue) = (self.link().await?, self.queue_name(lane));
        let publishes = messages.iter().map(|message| {
            link.channel.basic_publish(
                "".into(),
                queue.clone(),
                Default::default(),
                &message.body,
                properties(message),
            )
        });
        within(&self.service, PUBLISH_TIMEOUT, try_join_all(publishes)).await.map(drop)
    }

    async fn subscribe(&self, lane: &Lane, prefetch: usize) -> Result<Box<dyn Subscription>> {
        let link = self.link().await?;
        let subscribing = async {
            let channel = link.connection.create_channel().await?;
            self.declare(&channel, lane).await?;
            channel.basic_qos(prefetch.try_into().unwrap_or(u16::MAX), Default::default()).await?;
            let consumer = channel
                .basic_consume(self.queue_name(lane), "".into(), Default::default(), Default::default())
                .await?;
            Ok(Receiver { service: self.service.clone(), channel, consumer, unacknowledged: None })
        };
        Ok(Box::new(within(&self.service, CONNECT_TIMEOUT, subscribing).await?))
    }

    /// Also brings back a queue that was deleted.
    async fn depth(&self, lane: &Lane) -> Result<usize> {
        within(&self.service, CONNECT_TIMEOUT, self.declare(&self.link().await?.channel, lane)).await
    }

    fn announce(&self, announcement: &dyn Fn() -> Announcement) {
        if let Some(Ok(place)) = self.announcements.as_ref().map(mpsc::Sender::try_reserve) {
            place.send(announcement());
        }
    }
}

struct Receiver {
    service: Arc<str>,
    channel: Channel,
    consumer: Consumer,
    /// The tag of the newest message received.
    unacknowledged: Option<u64>,
}

#[async_trait]
impl Subscription for Receiver {
    async fn receive(&mut self, most: usize) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        let mut next = Some(self.consumer.next().await);
        while let Some(delivered) = next {
            let delivery =
                delivered.ok_or_else(|| Error::unreachable(&self.service, "it ended the subscription"))?;
            let delivery = delivery.map_err(|error| Error::unreachable(&self.service, error))?;
            self.unacknowledged = Some(delivery.delivery_tag);
            messages.extend(message(delivery));
            next = if messages.len() < most { self.consumer.next().now_or_never() } else { None };
        }
        Ok(messages)
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let Some(tag) = self.unacknowledged.take() else { return Ok(()) };
        within(
            &self.service,
            CONNECT_TIMEOUT,
            self.channel.basic_ack(tag, BasicAckOptions { multiple: true }),
        )
        .await
    }

    async fn close(self: Box<Self>) {
        _ = within(&self.service, CONNECT_TIMEOUT, self.channel.close(200, "handing back".into())).await;
    }
}

//! Queues on RabbitMQ: classic queues, transient messages and no confirms, since the store is the truth.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt};
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, Consumer,
    message::Delivery,
    options::{BasicAckOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
    uri::AMQPUri,
};
use tokio::sync::Mutex;
use wf_proto::{SlotKind, trace::SpanRef};

use super::CONNECT_TIMEOUT;
use crate::{Error, Message, Queue, Result, Subscription, error::service_name};

/// A broker under a memory or disk alarm stops reading from publishers, and says nothing more.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(10);
const TOKEN: &str = "wf-token";
const TRACEPARENT: &str = "traceparent";

/// A process either publishes or consumes, so an alarm that blocks publishers never blocks a consumer.
pub struct Rabbit {
    uri: AMQPUri,
    service: Arc<str>,
    namespace: String,
    link: Mutex<Option<Arc<Link>>>,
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
    let unreachable = |cause: String| Error::Unreachable { service: service.to_owned(), cause };
    let answer = tokio::time::timeout(limit, operation).await.map_err(|_| unreachable("no answer".into()))?;
    answer.map_err(|error| unreachable(error.to_string().trim_start_matches("IO error: ").to_owned()))
}

impl Rabbit {
    pub async fn connect(url: &str, namespace: &str) -> Result<Self> {
        let uri = url
            .parse()
            .map_err(|_| Error::BadUrl("WF_AMQP_URL", "amqp://[USER:PASSWORD@]HOST[:PORT][/VHOST]"))?;
        let service =
            service_name("RabbitMQ", url, if url.starts_with("amqps") { 5671 } else { 5672 }).into();
        let rabbit = Self { uri, service, namespace: namespace.to_owned(), link: Mutex::default() };
        rabbit.link().await?;
        Ok(rabbit)
    }

    /// Says goodbye, which keeps a warning out of the broker's log.
    pub async fn close(self) {
        if let Some(link) = self.link.into_inner() {
            _ = within(&self.service, CONNECT_TIMEOUT, link.connection.close(200, "done".into())).await;
        }
    }

    fn queue_name(&self, kind: SlotKind) -> ShortString {
        format!("wf.{}.default.{}", self.namespace, kind.name()).into()
    }

    async fn declare(&self, channel: &Channel, kind: SlotKind) -> lapin::Result<usize> {
        let options = QueueDeclareOptions { durable: true, ..QueueDeclareOptions::default() };
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
        Ok(channel.queue_declare(self.queue_name(kind), options, arguments).await?.message_count() as usize)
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
    async fn publish(&self, kind: SlotKind, messages: Vec<Message>) -> Result<()> {
        let (link, queue) = (self.link().await?, self.queue_name(kind));
        let publishes = messages.iter().map(|message| {
            link.channel.basic_publish(
                "".into(),
                queue.clone(),
                Default::default(),
                &message.body,
                properties(message),
            )
        });
        within(&self.service, PUBLISH_TIMEOUT, futures_util::future::try_join_all(publishes)).await.map(drop)
    }

    async fn subscribe(&self, kind: SlotKind, prefetch: usize) -> Result<Box<dyn Subscription>> {
        let link = self.link().await?;
        let subscribing = async {
            let channel = link.connection.create_channel().await?;
            self.declare(&channel, kind).await?;
            channel.basic_qos(prefetch.try_into().unwrap_or(u16::MAX), Default::default()).await?;
            let consumer = channel
                .basic_consume(self.queue_name(kind), "".into(), Default::default(), Default::default())
                .await?;
            Ok(Receiver { service: self.service.clone(), channel, consumer, unacknowledged: None })
        };
        Ok(Box::new(within(&self.service, CONNECT_TIMEOUT, subscribing).await?))
    }

    /// Also brings back a queue that was deleted.
    async fn depth(&self, kind: SlotKind) -> Result<usize> {
        within(&self.service, CONNECT_TIMEOUT, self.declare(&self.link().await?.channel, kind)).await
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
            let unreachable = |cause: String| Error::Unreachable { service: self.service.to_string(), cause };
            let delivery = delivered.ok_or_else(|| unreachable("it ended the subscription".into()))?;
            let delivery = delivery.map_err(|error| unreachable(error.to_string()))?;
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

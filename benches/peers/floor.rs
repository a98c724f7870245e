//! The cluster's delivery protocol with no engine: what its synced writes, its message and its hops cost by themselves.
//!
//! `floor server ADDRESS`, `floor scheduler` and `floor worker` run the workflows `chainN`, for one caller at a time.
//! There is no plan, guard, record, lease or recovery. `peer_floor.py` drives them.

use std::{env, process::Stdio, sync::Arc};

use axum::{Router, extract::State, routing::post};
use futures_util::StreamExt;
use lapin::{Channel, Connection, options::BasicConsumeOptions, options::QueueDeclareOptions};
use redis::{AsyncConnectionConfig, aio::MultiplexedConnection, cmd};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::Mutex,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const QUEUE: &str = "floor";
/// A step is "VALUE TASKS_LEFT".
const FUNCTION: &str = "
import os
while step := os.read(0, 99):
    value, left = map(int, step.split())
    os.write(1, b'%d %d\\n' % (value + 1, left - 1))
";

struct Store {
    writer: MultiplexedConnection,
    follower: MultiplexedConnection,
    cursor: String,
}

impl Store {
    async fn open() -> Result<Self> {
        let client = redis::Client::open(env::var("WF_REDIS_URL")?)?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let connect = || client.get_multiplexed_async_connection_with_config(&config);
        Ok(Self { writer: connect().await?, follower: connect().await?, cursor: "0".into() })
    }

    async fn append(&self, log: &str, entry: &[u8]) -> Result<()> {
        Ok(cmd("XADD").arg(&[log, "*", "v"]).arg(entry).exec_async(&mut self.writer.clone()).await?)
    }

    async fn next(&mut self, log: &str) -> Result<String> {
        type Entries = [(String, (String, String)); 1];
        let mut read = cmd("XREAD");
        read.arg(&["COUNT", "1", "BLOCK", "0", "STREAMS", log, &self.cursor]);
        let [(_, [(id, (_, entry))])]: [(String, Entries); 1] = read.query_async(&mut self.follower).await?;
        self.cursor = id;
        Ok(entry)
    }
}

async fn broker() -> Result<(Connection, Channel)> {
    let connection = Connection::connect(&env::var("WF_AMQP_URL")?, Default::default()).await?;
    let channel = connection.create_channel().await?;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(QUEUE.into(), durable, Default::default()).await?;
    Ok((connection, channel))
}

async fn server(store: Store, address: &str) -> Result<()> {
    async fn submit(State(store): State<Arc<Mutex<Store>>>, body: String) -> String {
        let request: serde_json::Value = serde_json::from_str(&body).expect("the harness sends JSON");
        let tasks = request["workflow"].as_str().unwrap_or_default().trim_start_matches("chain");
        let (step, mut store) = (format!("{} {tasks}", request["params"]["x"]), store.lock().await);
        store.append("inbox", step.as_bytes()).await.expect("Redis takes the submit");
        let result = store.next("ends").await.expect("Redis tells of the end");
        format!(r#"{{"outputs":{{"result":{result}}}}}"#)
    }
    let routes = Router::new().route("/api/runs", post(submit)).with_state(Arc::new(Mutex::new(store)));
    Ok(axum::serve(tokio::net::TcpListener::bind(address).await?, routes).await?)
}

async fn scheduler(mut store: Store) -> Result<()> {
    let (_connection, channel) = broker().await?;
    loop {
        let step = store.next("inbox").await?;
        if let Some(value) = step.strip_suffix(" 0") {
            store.append("ends", value.as_bytes()).await?;
        } else {
            let (exchange, step) = ("".into(), step.as_bytes());
            let publish =
                channel.basic_publish(exchange, QUEUE.into(), Default::default(), step, Default::default());
            let (published, committed) = tokio::join!(publish, store.append("offers", step));
            published?;
            committed?;
        }
    }
}

async fn worker(store: Store) -> Result<()> {
    let (_connection, channel) = broker().await?;
    let mut python = tokio::process::Command::new(env::var("WF_PYTHON")?);
    let python = python.args(["-c", FUNCTION]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut calls, results) = python.stdin.zip(python.stdout).ok_or("Python has no pipes")?;
    let mut results = BufReader::new(results).lines();
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut messages = channel.basic_consume(QUEUE.into(), "".into(), no_ack, Default::default()).await?;
    while let Some(message) = messages.next().await.transpose()? {
        store.append("claims", &message.data).await?;
        calls.write_all(&message.data).await?;
        let result = results.next_line().await?.ok_or("Python has ended")?;
        store.append("inbox", result.as_bytes()).await?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["server", address] => server(Store::open().await?, address).await,
        ["scheduler"] => scheduler(Store::open().await?).await,
        ["worker"] => worker(Store::open().await?).await,
        _ => Err("usage: floor server ADDRESS | scheduler | worker".into()),
    }
}

//! Live events. They are found by looking at the store in turns, so a run pays nothing for being followed,
//! and states that last less than a turn are passed over.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::State,
    response::{
        IntoResponse, Sse,
        sse::{Event, KeepAlive},
    },
};
use serde::Deserialize;
use tokio::sync::{MutexGuard, mpsc};
use wf_client::{Catalog, Line, LogReader, Result, Run};
use wf_proto::Value;

use crate::{
    Server,
    refusal::Answered,
    request::{Named, Params, Shared},
};

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// After a look that has begun at `began`: a large run or store is looked at less often.
fn pause(began: Instant) -> Duration {
    LOOK_EVERY.max(10 * began.elapsed()).min(Duration::from_secs(5))
}

struct Outlet(mpsc::Sender<Event>);

impl Outlet {
    async fn send(&self, name: &str, json: &str) {
        _ = self.0.send(Event::default().event(name).data(json)).await;
    }

    async fn print(&self, lines: Vec<Line>) {
        for line in lines {
            self.send("log", &line.to_json().to_json()).await;
        }
    }
}

/// Answers with what `produce` sends, until that ends, the client leaves or the server stops.
fn stream<F: Future<Output = Result<()>> + Send + 'static>(
    server: &Server,
    produce: impl FnOnce(Outlet) -> F,
) -> Answered {
    let (sender, mut receiver) = mpsc::channel(256);
    let (producing, outlet, stopping) =
        (produce(Outlet(sender.clone())), Outlet(sender), server.stopping.clone());
    tokio::spawn(stopping.run_until_cancelled_owned(async move {
        tokio::select! {
            () = outlet.0.closed() => {}
            produced = producing => if let Err(error) = produced {
                outlet.send("error", &Value::object([("message", error.to_string().into())]).to_json()).await;
            }
        }
    }));
    let events = futures_util::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    logs: Option<bool>,
}

pub async fn of_run(State(server): Shared, Named(run): Named, Params(wanted): Params<Wanted>) -> Answered {
    stream(
        &server.clone(),
        |outlet| async move { server.follow(&run, wanted.logs.unwrap_or(true), outlet).await },
    )
}

pub async fn of_all(State(server): Shared) -> Answered {
    let mut news = server.news.subscribe();
    stream(&server.clone(), |outlet| async move {
        drop(server.catalog().await?);
        outlet.send("ready", "{}").await;
        // A client that falls far behind is dropped, and knows by that to read anew.
        while let Ok(summaries) = news.recv().await {
            for summary in summaries.iter() {
                outlet.send("run", summary).await;
            }
        }
        Ok(())
    })
}

impl Server {
    async fn follow(&self, run: &Run, with_logs: bool, outlet: Outlet) -> Result<()> {
        let (mut listener, mut reader) =
            (self.endings.listen(&run.id), LogReader::open(&self.client, run, None).await?);
        let (mut summary, mut rows) = (Value::Null, HashMap::new());
        loop {
            let began = Instant::now();
            let now =
                self.client.run(&run.id).await?.ok_or_else(|| wf_client::Error::Pruned(run.id.clone()))?;
            let (view, earlier) = (self.client.outline(now).await?, summary);
            let pause = pause(began);
            summary = Value::object(view.run.summary());
            if summary != earlier {
                outlet.send("run", &summary.to_json()).await;
            }
            while with_logs && let Some(lines) = reader.next(false).await? {
                outlet.print(lines).await;
            }
            let changed = view
                .folded_rows()
                .filter(|row| rows.insert(row.at("path").to_string(), row.clone()).as_ref() != Some(row));
            for row in Vec::from_iter(changed) {
                outlet.send("task", &row.to_json()).await;
            }
            if view.run.state.status.has_ended() {
                outlet.print(reader.rest(false)).await;
                outlet.send("end", &summary.to_json()).await;
                return Ok(());
            }
            _ = tokio::time::timeout(pause, listener.next()).await;
        }
    }

    /// Up to date. Those who follow all runs hear of what has changed.
    pub(crate) async fn catalog(&self) -> Result<MutexGuard<'_, Catalog>> {
        let mut catalog = self.catalog.lock().await;
        let changed = catalog.refresh(&self.client).await?;
        if !changed.is_empty() && self.news.receiver_count() > 0 {
            _ = self
                .news
                .send(changed.iter().map(|run| Value::object(run.summary()).to_json()).collect::<Arc<[_]>>());
        }
        Ok(catalog)
    }

    /// For as long as the server runs, but only while anyone follows all runs.
    pub(crate) async fn look_for_news(&self) {
        loop {
            let began = Instant::now();
            if self.news.receiver_count() > 0 {
                // The next look finds what this one has missed.
                _ = self.catalog().await;
            }
            // Most short runs are then read once, when they have ended.
            tokio::time::sleep(3 * pause(began)).await;
        }
    }
}

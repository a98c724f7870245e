//! One suite for both stores and both queues.

use std::{sync::Arc, time::Duration};

use wf_backend::{
    Backend, Claim, Cursor, Guard, Message, Name, Queue, Store, Txn, Write,
    drivers::{Channels, Rabbit},
    layout,
};
use wf_proto::{
    Blob, Hash, Outcome, Report, RunId, SlotKind, Timestamp, Token, Usage, codec, trace::SpanRef,
};

use crate::support::{PATIENCE, services};

macro_rules! on_both_backends {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn sqlite_and_channels() {
                let folder = tempfile::TempDir::new().unwrap();
                let backend = Backend::embedded(folder.path()).await.unwrap();
                tokio::time::timeout(PATIENCE, $name(backend, Arc::new(Channels::default()))).await.unwrap();
            }

            #[tokio::test]
            async fn redis_and_rabbitmq() {
                let (services, namespace) = (services::get(), services::new_namespace());
                let backend = Backend::cluster(&services.redis_url, &namespace).await.unwrap();
                let queue = Rabbit::connect(&services.amqp_url, &namespace).await.unwrap();
                tokio::time::timeout(PATIENCE, $name(backend, Arc::new(queue))).await.unwrap();
            }
        }
    )*};
}

on_both_backends!(
    a_transaction_happens_whole_or_not_at_all,
    one_of_many_racing_writers_wins,
    a_large_table_is_scanned_whole,
    an_index_is_read_by_prefix_from_the_top,
    logs_keep_their_order_through_trimming,
    a_follower_wakes_for_another_connection,
    blobs_come_back_unchanged,
    a_delivery_is_claimed_and_finished_once,
    messages_arrive_in_order_with_their_headers,
    what_is_not_acknowledged_is_handed_back,
);

fn name(text: &str) -> Name {
    text.into()
}

fn txn(writes: impl IntoIterator<Item = Write>) -> Txn {
    Txn { writes: writes.into_iter().collect(), ..Txn::default() }
}

fn put(key: &str, value: u32) -> Write {
    Write::Put(name("table"), key.into(), codec::encode(&value))
}

fn append(log: &str, value: u32) -> Write {
    Write::Append(name(log), codec::encode(&value))
}

async fn entries(store: &Arc<dyn Store>, log: &str, after: Cursor) -> Vec<(Cursor, u32)> {
    let entries = store.follow(vec![(name(log), after)], Duration::ZERO).await.unwrap();
    entries.iter().map(|entry| (entry.cursor, codec::decode(&entry.bytes).unwrap())).collect()
}

async fn a_transaction_happens_whole_or_not_at_all(Backend { store, .. }: Backend, _: Arc<dyn Queue>) {
    let table = name("table");
    let is =
        |values: &[u32]| Guard::OneOf(table.clone(), "a".into(), values.iter().map(codec::encode).collect());
    let guarded = |guards: Vec<Guard>, writes: Vec<Write>| Txn { guards, ..txn(writes) };
    let applied = store.commit_all(vec![
        guarded(vec![Guard::Present(table.clone(), "a".into())], vec![put("never", 0)]),
        guarded(
            vec![Guard::Absent(table.clone(), "a".into())],
            vec![put("a", 1), put("gone", 1), Write::Delete(table.clone(), "gone".into())],
        ),
        guarded(vec![is(&[1]), is(&[2])], vec![put("never", 0), append("log", 0)]),
        guarded(vec![is(&[0, 1])], vec![Write::Delete(table.clone(), "a".into()), put("a", 2), put("a", 3)]),
    ]);
    assert_eq!(applied.await.unwrap(), [false, true, false, true]);
    assert_eq!(store.table::<u32>(&table).await.unwrap(), [("a".to_owned(), 3)].into());
    assert_eq!(entries(&store, "log", Cursor::default()).await, []);
}

async fn one_of_many_racing_writers_wins(Backend { store, .. }: Backend, _: Arc<dyn Queue>) {
    let mut racers = tokio::task::JoinSet::new();
    for racer in 0..8 {
        let store = store.reconnect().await.unwrap();
        let claim =
            Txn { guards: vec![Guard::Absent(name("table"), "prize".into())], ..txn([put("prize", racer)]) };
        racers.spawn(async move { store.commit(claim).await.unwrap().then_some(racer) });
    }
    let winners: Vec<u32> = racers.join_all().await.into_iter().flatten().collect();
    assert_eq!(winners, [store.get::<u32>(&name("table"), "prize").await.unwrap().unwrap()]);
}

async fn a_large_table_is_scanned_whole(Backend { store, .. }: Backend, _: Arc<dyn Queue>) {
    store
        .commit(txn((0..20_000).map(|row| put(&format!("é {row}"), row)).chain([put("", 20_000)])))
        .await
        .unwrap();
    let mut values: Vec<u32> = store.table(&name("table")).await.unwrap().into_values().collect();
    values.sort_unstable();
    assert_eq!(values, (0..=20_000).collect::<Vec<_>>());
    assert!(store.table::<u32>(&name("tab")).await.unwrap().is_empty());
}

async fn an_index_is_read_by_prefix_from_the_top(Backend { store, .. }: Backend, _: Arc<dyn Queue>) {
    let index = name("index");
    store
        .commit(txn(["ab", "b", "a", "ac", "ab"].map(|key| Write::Index(index.clone(), key.into()))))
        .await
        .unwrap();
    assert_eq!(store.range(&index, "a", 10).await.unwrap(), ["ac", "ab", "a"]);
    assert_eq!(store.range(&index, "", 2).await.unwrap(), ["b", "ac"]);
    assert!(store.range(&index, "*", usize::MAX).await.unwrap().is_empty());
}

async fn logs_keep_their_order_through_trimming(Backend { store, .. }: Backend, _: Arc<dyn Queue>) {
    let values =
        |entries: Vec<(Cursor, u32)>| entries.into_iter().map(|(_, value)| value).collect::<Vec<_>>();
    store
        .commit(txn([append("log", 1), append("other", 9), append("log", 2), append("log", 3)]))
        .await
        .unwrap();
    let all = entries(&store, "log", Cursor::default()).await;
    assert_eq!(values(entries(&store, "log", all[0].0).await), [2, 3]);
    assert_eq!(store.end_of(&name("log")).await.unwrap(), all[2].0);

    store.commit(txn([Write::Trim(name("log"), all[1].0)])).await.unwrap();
    assert_eq!(values(entries(&store, "log", Cursor::default()).await), [3]);
    // A cursor is not handed out again, even after the log has been emptied.
    store
        .commit(txn([Write::Trim(name("log"), all[2].0), append("log", 4), append("log", 5)]))
        .await
        .unwrap();
    assert_eq!(values(entries(&store, "log", all[2].0).await), [4, 5]);
    store.commit(txn([Write::Keep(name("log"), 1)])).await.unwrap();
    assert_eq!(values(entries(&store, "log", Cursor::default()).await), [5]);
    assert_eq!(values(entries(&store, "other", Cursor::default()).await), [9]);
}

async fn a_follower_wakes_for_another_connection(Backend { store, .. }: Backend, _: Arc<dyn Queue>) {
    let logs = vec![(name("quiet"), Cursor::default()), (name("log"), Cursor::default())];
    assert!(store.follow(logs.clone(), Duration::from_millis(30)).await.unwrap().is_empty());
    let writing = async { store.reconnect().await.unwrap().commit(txn([append("log", 7)])).await.unwrap() };
    let (woken, _) = tokio::join!(store.follow(logs, PATIENCE), writing);
    assert_eq!(woken.unwrap().iter().map(|entry| entry.log).collect::<Vec<_>>(), [1]);
}

async fn blobs_come_back_unchanged(Backend { store, .. }: Backend, _: Arc<dyn Queue>) {
    let blob = Blob::new((0..3_000_000_u32).map(|at| at as u8).collect());
    let missing = Hash::of(b"missing");
    store.commit(txn([Write::Blob(blob.clone()), Write::Blob(blob.clone())])).await.unwrap();
    assert_eq!(store.blob(&blob.hash).await.unwrap(), Some(blob.bytes));
    assert_eq!(store.blob(&missing).await.unwrap(), None);
    assert_eq!(store.has_blobs(vec![missing, blob.hash]).await.unwrap(), [false, true]);
}

async fn a_delivery_is_claimed_and_finished_once(backend: Backend, _: Arc<dyn Queue>) {
    let (run, tokens) = (RunId::random(), [Token::new("kept", 1), Token::new("revoked", 2)]);
    let mut offer = Txn::default();
    offer.put(&layout::members(), "worker", &());
    tokens.iter().for_each(|token| offer.offer(&layout::deliveries(&run), token));
    let mut revoke = Txn::default();
    revoke.revoke(&layout::deliveries(&run), &tokens[1..]);

    let [first, copy] = [1, 2].map(|nonce| Claim { worker: "worker".into(), nonce, at: Timestamp(0) });
    let claim = |token: usize, claim| backend.claiming(&run, &tokens[token], claim);
    let finish = |token: usize, claim| {
        let report = Report {
            files_read: Vec::new(),
            is_cached: false,
            skips: Vec::new(),
            label: None,
            token: tokens[token].clone(),
            outcome: Outcome::Passed,
            started_at: Timestamp(0),
            usage: Usage::default(),
        };
        backend.finishing(&run, claim, report)
    };
    let steps = [
        (claim(0, &first), false),
        (offer, true),
        (claim(0, &first), true),
        (claim(0, &first), true),
        (claim(0, &copy), false),
        (finish(0, &copy), false),
        (finish(0, &first), true),
        (finish(0, &first), false),
        (claim(0, &copy), false),
        (claim(1, &first), true),
        (revoke, true),
        (finish(1, &first), false),
    ];
    let (txns, expected): (Vec<Txn>, Vec<bool>) = steps.into_iter().unzip();
    assert_eq!(backend.store.commit_all(txns).await.unwrap(), expected);
    let inbox = vec![(layout::inbox(&backend.partition(&run)), Cursor::default())];
    assert_eq!(backend.store.follow(inbox, Duration::ZERO).await.unwrap().len(), 1);
}

async fn publish(queue: &Arc<dyn Queue>, count: u64) -> Vec<Message> {
    let run = RunId::random();
    let message = |serial| Message {
        run: run.clone(),
        token: Token::new(&"é".repeat(200), serial),
        parent_span: (serial % 2 == 0).then(SpanRef::new_trace),
        body: codec::encode(&serial),
    };
    let messages: Vec<Message> = (0..count).map(message).collect();
    assert_eq!(queue.depth(&SlotKind::Shell.into()).await.unwrap(), 0);
    queue.publish(&SlotKind::Shell.into(), messages.clone()).await.unwrap();
    messages
}

async fn messages_arrive_in_order_with_their_headers(_: Backend, queue: Arc<dyn Queue>) {
    let sent = publish(&queue, 300).await;
    assert_eq!(queue.depth(&SlotKind::Prompt.into()).await.unwrap(), 0);
    let (mut subscription, mut received) =
        (queue.subscribe(&SlotKind::Shell.into(), 16).await.unwrap(), Vec::new());
    while received.len() < sent.len() {
        let some = subscription.receive(7).await.unwrap();
        assert!((1..=7).contains(&some.len()));
        received.extend(some);
        subscription.acknowledge().await.unwrap();
    }
    assert_eq!(received, sent);
}

async fn what_is_not_acknowledged_is_handed_back(_: Backend, queue: Arc<dyn Queue>) {
    let sent = publish(&queue, 3).await;
    let mut first = queue.subscribe(&SlotKind::Shell.into(), 3).await.unwrap();
    assert_eq!(first.receive(1).await.unwrap(), sent[..1]);
    first.acknowledge().await.unwrap();
    assert_eq!(first.receive(1).await.unwrap(), sent[1..2]);
    first.close().await;
    while queue.depth(&SlotKind::Shell.into()).await.unwrap() < 2 {}
    assert_eq!(
        queue.subscribe(&SlotKind::Shell.into(), 3).await.unwrap().receive(1).await.unwrap(),
        sent[1..2]
    );
}

//! A scheduler's or worker's measures, as Prometheus metrics.

use std::sync::Arc;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};
use wf_proto::{
    Lane, RunStatus, SlotKind,
    measure::{Measure, Meter},
};

use crate::custom_metrics::Custom;

type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

/// From a millisecond to four hours and more.
fn timings() -> Timings {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 13)))
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn of_lane(Lane { pool, kind }: &Lane) -> Labels {
    vec![("pool", pool.to_string()), ("kind", kind.name().into())]
}

pub fn of_scheduler() -> (Meter, Arc<Registry>) {
    let mut registry = Registry::with_prefix("wf");
    let mut counter = |name, help| add(&mut registry, name, help, Family::<Labels, Counter>::default());
    let (runs, tasks) = (counter("runs", "Runs that have ended"), counter("tasks", "Tasks that have ended"));
    let tokens = counter("model_tokens", "Tokens that models have read and written");
    let cached = counter(
        "model_cached_tokens",
        "Of the input tokens, those read from or written to a provider's cache",
    );
    let cost = add(
        &mut registry,
        "model_cost_usd",
        "What the calls that have a price have cost",
        Counter::<f64>::default(),
    );
    let mut counter = |name, help| add(&mut registry, name, help, Counter::<u64>::default());
    let (retries, calls) = (
        counter("retries", "Attempts that failed and get another"),
        counter("model_calls", "Calls of models"),
    );
    let lost = counter("workers_lost", "Workers whose heartbeat stopped");
    let run_times = add(&mut registry, "run_duration_seconds", "From a run's submit to its end", timings());
    let task_times =
        add(&mut registry, "task_duration_seconds", "From a task's first start to its end", timings());
    let mut gauge = |name, help| add(&mut registry, name, help, Gauge::<i64>::default());
    let (held, live) = (
        gauge("partitions", "Partitions that this scheduler holds, of 16"),
        gauge("runs_active", "Its runs that are under way"),
    );
    let by_lane = [
        ("tasks_waiting", "Its tasks that would start if there were slots"),
        ("tasks_running", "Its tasks that workers hold"),
        ("slots", "Slots of all workers; every scheduler reports the same"),
        ("queue_depth", "Messages in the broker; every scheduler reports the same"),
    ]
    .map(|(name, help)| add(&mut registry, name, help, Family::<Labels, Gauge>::default()));
    // A counter that starts at 1 shows no increase.
    let of_status = |status: RunStatus| vec![("status", status.to_string())];
    for status in [RunStatus::Completed, RunStatus::Failed, RunStatus::Cancelled] {
        drop((runs.get_or_create(&of_status(status)), run_times.get_or_create(&of_status(status))));
    }
    for kind in SlotKind::ALL.map(|kind| ("type", kind.name().to_owned())) {
        drop(task_times.get_or_create(&vec![kind.clone()]));
        ["completed", "failed"]
            .into_iter()
            .for_each(|status| drop(tasks.get_or_create(&vec![kind.clone(), ("status", status.into())])));
    }
    for (family, direction) in
        [(&tokens, "input"), (&tokens, "output"), (&cached, "read"), (&cached, "write")]
    {
        drop(family.get_or_create(&vec![("direction", direction.into())]));
    }

    let meter = Meter::new(move |measure| match measure {
        Measure::RunEnded { status, took } => {
            runs.get_or_create(&of_status(status)).inc();
            run_times.get_or_create(&of_status(status)).observe(took.as_secs_f64());
        }
        Measure::TaskEnded { kind, status, took } => {
            tasks.get_or_create(&vec![("type", kind.into()), ("status", status.to_string())]).inc();
            took.into_iter().for_each(|took| {
                task_times.get_or_create(&vec![("type", kind.into())]).observe(took.as_secs_f64())
            });
        }
        Measure::Retried => _ = retries.inc(),
        Measure::WorkerLost => _ = lost.inc(),
        Measure::Used(usage) => {
            calls.inc_by(usage.calls);
            cost.inc_by(usage.cost.as_f64());
            for (direction, count) in [("read", usage.cache_read_tokens), ("write", usage.cache_write_tokens)]
            {
                cached.get_or_create(&vec![("direction", direction.into())]).inc_by(count);
            }
            for (direction, count) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
                tokens.get_or_create(&vec![("direction", direction.into())]).inc_by(count);
            }
        }
        Measure::Standing { partitions, runs, lanes } => {
            held.set(partitions as i64);
            live.set(runs as i64);
            by_lane.iter().for_each(Family::clear);
            for load in lanes {
                let values = [Some(load.waiting), Some(load.running), Some(load.slots), load.queue_depth];
                by_lane.iter().zip(values).for_each(|(family, value)| {
                    _ = value.map(|value| family.get_or_create(&of_lane(&load.lane)).set(value as i64))
                });
            }
        }
        Measure::Claimed(..) | Measure::Released(_) | Measure::Custom { .. } => {}
    });
    (meter, Arc::new(registry))
}

pub fn of_worker(slots: wf_proto::Slots) -> (Meter, Arc<Registry>) {
    let mut registry = Registry::with_prefix("wf");
    let latency =
        add(&mut registry, "dispatch_latency_seconds", "From a delivery's offer to its claim", timings());
    let busy = add(
        &mut registry,
        "worker_busy_slots",
        "Tasks that this worker holds",
        Family::<Labels, Gauge>::default(),
    );
    let all = add(&mut registry, "worker_slots", "This worker's slots", Family::<Labels, Gauge>::default());
    SlotKind::ALL
        .into_iter()
        .for_each(|kind| _ = all.get_or_create(&vec![("kind", kind.name().into())]).set(slots[kind] as i64));
    let custom = Arc::new(Custom::default());
    registry.sub_registry_with_prefix("user").register_collector(Box::new(custom.clone()));
    let meter = Meter::new(move |measure| match measure {
        Measure::Custom { name, kind, value, tags } => custom.record(&name, kind, value, tags),
        Measure::Claimed(lane, waited) => {
            latency.get_or_create(&of_lane(&lane)).observe(waited.as_secs_f64());
            busy.get_or_create(&of_lane(&lane)).inc();
        }
        Measure::Released(lane) => _ = busy.get_or_create(&of_lane(&lane)).dec(),
        _ => {}
    });
    (meter, Arc::new(registry))
}

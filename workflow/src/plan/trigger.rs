//! What starts a workflow's runs unasked.

use std::path::PathBuf;

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{ZonedDateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};
use wf_proto::{Object, Timestamp, Value};

use super::{Input, Plan, Source};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trigger {
    pub on: Occasion,
    pub params: Object,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    Cron {
        pattern: String,
        timezone: String,
    },
    /// `secret` names the variable that holds the key.
    Webhook {
        name: String,
        secret: Option<String>,
    },
    Event(String),
    /// From the workflow's folder.
    Watch(Vec<String>),
}

impl Occasion {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Cron { .. } => "cron",
            Self::Webhook { .. } => "webhook",
            Self::Event(_) => "event",
            Self::Watch(_) => "watch",
        }
    }

    pub fn subject(&self) -> String {
        match self {
            Self::Cron { pattern, timezone } => format!("{pattern} ({timezone})"),
            Self::Webhook { name, .. } | Self::Event(name) => name.clone(),
            Self::Watch(patterns) => patterns.join(", "),
        }
    }

    pub fn watched(&self) -> &[String] {
        if let Self::Watch(patterns) = self { patterns } else { &[] }
    }

    /// The name by which `webhook` inputs get its payload.
    pub fn signal(&self) -> Option<&str> {
        match self {
            Self::Webhook { name, .. } | Self::Event(name) => Some(name),
            _ => None,
        }
    }
}

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub fn new(pattern: &str, timezone: &str) -> Result<Self, String> {
        // So `30 1,2 * * *` too runs once in an hour that repeats, and still runs in one that is left out.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        Ok(Self {
            cron: parser
                .parse(pattern)
                .map_err(|error| format!("`{pattern}` is no cron pattern: {error}"))?,
            zone: TimeZone::get(timezone).map_err(|_| format!("there is no time zone `{timezone}`"))?,
        })
    }

    /// To the second.
    fn zoned(&self, time: Timestamp) -> Option<ZonedDateTime> {
        Some(
            jiff::Timestamp::from_second(time.0.div_euclid(1_000_000))
                .ok()?
                .to_zoned_datetime(self.zone.clone()),
        )
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let next = self.cron.find_next_occurrence(&self.zoned(time)?, false).ok()?;
        Some(Timestamp(next.timestamp().as_microsecond()))
    }

    /// The last tick that is later than `after`, and not later than `now`.
    pub fn latest(&self, after: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let back = |time: ZonedDateTime| self.cron.find_previous_occurrence(&time, false).ok();
        // From shortly before, however long ago `after` is, and forwards, so that it agrees with `next_after`.
        let near = self.zoned(now).and_then(back).and_then(back);
        let from = after.max(near.map_or(after, |near| Timestamp(near.timestamp().as_microsecond())));
        let ticks = std::iter::successors(self.next_after(from), |tick| self.next_after(*tick));
        ticks.take_while(|tick| *tick <= now).last()
    }
}

impl Plan {
    /// What the inputs with `watch: true` name: each a folder from the project's root, and a path or glob.
    pub fn watched_inputs(&self, parameters: &Object) -> Vec<(PathBuf, String)> {
        let context = Value::object([("parameters", parameters.clone().into())]);
        let mut found = Vec::new();
        for (id, node) in self.nodes.iter().enumerate() {
            for input in node.inputs.iter().flat_map(Input::and_inner) {
                if let Source::File(file) = &input.source
                    && file.is_watched
                {
                    let path = file.path.source_path(&context).ok();
                    found.extend(path.map(|path| (self.folder(id).to_owned(), path.to_string())));
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(pattern: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::new(pattern, zone).unwrap();
        std::iter::successors(from.parse().ok(), |tick| schedule.next_after(*tick))
            .skip(1)
            .take(count)
            .map(|tick| tick.to_string()[5..16].to_owned())
            .collect()
    }

    #[test]
    fn a_time_of_day_comes_once_across_both_changes_of_the_clocks() {
        let berlin = |pattern, from| ticks(pattern, "Europe/Berlin", from, 3);
        assert_eq!(
            berlin("30 2 * * *", "2027-03-27T00:00:00Z"),
            ["03-27T01:30", "03-28T01:00", "03-29T00:30"]
        );
        assert_eq!(
            berlin("30 2 * * *", "2027-10-30T00:00:00Z"),
            ["10-30T00:30", "10-31T00:30", "11-01T01:30"]
        );
        assert_eq!(
            berlin("30 2,14 * * *", "2027-10-31T00:00:00Z"),
            ["10-31T00:30", "10-31T13:30", "11-01T01:30"]
        );
        assert_eq!(
            berlin("0 * * * *", "2027-10-30T23:30:00Z"),
            ["10-31T00:00", "10-31T01:00", "10-31T02:00"]
        );
    }

    #[test]
    fn the_latest_tick_is_the_last_of_all_that_were_missed() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..400 {
            let pattern =
                random.choice(["30 2 * * *", "*/20 * * * *", "15 1,2,3 * * *", "0 2 * * SUN"]).unwrap();
            let zone = random.choice(["Europe/Berlin", "America/New_York", "Australia/Lord_Howe"]).unwrap();
            let change = random.choice(["03-13", "03-27", "04-02", "10-01", "10-30", "11-06"]).unwrap();
            let mut later = |time: Timestamp| time + std::time::Duration::from_mins(5 * random.u64(..400));
            let after = later(format!("2027-{change}T00:00:00Z").parse().unwrap());
            let (now, schedule) = (later(after), Schedule::new(pattern, zone).unwrap());
            let all = std::iter::successors(schedule.next_after(after), |tick| schedule.next_after(*tick));
            let last = all.take_while(|tick| *tick <= now).last();
            assert_eq!(schedule.latest(after, now), last, "{pattern} in {zone}, {after} to {now}");
        }
    }
}

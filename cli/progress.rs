//! A run's progress on stderr: live on a terminal, and a line now and then anywhere else.

use std::{
    collections::HashMap,
    convert::Infallible,
    io::IsTerminal,
    time::{Duration, Instant},
};

use console::style;
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use wf_client::{Client, Result};
use wf_proto::{RunId, RunState, format_duration};

use crate::terminal::{self, one_line};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
const LINE_EVERY: Duration = Duration::from_secs(5);
/// A cluster that is just starting gets this long before its missing parts are pointed out. It is looked at as often.
const GRACE: Duration = Duration::from_secs(2);
const MOST_RUNNING_NAMED: usize = 8;

struct Moment {
    state: RunState,
    running: Vec<String>,
    hindrance: Option<String>,
}

/// Shows progress until it is dropped.
pub async fn show(client: &Client, run: &RunId) -> Infallible {
    let began = Instant::now();
    let is_live =
        std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    // What was last found to be in the way, and when.
    let mut cluster = (None, began);
    let (mut screen, mut last_line) = (None, String::new());
    tokio::time::sleep(if is_live { REDRAW_EVERY } else { GRACE }).await;
    loop {
        // Whoever waits for the run reports a store that is away.
        if let Ok(moment) = Moment::read(client, run, &mut cluster).await {
            if is_live {
                screen.get_or_insert_with(Screen::new).draw(&moment, began.elapsed());
            } else if let line = [vec![moment.counts()], moment.notes()].concat().join("; ")
                && line != last_line
            {
                terminal::say(format_args!(
                    "[{}] {line}",
                    format_duration(Duration::from_secs(began.elapsed().as_secs()))
                ));
                last_line = line;
            }
        }
        tokio::time::sleep(if is_live { REDRAW_EVERY } else { LINE_EVERY }).await;
    }
}

impl Moment {
    async fn read(client: &Client, run: &RunId, cluster: &mut (Option<String>, Instant)) -> Result<Self> {
        let state = client.run(run).await?.map(|run| run.state).unwrap_or_default();
        if cluster.1.elapsed() >= GRACE {
            *cluster = (client.hindrance(&state.progress.pools).await?, Instant::now());
        }
        Ok(Self { state, running: client.running_tasks(run).await?, hindrance: cluster.0.clone() })
    }

    fn counts(&self) -> String {
        let progress = &self.state.progress;
        let waiting = progress.remaining.saturating_sub(self.running.len());
        let counts = [
            (progress.completed, "done"),
            (progress.failed, "failed"),
            (progress.not_run, "not run"),
            (self.running.len(), "running"),
            (waiting, "to go"),
        ];
        let shown = counts.into_iter().filter(|(count, word)| *count > 0 || *word == "done");
        shown
            .map(|(count, word)| format!("{} {word}", HumanCount(count as u64)))
            .chain(terminal::tokens(self.state.usage))
            .collect::<Vec<_>>()
            .join(" · ")
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.running.is_empty() {
            let (named, more) = self.running.split_at(self.running.len().min(MOST_RUNNING_NAMED));
            notes.push(format!(
                "running: {}{}",
                named.join(", "),
                if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) }
            ));
        }
        notes.extend(
            self.state
                .progress
                .delayed
                .iter()
                .map(|(task, reason)| one_line(&format!("{task}: {reason}"), 300)),
        );
        notes.extend(self.hindrance.clone());
        notes
    }
}

struct Screen {
    all: MultiProgress,
    header: ProgressBar,
    maps: HashMap<String, ProgressBar>,
    notes: Vec<ProgressBar>,
}

fn line(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).expect("the templates are constants").progress_chars("━╸─");
    ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear)
}

impl Screen {
    fn new() -> Self {
        let all = MultiProgress::new();
        Self {
            header: all.add(line("{spinner:.cyan} {wide_msg}")),
            all,
            maps: HashMap::new(),
            notes: Vec::new(),
        }
    }

    fn draw(&mut self, moment: &Moment, elapsed: Duration) {
        self.header.set_message(format!(
            "{} · {}",
            moment.counts(),
            format_duration(Duration::from_secs(elapsed.as_secs().max(1)))
        ));
        self.header.tick();

        let maps = &moment.state.progress.maps;
        self.maps.retain(|task, _| maps.iter().any(|map| map.task == *task));
        for map in maps {
            let bar = self.maps.entry(map.task.clone()).or_insert_with(|| {
                let bar = line("  {prefix} {bar:30.cyan/dim} {human_pos}/{human_len} {wide_msg}")
                    .with_prefix(map.task.clone());
                let bar = self.all.insert_after(&self.header, bar.with_position(map.ended as u64));
                bar.reset_eta();
                bar
            });
            bar.set_length(map.total as u64);
            // Told only of changes, so that its estimate is of the items and not of these redraws.
            if bar.position() != map.ended as u64 {
                bar.set_position(map.ended as u64);
            }
            let eta = Duration::from_secs(bar.eta().as_secs());
            bar.set_message(if eta.is_zero() {
                String::new()
            } else {
                format!("ETA {}", format_duration(eta))
            });
        }

        let notes = moment.notes();
        self.notes.resize_with(notes.len(), || self.all.add(line("  {wide_msg}")));
        self.notes
            .iter()
            .zip(notes)
            .for_each(|(bar, note)| bar.set_message(style(note).for_stderr().dim().to_string()));
    }
}

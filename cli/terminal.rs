//! Writing to stdout and stderr. A reader that has gone away is no reason to panic.

use std::{
    fmt::Display,
    io::{IsTerminal, Write},
};

use console::{StyledObject, style};
use wf_client::Error;
pub use wf_client::{harmless, one_line};
use wf_proto::{Usage, Value};

use crate::args::LogFormat;

/// To stdout. It is an error if the text may not have arrived, unless its reader just left.
pub fn print_bytes(bytes: &[u8]) -> Result<(), Error> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Error::Output(error)),
        _ => Ok(()),
    }
}

pub fn print(text: impl Display) -> Result<(), Error> {
    print_bytes(format!("{text}\n").as_bytes())
}

/// Indented for a person, and on one line for a program.
pub fn print_json(value: &Value) -> Result<(), Error> {
    match std::io::stdout().is_terminal() {
        true => print(serde_json::to_string_pretty(value).unwrap_or_default()),
        false => print(value.to_json()),
    }
}

/// To stderr.
pub fn say(text: impl Display) {
    _ = writeln!(std::io::stderr(), "{text}");
}

pub fn print_error(error: &Error) {
    match error {
        Error::Invalid(diagnostics) => say(diagnostics.render(console::colors_enabled_stderr())),
        other => say(format_args!("{}: {other}", style("error").for_stderr().red().bold())),
    }
}

pub fn warn(text: impl Display) {
    say(format_args!("{}: {text}", style("warning").for_stderr().yellow().bold()));
}

/// Services, which have a `format`, log what they do. Other commands log only trouble.
pub fn start_logging(format: Option<LogFormat>) {
    use tracing::Level;
    use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let (layer, level) = match format {
        Some(LogFormat::Json) => (layer.json().flatten_event(true).boxed(), Level::INFO),
        Some(LogFormat::Text) => (layer.boxed(), Level::INFO),
        None => (layer.without_time().boxed(), Level::WARN),
    };
    tracing_subscriber::registry().with(layer).with(Targets::new().with_target("wf", level)).init();
}

/// A run's or task's status in its colour.
pub fn paint<D: Display>(status: D) -> StyledObject<D> {
    match status.to_string().as_str() {
        "completed" | "ok" | "pass" => style(status).green(),
        "failed" | "problem" | "fail" => style(status).red(),
        "running" => style(status).cyan(),
        "warning" | "retrying" | "interrupted" | "cancelled" | "aborted" => style(status).yellow(),
        _ => style(status).dim(),
    }
}

/// "1 task", "2,000 tasks"
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

pub fn tokens(usage: Usage) -> Option<String> {
    let (input, output) =
        (indicatif::HumanCount(usage.input_tokens), indicatif::HumanCount(usage.output_tokens));
    let cached = (usage.cache_read_tokens > 0)
        .then(|| format!(" ({} cached)", indicatif::HumanCount(usage.cache_read_tokens)));
    let tokens = (usage.tokens() > 0)
        .then(|| format!("{input} tokens in{}, {output} out", cached.unwrap_or_default()));
    Some(tokens.into_iter().chain(cost(usage)).collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

/// "2 model calls, 20 tokens in, 10 out"
pub fn calls(usage: Usage) -> Option<String> {
    (usage.calls > 0).then(|| {
        [count(usage.calls, "model call")].into_iter().chain(tokens(usage)).collect::<Vec<_>>().join(", ")
    })
}

/// `None` if no call has a price.
pub fn cost(usage: Usage) -> Option<String> {
    let unpriced = Some(usage.calls.saturating_sub(usage.priced_calls)).filter(|calls| *calls > 0);
    let unpriced =
        unpriced.map(|calls| format!(" and {}", count(calls, "unpriced call"))).unwrap_or_default();
    (usage.priced_calls > 0).then(|| format!("{}{unpriced}", usage.cost))
}

pub fn headed_table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let header = header.iter().copied().map(str::to_owned).collect();
    table(&std::iter::once(header).chain(rows).collect::<Vec<_>>())
}

/// As one word of a shell command.
pub fn quote(word: &str) -> String {
    match word.chars().all(|c| c.is_alphanumeric() || "/._-:+@=".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', "'\\''")),
    }
}

/// Rows with their columns lined up.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| console::measure_text_width(cell)).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| console::pad_str(cell, *width, console::Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

//! Asks a run's questions on the terminal.

use std::{io::IsTerminal, sync::LazyLock, time::Duration};

use console::style;
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::sync::{Mutex, mpsc};
use wf_client::{Answer, Client, Error, Result, Run};
use wf_proto::{RunId, Value};
use wf_workflow::kinds::{InputKind, Inquiry};

use crate::terminal::{self, harmless, say};

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The name that an answer is recorded under.
pub fn who(given: Option<String>) -> String {
    let named = std::env::var("WF_USER").ok().filter(|name| !name.is_empty());
    given
        .or(named)
        .or_else(|| whoami::username().ok())
        .unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// `None` at the end of the input. Dropping it loses no line.
async fn read_line() -> Option<String> {
    static LINES: LazyLock<Mutex<mpsc::UnboundedReceiver<Option<String>>>> = LazyLock::new(|| {
        let (sender, lines) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            while sender.send(std::io::stdin().lines().next().and_then(Result::ok)).is_ok() && has_terminal()
            {
            }
        });
        lines.into()
    });
    eprint!("> ");
    LINES.lock().await.recv().await.flatten()
}

/// While it lives, the terminal does not show what is typed.
struct NoEcho(Termios);

impl NoEcho {
    fn begin() -> Option<Self> {
        let usual = tcgetattr(std::io::stdin()).ok()?;
        let mut silent = usual.clone();
        silent.local_modes = (usual.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
        tcsetattr(std::io::stdin(), OptionalActions::Now, &silent).ok().map(|()| Self(usual))
    }
}

impl Drop for NoEcho {
    fn drop(&mut self) {
        _ = tcsetattr(std::io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// The question with all that helps to answer it.
pub fn describe(inquiry: &Inquiry) -> String {
    let (given, mut lines) = (&inquiry.given, vec![inquiry.message().to_owned()]);
    match given.at("context") {
        Value::Null => {}
        Value::Object(fields) => {
            lines.extend(fields.iter().map(|(name, value)| format!("  {name}: {value}")))
        }
        other => lines.push(format!("  {other}")),
    }
    for (number, (choice, (value, label))) in
        (1..).zip(given.records("choices").iter().zip(inquiry.choices()))
    {
        let own = Some(value.to_string()).filter(|value| *value != label).map(|value| format!(" ({value})"));
        let help = choice.maybe("description").map(|help| format!(": {help}"));
        lines.push(format!("  {number}) {label}{}{}", own.unwrap_or_default(), help.unwrap_or_default()));
    }
    lines.extend(given.maybe("placeholder").map(|example| format!("  For example: {example}")));
    lines.extend(given.value("accept").map(|_| format!("  It takes: {}", given.texts("accept").join(", "))));
    lines.extend(
        Some(inquiry.usual_answer())
            .filter(|usual| !usual.is_null() && !inquiry.is_sensitive)
            .map(|usual| format!("  Default: {usual}")),
    );
    lines.extend(inquiry.deadline.map(|deadline| format!("  Until {deadline}")));
    harmless(&lines.join("\n"))
}

/// `None` if the person puts it off.
async fn read_answer(inquiry: &Inquiry) -> Option<Value> {
    let (given, _unseen) = (&inquiry.given, inquiry.is_sensitive.then(NoEcho::begin));
    match inquiry.kind {
        InputKind::UserApproval => loop {
            let labels = [("approve", "Approve"), ("reject", "Reject"), ("defer", "Later")]
                .map(|(key, usual)| given.record("actions").maybe(key).unwrap_or(usual).to_owned());
            say(harmless(&format!("[y] {}  [n] {}  [l] {}", labels[0], labels[1], labels[2])));
            match read_line().await?.trim().to_lowercase().as_str() {
                "y" | "yes" => return Some(true.into()),
                "n" | "no" => return Some(false.into()),
                "l" | "later" => return None,
                _ => {}
            }
        },
        InputKind::UserPrompt if given.flag("multiline", false) => {
            say("End with a line that holds only a dot.");
            let mut lines = Vec::new();
            while let Some(line) = Some(read_line().await?).filter(|line| line != ".") {
                lines.push(line);
            }
            Some(vec![lines.join("\n").into()].into())
        }
        _ => {
            let takes_several = given.flag("multi_select", false) || given.flag("multiple", false);
            if takes_several {
                say("Set several apart with commas.");
            }
            let (line, choices) = (read_line().await?, inquiry.choices());
            let words = if takes_several { line.split(',').map(str::trim).collect() } else { vec![&*line] };
            // The numbers are those of the list above.
            let meant = |word: &str| {
                word.trim()
                    .parse::<usize>()
                    .ok()
                    .and_then(|number| choices.get(number.checked_sub(1)?))
                    .map_or(word.into(), |(value, _)| value.to_string().into())
            };
            Some(words.into_iter().map(meant).collect())
        }
    }
}

/// Returns once the run has a question that is not among those `put_off`.
pub async fn next_question(client: &Client, id: &RunId, put_off: &[Inquiry]) -> Result<(Run, Inquiry)> {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let Some(run) = client.run(id).await?.filter(|run| run.state.progress.asking > 0) else { continue };
        if let Some(inquiry) =
            client.open_questions(&run).await?.into_iter().find(|inquiry| !put_off.contains(inquiry))
        {
            return Ok((run, inquiry));
        }
    }
}

/// Asks until there is an answer, here or from elsewhere, or the question expires. False if the person puts it off.
pub async fn ask(client: &Client, run: &Run, inquiry: &Inquiry) -> Result<bool> {
    let shown = client
        .shown_questions(run)
        .await?
        .into_iter()
        .find(|shown| (&shown.task, &shown.name) == (&inquiry.task, &inquiry.name));
    say(format_args!(
        "{} {}",
        style(format!("{}:", inquiry.task)).for_stderr().bold(),
        describe(shown.as_ref().unwrap_or(inquiry))
    ));
    let asking = async {
        while let Some(value) = read_answer(inquiry).await {
            match client
                .answer(run, inquiry, Answer { value, by: who(None), comment: None, files: None })
                .await
            {
                Err(refusal @ (Error::Usage(_) | Error::Conflict(_))) => terminal::print_error(&refusal),
                answered => return answered.map(|_| true),
            }
        }
        Ok(false)
    };
    let closing = async {
        while client.open_questions(run).await?.contains(inquiry) {
            tokio::time::sleep(5 * LOOK_EVERY).await;
        }
        say("\nThat question is no longer open.");
        Ok(true)
    };
    tokio::select! {
        biased;
        asked = asking => asked,
        closed = closing => closed,
    }
}

//! Staying with a run until it ends: showing its progress, and being its engine if it has none.

use std::{ffi::OsString, process::Stdio};

use wf_backend::RunLock;
use wf_client::{Client, Error, Result, Run, Scribe, Settings};
use wf_proto::{RunId, RunState, RunStatus, SlotKind, Value};

use crate::{asking, engine::Engine, exit::Exit, progress, report, signals::StopSignals, terminal};

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);
const MARK_EVERY: std::time::Duration = std::time::Duration::from_millis(50);

pub struct Attendance<'a> {
    pub client: &'a Client,
    pub settings: &'a Settings,
    pub run: RunId,
    /// The run has not ended until this command has been applied.
    pub command: Option<String>,
}

impl Attendance<'_> {
    /// Only watches. An embedded run that has no process is reported as interrupted.
    pub async fn watch(&self) -> Result<Exit> {
        let ended = self.until_ended(&mut StopSignals::listen()?, false).await?;
        self.conclude(ended).await
    }

    /// Drives an embedded run whenever nobody else does. `lock` is its lock, if the caller has it already.
    pub async fn drive(&self, engine: &Engine, lock: Option<RunLock>) -> Result<Exit> {
        self.drive_as(engine, lock, false).await
    }

    /// A process in the background `stays` while the run waits, so that an answer moves it at once.
    pub async fn drive_as(&self, engine: &Engine, lock: Option<RunLock>, stays: bool) -> Result<Exit> {
        self.conclude(self.see_through(engine, lock, stays).await?).await
    }

    /// The outputs of a run that completes, which are not printed. Any other end is reported as usual.
    pub async fn drive_for_outputs(
        &self,
        engine: &Engine,
        lock: Option<RunLock>,
    ) -> Result<Result<Value, Exit>> {
        match self.see_through(engine, lock, false).await? {
            Some(run) if run.state.status == RunStatus::Completed => self.client.outputs(&run).await.map(Ok),
            other => self.conclude(other).await.map(Err),
        }
    }

    async fn see_through(
        &self,
        engine: &Engine,
        mut lock: Option<RunLock>,
        stays: bool,
    ) -> Result<Option<Run>> {
        let mut signals = StopSignals::listen()?;
        loop {
            let ended = match lock
                .take()
                .map_or_else(|| self.client.backend.lock(&self.run), |lock| Ok(Some(lock)))?
            {
                Some(lock) => {
                    let until = async {
                        let ended = self.until_ended(&mut signals, stays).await?;
                        if ended.is_some() && self.client.backend.has_company(&self.run) {
                            tokio::select! {
                                waited = self.wait_for_company() => waited?,
                                () = signals.next() => {}
                            }
                        }
                        Ok(ended)
                    };
                    let ended = engine.drive(self.client, &self.run, true, until).await;
                    lock.release();
                    ended.inspect_err(|_| {
                        terminal::say(format_args!(
                            "To go on: {}",
                            report::command(self.settings, "resume", &self.run)
                        ))
                    })?
                }
                None => self.until_ended(&mut signals, stays).await?,
            };
            if ended.as_ref().is_none_or(|run| run.state.status != RunStatus::Interrupted) {
                engine.close().await;
                return Ok(ended);
            }
        }
    }

    async fn wait_for_company(&self) -> Result<()> {
        let others = self.client.company_of(&self.run).await?;
        if !others.is_empty() {
            terminal::say(format_args!(
                "Waiting for {} interrupted with it; Ctrl-C leaves that for later",
                terminal::count(others.len(), "other run")
            ));
        }
        for other in others {
            self.client.wait(&other, None, |state| self.rests(state)).await?;
        }
        Ok(())
    }

    /// Starts a background process for an embedded run, unless another process has it.
    pub fn hand_over(&self, lock: Option<RunLock>) -> Result<()> {
        if let Some(lock) = lock.map_or_else(|| self.client.backend.lock(&self.run), |lock| Ok(Some(lock)))? {
            let slots =
                SlotKind::ALL.map(|kind| format!("{}={}", kind.name(), self.settings.slots[kind])).join(",");
            let mut arguments: Vec<OsString> =
                ["detached", self.run.as_str(), "--slots", &slots, "--state-dir"].map(Into::into).into();
            arguments.push(self.settings.state_dir.clone().into());
            arguments.extend(self.command.iter().flat_map(|command| ["--command".into(), command.into()]));
            arguments.extend(self.settings.library.choices.has_no_markers.then(|| "--no-markers".into()));
            // It inherits the lock, so the run is never seen without an owner.
            let spawn = |program| {
                let mut command = tokio::process::Command::new(program);
                wf_proto::environment::hidden().for_each(|name| _ = command.env_remove(name));
                command
                    .args(arguments)
                    .stdin(lock.into_file())
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()
            };
            std::env::current_exe()
                .and_then(spawn)
                .map_err(|error| Error::Usage(format!("cannot start a background process: {error}")))?;
        }
        Ok(())
    }

    /// Leaves the run to the cluster, or to a background process, and prints its id.
    pub async fn detach(&self, lock: Option<RunLock>) -> Result<Exit> {
        self.hand_over(lock)?;
        if self.command.is_some() {
            // Or a `wf wait` right after this would see how the run had ended before.
            self.until_applied().await?;
        }
        terminal::print(&self.run)?;
        Ok(Exit::Done)
    }

    /// `None` if no scheduler has applied the command within a few seconds; it is kept for the next one.
    pub async fn until_applied(&self) -> Result<Option<Run>> {
        tokio::time::timeout(PATIENCE, self.client.wait(&self.run, self.command.as_deref(), |_| true))
            .await
            .ok()
            .transpose()
    }

    /// The same, and a run with no process gets a scheduler, and no worker, for just this.
    pub async fn apply(&self) -> Result<Option<Run>> {
        let applied = self.until_applied().await?;
        if applied.as_ref().is_none_or(|run| run.state.status != RunStatus::Interrupted) {
            return Ok(applied);
        }
        let Some(lock) = self.client.backend.lock(&self.run)? else { return self.until_applied().await };
        let applied =
            Engine::new(self.settings).drive(self.client, &self.run, false, self.until_applied()).await;
        lock.release();
        applied
    }

    fn rests(&self, state: &RunState) -> bool {
        state.rests(self.client.backend.store.now())
    }

    /// Shows the progress, and asks the questions if there is a terminal, until the run has ended or only waits for others.
    async fn follow(&self, stays: bool) -> Result<Run> {
        let (client, command, mut put_off) = (self.client, self.command.as_deref(), Vec::new());
        let asks = !stays && asking::has_terminal();
        loop {
            let is_enough =
                |state: &RunState| if stays { state.status.has_ended() } else { self.rests(state) };
            let (run, inquiry) = tokio::select! {
                rested = client.wait(&self.run, command, is_enough) => {
                    let run = rested?;
                    let is_live = asks && run.state.status == RunStatus::Waiting && !client.backend.is_ownerless(&self.run);
                    let open = if is_live { client.open_questions(&run).await? } else { Vec::new() };
                    match open.iter().find(|inquiry| !put_off.contains(*inquiry)) {
                        Some(inquiry) => (run, inquiry.clone()),
                        // An answer is on its way, or it waits for a signal.
                        None if is_live && (put_off.is_empty() || open.len() < run.state.progress.asking) => {
                            tokio::select! {
                                moved = client.wait(&self.run, None, |state| *state != run.state) => drop(moved?),
                                never = progress::show(client, &self.run) => match never {},
                            }
                            continue;
                        }
                        None => return Ok(run),
                    }
                }
                found = asking::next_question(client, &self.run, &put_off), if asks => found?,
                never = progress::show(client, &self.run) => match never {},
            };
            if !asking::ask(client, &run, &inquiry).await? {
                put_off.push(inquiry);
            }
        }
    }

    /// `None` if a signal came first.
    async fn until_ended(&self, signals: &mut StopSignals, stays: bool) -> Result<Option<Run>> {
        let tell_how_to_return = |_: &Error| {
            if !self.client.backend.is_embedded() {
                terminal::say(format_args!(
                    "To wait for the run again: {}",
                    report::command(self.settings, "wait", &self.run)
                ));
            }
        };
        let mut scribe = Scribe::new(self.settings.library.choices.has_no_markers);
        let ended = tokio::select! {
            ended = self.follow(stays) => ended.map(Some).inspect_err(tell_how_to_return)?,
            () = signals.next() => None,
            never = self.keep_marking(&mut scribe) => match never {},
            never = self.tend() => match never {},
        };
        // A signal ends the command promptly, even while the store is away.
        let patience = if ended.is_some() { std::time::Duration::MAX } else { PATIENCE };
        if let Ok(warnings) =
            tokio::time::timeout(patience, scribe.catch_up(self.client, &self.run, true)).await
        {
            warnings?.into_iter().for_each(|warning| terminal::warn(terminal::harmless(&warning)));
        }
        Ok(ended)
    }

    async fn tend(&self) -> std::convert::Infallible {
        match self.client.backend.run(&self.run).await {
            Ok(Some((spec, _))) => self.client.tend(&self.run, &spec).await,
            _ => std::future::pending().await,
        }
    }

    async fn keep_marking(&self, scribe: &mut Scribe) -> std::convert::Infallible {
        let mut pause = MARK_EVERY;
        // Until then, the records are those from before the resume.
        if self.command.is_some() {
            _ = self.client.wait(&self.run, self.command.as_deref(), |_| true).await;
        }
        while !scribe.is_idle {
            tokio::time::sleep(pause).await;
            let began = std::time::Instant::now();
            // Whoever waits for the run reports a store that is away.
            let warnings = scribe.catch_up(self.client, &self.run, false).await.unwrap_or_default();
            warnings.into_iter().for_each(|warning| terminal::warn(terminal::harmless(&warning)));
            // A large run is read less often.
            pause = MARK_EVERY.max(3 * began.elapsed());
        }
        std::future::pending().await
    }

    async fn conclude(&self, ended: Option<Run>) -> Result<Exit> {
        let run = match ended {
            Some(run) => run,
            // A signal ends the command promptly, even while the store is away.
            None => match tokio::time::timeout(PATIENCE, self.client.find(self.run.as_str())).await {
                Ok(run) => run?,
                Err(_) => return Ok(Exit::Interrupted),
            },
        };
        report::conclude(self.client, self.settings, &run).await
    }
}

//! One file for each command, or for a few that belong together.

mod agents;
mod answer;
mod doctor;
mod dry_run;
mod each;
mod forecast;
mod init;
mod list;
mod logs;
mod memory;
mod propose;
mod prune;
mod queue;
mod resume;
mod run;
mod server;
mod services;
mod sessions;
mod status;
mod steer;
mod templates;
mod test;
mod thoughts;
mod validate;
mod verify;
mod visualize;
mod watch;
mod workers;

use std::path::{Path, PathBuf};

use wf_backend::drivers::{Rabbit, Sqlite};
use wf_client::{Answer, Client, Error, Overrides, Result, Run, Services, Settings};
use wf_proto::{Project, RunSpec, trace::Tracer};

use crate::{
    args::{Cli, Command, Loading, Markers, SlotArgs},
    engine::Engine,
    exit::Exit,
    terminal,
};

/// What every command starts from.
struct Invocation {
    overrides: Overrides,
    tracer: Tracer,
}

pub async fn run(cli: Cli, tracer: Tracer) -> Result<Exit> {
    let with_slots = |slots: &SlotArgs| Invocation {
        overrides: Overrides {
            state_dir: cli.state_dir.clone(),
            slots: slots.slots.clone(),
            ..Overrides::default()
        },
        tracer: tracer.clone(),
    };
    let plain = with_slots(&SlotArgs::default());
    match cli.command {
        Command::Run(args) => {
            run::run(with_slots(&args.slots).loading(&args.loading).marking(args.markers), args).await
        }
        Command::Validate { files, loading, format } => {
            validate::validate(&plain.loading(&loading), &files, format)
        }
        Command::History { file, paging } => sessions::history(&plain, &file, &paging).await,
        Command::Sessions(args) => sessions::sessions(&plain, args).await,
        Command::List { limit, format } => list::list(&plain, limit, format).await,
        Command::Status { run, format } => status::status(&plain, &run.name, format).await,
        Command::Queue { run, format } => queue::queue(&plain, run.as_deref(), format).await,
        Command::Logs(args) => logs::logs(&plain, args).await,
        Command::Wait { run, markers, .. } => steer::wait(&plain.marking(markers), &run.name).await,
        Command::Cancel { run } => steer::cancel(&plain, &run).await,
        Command::Approve(args) => answer::decide(&plain, args, true).await,
        Command::Reject(args) => answer::decide(&plain, args, false).await,
        Command::Answer { run, task, values, person } => {
            let value = values.into_iter().map(wf_proto::Value::from).collect();
            answer::give(
                &plain,
                &run,
                Some(&task),
                Answer { value, by: crate::asking::who(person.name), comment: None, files: None },
            )
            .await
        }
        Command::Signal { run, name, payload } => answer::signal(&plain, &run, &name, &payload).await,
        Command::Audit(args) => memory::audit(&plain, &args).await,
        Command::Events(args) => memory::events(&plain, &args).await,
        Command::Forget { memory } => memory::forget(&plain, memory).await,
        Command::Resume(args) => resume::resume(with_slots(&args.slots).marking(args.markers), args).await,
        Command::Visualize { subject, format, loading } => {
            visualize::visualize(&plain.loading(&loading), &subject, format).await
        }
        Command::Test(args) => test::test(&plain, args).await,
        Command::Agents { action, format } => agents::agents(&plain, action, format),
        Command::Templates { action, format } => templates::templates(plain, action, format).await,
        Command::Verify(args) => verify::verify(plain, args).await,
        Command::Thoughts { action, format } => thoughts::thoughts(action, format),
        Command::Schema => terminal::print(init::schema()).map(|()| Exit::Done),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut <Cli as clap::CommandFactory>::command(), "wf", &mut script);
            terminal::print_bytes(&script).map(|()| Exit::Done)
        }
        Command::Init { folder } => init::init(&folder),
        Command::Detached { run, command, markers, slots } => {
            steer::detached(&with_slots(&slots).marking(markers), run, command).await
        }
        Command::Scheduler(service) => services::scheduler(&plain, &service).await,
        Command::Worker { pools, slots, service } => {
            services::worker(&with_slots(&slots), pools, &service).await
        }
        Command::Server(args) => server::server(with_slots(&args.slots).loading(&args.loading), args).await,
        Command::Mcp { files } => {
            let tools =
                wf_server::mcp::Tools::new(wf_client::state_project(&here()?), &files, plain.overrides)?;
            tools.serve_stdio().await.map(|()| Exit::Done)
        }
        Command::Workers(format) => workers::workers(&plain, format).await,
        Command::Doctor(format) => doctor::doctor(&plain, format).await,
        Command::Prune(args) => prune::prune(&plain, args).await,
    }
}

fn here() -> Result<PathBuf> {
    std::env::current_dir().map_err(|error| Error::Usage(format!("cannot read the current folder: {error}")))
}

/// From the current folder, if it is under that.
fn shown(path: &Path) -> String {
    path.strip_prefix(here().unwrap_or_default()).unwrap_or(path).display().to_string()
}

impl Invocation {
    fn loading(mut self, Loading { default_agent, workflow }: &Loading) -> Self {
        let choices = &mut self.overrides.choices;
        choices.default_agent = default_agent.as_ref().map(|name| name.trim_start_matches('@').to_owned());
        choices.workflow.clone_from(workflow);
        self
    }

    fn marking(mut self, markers: Markers) -> Self {
        self.overrides.choices.has_no_markers = markers.no_markers;
        self
    }

    /// The settings of the project around the current folder.
    fn settings(&self) -> Result<Settings> {
        Settings::load(&wf_client::state_project(&here()?), &self.overrides)
    }

    /// An engine under the settings of the run's own project, wherever the command was typed.
    fn engine_for(&self, settings: &Settings, spec: &RunSpec) -> Result<Engine> {
        Ok(match &spec.project {
            Project::Folder(root) => Engine::new(&Settings::load(root, &self.overrides)?),
            Project::Snapshot(_) => Engine::new(settings),
        })
    }

    /// `None` if nothing has run here yet; looking at runs leaves no state behind.
    async fn open(&self, settings: &Settings) -> Result<Option<Client>> {
        if settings.services.is_none() && !settings.state_dir.join(Sqlite::FILE).exists() {
            return Ok(None);
        }
        Client::connect(settings, self.tracer.clone()).await.map(Some)
    }

    async fn find(&self, name: &str) -> Result<(Settings, Client, Run)> {
        let (settings, client) = self.open_for(name).await?;
        let run = client.find(name).await?;
        Ok((settings, client.for_served(run.spec.is_served), run))
    }

    async fn open_for(&self, name: &str) -> Result<(Settings, Client)> {
        let settings = self.settings()?;
        let client = self.open(&settings).await?.ok_or_else(|| {
            let place = settings.state_dir.display();
            Error::Usage(format!("there is no run `{name}`: {place} holds no runs; change to the project's folder, or pass --state-dir"))
        })?;
        Ok((settings, client))
    }
}

/// A client only writes to Redis, but a run cannot move without the broker either.
async fn probe_broker(settings: &Settings) -> Result<()> {
    if let Some(Services { amqp_url, namespace, .. }) = &settings.services {
        tokio::spawn(Rabbit::connect(amqp_url, namespace).await?.close());
    }
    Ok(())
}

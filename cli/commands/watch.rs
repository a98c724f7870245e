//! `wf run --watch`

use std::path::PathBuf;

use wf_client::{FileWatch, Restless, Result, Submission};
use wf_proto::{Packer, Resume, RunId};

use super::{Invocation, resume, run};
use crate::{
    args::RunArgs,
    exit::Exit,
    report,
    signals::StopSignals,
    terminal::{self, say},
};

/// Files, and their digest when the last run began.
struct Watched(FileWatch, u64);

impl Watched {
    fn new(patterns: Vec<(PathBuf, String)>) -> Self {
        let watch = FileWatch::new(patterns);
        let digest = watch.digest();
        Self(watch, digest)
    }

    async fn has_changed(&mut self) -> bool {
        let digest = self.0.settled().await;
        std::mem::replace(&mut self.1, digest) != digest
    }
}

/// The files that tasks are known to read, whose change redoes just those; and the files of `watch` triggers, which any task may read.
fn watched(args: &RunArgs, Submission { plan, root, rows, .. }: &Submission) -> [Watched; 3] {
    let own = std::iter::once(wf_client::workflow_file(&args.file)).chain(args.params_files.iter().cloned());
    let own = own.map(|file| {
        (
            PathBuf::new(),
            file.join(if file.is_dir() { "**/*" } else { "" }).components().as_path().display().to_string(),
        )
    });
    let triggers =
        plan.root().triggers.iter().flat_map(|trigger| FileWatch::of_trigger(plan, root, &trigger.on));
    [own.collect(), FileWatch::of_inputs(plan, root, &rows[0]), triggers.collect()].map(Watched::new)
}

/// As `wf resume --changed`. `None` if there is no such run, since it could not start.
async fn redo(
    invocation: &Invocation,
    args: &RunArgs,
    id: &RunId,
    submission: &Submission,
) -> Result<Option<Exit>> {
    let client = run::connect(invocation, &submission.settings).await?;
    let Some(run) = client.run(id).await? else { return Ok(None) };
    let (mut packer, checked) = (Packer::default(), submission.is_in_place);
    let submission = client.reload_run(&run, &run::arguments(args), &invocation.overrides).await?;
    let reload = Some(client.stage_reload(&run, &submission, &mut packer).await?);
    let request = Resume { changed: true, checked, reload, ..Resume::default() };
    resume::go_on(invocation, &client, &submission.settings, run, (request, packer), false).await.map(Some)
}

pub async fn watch(invocation: &Invocation, args: &RunArgs) -> Result<Exit> {
    let (mut submission, mut id) = (run::prepare(invocation, args)?, RunId::random());
    let (mut signals, mut restless) = (StopSignals::listen()?, Restless::default());
    loop {
        let mut files = watched(args, &submission);
        let (settings, has_markers) =
            (submission.settings.clone(), submission.plan.root().document().is_some());
        let ended = match redo(invocation, args, &id, &submission).await.transpose() {
            Some(ended) => ended,
            None => run::start(invocation, args, id.clone(), submission).await,
        };
        match ended {
            Ok(Exit::Interrupted) => return Ok(Exit::Interrupted),
            Ok(_) => {}
            Err(error) => terminal::print_error(&error),
        }
        if has_markers && !settings.library.choices.has_no_markers {
            // The run has written to its own document.
            files[0].has_changed().await;
        }
        let subjects: Vec<String> =
            files.iter().map(|watched| watched.0.subject()).filter(|it| !it.is_empty()).collect();
        say(format_args!(
            "Watching {}; Ctrl-C ends that. To see the run: {}",
            subjects.join(", "),
            report::command(&settings, "status", &id)
        ));
        let mut follows_run = true;
        submission = loop {
            let [own, inputs, others] = &mut files;
            let changed = tokio::select! {
                changed = async { tokio::join!(own.has_changed(), inputs.has_changed(), others.has_changed()) } => changed,
                () = signals.next() => return Ok(Exit::Interrupted),
            };
            let came_during_run = std::mem::take(&mut follows_run);
            if changed == (false, false, false) {
                continue;
            } else if changed.2 {
                id = RunId::random();
            }
            match restless.allows(came_during_run).then(|| run::prepare(invocation, args)) {
                Some(Ok(submission)) => break submission,
                Some(Err(error)) => terminal::print_error(&error),
                None => terminal::warn(Restless::NOTE),
            }
        };
    }
}

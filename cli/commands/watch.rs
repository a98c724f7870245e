//! `wf run --watch`

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use wf_client::{FileWatch, Restless, Result, Submission};
use wf_proto::{Fingerprint, Resume, RunId};
use wf_workflow::plan::code::with_imports;

use super::{Invocation, resume, run, shown};
use crate::{
    args::RunArgs,
    exit::Exit,
    report,
    signals::StopSignals,
    terminal::{self, say},
};

async fn has_changed(watch: &mut FileWatch) -> bool {
    watch.digest() != watch.settled().await
}

/// The files of the workflow and its watched inputs, whose change redoes just the tasks that it touches; and those of
/// `watch` triggers, which any task may read.
fn watched(args: &RunArgs, Submission { plan, root, rows, warnings, .. }: &Submission) -> [FileWatch; 3] {
    let code: BTreeSet<_> = (0..plan.nodes.len()).map(|id| plan.code_of(id, root)).collect();
    let modules = code
        .into_iter()
        .flat_map(|(files, folder)| with_imports(files, &[&folder, root]))
        .map(|(file, _)| file);
    let read =
        warnings.files().map(Path::to_owned).chain([args.file.clone()]).chain(args.params_files.clone());
    let own: BTreeSet<String> =
        read.chain(modules).filter(|file| file.is_file()).map(|file| shown(&file)).collect();
    let own = own.into_iter().map(|file| (PathBuf::new(), file));
    let triggers =
        plan.root().triggers.iter().flat_map(|trigger| FileWatch::of_trigger(plan, root, &trigger.on));
    [own.collect(), FileWatch::of_inputs(plan, root, &rows[0]), triggers.collect()].map(FileWatch::new)
}

fn fingerprints(submission: &Submission) -> Vec<Fingerprint> {
    submission.plan.nodes.iter().map(|node| node.fingerprint).collect()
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
    let edited = client.reload_run(&run, &run::arguments(args), &invocation.overrides).await?;
    let request = Resume { changed: true, ..Resume::default() };
    resume::go_on(invocation, &client, &edited.settings, run, (request, Some(&edited)), false).await.map(Some)
}

pub async fn watch(invocation: &Invocation, args: &RunArgs) -> Result<Exit> {
    let (mut submission, mut id) = (run::prepare(invocation, args)?, RunId::random());
    let (mut signals, mut restless) = (StopSignals::listen()?, Restless::default());
    loop {
        let mut files = watched(args, &submission);
        let (settings, as_run) = (submission.settings.clone(), fingerprints(&submission));
        let ended = match redo(invocation, args, &id, &submission).await.transpose() {
            Some(ended) => ended,
            None => run::start(invocation, args, id.clone(), submission).await,
        };
        match ended {
            Ok(Exit::Interrupted) => return Ok(Exit::Interrupted),
            Ok(_) => {}
            Err(error) => terminal::print_error(&error),
        }
        let subjects: Vec<String> =
            files.iter().map(FileWatch::subject).filter(|it| !it.is_empty()).collect();
        say(format_args!(
            "Watching {}; Ctrl-C ends that. To see the run: {}",
            subjects.join(", "),
            report::command(&settings, "status", &id)
        ));
        let mut follows_run = true;
        submission = loop {
            let [own, inputs, others] = &mut files;
            let changed = tokio::select! {
                changed = async { tokio::join!(has_changed(own), has_changed(inputs), has_changed(others)) } => changed,
                () = signals.next() => return Ok(Exit::Interrupted),
            };
            let came_during_run = std::mem::take(&mut follows_run);
            if changed == (false, false, false) {
                continue;
            } else if changed.2 {
                id = RunId::random();
            }
            match restless.allows(came_during_run).then(|| run::prepare(invocation, args)) {
                // The run has only added its markers to its document.
                Some(Ok(same))
                    if came_during_run
                        && changed == (true, false, false)
                        && fingerprints(&same) == as_run =>
                {
                    _ = restless.allows(false)
                }
                Some(Ok(submission)) => break submission,
                Some(Err(error)) => terminal::print_error(&error),
                None => terminal::warn(Restless::NOTE),
            }
        };
    }
}

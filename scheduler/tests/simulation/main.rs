//! Runs generated workflows through the core, with results that fail, repeat and come late, workers that
//! are lost, and restarts from the store at any step. Each must end, and agree with a plain evaluator.
//!
//! `WF_SIMULATION_SEEDS=100000` runs more seeds, and `WF_SIMULATION_SEEDS=7..8` just one.

mod agents;
mod generate;
mod reference;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use wf_proto::{Resume, RunStatus, TaskStatus};
use wf_workflow::plan::{is_within, parent_path};

use crate::{generate::Workflow, reference::Reference, world::World};

fn seeds() -> std::ops::Range<u64> {
    let asked = std::env::var("WF_SIMULATION_SEEDS").unwrap_or("200".into());
    let (first, end) = asked.split_once("..").unwrap_or(("0", &asked));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Plays each seed's world, and then compares it with the reference.
fn for_each_seed(is_tolerant: bool, mut play: impl FnMut(&mut World, usize)) -> usize {
    for seed in seeds() {
        let mut world = World::new(Workflow::generate(seed, is_tolerant), seed);
        let played = catch_unwind(AssertUnwindSafe(|| {
            play(&mut world, seed as usize);
            world.run_to_end();
            assert_agrees(&world);
        }));
        assert!(
            played.is_ok(),
            "seed {seed}\n{}\n{:?}",
            world.workflow.to_files().join("\n"),
            world.statuses()
        );
    }
    seeds().count()
}

fn assert_agrees(world: &World) {
    let statuses = world.statuses();
    let expected = Reference::of(&world.workflow, world.is_mended, &statuses);
    for (path, status) in &expected.statuses {
        assert_eq!(statuses.get(path), Some(status), "{path}");
    }
    assert_eq!(
        world.state.status,
        if expected.outputs.is_some() { RunStatus::Completed } else { RunStatus::Failed }
    );
    assert!(world.outputs() == expected.outputs, "the outputs differ");
    let ended = |status| statuses.values().filter(|other| **other == status).count();
    let progress = &world.state.progress;
    assert_eq!(
        (progress.completed, progress.failed, progress.remaining),
        (ended(TaskStatus::Completed), ended(TaskStatus::Failed), 0)
    );
    for (map, tally) in world.records.iter().filter_map(|(path, record)| Some((path, record.tally.as_ref()?)))
    {
        let items = statuses.iter().filter(|(path, _)| path.ends_with(']') && parent_path(path) == Some(map));
        let ended = |status| items.clone().filter(|(_, other)| **other == status).count();
        assert_eq!(
            (tally.completed, tally.failed),
            (ended(TaskStatus::Completed), ended(TaskStatus::Failed)),
            "{map}"
        );
    }

    // Nothing else has run, but inside what was stopped, or before a resume.
    for path in
        world.paid_for.keys().filter(|path| !world.is_mended && !expected.statuses.contains_key(*path))
    {
        let stopped = expected
            .statuses
            .iter()
            .filter(|(_, status)| matches!(status, TaskStatus::Cancelled | TaskStatus::Aborted));
        assert!(stopped.into_iter().any(|(outer, _)| is_within(path, outer)), "{path} has run");
    }
}

/// Lets the run end, cancels it, or leaves it under way.
fn run_a_while(world: &mut World, seed: usize) {
    if seed % 3 == 1 {
        world.cancel_after(seed % 80);
    }
    if seed % 3 == 2 { world.run_for(seed % 80) } else { world.run_to_end() }
}

#[test]
fn every_run_ends_as_the_reference_says() {
    let (mut completed, mut restarts) = (0, 0);
    let seeds = for_each_seed(true, |world, _| {
        world.run_to_end();
        completed += usize::from(world.state.status == RunStatus::Completed);
        restarts += world.restarts;
    });
    assert!(
        completed >= seeds / 10 && restarts >= seeds / 2,
        "the sample is too tame: {completed} {restarts}"
    );
}

#[test]
fn a_mended_run_ends_as_if_nothing_had_gone_wrong() {
    for_each_seed(false, |world, seed| {
        run_a_while(world, seed);
        world.resume(Resume::default());
    });
}

#[test]
fn so_does_one_whose_handled_failures_are_retried() {
    for_each_seed(true, |world, seed| {
        run_a_while(world, seed);
        world.resume(Resume { all_failed: true, ..Resume::default() });
    });
}

#[test]
fn an_edited_run_ends_as_a_new_one_would() {
    for is_tolerant in [false, true] {
        for_each_seed(is_tolerant, |world, seed| {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            for round in 0..2 {
                run_a_while(world, seed + round);
                world.workflow.edit(&mut random);
                world.resume(Resume { changed: true, all_failed: is_tolerant, ..Resume::default() });
            }
        });
    }
}

#[test]
fn a_resume_from_any_task_redoes_it_and_ends_with_the_same_values() {
    for_each_seed(true, |world, seed| {
        world.resume(Resume::default());
        world.run_to_end();
        let (steps, paths): (Vec<String>, Vec<String>) = (
            std::mem::take(&mut world.paid_for).into_keys().collect(),
            world.statuses().into_keys().collect(),
        );
        let from = &paths[seed % paths.len()];
        world.resume(Resume { from_task: Some(from.clone()), ..Resume::default() });
        world.run_to_end();
        let is_redone =
            world.paid_for.contains_key(from) || world.statuses().get(from) != Some(&TaskStatus::Completed);
        assert!(is_redone || !steps.contains(from), "{from} was not redone");
    });
}

//! Runs generated workflows through the core, with results that fail, repeat and come late, workers that
//! are lost, and restarts from the store at any step. Each must end, and agree with a plain evaluator.
//!
//! `WF_SIMULATION_SEEDS=100000` runs more seeds.

mod generate;
mod reference;
mod world;

use wf_proto::{RunStatus, TaskStatus};

use crate::{generate::Workflow, reference::Reference, world::World};

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("WF_SIMULATION_SEEDS").map_or(400, |count| count.parse().unwrap())
}

#[track_caller]
fn assert_agrees(world: &World, workflow: &Workflow, context: &str) {
    let expected = Reference::of(workflow, world.is_mended);
    assert_eq!(
        world.state.status,
        if expected.outputs.is_some() { RunStatus::Completed } else { RunStatus::Failed },
        "{context}"
    );
    assert_eq!(world.outputs(), expected.outputs, "{context}");
    assert_eq!(world.statuses(), expected.statuses, "{context}");
}

#[test]
fn every_run_ends_as_the_reference_says() {
    let (mut completed, mut restarts) = (0, 0);
    for seed in seeds() {
        let workflow = Workflow::generate(seed, true);
        let mut world = World::new(&workflow, seed);
        world.run_to_end();
        let context = format!("seed {seed}\n{}", workflow.to_source());
        assert_agrees(&world, &workflow, &context);
        let ended = |status| world.statuses().values().filter(|other| **other == status).count();
        let progress = &world.state.progress;
        assert_eq!(
            (progress.completed, progress.failed, progress.remaining),
            (ended(TaskStatus::Completed), ended(TaskStatus::Failed), 0),
            "{context}"
        );
        completed += usize::from(world.state.status == RunStatus::Completed);
        restarts += world.restarts;
    }
    assert!(
        completed > seeds().count() / 10 && restarts > seeds().count() / 2,
        "the sample is too tame: {completed} {restarts}"
    );
}

/// Without tolerance for failures, a mended run must end as if nothing had ever gone wrong.
#[test]
fn a_resume_after_a_failure_or_cancel_repeats_nothing_that_completed() {
    for seed in seeds() {
        let workflow = Workflow::generate(seed, false);
        let mut world = World::new(&workflow, seed);
        if seed % 2 == 0 {
            world.cancel_after(seed as usize % 40);
        }
        world.run_to_end();
        world.resume(None);
        world.run_to_end();
        assert_agrees(&world, &workflow, &format!("seed {seed}\n{}", workflow.to_source()));
    }
}

#[test]
fn a_resume_from_any_task_ends_with_the_same_values() {
    for seed in seeds() {
        let workflow = Workflow::generate(seed, false);
        let mut world = World::new(&workflow, seed);
        world.resume(None);
        world.run_to_end();
        let paths: Vec<String> = world.statuses().into_keys().collect();
        let from = &paths[seed as usize % paths.len()];
        world.resume(Some(from));
        world.run_to_end();
        assert_agrees(&world, &workflow, &format!("seed {seed}, from {from}\n{}", workflow.to_source()));
    }
}

//! What each phase of each node reads.

use std::collections::BTreeSet;

use super::{Resolved, names::Found};
use crate::{
    Plan,
    lower::{Mention, Stage},
    plan::{Input, Local, Name, PhaseReads, Reads},
};

pub fn record(plan: &mut Plan, resolved: &Resolved<'_>) {
    let mut captured_env = BTreeSet::new();
    for (node, resolved) in resolved.iter().enumerate() {
        mark_gating(&mut plan.nodes[node].inputs, resolved);
        let mut reads = PhaseReads::default();
        for (mention, found) in resolved {
            let is_control = match mention.stage {
                Stage::Input(_) | Stage::Retry | Stage::Output(_) | Stage::Merge | Stage::Notice => false,
                Stage::Body => plan.nodes[node].step().is_none(),
                _ => true,
            };
            match found {
                Found::Env(name) if is_control => drop(captured_env.insert(name.clone())),
                Found::Local(name, Local::Input(owner)) => {
                    plan.nodes[*owner]
                        .inputs
                        .iter_mut()
                        .filter(|input| input.name == *name)
                        .for_each(|input| input.shared = true);
                }
                Found::Inputs(read) | Found::Current(read)
                    if read.len() == 1 || mention.stage == Stage::Body =>
                {
                    plan.nodes[node].inputs[read.clone()]
                        .iter_mut()
                        .filter(|input| input.kind().is_some())
                        .for_each(|input| input.is_read = true);
                }
                _ => {}
            }
            let phase = match mention.stage {
                Stage::Listed => continue,
                Stage::Conditions => &mut reads.conditions,
                Stage::Gate => &mut reads.gate,
                Stage::Input(_) | Stage::Body | Stage::Retry | Stage::Output(_) | Stage::Merge => {
                    &mut reads.start
                }
                Stage::Notice => &mut reads.notice,
                Stage::Turn | Stage::Close => &mut reads.later,
            };
            add(phase, found, is_control);
            if matches!(mention.stage, Stage::Input(index) if plan.nodes[node].inputs[index].gates) {
                add(&mut reads.gate, found, is_control);
            }
        }
        plan.nodes[node].reads = reads;
        if let Some(merge) = plan.nodes[node].worktree.as_mut().and_then(|worktree| worktree.merge.as_mut()) {
            merge.parameters = &parameters_in(resolved, true) - &parameters_in(resolved, false);
        }
    }
    plan.captured_env = captured_env.into_iter().collect();
}

/// Those that are read in `merge`, or those that are read elsewhere.
fn parameters_in(resolved: &[(&Mention, Found)], is_merge: bool) -> BTreeSet<Name> {
    let there = resolved.iter().filter(|(mention, _)| (mention.stage == Stage::Merge) == is_merge);
    there
        .flat_map(|(_, found)| if let Found::Parameters(names) = found { names.clone() } else { Vec::new() })
        .collect()
}

/// Inputs read only earlier ones, so one pass backwards finds all that the gate needs.
fn mark_gating(inputs: &mut [Input], resolved: &[(&Mention, Found)]) {
    if !resolved.iter().any(|(mention, _)| mention.stage == Stage::Gate) {
        return;
    }
    for stage in std::iter::once(Stage::Gate).chain((0..inputs.len()).rev().map(Stage::Input)) {
        let gates = !matches!(stage, Stage::Input(index) if !inputs[index].gates);
        for (_, found) in resolved.iter().filter(|(mention, _)| gates && mention.stage == stage) {
            if let Found::Inputs(read) | Found::Current(read) = found {
                inputs[read.clone()].iter_mut().for_each(|input| input.gates = true);
            }
        }
    }
}

fn add(reads: &mut Reads, found: &Found, is_control: bool) {
    match found {
        Found::Inputs(_) => {}
        Found::Local(name, Local::Late) => drop(reads.locals.entry(name.clone()).or_insert(Local::Late)),
        Found::Local(name, local) => drop(reads.locals.insert(name.clone(), *local)),
        Found::Parameters(names) => reads.parameters.extend(names.iter().cloned()),
        Found::Task { task, read } => {
            let all = reads.tasks.entry(*task).or_default();
            all.state |= read.state;
            all.times |= read.times;
            all.all_outputs |= read.all_outputs;
            all.outputs.extend(read.outputs.iter().cloned());
        }
        Found::Env(_) if is_control => reads.captured_env = true,
        Found::Env(name) => drop(reads.env.insert(name.clone())),
        Found::Workflow => reads.workflow = true,
        Found::Current(_) => reads.current = true,
    }
}

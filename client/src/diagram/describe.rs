//! What a task does, in a few words.

use wf_proto::NodeId;
use wf_workflow::{
    Plan,
    plan::{Body, Step},
};

pub fn describe(plan: &Plan, task: NodeId) -> String {
    let (node, work) = (&plan.nodes[task], describe_work(plan, task));
    match (node.merge(), &node.worktree) {
        (Some(merge), _) => match merge.into.as_ref().and_then(|into| into.fixed()) {
            Some(into) => format!("{work}, merged into {into}"),
            None => format!("{work}, merged"),
        },
        (_, Some(_)) => format!("{work}, in a worktree"),
        _ => work,
    }
}

fn describe_work(plan: &Plan, task: NodeId) -> String {
    let node = &plan.nodes[task];
    let ids =
        |tasks: &[NodeId]| tasks.iter().map(|&task| &*plan.nodes[task].id).collect::<Vec<_>>().join(", ");
    let body = node.inner_task(None).map(|body| describe(plan, body)).unwrap_or_default();
    match &node.body {
        Body::Map(map) if map.accumulator.is_some() => format!("map, one at a time, each: {body}"),
        Body::Map(map) => format!(
            "map{}, each: {body}",
            map.concurrency.map(|most| format!(", {most} at once")).unwrap_or_default()
        ),
        Body::Machine(machine) if machine.is_loop => {
            format!("loop, up to {} times: {body}", machine.max_steps)
        }
        Body::Machine(machine) => match machine.states.len() {
            1 => "machine of 1 state".into(),
            states => format!("machine of {states} states"),
        },
        Body::Graph(graph) => format!("workflow {}", graph.name),
        Body::Join(join) => match join.enough {
            Some(enough) => format!("parallel, {enough} of {}", ids(&join.branches)),
            None => format!("parallel, all of {}", ids(&join.branches)),
        },
        Body::Step(Step::Function(function)) => format!("function {}:{}", function.module, function.name),
        Body::Step(Step::Prompt(prompt)) => {
            let what = match (prompt.agent(), &prompt.agency) {
                (Some(agent), Some(agency)) => format!("agent {} ({})", agent.name, agency.level.name()),
                (_, Some(agency)) => format!("agent ({})", agency.level.name()),
                _ => "prompt".to_owned(),
            };
            match plan.fixed_model(prompt) {
                Some(Ok(model)) => {
                    format!("{what} {} {model}", if prompt.agency.is_some() { "on" } else { "to" })
                }
                _ => what,
            }
        }
        _ => node.kind().to_owned(),
    }
}

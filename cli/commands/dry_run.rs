//! `wf run --dry-run`

use wf_client::{Result, Submission};
use wf_proto::{NodeId, Value};
use wf_workflow::{
    Plan,
    plan::{Body, ROOT, Step},
};

use super::forecast;
use crate::{
    args::Format,
    exit::Exit,
    terminal::{self, count, one_line},
};

pub fn show(Submission { plan, root, rows, .. }: &Submission, format: Format) -> Result<Exit> {
    let (graph, calls) = (plan.root(), plan.forecast(root, rows));
    let waves = plan.waves(graph);
    if format.json {
        let ids = |wave: &Vec<NodeId>| {
            wave.iter().map(|&task| Value::from(plan.nodes[task].id.clone())).collect::<Value>()
        };
        terminal::print_json(&Value::object([
            ("workflow", plan.name().into()),
            ("waves", waves.iter().map(ids).collect()),
            ("model_calls", calls.iter().map(forecast::to_json).collect()),
            ("largest_cost_usd", forecast::largest_cost(&calls).map(|cost| cost.as_f64()).into()),
        ]))?;
        return Ok(Exit::Done);
    }
    let mut rows = Vec::new();
    for (number, wave) in (1..).zip(&waves) {
        for (index, &task) in wave.iter().enumerate() {
            let node = &plan.nodes[task];
            let label = if index == 0 { format!("wave {number}") } else { String::new() };
            let when = node.when.as_ref().map(|when| format!(", when {}", when.source())).unwrap_or_default();
            let title = node.about.get("name").map(|name| format!("{name}: ")).unwrap_or_default();
            rows.push(vec![
                label,
                node.id.to_string(),
                one_line(&format!("{title}{}{when}", describe(plan, task)), 100),
            ]);
        }
    }
    for &task in &graph.tasks {
        let called = plan.nodes[task]
            .called
            .as_ref()
            .filter(|_| !(plan.nodes[task].is_tool() && plan.nodes[task].section.is_some()));
        let role = called.map(|called| called.role());
        rows.extend(role.map(|role| {
            vec![role.to_owned(), plan.nodes[task].id.to_string(), one_line(&describe(plan, task), 100)]
        }));
    }
    let about = plan.nodes[ROOT]
        .about
        .get("description")
        .map(|text| format!("\n{}", text.to_string().trim()))
        .unwrap_or_default();
    let (tasks, waves) = (count(graph.tasks.len(), "task"), count(waves.len(), "wave"));
    terminal::print(format_args!(
        "{}: {tasks} in {waves}; nothing was run{about}\n\n{}",
        plan.name(),
        terminal::table(&rows)
    ))?;
    if !calls.is_empty() {
        terminal::print(format_args!("\n{}", forecast::describe(plan, &calls)))?;
    }
    Ok(Exit::Done)
}

/// What a task does, in a few words.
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
        Body::Machine(machine) => format!("machine of {}", count(machine.states.len(), "state")),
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

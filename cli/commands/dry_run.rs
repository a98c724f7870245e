//! `wf run --dry-run`

use wf_client::{Result, Submission, describe};
use wf_proto::{NodeId, Value};
use wf_workflow::plan::ROOT;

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

//! `wf run --dry-run`

use wf_client::Result;
use wf_proto::{NodeId, Value};
use wf_workflow::{
    Plan,
    plan::{Body, ROOT, Step},
};

use crate::{
    args::Format,
    exit::Exit,
    terminal::{self, count, one_line},
};

pub fn show(plan: &Plan, format: Format) -> Result<Exit> {
    let graph = plan.graph_around(ROOT).1;
    let waves = plan.waves(graph);
    if format.json {
        let ids = |wave: &Vec<NodeId>| {
            wave.iter().map(|&task| Value::from(plan.nodes[task].id.clone())).collect::<Value>()
        };
        terminal::print_json(&Value::object([
            ("workflow", plan.name().into()),
            ("waves", waves.iter().map(ids).collect()),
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
    Ok(Exit::Done)
}

fn describe(plan: &Plan, task: NodeId) -> String {
    let node = &plan.nodes[task];
    match &node.body {
        Body::Map(map) => {
            let limit = map.concurrency.map(|most| format!(", {most} at once")).unwrap_or_default();
            format!("map{limit}, each: {}", describe(plan, map.task))
        }
        Body::Step(Step::Function(function)) => format!("function {}:{}", function.module, function.name),
        Body::Step(Step::Prompt(prompt)) => {
            let name = prompt.model.as_ref().map(|model| model.fixed().and_then(Value::as_str));
            let model = Some(name)
                .filter(|name| *name != Some(None))
                .and_then(|name| plan.models.resolve(name.flatten()).ok());
            model.map_or("prompt".to_owned(), |model| format!("prompt to {model}"))
        }
        _ => node.kind().to_owned(),
    }
}

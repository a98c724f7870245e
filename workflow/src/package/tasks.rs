//! A package as the tree of a workflow: one machine, with a state for each node.

use indexmap::IndexMap;
use serde_json::{Map, Value as Json, json};
use wf_proto::limits;

use super::{
    Package,
    graph::Graph,
    manifest::Entry,
    nodes::{ASK, REQUEST, Writer, note_needed, set_by},
    steps::{Page, Step},
    variables::{self, TRUTH, Variables},
};
use crate::{
    plan::{Agent, PLACEHOLDER, Section, SectionRole},
    tree::Tree,
};

const MACHINE: &str = "steps";
/// Each step is paid for, so a graph that is to loop for longer must say so.
const USUAL_VISITS: usize = 10;
const STATE: [&str; 5] = ["stepsCompleted", "variables", "decisionLog", "artifacts", "summaries"];

impl Writer<'_, '_> {
    /// The state that a run starts in, and the parameters that set its variables.
    fn start(&self) -> (Json, Vec<Json>) {
        let stated = |key: &str| self.document.fields.get(key).map(Tree::to_value).unwrap_or_default();
        let mut values = stated("variables").as_object().cloned().unwrap_or_default();
        let about =
            ["project_name", "user_name"].into_iter().filter(|key| self.document.fields.text(key).is_some());
        about.for_each(|key| _ = values.entry(key.into()).or_insert(stated(key)));
        let mut variables = self.variables.clone();
        values
            .iter()
            .for_each(|(name, value)| variables::note(&mut variables, name, variables::type_of(value)));
        let mut parameters: Vec<Json> = variables.iter().map(|(name, kind)| {
            let default = values.get(name.as_str()).filter(|value| !value.is_null());
            let kind = default.map_or(*kind, variables::type_of).filter(|kind| *kind != TRUTH);
            json!({"name": name, "type": kind, "required": false, "default": default, "description": "A variable's first value."})
        }).collect();
        if !variables.contains_key(REQUEST) {
            parameters.push(json!({"name": REQUEST, "type": "string", "required": false, "description": "What this run is for."}));
        }
        let given: Vec<String> =
            variables.keys().map(|name| format!("{0}: parameters[{0}]", json!(name))).collect();
        let list = |key: &str| json!(stated(key).as_list().unwrap_or_default());
        let fixed = json!({"stepsCompleted": list("stepsCompleted"), "decisionLog": list("decisionLog"), "artifacts": list("artifacts"), "summaries": {}});
        let set = format!("$sift({{{}}}, function($value) {{ $value != null }}) ?? {{}}", given.join(", "));
        (json!({"expression": format!("$merge([{fixed}, {{'variables': {set}}}])")}), parameters)
    }
}

pub fn workflow(
    package: &mut Package<'_>,
    entry: &Entry,
    graph: &Graph<'_>,
    steps: &[Option<Step>],
    document: &Page,
    agents: &IndexMap<String, Agent>,
) -> Option<Tree> {
    let first = match document
        .fields
        .get("currentNodeId")
        .filter(|_| document.fields.text("currentNodeId").is_some())
    {
        Some(current) => graph.find(package, current).filter(|_| graph.entry.is_some())?,
        None => graph.entry?,
    };
    let steps: Vec<&Step> = steps.iter().map(Option::as_ref).collect::<Option<_>>()?;
    let reached = graph.reached_from(first);
    let nodes = || {
        graph
            .nodes
            .iter()
            .zip(&steps)
            .zip(&reached)
            .filter(|(_, is_reached)| **is_reached)
            .map(|(((id, node), step), _)| (*id, node, *step))
    };
    let mut variables = Variables::new();
    nodes().flat_map(|(.., step)| set_by(step)).for_each(|name| variables::note(&mut variables, name, None));
    for (name, value) in document.fields.get("variables").map(Tree::to_value).unwrap_or_default().fields() {
        variables::note(&mut variables, name, variables::type_of(value));
    }
    let known = variables.len();
    for (_, node, step) in nodes() {
        let before = variables.len();
        note_needed(&mut variables, node, step);
        for name in variables.keys().skip(before) {
            if let Some(near) =
                crate::closest(name, variables.keys().take(known.min(1000)).map(String::as_str))
            {
                package.warn(
                    node.tree.span,
                    format!("this node reads `{name}`, which no step says that it sets"),
                    &format!("did you mean `{near}`?"),
                );
            }
        }
        step.inputs
            .iter()
            .flat_map(|path| PLACEHOLDER.captures_iter(path))
            .for_each(|found| variables::note(&mut variables, &found[1], None));
    }
    if let Some(current) = document.fields.get("currentNodeId").filter(|_| Some(first) != graph.entry) {
        package.warn(
            current.span,
            "a run starts here, and not at the entry node",
            "make it empty to start there",
        );
    }
    let declared = nodes().flat_map(|(.., step)| set_by(step)).map(str::to_owned).collect();
    let outputs = nodes().flat_map(|(.., step)| step.outputs.iter().cloned()).collect();
    let (span, mut writer) =
        (graph.tree.span, Writer { package, agents, document, variables, declared, outputs });
    let states = nodes().fold(Tree::at(span, json!({})), |states, (id, node, step)| {
        states.with(id, writer.state(id, node, step))
    });

    let stated = graph.tree.get("metadata").and_then(|metadata| metadata.get("maxSteps"));
    let usual = (USUAL_VISITS * nodes().count()).min(limits::LOOP_ROUNDS.get());
    let most = stated.cloned().unwrap_or_else(|| Tree::at(span, json!(usual)));
    let bound = format!(
        "the graph has not ended after {} steps; `maxSteps` in its `metadata` allows others",
        most.to_value()
    );
    let plumbing = Section { role: SectionRole::Plumbing, phase: MACHINE.into(), ..Section::default() };
    let (start, parameters) = writer.start();
    let machine = json!({
        "id": MACHINE, "type": "machine", "initial": graph.nodes.get_index(first)?.0, "inputs": {"start": start},
        "accumulator": {"name": "progress", "initial": "{{ start }}", "update": "result.outcome.state"},
        "section": Section { bound: Some(bound), ..plumbing.clone() },
    });
    let ask = json!({
        "id": ASK, "description": "Asks the user a question, and waits for the answer.",
        "inputs": {"question": {"type": "string", "description": "What to ask."}, "answer": {"type": "user_prompt", "message": "{{ question }}"}},
        "outputs": {"answer": "$.answer"}, "section": Section { phase: ASK.into(), ..plumbing },
    });
    let of_state = STATE
        .map(|key| (key.to_owned(), json!(format!("tasks.{MACHINE}.outputs.accumulator.progress.{key}"))));
    let outputs: Map<_, _> =
        [("summary".to_owned(), json!(format!("tasks.{MACHINE}.outputs.result.summary")))]
            .into_iter()
            .chain(of_state)
            .collect();
    let folder = writer
        .package
        .name
        .canonicalize()
        .ok()
        .and_then(|real| Some(real.file_stem()?.to_string_lossy().into_owned()));
    let name = entry.name.clone().or(document.fields.text("workflowType").map(str::to_owned)).or(folder);
    let workflow = json!({"metadata": {"name": name, "description": entry.description}, "parameters": parameters, "outputs": outputs});
    let tasks =
        vec![Tree::at(span, machine).with("states", states).with("max_steps", most), Tree::at(span, ask)];
    Some(Tree::at(span, workflow).with("tasks", Tree::list(span, tasks)))
}

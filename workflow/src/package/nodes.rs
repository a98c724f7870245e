//! A node as a state of the machine: its prompt, and what its reply must hold.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::{Map, Value as Json, json};

use super::{
    Package,
    graph::{INTEGRITY, Node},
    steps::{Page, Step},
    variables::{self, TRUTH, Variables},
};
use crate::{
    diagnostic::Diagnostic,
    plan::{Agent, PLACEHOLDER, Route, Section, SectionRole},
    template::literal,
    tree::Tree,
};

pub const ASK: &str = "ask_user";

/// The parameter in which a person says what the run is for.
pub const REQUEST: &str = "request";

const RULES: &str = "You are doing one step of a workflow. The engine keeps the state that is shown below, and moves on to the next step: \
do not edit workflow.md, whatever the step says. Paths start at the project's root; `@project/` means that. The package's files that the step names are shown below. \
If the step needs something that only the user knows, call `ask_user`.";

pub fn set_by(step: &Step) -> impl Iterator<Item = &str> {
    let listed =
        step.page.fields.get("setsVariables").map_or(&[][..], Tree::items).iter().filter_map(Tree::as_str);
    listed.map(|name| name.trim().trim_start_matches("variables.")).filter(|name| !name.is_empty())
}

/// Notes those that the node's edges and outputs cannot do without.
pub fn note_needed(needed: &mut Variables, node: &Node<'_>, step: &Step) {
    node.exits
        .iter()
        .filter_map(|(exit, _)| exit.rule.as_ref())
        .for_each(|rule| variables::note_reads(needed, rule, Some(TRUTH)));
    step.outputs
        .iter()
        .flat_map(|path| PLACEHOLDER.captures_iter(path))
        .for_each(|found| variables::note(needed, &found[1], None));
}

pub struct Writer<'w, 'p> {
    pub package: &'w mut Package<'p>,
    pub agents: &'w IndexMap<String, Agent>,
    pub document: &'w Page,
    pub variables: Variables,
    /// Those that some step says it sets.
    pub declared: HashSet<String>,
    /// The outputs of all steps.
    pub outputs: HashSet<String>,
}

impl Writer<'_, '_> {
    /// The keys of a prompt that give it its agent, and that agent's name.
    fn agent(&mut self, node: &Node<'_>, step: &Step) -> (Json, Option<String>) {
        let named = [node.tree, &step.page.fields]
            .into_iter()
            .find_map(|tree| Some((tree.text("agentId")?, tree.get("agentId")?.span)));
        let default = self.package.lowering.library.choices.default_agent.clone();
        let own = named.and_then(|(id, _)| self.agents.get(id));
        let inherited = default
            .as_ref()
            .map_or(self.agents.values().next().filter(|_| named.is_none()), |name| self.agents.get(name));
        match (own.or(inherited), named) {
            (Some(agent), _) => (json!({"persona": agent}), Some(agent.name.clone())),
            (_, Some((id, span))) if !self.agents.is_empty() && default.is_none() => {
                let unknown = Diagnostic::error(format!("the package has no agent `{id}`"))
                    .suggest(id, self.agents.keys().map(String::as_str));
                (
                    json!({}),
                    self.package.report(INTEGRITY, Some(span), unknown.or_help("add it to agents.json")),
                )
            }
            _ => {
                let agent = self.package.lowering.acting_agent(named);
                (json!({"agent": agent}), agent)
            }
        }
    }

    /// What the reply must hold, as a schema and in words.
    fn demands(&self, node: &Node<'_>, step: &Step, route: &Route) -> (Json, Vec<String>) {
        let mut properties = Map::from_iter([("summary".into(), json!({"type": "string"}))]);
        let mut words =
            vec!["Reply with:\n- `summary`: what you did, for the steps after this one.".to_owned()];
        let set: Vec<&str> = set_by(step).collect();
        let mut needed = Variables::new();
        note_needed(&mut needed, node, step);
        needed.retain(|name, _| !self.declared.contains(name) && self.variables.contains_key(name));
        let typed = |name: &str| match self.variables.get(name).copied().flatten() {
            Some(TRUTH) => json!({"type": ["boolean", "string", "number", "array", "object", "null"]}),
            // JSONLogic would take a missing one for 0.
            Some("number") if set.contains(&name) => json!({"type": "number"}),
            Some(kind) => json!({"type": [kind, "null"]}),
            None => json!({"type": ["string", "number", "boolean", "array", "object", "null"]}),
        };
        let names: Map<_, _> = set
            .iter()
            .copied()
            .chain(needed.keys().map(String::as_str))
            .map(|name| (name.to_owned(), typed(name)))
            .collect();
        if !names.is_empty() {
            let listed: Vec<&str> = names.keys().map(String::as_str).collect();
            words.push(format!(
                "- `variables`: `{}`. Null leaves one as it is in the state.",
                listed.join("`, `")
            ));
            let required: indexmap::IndexSet<_> = set.iter().collect();
            properties.insert(
                "variables".into(),
                json!({"type": "object", "required": required, "properties": names}),
            );
        }
        if !step.outputs.is_empty() {
            words.push("- `outputs`: the whole content of each file that the step makes, under the path as it stands here. Null is for one that you have written already.".into());
            words.extend(step.outputs.iter().map(|path| format!("  - {path}")));
            let files: Map<_, _> =
                step.outputs.iter().map(|path| (path.clone(), json!({"type": ["string", "null"]}))).collect();
            properties.insert(
                "outputs".into(),
                json!({"type": "object", "required": step.outputs, "properties": files}),
            );
        }
        let is_required = |key: &&String| *key != "variables" || !set.is_empty();
        let mut required: Vec<String> = properties.keys().filter(is_required).cloned().collect();
        let choices = route.choices();
        if node.exits.len() > 1 {
            words.push(match choices.is_empty() {
                true => "The variables decide which step comes next:".into(),
                false => "- `next`: the id of the step that is to come next, and your `reason`:".into(),
            });
            words.extend(node.exits.iter().map(|(exit, edge)| {
                let rule =
                    exit.rule.as_ref().map(|rule| format!(", taken by itself if {rule}")).unwrap_or_default();
                let condition =
                    edge.text("conditionText").map(|text| format!(": {text}")).unwrap_or_default();
                format!(
                    "  - {} ({}{}{rule}){condition}",
                    route.name_of(exit),
                    exit.label,
                    if exit.is_default { ", the default" } else { "" }
                )
            }));
        }
        if !choices.is_empty() {
            let has_default = choices.iter().any(|exit| exit.is_default);
            let ids: indexmap::IndexSet<Option<String>> = choices
                .iter()
                .map(|exit| Some(route.name_of(exit)))
                .chain(has_default.then_some(None))
                .collect();
            properties.extend([
                ("reason".into(), json!({"type": ["string", "null"]})),
                ("next".into(), json!({"enum": ids})),
            ]);
            required.extend((!has_default).then(|| "next".into()));
        }
        (json!({"type": "object", "required": required, "properties": properties}), words)
    }

    pub fn state(&mut self, id: &str, node: &Node<'_>, step: &Step) -> Tree {
        let title = node.tree.text("title").or(step.page.fields.text("title")).unwrap_or(id);
        let (exits, mut node_reads) =
            (node.exits.iter().map(|(exit, _)| exit.clone()).collect(), Variables::new());
        note_needed(&mut node_reads, node, step);
        let tested = set_by(step)
            .chain(node_reads.keys().map(String::as_str))
            .filter(|name| self.variables.get(*name) == Some(&Some(TRUTH)));
        let kept = step.outputs.iter().filter(|path| step.inputs.contains(*path)).cloned().collect();
        let route = Route {
            node: id.to_owned(),
            outputs: step.outputs.iter().cloned().collect(),
            kept,
            flags: tested.map(str::to_owned).collect(),
            exits,
        };
        let (schema, demands) = self.demands(node, step, &route);
        let mut inputs = Map::from_iter([("state".into(), json!({"expression": "progress"}))]);
        let mut parts = vec![
            literal(RULES),
            literal(&format!("<workflow>\n{}\n</workflow>", self.document.text)),
            format!(
                "{{% if parameters.{REQUEST} %}}<{REQUEST}>\n{{{{ parameters.{REQUEST} }}}}\n</{REQUEST}>{{% endif %}}"
            ),
            "<state>\n{{ state | json }}\n</state>".to_owned(),
        ];
        parts.extend(
            step.assets
                .iter()
                .map(|(path, text)| literal(&format!("<file path=\"@pkg/{path}\">\n{text}\n</file>"))),
        );
        for (index, path) in step.inputs.iter().enumerate() {
            let filled = PLACEHOLDER
                .replace_all(&literal(path), "{{ state.variables['$1'] | default('<$1>') | raw }}")
                .into_owned();
            let is_made = self.outputs.contains(path) || path.contains('<');
            inputs.insert(format!("file_{index}"), json!({"file": format!("./{filled}"), "required": false, "is_confined": true, "is_made": is_made}));
            parts.push(format!("<file path=\"{filled}\">\n{{{{ file_{index} | default('(there is no such file)') }}}}\n</file>"));
        }
        let about = node.tree.text("description").map(|text| format!("{text}\n\n")).unwrap_or_default();
        parts.extend([
            literal(&format!("<step id=\"{id}\">\n{about}{}\n</step>", step.page.text)),
            literal(&demands.join("\n")),
        ]);

        let (mut prompt, agent) = self.agent(node, step);
        let own = [
            ("template", json!(parts.join("\n\n"))),
            ("output_schema", schema),
            ("tools", json!([ASK])),
            ("route", json!(route)),
        ];
        own.into_iter().for_each(|(key, value)| prompt[key] = value);
        let mut outputs = json!({"decision": "$.outcome.decision", "reason": "$.outcome.reason"});
        if !step.outputs.is_empty() {
            outputs["written"] = json!({"type": "files", "source": "$.outcome.files", "overwrite": true});
        }
        // The machine's value is that of its last step.
        outputs["summary"] = json!("$.summary");
        let label = |(exit, _): &(crate::plan::Exit, _)| match exit.is_default && node.exits.len() > 1 {
            true => Some(format!("{} (default)", exit.label)),
            false => Some(exit.label.clone()),
        };
        let section = Section {
            role: if node.exits.len() > 1 { SectionRole::Decision } else { SectionRole::Work },
            title: if title == id { id.to_owned() } else { format!("{title}\n{id}") },
            phase: id.to_owned(),
            agent,
            inputs: step.inputs.iter().cloned().collect(),
            outputs: step.outputs.iter().cloned().collect(),

            ways: node.exits.iter().map(label).collect(),
            ..Section::default()
        };
        let next: Vec<Json> = node
            .exits
            .iter()
            .map(|(exit, _)| json!({"when": format!("result.outcome.to == '{}'", exit.to), "to": exit.to}))
            .collect();
        let task = json!({"id": id, "name": title, "inputs": inputs, "prompt": prompt, "outputs": outputs, "section": section});
        Tree::at(node.tree.get("id").unwrap_or(node.tree).span, json!({"task": task, "next": next}))
    }
}

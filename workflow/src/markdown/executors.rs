//! What a step does, as the inputs, executor and outputs of a task.

use serde_json::{Map, Value as Json, json};

use super::{
    Document,
    control::Control,
    data::{Datum, Form, key_of},
    front_matter::FrontMatter,
    links::Link,
    order::PREVIOUS,
    prose,
    script::{Script, Step, Work},
    wiring::{Feed, Origin, Supply, Wiring},
};
use crate::{template::literal, tree::Tree};

/// The accumulator in which a loop carries its data.
pub const CARRIED: &str = "carried__";

pub struct Writer<'w, 't, 'd> {
    pub document: &'w mut Document<'d>,
    pub script: &'w Script<'t>,
    pub control: &'w Control<'t>,
    pub wiring: &'w Wiring<'t>,
    pub front: &'w FrontMatter,
}

fn described(datum: &Datum<'_>) -> String {
    let kind = datum.kind.map(|kind| format!(" ({kind})")).unwrap_or_default();
    format!("`{}`{kind}", datum.name)
}

impl<'t> Writer<'_, 't, '_> {
    pub fn id(&self, unit: usize) -> String {
        let own = &self.script.steps[unit].id;
        if self.control.of[unit].repeat.is_some() { format!("{own}.loop") } else { own.clone() }
    }

    /// The latest that has a value; or if several current ones have, all of those by their steps' names.
    pub fn supplied(&self, supplies: &[Supply]) -> String {
        let path =
            |supply: &Supply| format!("tasks['{}'].outputs['{}']", self.id(supply.unit), supply.output);
        let current: Vec<_> = supplies.iter().filter(|supply| supply.is_current).rev().collect();
        let older: String = supplies
            .iter()
            .filter(|supply| !supply.is_current)
            .map(|supply| format!(" ?? {}", path(supply)))
            .collect();
        match current[..] {
            [] => format!("null{older}"),
            [only] => path(only) + &older,
            _ => {
                let field = |supply: &&Supply| format!("{}: {}", json!(self.id(supply.unit)), path(supply));
                let fields: Vec<String> = current.iter().map(field).collect();
                format!(
                    "($all := $sift({{{}}}, function($one) {{ $one != null }}); $count($keys($all)) > 1 ? $all : ($exists($all) ? $lookup($all, $keys($all)[0]) : null){older})",
                    fields.join(", ")
                )
            }
        }
    }

    /// The value as it is outside any loop. For a file that a step makes, that only tells that it was made.
    pub fn source(&self, feed: &Feed<'_>) -> Json {
        match &feed.origin {
            Origin::Steps(supplies) if let [only] = &supplies[..] => {
                json!({"task": self.id(only.unit), "output": only.output, "required": false})
            }
            Origin::Steps(supplies) => json!({"expression": self.supplied(supplies), "required": false}),
            Origin::Parameter(name) => json!({"parameter": name, "required": false}),
            Origin::File => json!({"file": feed.datum.name}),
            Origin::Error => json!({"expression": self.masked("error.message")}),
            Origin::Nowhere => json!({"default": null, "value": null}),
        }
    }

    /// An error's text as it may be shown to a model: a command may have printed a sensitive parameter.
    fn masked(&self, text: &str) -> String {
        let hidden = self
            .front
            .parameters
            .iter()
            .filter(|(key, _)| self.front.is_sensitive(key))
            .filter_map(|(_, declared)| declared.text("name"));
        hidden.fold(text.to_owned(), |text, name| {
            format!("($text := {text}; $secret := $string(parameters[{}] ?? ''); $secret = '' ? $text : $join($split($text, $secret), '***'))", json!(name))
        })
    }

    /// What a judge is told of the `error` at that path.
    pub fn failure(&self, error: &str) -> String {
        let text =
            format!("{error}.message & '\\n' & ({error}.details['{}'] ?? '')", wf_proto::TaskError::LOG_TAIL);
        format!("{error} != null ? {} : 'none'", self.masked(&format!("({text})")))
    }

    pub fn is_on_disk(&self, feed: &Feed<'_>) -> bool {
        feed.origin == Origin::File
            || (self.wiring.written.contains(&feed.datum.key) && !matches!(feed.origin, Origin::Parameter(_)))
    }

    /// `wants_text` is false for a file that a command opens by itself.
    pub fn inputs(
        &self,
        feeds: &[Feed<'_>],
        is_in_loop: bool,
        wants_text: impl Fn(&Datum<'_>) -> bool,
    ) -> Map<String, Json> {
        let mut inputs = Map::new();
        for feed in feeds {
            let Datum { key, name, .. } = &feed.datum;
            let carried = if key == PREVIOUS { "result" } else { key };
            let source = if is_in_loop {
                json!({"expression": format!("{CARRIED}['{carried}']"), "required": false})
            } else {
                self.source(feed)
            };
            let mut file = match wants_text(&feed.datum) {
                true if feed.datum.is_image_or_pdf() => json!({"type": "artifact", "uri": name}),
                true => json!({"file": name}),
                false => json!({"file": name, "encoding": "base64"}),
            };
            if feed.origin == Origin::File {
                if file.get("file").is_some() && self.wiring.written.contains(key) {
                    file["is_made"] = true.into();
                }
                inputs.insert(key.clone(), file);
            } else if self.is_on_disk(feed) {
                // A file that an earlier run has left is not this one's.
                file["required"] = false.into();
                if file.get("file").is_some() {
                    file["is_made"] = true.into();
                }
                let value = json!({"expression": format!("{key}__made != null ? {key}__read : null"), "required": false});
                inputs.extend([
                    (format!("{key}__made"), source),
                    (format!("{key}__read"), file),
                    (key.clone(), value),
                ]);
            } else {
                inputs.insert(key.clone(), source);
            }
        }
        inputs
    }

    /// The template that tells a model of the step and its data.
    pub fn briefing(&self, step: &Step<'_>, feeds: &[Feed<'_>]) -> String {
        let is_known = |key: &str| feeds.iter().any(|feed| feed.datum.key == key);
        let context: String =
            step.shared.context.iter().map(|text| prose::template(text, false, &is_known)).collect();
        let pieces = step.prose.iter().map(|&(text, is_line)| {
            if is_line { prose::template(text, false, &is_known) } else { literal(text) }
        });
        let own = [context, format!("# {}", prose::template(&step.name, false, &is_known)), pieces.collect()];
        let given = feeds.iter().map(|Feed { datum: Datum { name, key, .. }, .. }| {
            format!(
                "<{name}>\n{{{{ inputs['{key}'] | default('(missing: no step has given it)') }}}}\n</{name}>"
            )
        });
        let parts: Vec<String> = own
            .into_iter()
            .chain(given)
            .map(|part| part.trim().to_owned())
            .filter(|part| !part.is_empty())
            .collect();
        parts.join("\n\n")
    }

    /// With the step's agent, and the document's model unless that agent has its own.
    pub fn prompt(&self, step: &Step<'_>, agent: Option<&str>, template: &str, schema: Option<Json>) -> Tree {
        let prompt = Tree::at(
            self.document.span(step.place),
            json!({"template": template, "agent": agent, "output_schema": schema}),
        );
        self.front.get("model").into_iter().fold(prompt, |prompt, model| prompt.with("model", model.clone()))
    }

    fn output(&self, datum: &Datum<'_>, source: Option<String>) -> (String, Json) {
        let output = match (datum.is_written(), source) {
            (true, None) => json!({"type": "file", "path": datum.name}),
            (true, source) => {
                json!({"type": "file", "path": datum.name, "source": source, "overwrite": true})
            }
            (_, source) => {
                json!({"source": source, "type": self.wiring.form(datum).scalar(), "optional": datum.is_optional})
            }
        };
        (datum.key.clone(), output)
    }

    fn asking(&self, step: &Step<'t>, feeds: &[Feed<'_>], agent: Option<&str>) -> (Tree, Map<String, Json>) {
        let mut template = self.briefing(step, feeds);
        let (schema, outputs) = match &step.outputs[..] {
            [] => (None, Map::from_iter([("result".into(), json!("$"))])),
            [only] if self.wiring.form(only) == Form::Text && !only.is_optional => {
                template += &format!("\n\nReply with {} itself, and nothing around it.", described(only));
                (None, Map::from_iter([self.output(only, Some("$".into()))]))
            }
            all => {
                template +=
                    &format!("\n\nGive {}.", all.iter().map(described).collect::<Vec<_>>().join(", "));
                let properties: Map<_, _> = all
                    .iter()
                    .map(|datum| (datum.name.clone(), self.wiring.form(datum).schema(datum.kind)))
                    .collect();
                let required: Vec<_> =
                    all.iter().filter(|datum| !datum.is_optional).map(|datum| &datum.name).collect();
                let outputs =
                    all.iter().map(|datum| self.output(datum, Some(format!("$['{}']", datum.name))));
                (
                    Some(json!({"type": "object", "required": required, "properties": properties})),
                    outputs.collect(),
                )
            }
        };
        (self.prompt(step, agent, &template, schema), outputs)
    }

    fn command(
        &self,
        step: &Step<'t>,
        feeds: &[Feed<'_>],
        (fence, script): (&str, &str),
    ) -> (Tree, Map<String, Json>) {
        let fed = |key: &str| feeds.iter().find(|feed| feed.datum.key == key);
        // Upper case is the environment's, and a name such as `PATH` would decide what runs.
        let variables = prose::variables(script)
            .into_iter()
            .filter(|name| name.contains(char::is_lowercase) && fed(&key_of(name)).is_some());
        let mut command: String = variables
            .map(|name| format!("{name}={{{{ inputs['{}'] | default('') }}}}; ", key_of(name)))
            .collect();
        for Feed { datum: Datum { key, name, .. }, .. } in
            feeds.iter().filter(|feed| self.is_on_disk(feed) && script.contains(&feed.datum.name))
        {
            let refusal = format!(
                "echo '{name} is left from an earlier run: no step has made it in this one' >&2; exit 1"
            );
            command += &format!(
                "{{% if inputs['{key}'] is none %}}if [ -e '{name}' ]; then {refusal}; fi; {{% endif %}}"
            );
        }
        let flowing: Vec<&Feed<'_>> = match step.has_flow {
            true => feeds.iter().filter(|feed| feed.datum.place.as_ptr() != fence.as_ptr()).collect(),
            false => feeds.iter().filter(|feed| !matches!(feed.origin, Origin::Parameter(_))).collect(),
        };
        let stdin = match flowing[..] {
            [] => None,
            [only] if self.is_on_disk(only) => {
                command += &format!(
                    "{{% if inputs['{}'] is not none %}}exec <'{}'; {{% endif %}}",
                    only.datum.key, only.datum.name
                );
                None
            }
            [only] => Some(json!(format!("{{{{ inputs['{}'] | default('') }}}}", only.datum.key))),
            _ => {
                let values = flowing.iter().filter(|feed| !self.is_on_disk(feed));
                Some(
                    values
                        .map(|feed| {
                            (
                                feed.datum.name.clone(),
                                json!(format!("{{{{ inputs['{}'] }}}}", feed.datum.key)),
                            )
                        })
                        .collect(),
                )
            }
        };
        command += &prose::template(script, true, &|key| fed(key).is_some());
        let (files, printed): (Vec<_>, Vec<_>) = step.outputs.iter().partition(|datum| datum.is_written());
        let is_json = printed.len() > 1 || printed.iter().any(|datum| self.wiring.form(datum) != Form::Text);
        let source = |datum: &Datum<'_>| match printed.len() {
            1 => if is_json { "$" } else { "$.stdout" }.to_owned(),
            _ => format!("$['{}']", datum.name),
        };
        let outputs = printed.iter().map(|datum| self.output(datum, Some(source(datum))));
        let mut outputs: Map<_, _> =
            outputs.chain(files.iter().map(|datum| self.output(datum, None))).collect();
        outputs.extend(outputs.is_empty().then(|| ("result".into(), json!("$.stdout"))));
        let command = if script.trim().is_empty() { "" } else { &command };
        let shell =
            json!({"command": command, "stdin": stdin, "parser": if is_json { "json" } else { "text" }});
        (Tree::at(self.document.span(fence), shell), outputs)
    }

    fn nested(&mut self, step: &Step<'t>, link: &Link<'_>) -> Map<String, Json> {
        let named = |datum: &Datum<'_>| link.outputs.iter().find(|name| key_of(name) == datum.key);
        let mut outputs = Map::new();
        for datum in &step.outputs {
            let source = match (
                named(datum).or(link.outputs.last().filter(|_| step.outputs.len() == 1)),
                link.file.is_some(),
            ) {
                (Some(name), _) => format!("$[{}]", json!(name)),
                (None, true) if step.outputs.len() > 1 => {
                    let unknown = crate::diagnostic::Diagnostic::error(format!(
                        "`{}` gives no `{}`",
                        link.name, datum.name
                    ));
                    self.document.report(
                        datum.place,
                        unknown.suggest(&datum.name, link.outputs.iter().map(String::as_str)),
                    );
                    "$".to_owned()
                }
                _ => "$".to_owned(),
            };
            outputs.insert(datum.key.clone(), json!({"source": source, "optional": true}));
        }
        outputs.extend(outputs.is_empty().then(|| ("result".into(), json!("$"))));
        outputs
    }

    /// The task of a step, but for its place among the others.
    pub fn work(&mut self, index: usize, agent: Option<&str>) -> Tree {
        let (step, feeds) = (&self.script.steps[index], &self.wiring.feeds[index]);
        let (span, is_in_loop) =
            (self.document.span(step.place), self.control.of[self.control.units[index]].repeat.is_some());
        let is_quoted = |datum: &Datum<'_>| match &step.work {
            Work::Shell(_, script) => {
                prose::variables(script).iter().any(|name| key_of(name) == datum.key)
                    || prose::template(script, true, &|key| key == datum.key) != *script
            }
            work => !matches!(work, Work::Gate(_)),
        };
        let mut inputs = self.inputs(feeds, is_in_loop, is_quoted);
        let (executor, outputs) = match &step.work {
            Work::Prompt => Some(self.asking(step, feeds, agent))
                .map(|(prompt, outputs)| (("prompt", prompt), outputs))
                .unzip(),
            Work::Shell(fence, script) => Some(self.command(step, feeds, (fence, script)))
                .map(|(shell, outputs)| (("shell", shell), outputs))
                .unzip(),
            Work::Workflow(link) => {
                let passed = link.passing(&step.inputs);
                let mut passed: Vec<_> =
                    passed.into_iter().map(|(name, input)| (name, &feeds[input])).collect();
                // An input of that name hides the other tasks from those after it.
                passed.sort_by_key(|(name, _)| name == "tasks");
                let source = |feed: &Feed<'_>| {
                    inputs.get(&format!("{}__read", feed.datum.key)).or(inputs.get(&feed.datum.key)).cloned()
                };
                let given = link
                    .given
                    .iter()
                    .map(|(name, value)| (name.clone(), json!({"value": value.to_value().to_serde()})));
                inputs =
                    given.chain(passed.into_iter().map(|(name, feed)| (name, source(feed).into()))).collect();
                let file = link.file.as_ref().map(|file| {
                    Tree::at(self.document.span(link.name), json!(literal(&file.to_string_lossy())))
                });
                (file.map(|file| ("workflow", file)), Some(self.nested(step, link)))
            }
            Work::Gate(question) => {
                let shown = feeds.iter().filter(|feed| !self.is_on_disk(feed));
                let shown: Map<_, _> = shown
                    .map(|feed| {
                        (feed.datum.name.clone(), json!(format!("{{{{ inputs['{}'] }}}}", feed.datum.key)))
                    })
                    .collect();
                let context = (!shown.is_empty()).then_some(shown);
                inputs.insert(
                    "approval__".into(),
                    json!({"type": "user_approval", "message": literal(question), "context": context}),
                );
                (None, Some(Map::from_iter([("approver".into(), json!("$.approval__.approver"))])))
            }
            Work::Nothing => {
                inputs.clear();
                (None, None)
            }
        };
        let task = Tree::at(span, json!({"inputs": inputs, "outputs": outputs}));
        executor.into_iter().fold(task, |task, (key, executor)| task.with(key, executor))
    }
}

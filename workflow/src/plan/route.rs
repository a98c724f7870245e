//! What a reply makes of a graph package's state: its variables, its files, and the edge that is taken.

use std::{path::Path, sync::LazyLock};

use datalogic_rs::{Engine, EvaluationConfig};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use wf_proto::{ErrorCode, Object, TaskError, Value, model::ToolCall};

use crate::package::{is_open_to_packages, project_path};

/// As in `stories/<storyKey>.md`.
pub static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<([\w.-]+)>").expect("the pattern is a constant"));

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Route {
    pub node: String,
    /// From the project's root, with placeholders.
    pub outputs: Vec<String>,
    /// Those that are inputs too, and so may be left as they are.
    pub kept: Vec<String>,
    /// The variables that are only tested for truth.
    pub flags: Vec<String>,
    pub exits: Vec<Exit>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Exit {
    pub to: String,
    pub label: String,
    pub is_default: bool,
    /// JSONLogic
    pub rule: Option<Value>,
}

/// By JSONLogic's own rules, under which values of different types are just unequal.
pub fn rule_holds(rule: &Value, variables: &Value) -> Result<bool, String> {
    let config = EvaluationConfig::default().with_loose_equality_errors(false);
    let mut data = serde_json::json!({});
    for (name, value) in variables.fields() {
        let place = name.split('.').try_fold(&mut data, |outer, key| {
            (outer.is_object() || outer.is_null()).then(|| &mut outer[key])
        });
        place.into_iter().for_each(|place| *place = value.to_serde());
    }
    if data.get("variables").is_none() {
        data["variables"] = data.clone();
    }
    let truth = Value::object([("!!", vec![rule.clone()].into())]);
    let engine = Engine::builder().with_config(config).build();
    let verdict = engine.eval_str(truth.to_json().as_str(), data.to_string().as_str());
    verdict.map(|verdict| verdict == "true").map_err(|error| error.to_string())
}

fn unfit<T>(cause: String) -> Result<T, TaskError> {
    Err(ErrorCode::Validation.because(cause))
}

/// A variable names a file or folder, and cannot lead anywhere else.
fn fill(path: &str, variables: &Value, folder: &Path) -> Result<String, TaskError> {
    let value_of = |found: &Captures<'_>| variables.at(&found[1]).to_string();
    for found in PLACEHOLDER.captures_iter(path) {
        let text = value_of(&found);
        if variables.at(&found[1]).is_null() || text.is_empty() {
            return unfit(format!("`{path}` needs the variable `{}`, which is not set", &found[1]));
        } else if text.contains(['/', '\\', '\0']) || text.starts_with('.') {
            return unfit(format!("`{}` is part of a file's name, and so cannot be `{text}`", &found[1]));
        }
    }
    let filled = PLACEHOLDER.replace_all(path, value_of).into_owned();
    if is_open_to_packages(folder, Path::new(&filled)) {
        Ok(filled)
    } else {
        unfit(format!("a step cannot write `{filled}`"))
    }
}

fn extended(list: &Value, more: impl IntoIterator<Item = Value>, is_set: bool) -> Value {
    let mut items = list.items().to_vec();
    for item in more {
        if !(is_set && items.contains(&item)) {
            items.push(item);
        }
    }
    items.into()
}

impl Route {
    /// The field that [`Route::follow`] adds to a reply.
    pub const OUTCOME: &str = "outcome";

    /// What the model calls an edge.
    pub fn name_of(&self, exit: &Exit) -> String {
        let is_shared = self.exits.iter().filter(|other| other.to == exit.to).count() > 1;
        if is_shared { format!("{}: {}", exit.to, exit.label) } else { exit.to.clone() }
    }

    /// The edges that are the model's to choose among. None if there is no choice.
    pub fn choices(&self) -> Vec<&Exit> {
        let is_open =
            self.exits.len() > 1 && self.exits.iter().any(|exit| exit.rule.is_none() && !exit.is_default);
        self.exits.iter().filter(|exit| is_open && (exit.rule.is_none() || exit.is_default)).collect()
    }

    /// The first edge whose rule holds, else the model's choice, else the default. With the reason.
    fn exit(&self, reply: &Value, variables: &Value) -> Result<Option<(&Exit, String)>, TaskError> {
        let (usual, default): (Vec<_>, Vec<_>) = self.exits.iter().partition(|exit| !exit.is_default);
        for &exit in usual.iter().chain(&default) {
            let Some(rule) = &exit.rule else { continue };
            match rule_holds(rule, variables) {
                Ok(true) => return Ok(Some((exit, format!("{rule} holds")))),
                Ok(false) => {}
                Err(cause) => return unfit(format!("with the variables {variables}, {rule} fails: {cause}")),
            }
        }
        let chosen =
            self.choices().into_iter().find(|exit| reply.at("next").as_str() == Some(&self.name_of(exit)));
        match (chosen, default.first(), &self.exits[..]) {
            (Some(exit), ..) => {
                Ok(Some((exit, reply.at("reason").as_str().unwrap_or("it was chosen").to_owned())))
            }
            (_, Some(exit), _) => Ok(Some((exit, "it is the default".to_owned()))),
            (.., []) => Ok(None),
            (.., [only @ Exit { rule: None, .. }]) => Ok(Some((only, String::new()))),
            _ => {
                let rules = self.exits.iter().filter_map(|exit| Some(exit.rule.as_ref()?.to_json()));
                // Asked again, a model would bend its findings to fit.
                Err(ErrorCode::InvalidInput.because(format!("`{}` has no default edge, none was chosen, and with the variables {variables} none of these holds: {}",
                    self.node,
                    rules.collect::<Vec<_>>().join(", ")
                )))
            }
        }
    }

    /// Adds to the reply an outcome: the `state` after it, the `files` to write, where it goes `to`, and that `decision` with its `reason`.
    pub fn follow(
        &self,
        reply: &Value,
        before: &Value,
        folder: &Path,
        calls: &[ToolCall],
    ) -> Result<Value, TaskError> {
        let mut variables = before.at("variables").as_object().cloned().unwrap_or_default();
        let set = reply.at("variables").fields().filter(|(_, value)| !value.is_null());
        variables.extend(set.map(|(name, value)| (name.clone(), value.clone())));
        // To JSONLogic, the text "false" is true.
        for flag in &self.flags {
            let word = variables
                .get(flag.as_str())
                .and_then(Value::as_str)
                .and_then(|text| text.to_lowercase().parse::<bool>().ok());
            variables.extend(word.map(|word| (flag.as_str().into(), word.into())));
        }
        let variables = Value::from(variables);
        let edits = calls.iter().filter(|call| ["write", "edit"].contains(&&*call.name));
        let written: Vec<_> = edits
            .filter_map(|call| project_path(call.parsed_arguments().ok()?.at("path").as_str()?))
            .collect();

        let (mut files, mut paths) = (Object::new(), Vec::new());
        for declared in &self.outputs {
            let path = fill(declared, &variables, folder)?;
            match reply.at("outputs").get(declared).filter(|content| !content.is_null()) {
                Some(content) => drop(files.insert(path.as_str().into(), content.clone())),
                None if folder.join(&path).is_file()
                    && (self.kept.contains(declared) || written.contains(&path.as_str().into())) => {}
                None => {
                    return unfit(format!("you have not written `{path}`; give its content under `outputs`"));
                }
            }
            paths.push(Value::from(path));
        }

        let exit = self.exit(reply, &variables)?;
        let decision = exit.as_ref().filter(|_| self.exits.len() > 1);
        let logged = decision.map(|(exit, reason)| {
            let fields = [("from", &self.node), ("to", &exit.to), ("label", &exit.label), ("reason", reason)];
            Value::object(fields.map(|(name, text)| (name, text.as_str().into())))
        });
        let mut summaries = before.at("summaries").as_object().cloned().unwrap_or_default();
        summaries.insert(self.node.as_str().into(), reply.at("summary").clone());
        let state = Value::object([
            ("stepsCompleted", extended(before.at("stepsCompleted"), [self.node.as_str().into()], true)),
            ("variables", variables),
            ("decisionLog", extended(before.at("decisionLog"), logged, false)),
            ("artifacts", extended(before.at("artifacts"), paths, true)),
            ("summaries", summaries.into()),
        ]);
        let added = [
            ("state", state),
            ("files", files.into()),
            ("to", exit.as_ref().map(|(exit, _)| exit.to.as_str()).into()),
            ("decision", decision.map(|(exit, _)| format!("{} → {}", exit.label, exit.to)).into()),
            ("reason", decision.map(|(_, reason)| reason.as_str()).into()),
        ];
        let own = reply.fields().map(|(name, value)| (&**name, value.clone()));
        Ok(Value::object(own.chain([(Self::OUTCOME, Value::object(added))])))
    }
}

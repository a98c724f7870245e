//! Which front end reads a workflow, and what those other than YAML's share.
//!
//! They make the tree that a YAML file would have, with a few keys that only they may use.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use serde::de::DeserializeOwned;
use wf_proto::limits;

use super::{Lowering, fields::Fields};
use crate::{diagnostic::Diagnostic, markdown, package, plan::Agent, source::Span, tree::Tree};

pub fn is_translated(file: &Path) -> bool {
    markdown::is_markdown(file) || package::is_package(file)
}

impl Lowering {
    pub(crate) fn read_workflow(&mut self, file: &Path, named_at: Option<Span>) -> Option<Rc<Tree>> {
        if !is_translated(file) {
            return self.read_yaml(file, named_at);
        } else if let Some(known) = self.trees.get(file) {
            return known.clone();
        }
        // A document reads those that it links to, since it needs their parameters.
        let real = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        let refusal = cycle(&self.translating, &real, file).or_else(|| {
            let refusal = limits::NESTING.check(self.translating.len()).err()?;
            Some(Diagnostic::error(refusal.message).help("flatten the workflow"))
        });
        if let Some(refusal) = refusal {
            return self.report(refusal.at(named_at.unwrap_or_default()));
        }
        self.translating.push((real, file.to_owned()));
        let tree = match package::is_package(file) {
            true => package::translate(self, file, named_at),
            false => markdown::translate(self, file, named_at),
        };
        self.translating.pop();
        self.trees.entry(file.to_owned()).or_insert(tree.map(Rc::new)).clone()
    }

    /// One of the keys that no YAML file has.
    pub(super) fn translated<T: DeserializeOwned>(
        &self,
        fields: &mut Fields<'_>,
        key: &'static str,
    ) -> Option<T> {
        let tree = self.file.is_translated.then(|| fields.take(key))??;
        serde_json::from_value(tree.to_value().to_serde()).ok()
    }

    pub(crate) fn defined_agent(&mut self, name: &str) -> Result<Arc<Agent>, (String, String)> {
        self.agents().find(name).map(|file| file.agent.clone())
    }

    /// The defined agent that does the work of a step that has `named` one, or none.
    pub(crate) fn acting_agent(&mut self, named: Option<(&str, Span)>) -> Option<String> {
        let default = self.library.choices.default_agent.clone();
        let Some((name, span)) = named else { return default.and_then(|name| self.default_agent(&name)) };
        match (self.defined_agent(name), default) {
            (Ok(_), _) => Some(name.to_owned()),
            (_, Some(default)) => self.default_agent(&default),
            (Err((cause, help)), None) if self.undefined_agents.insert(name.to_owned()) => {
                let help = format!(
                    "{help}\n`wf run --default-agent NAME` lets another stand in, such as `researcher`"
                );
                let is_warning = !self.library.is_for_run;
                self.report(Diagnostic { is_warning, ..Diagnostic::error(cause).at(span).help(help) })
            }
            _ => None,
        }
    }

    fn default_agent(&mut self, name: &str) -> Option<String> {
        match self.defined_agent(name) {
            Ok(_) => Some(name.to_owned()),
            Err((cause, help)) => {
                self.report(Diagnostic::error(format!("--default-agent: {cause}")).help(help))
            }
        }
    }
}

/// The error for reading `file` from within the `open` ones, if it is among them. Each has its real path and its name.
pub(super) fn cycle(open: &[(PathBuf, PathBuf)], real: &Path, file: &Path) -> Option<Diagnostic> {
    let names: Vec<String> = open
        .iter()
        .skip_while(|(open, _)| open != real)
        .map(|(_, name)| name.display().to_string())
        .collect();
    let message = format!("cycle: {} -> {}", names.join(" -> "), file.display());
    (!names.is_empty())
        .then(|| Diagnostic::error(message).help("a workflow cannot run itself; a loop repeats a task"))
}

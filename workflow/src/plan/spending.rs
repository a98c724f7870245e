//! What keeps a run from paying too much or twice: budgets and the cache.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wf_proto::{Budget, Dollars, Model, NodeId, Provider};

use super::{Output, Plan, Prompt, ROOT};
use crate::kinds::OutputKind;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cache {
    Off,
    Forever,
    /// A result may be this old.
    For(Duration),
}

/// The steps that `--cache` is for, unless they say otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cached {
    /// Model calls, but not those of an agent on a program, which may change files.
    Prompts,
    All,
}

/// What the command line has said. It lasts through resumes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Flags {
    pub budget: Option<Dollars>,
    pub cache: Option<Cached>,
}

pub(crate) fn leaves_files(output: &Output) -> bool {
    output.kind.as_ref().is_some_and(|used| match used.kind {
        OutputKind::Files | OutputKind::Artifact => output.source.is_none(),
        OutputKind::TestResult => used.get("path").is_some(),
        kind => matches!(kind, OutputKind::Directory | OutputKind::GitChange),
    })
}

impl Plan {
    /// How old a result of the step may be, if it is cached.
    pub fn cache_age(&self, id: NodeId) -> Option<Duration> {
        let node = &self.nodes[id];
        let only_answers = |prompt: &Prompt| {
            let model = || self.fixed_model(prompt)?.ok().filter(|model| model.provider != Provider::Command);
            prompt.agency.is_none() || !self.models.has_commands() || model().is_some()
        };
        let is_flagged = self
            .flags
            .cache
            .is_some_and(|cached| cached == Cached::All || node.prompt().is_some_and(only_answers));
        match node.cache {
            // The cache would not bring back the files that these outputs look for.
            _ if self.mocks.is_some()
                || node.kind() == "inputs"
                || (node.prompt().is_none() && node.outputs.iter().any(leaves_files)) =>
            {
                None
            }
            Some(Cache::For(age)) => Some(age),
            Some(Cache::Forever) => Some(Duration::MAX),
            Some(Cache::Off) => None,
            None => is_flagged.then_some(Duration::MAX),
        }
    }

    /// The budgets that the step's calls count against, each with the ids of the tasks that lead to its workflow.
    pub fn budgets(&self, id: NodeId) -> Vec<(String, Budget)> {
        let of_graph = |outer: NodeId| {
            let mut budget = self.nodes[outer].graph()?.budget;
            budget.usd = self.flags.budget.filter(|_| outer == ROOT).or(budget.usd);
            let ids = self.lineage(outer).map(|task| &*self.nodes[task].id).filter(|id| !id.is_empty());
            (budget != Budget::default()).then(|| (ids.collect::<Vec<_>>().join("<"), budget))
        };
        self.lineage(id).filter_map(of_graph).collect()
    }

    /// Why the step's budgets cannot count calls of `model`, and what to do about that.
    pub fn uncountable(&self, id: NodeId, model: &Model) -> Option<(String, String)> {
        self.budgets(id).into_iter().filter(|_| self.mocks.is_none()).find_map(|(_, budget)| match model.provider {
            Provider::Command if budget.tokens.is_some() => Some((
                format!("{model} does not tell its tokens, so a budget of tokens cannot hold it"),
                "give it `price = {call = USD}` in wf.toml, and set the budget in `usd`".to_owned(),
            )),
            _ if budget.usd.is_none() || model.price.is_some() => None,
            provider => {
                let (name, price) = match provider {
                    Provider::Command => (model.id.clone(), "call = USD"),
                    _ => (model.to_string(), "input = USD, output = USD"),
                };
                Some((
                    format!("{model} has no price, so a budget in dollars cannot hold it"),
                    format!("in wf.toml, put `price = {{{price}}}` under `[models.\"{name}\"]`; tokens are priced by the million"),
                ))
            }
        })
    }

    /// The same for every model that is known before the run.
    pub fn all_uncountable(&self) -> impl Iterator<Item = (NodeId, (String, String))> {
        let prompts = (0..self.nodes.len()).filter(|&id| self.nodes[id].prompt().is_some());
        prompts.filter_map(|id| {
            Some((id, self.fixed_models(id).flatten().find_map(|model| self.uncountable(id, &model))?))
        })
    }
}

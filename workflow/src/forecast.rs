//! The model calls that a run will make, as far as its plan and parameters fix them.

use std::path::Path;

use indexmap::IndexMap;
use wf_proto::{Model, NodeId, Object, Phase, Usage, Value, environment, limits};

use crate::{
    Context, Plan, Site,
    phases::list_of,
    plan::{Body, CALL, Local, Node, Prompt, ROOT, SPAWN_SESSION, Step, child_path},
};

/// The most that one prompt can use, retries aside.
#[derive(Debug, Clone)]
pub struct Forecast {
    /// With `*` for each index.
    pub path: String,
    /// `None` if it is computed, or not set.
    pub model: Option<Model>,
    pub calls: Option<u64>,
    /// Of all its calls, or else of one if their number is not known.
    pub usage: Usage,
    /// If not, `usage` is that of the replies alone.
    pub knows_input: bool,
}

/// What is known where a task stands.
#[derive(Clone)]
struct Known {
    parameters: Option<Value>,
    locals: Object,
    /// How often the task runs here.
    times: Option<u64>,
}

struct Walk<'a> {
    plan: &'a Plan,
    root: &'a Path,
    /// For each node, whether there is a prompt in it.
    asks: Vec<bool>,
    found: IndexMap<NodeId, Forecast>,
}

impl Plan {
    /// For one run with each of `rows` as its parameters. A task that may be skipped counts.
    pub fn forecast(&self, root: &Path, rows: &[Object]) -> Vec<Forecast> {
        let mut asks = vec![false; self.nodes.len()];
        let prompts = (0..self.nodes.len()).filter(|&id| self.nodes[id].prompt().is_some());
        prompts.flat_map(|id| self.lineage(id)).for_each(|id| asks[id] = true);
        let mut walk = Walk { plan: self, root, asks, found: IndexMap::new() };
        for row in rows {
            walk.tasks(
                ROOT,
                "",
                &Known { parameters: Some(row.clone().into()), locals: Object::new(), times: Some(1) },
            );
        }
        walk.found.into_values().collect()
    }
}

impl Walk<'_> {
    fn tasks(&mut self, graph: NodeId, path: &str, known: &Known) {
        let plan = self.plan;
        for &task in plan.nodes[graph].graph().into_iter().flat_map(|graph| &graph.tasks) {
            let node = &plan.nodes[task];
            let times = known.times.filter(|_| node.called.is_none() || node.is_hook());
            self.visit(task, &child_path(path, &node.id), &Known { times, ..known.clone() });
        }
    }

    fn context(&self, id: NodeId, known: &Known) -> Option<Context> {
        let node = &self.plan.nodes[id];
        let reads = &node.reads.start;
        let is_known = |(name, local): (_, &Local)| {
            matches!(local, Local::Item(_) | Local::Index(_) | Local::Input(_))
                && known.locals.contains_key(name)
        };
        if !reads.tasks.is_empty() || reads.workflow || node.is_tool() || !reads.locals.iter().all(is_known) {
            return None;
        }
        let parameters = known.parameters.clone().or(reads.parameters.is_empty().then_some(Value::Null))?;
        let scope = Value::object([("parameters", parameters), ("locals", known.locals.clone().into())]);
        let folder = self.root.join(self.plan.folder(id));
        let site =
            Site { path: &node.id, attempt: 1, key_seed: 0, folder: &folder, env: environment::variable };
        Context::new(node, &Phase::Execute, scope, site).ok()
    }

    fn visit(&mut self, id: NodeId, path: &str, known: &Known) {
        if !self.asks[id] {
            return;
        }
        let (node, context) = (&self.plan.nodes[id], self.context(id, known));
        let inner = || {
            let mut inner = known.clone();
            // What is not known here must not be taken for an outer value of that name.
            inner.locals.retain(|name, _| !provides(node, name));
            inner.locals.extend(context.iter().flat_map(|context| (**context.inputs()).clone()));
            inner
        };
        let item_path = format!("{path}[*]");
        match &node.body {
            Body::Step(Step::Prompt(prompt)) => {
                self.count(id, prompt, path, context.as_ref(), known.times);
                if let Some(session) = self.plan.callee(id, SPAWN_SESSION) {
                    self.visit(
                        session,
                        &format!("{path}{CALL}*:{SPAWN_SESSION}"),
                        &Known { times: None, ..known.clone() },
                    );
                }
            }
            Body::Graph(graph) => {
                let given = context.map(|context| graph.bind_inputs(context.inputs()));
                let parameters = given.and_then(Result::ok).map(Value::from);
                self.tasks(id, path, &Known { parameters, locals: Object::new(), times: known.times });
            }
            Body::Map(map) => {
                let (mut inner, items) =
                    (inner(), context.as_ref().and_then(|context| list_of(map, context).ok()));
                let Some(items) = items.filter(|_| known.times.is_some()) else {
                    return self.visit(map.task, &item_path, &Known { times: None, ..inner });
                };
                for (index, item) in items.as_list().unwrap_or_default().iter().enumerate() {
                    inner.locals.insert(map.item_var.clone(), item.clone());
                    inner.locals.extend(map.index_var.clone().map(|name| (name, index.into())));
                    self.visit(map.task, &item_path, &inner);
                }
            }
            Body::Machine(machine) => {
                let (mut inner, repeats) = (inner(), machine.repeating_states());
                for (index, state) in machine.states.iter().enumerate() {
                    let Some(body) = state.task else { continue };
                    let rounds = if repeats.contains(&index) { machine.max_steps } else { 1 };
                    inner.times = known.times.map(|times| times.saturating_mul(rounds as u64));
                    let name = self.plan.nodes[body].section.as_ref().map(|_| format!(" {}", state.name));
                    self.visit(body, &(item_path.clone() + &name.unwrap_or_default()), &inner);
                }
            }
            _ => {}
        }
    }

    fn count(
        &mut self,
        id: NodeId,
        prompt: &Prompt,
        path: &str,
        context: Option<&Context>,
        times: Option<u64>,
    ) {
        let request = context
            .and_then(|context| self.plan.question(id, prompt, context, false).ok())
            .map(|question| question.request);
        let model = request
            .as_ref()
            .map(|request| request.model.clone())
            .or_else(|| self.plan.fixed_model(prompt)?.ok());
        let turns =
            prompt.agency.as_ref().map(|agency| agency.max_turns.unwrap_or(limits::AGENT_TURNS.get()) as u64);
        let whole = request.as_ref().filter(|_| turns.is_none()).map(|request| request.largest_usage());
        let max_tokens = prompt.max_tokens.as_ref().and_then(|most| most.fixed()?.as_u64());
        let output_tokens =
            request.map(|request| request.max_tokens).or(max_tokens).unwrap_or(Prompt::USUAL_MAX_TOKENS);
        let replies = Usage { calls: 1, output_tokens, ..Usage::default() };
        let each =
            whole.unwrap_or_else(|| replies.priced(model.as_ref().and_then(|model| model.price.as_ref())));

        let calls = times.map(|times| times.saturating_mul(turns.unwrap_or(1)));
        let new = || Forecast {
            path: path.into(),
            model,
            calls: Some(0),
            usage: Usage::default(),
            knows_input: true,
        };
        let forecast = self.found.entry(id).or_insert_with(new);
        forecast.calls = forecast.calls.zip(calls).map(|(before, more)| before.saturating_add(more));
        forecast.knows_input &= whole.is_some();
        match calls.filter(|_| forecast.calls.is_some()) {
            Some(calls) => forecast.usage += each.times(calls),
            None => forecast.usage = each,
        }
    }
}

fn provides(node: &Node, name: &str) -> bool {
    node.inputs.iter().any(|input| &*input.name == name)
        || node.map().is_some_and(|map| &*map.item_var == name || map.index_var.as_deref() == Some(name))
}

//! Random workflows.

use fastrand::Rng;
use serde_json::{Value, json};
use wf_proto::Hash;

pub struct Workflow {
    pub tasks: Vec<Task>,
    /// Whether tasks may go on past a failure.
    pub is_tolerant: bool,
    seed: u64,
}

pub struct Task {
    pub needs: Vec<(usize, Edge)>,
    pub when: Option<bool>,
    pub tolerates: bool,
    pub body: Body,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    /// An input from the other task.
    Data,
    /// An expression that reads its result.
    Expression,
    /// An input that is not required.
    Optional,
    DependsOn,
}

pub enum Body {
    Step { max_attempts: u32 },
    Map { items: usize, concurrency: Option<usize>, task: Box<Task> },
}

impl Workflow {
    pub fn generate(seed: u64, is_tolerant: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let tasks = (0..random.usize(1..9))
            .map(|earlier| Task::generate(&mut random, earlier, 0, is_tolerant))
            .collect();
        Self { tasks, is_tolerant, seed }
    }

    /// How many attempts of the step at `path` fail.
    pub fn failures(&self, path: &str) -> u32 {
        match Hash::short(format!("{} {path}", self.seed).as_bytes()) % if self.is_tolerant { 14 } else { 20 }
        {
            0 => 1,
            1 => 9,
            _ => 0,
        }
    }

    pub fn to_source(&self) -> String {
        let tasks = self.tasks.iter().enumerate().map(|(index, task)| {
            let mut source = task.to_source(false);
            source["id"] = json!(format!("t{index}"));
            source
        });
        let output = |index| json!({"name": format!("t{index}"), "source": format!("$.tasks.t{index}.outputs.result"), "optional": true});
        json!({"tasks": tasks.collect::<Vec<_>>(), "outputs": (0..self.tasks.len()).map(output).collect::<Vec<_>>()}).to_string()
    }
}

/// What a step returns: something that depends on its place and on all that it was given.
pub fn result(path: &str, inputs: &Value) -> Value {
    let digest = Hash::short(format!("{path} {inputs}").as_bytes());
    // Now and then large enough to travel by hash.
    json!(format!("{digest:x}").repeat(if digest.is_multiple_of(10) { 300 } else { 1 }))
}

impl Task {
    fn generate(random: &mut Rng, earlier: usize, depth: usize, is_tolerant: bool) -> Self {
        let edges = [Edge::Data, Edge::Expression, Edge::DependsOn, Edge::Optional];
        let edges = &edges[..if is_tolerant { 4 } else { 3 }];
        let others: Vec<usize> = (0..earlier).filter(|_| random.u8(..3) == 0).collect();
        let needs = others.into_iter().map(|other| (other, edges[random.usize(..edges.len())])).collect();
        let body = if depth < 2 && random.u8(..4) == 0 {
            let task = Box::new(Self::generate(random, 0, depth + 1, is_tolerant));
            let is_long = depth == 0
                && task.when != Some(false)
                && matches!(task.body, Body::Step { .. })
                && random.u8(..60) == 0;
            Body::Map {
                items: if is_long { 1100 } else { random.usize(..5) },
                concurrency: random.bool().then(|| random.usize(1..4)),
                task,
            }
        } else {
            Body::Step { max_attempts: random.u32(1..4) }
        };
        Self {
            needs,
            when: (random.u8(..5) == 0).then(|| random.bool()),
            tolerates: is_tolerant && random.u8(..3) == 0,
            body,
        }
    }

    fn to_source(&self, is_item: bool) -> Value {
        let mut source = json!({"inputs": {}, "depends_on": [], "on_error": if self.tolerates { "continue" } else { "fail" }});
        if is_item {
            source["inputs"]["given"] = json!("{{ [item, around] }}");
        }
        for &(other, edge) in &self.needs {
            let id = format!("t{other}");
            source["inputs"][&id] = match edge {
                Edge::Data => json!({"task": id}),
                Edge::Optional => json!({"task": id, "required": false}),
                Edge::Expression => json!({"expression": format!("$.tasks.{id}.outputs.result")}),
                Edge::DependsOn => {
                    source["depends_on"].as_array_mut().unwrap().push(json!(id));
                    json!(0)
                }
            };
        }
        source["when"] = json!(self.when.map(|holds| holds.to_string()));
        match &self.body {
            Body::Step { max_attempts } => {
                source["shell"] = json!("true");
                source["retry"] = json!({"max_attempts": max_attempts, "initial_delay": "1h"});
            }
            Body::Map { items, concurrency, task } => {
                let names: Vec<String> = source["inputs"].as_object().unwrap().keys().cloned().collect();
                source["inputs"]["around"] = json!(format!("{{{{ [{}] }}}}", names.join(", ")));
                source["iterator"] = json!({"over": format!("[1..{items}]")});
                source["concurrency"] = json!(concurrency);
                source["task"] = task.to_source(true);
            }
        }
        source
    }
}

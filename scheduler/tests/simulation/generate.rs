//! Random workflows.

use fastrand::Rng;
use serde_json::{Value, json};
use wf_proto::Hash;

pub struct Workflow {
    pub graph: Graph,
    seed: u64,
}

/// Each task comes after those that it waits for.
pub struct Graph {
    pub tasks: Vec<Task>,
    pub has_hooks: bool,
}

pub struct Task {
    pub needs: Vec<(usize, Edge)>,
    pub when: Option<bool>,
    pub on_error: OnError,
    pub max_attempts: u32,
    pub joined_by: Option<usize>,
    /// An input, which an edit changes.
    pub salt: u32,
    pub body: Body,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnError {
    Fail,
    Continue,
    /// With its fallback's number.
    Fallback(u32),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    /// An input from the other task.
    Data,
    /// An expression that reads its result.
    Expression,
    DependsOn,
    /// `depends_on` with this condition.
    DependsIf(bool),
    /// An input that is not required.
    Optional,
    SkipOn,
    /// The other is a conditional, and chooses this task or not.
    Target(bool),
}

pub enum Body {
    Step,
    Map {
        items: usize,
        concurrency: Option<usize>,
        accumulates: bool,
        task: Box<Task>,
    },
    /// It wants `steps` steps. With two tasks it is a machine that alternates between them.
    Loop {
        steps: usize,
        most: usize,
        tasks: Vec<Task>,
    },
    Nested(Graph),
    Choice,
    Join {
        enough: Option<usize>,
    },
}

struct Generator {
    random: Rng,
    /// Whether failures may be handled.
    is_tolerant: bool,
    /// A task around the current one is retried.
    is_retried: bool,
}

impl Workflow {
    pub fn generate(seed: u64, is_tolerant: bool) -> Self {
        Self {
            graph: Generator { random: Rng::with_seed(seed), is_tolerant, is_retried: false }.graph(0),
            seed,
        }
    }

    /// How many attempts of the step at `path` fail.
    pub fn failures(&self, path: &str) -> u32 {
        match Hash::short(format!("{} {path}", self.seed).as_bytes()) % 20 {
            // These have no retry policy.
            0 if path.contains("fallback") || path.ends_with("hook") => u32::MAX,
            0 => 1,
            1 => u32::MAX,
            _ => 0,
        }
    }

    /// Changes some task, at some depth.
    pub fn edit(&mut self, random: &mut Rng) {
        let mut task = random.choice(&mut self.graph.tasks).unwrap();
        while !matches!(task.body, Body::Step | Body::Choice | Body::Join { .. }) && random.bool() {
            task = match &mut task.body {
                Body::Map { task, .. } => task,
                Body::Loop { tasks, .. } | Body::Nested(Graph { tasks, .. }) => random.choice(tasks).unwrap(),
                _ => unreachable!(),
            };
        }
        match &mut task.body {
            Body::Map { items: count, .. } | Body::Loop { steps: count, .. } if random.bool() => {
                *count = random.usize(1..4)
            }
            _ if random.u8(..4) == 0 => task.when = Some(task.when == Some(false)),
            _ => task.salt += 1,
        }
    }

    /// The root's file is the last.
    pub fn to_files(&self) -> Vec<String> {
        let mut files = Vec::new();
        self.graph.write(&mut files, &[]);
        files
    }
}

/// What a step returns: something that depends on its place and on all that it was given.
pub fn result(path: &str, inputs: &Value) -> Value {
    let digest = Hash::short(format!("{path} {inputs}").as_bytes());
    // Now and then large enough to travel by hash.
    json!(format!("{digest:x}").repeat(if digest.is_multiple_of(10) { 300 } else { 1 }))
}

impl Generator {
    fn one_in(&mut self, chances: u8) -> bool {
        self.random.u8(..chances) == 0
    }

    fn graph(&mut self, depth: usize) -> Graph {
        let mut tasks: Vec<Task> = Vec::new();
        // For each task, the first that must wait for what it waits for.
        let mut firsts: Vec<usize> = Vec::new();
        for index in 0..self.random.usize(1..if depth == 0 { 9 } else { 4 }) {
            let mut task = self.task(depth);
            let branches: Vec<usize> =
                (0..index).filter(|&other| tasks[other].joined_by.is_none() && self.random.bool()).collect();
            let mut first = index;
            if !branches.is_empty() && self.one_in(5) {
                let enough =
                    (self.is_tolerant && self.random.bool()).then(|| self.random.usize(1..=branches.len()));
                (task.body, first) =
                    (Body::Join { enough }, branches.iter().map(|&branch| firsts[branch]).min().unwrap());
                branches.into_iter().for_each(|branch| tasks[branch].joined_by = Some(index));
            } else if self.one_in(10) {
                task.body = Body::Choice;
            }
            for (other, earlier) in tasks[..first].iter().enumerate() {
                let (holds, kinds) = (self.random.bool(), if self.is_tolerant { 7 } else { 5 });
                let edges = [
                    Edge::Data,
                    Edge::Data,
                    Edge::Expression,
                    Edge::DependsOn,
                    Edge::DependsIf(holds),
                    Edge::Optional,
                    Edge::SkipOn,
                ];
                let edge = if matches!(earlier.body, Body::Choice) {
                    Edge::Target(holds)
                } else {
                    edges[self.random.usize(..kinds)]
                };
                task.needs.extend(self.one_in(3).then_some((other, edge)));
            }
            tasks.push(task);
            firsts.push(first);
        }
        Graph { tasks, has_hooks: self.one_in(4) }
    }

    fn task(&mut self, depth: usize) -> Task {
        let (was_retried, is_retried) = (self.is_retried, self.one_in(4));
        self.is_retried |= is_retried;
        let body = match self.random.u8(..if depth < 3 { 12 } else { 1 }) {
            1 | 2 => {
                let task = Box::new(self.task(depth + 1));
                let is_long =
                    depth == 0 && task.when.is_none() && matches!(task.body, Body::Step) && self.one_in(100);
                let (items, accumulates) =
                    (if is_long { 1100 } else { self.random.usize(..4) }, self.one_in(3));
                Body::Map {
                    items,
                    concurrency: (!accumulates && self.random.bool()).then(|| self.random.usize(1..4)),
                    accumulates,
                    task,
                }
            }
            3 => Body::Loop {
                steps: self.random.usize(1..4),
                most: self.random.usize(2..6),
                tasks: (0..self.random.usize(1..3)).map(|_| self.task(depth + 1)).collect(),
            },
            4 => Body::Nested(self.graph(depth + 1)),
            _ => Body::Step,
        };
        self.is_retried = was_retried;
        let on_error = match self.random.u8(..if self.is_tolerant { 5 } else { 1 }) {
            1 => OnError::Continue,
            2 => OnError::Fallback(self.random.u32(..)),
            _ => OnError::Fail,
        };
        // A retry around a step must find it as it left it, for the reference to know nothing of such retries.
        let max_attempts = if matches!(body, Body::Step) {
            self.random.u32(1 + u32::from(was_retried)..4)
        } else {
            1 + u32::from(is_retried)
        };
        Task {
            needs: Vec::new(),
            when: self.one_in(6).then(|| self.random.bool()),
            on_error,
            max_attempts,
            joined_by: None,
            salt: 0,
            body,
        }
    }
}

impl Graph {
    /// Returns its file's name. `unused` are more parameters to declare.
    fn write(&self, files: &mut Vec<String>, unused: &[String]) -> String {
        let mut tasks = Vec::new();
        for (index, task) in self.tasks.iter().enumerate() {
            let mut source = task.to_source("parameters.around", &mut tasks, files);
            let ids = |is_listed: &dyn Fn(&Task) -> bool| -> Vec<String> {
                self.tasks
                    .iter()
                    .enumerate()
                    .filter(|(_, other)| is_listed(other))
                    .map(|(other, _)| format!("t{other}"))
                    .collect()
            };
            let targets = |chosen| ids(&|other| other.needs.contains(&(index, Edge::Target(chosen))));
            match task.body {
                Body::Choice => {
                    source["branches"] = json!([{"when": "false", "then": targets(false)}, {"default": true, "then": targets(true)}]);
                    source["outputs"] = json!({"result": "null"});
                }
                Body::Join { enough } => {
                    source["branches"] = json!(ids(&|other| other.joined_by == Some(index)));
                    source["join"] = json!({"n": enough});
                }
                _ => {}
            }
            source["id"] = json!(format!("t{index}"));
            tasks.push(source);
        }
        let hooks = self.has_hooks.then(|| json!({"on_complete": "good_hook", "on_failure": "bad_hook"}));
        tasks.extend(
            ["good_hook", "bad_hook"]
                .iter()
                .filter(|_| self.has_hooks)
                .map(|id| json!({"id": id, "shell": "true"})),
        );
        let output = |index| json!({"name": format!("t{index}"), "source": format!("$.tasks.t{index}.outputs.result"), "optional": true});
        let outputs: Vec<Value> = (0..self.tasks.len()).map(output).collect();
        let parameters: Value = unused
            .iter()
            .map(String::as_str)
            .chain(["around"])
            .map(|name| (name, json!({"default": null})))
            .collect();
        files.push(
            json!({"parameters": parameters, "hooks": hooks, "tasks": tasks, "outputs": outputs}).to_string(),
        );
        format!("{}.json", files.len() - 1)
    }
}

impl Task {
    /// `given` is what it reads of the task around it. Its fallback goes into `beside`.
    fn to_source(&self, given: &str, beside: &mut Vec<Value>, files: &mut Vec<String>) -> Value {
        let mut source = json!({"inputs": {"given": format!("{{{{ {given} }}}}"), "salt": self.salt}, "depends_on": [], "skip_on": []});
        for &(other, edge) in &self.needs {
            let id = format!("t{other}");
            let mut list = |key: &str, entry: Value| source[key].as_array_mut().unwrap().push(entry);
            match edge {
                Edge::DependsOn => list("depends_on", json!(id)),
                Edge::DependsIf(holds) => {
                    list("depends_on", json!({"task": id, "condition": holds.to_string()}))
                }
                Edge::SkipOn => list("skip_on", json!(id)),
                Edge::Target(_) => {}
                Edge::Data => source["inputs"][&id] = json!({"task": id}),
                Edge::Optional => source["inputs"][&id] = json!({"task": id, "required": false}),
                Edge::Expression => {
                    source["inputs"][&id] = json!({"expression": format!("$.tasks.{id}.outputs.result")})
                }
            }
        }
        source["when"] = json!(self.when.map(|holds| holds.to_string()));
        source["on_error"] = match self.on_error {
            OnError::Fail => json!("fail"),
            OnError::Continue => json!("continue"),
            OnError::Fallback(number) => {
                beside.push(json!({"id": format!("f{number}"), "shell": "true"}));
                json!({"strategy": "fallback", "fallback_task": format!("f{number}")})
            }
        };
        if !matches!(self.body, Body::Choice | Body::Join { .. }) {
            source["retry"] = json!({"max_attempts": self.max_attempts, "initial_delay": "1h"});
        }
        let names: Vec<String> = source["inputs"].as_object().unwrap().keys().cloned().collect();
        let with_around = |source: &mut Value| {
            source["inputs"]["around"] = json!(format!("{{{{ [{}] }}}}", names.join(", ")))
        };
        match &self.body {
            Body::Step => source["shell"] = json!("true"),
            Body::Map { items, concurrency, accumulates, task } => {
                with_around(&mut source);
                let accumulator =
                    accumulates.then(|| json!({"name": "sum", "initial": 0, "update": "sum + item"}));
                source["iterator"] = json!({"over": format!("[1..{items}]"), "accumulator": accumulator});
                source["concurrency"] = json!(concurrency);
                source["task"] = task.to_source(
                    if *accumulates { "[item, sum, around]" } else { "[item, 0, around]" },
                    beside,
                    files,
                );
            }
            Body::Loop { steps, most, tasks } => {
                with_around(&mut source);
                let bodies: Vec<Value> = tasks
                    .iter()
                    .map(|task| task.to_source("[iteration, previous, around]", beside, files))
                    .collect();
                let done = format!("iteration + 1 >= {steps}");
                let state = |body: &Value, other: &str| json!({"task": body, "next": [{"when": done, "to": "end"}, other]});
                let keys = match &bodies[..] {
                    [a, b] => {
                        json!({"initial": "a", "max_steps": most, "states": {"a": state(a, "b"), "b": state(b, "a"), "end": null}})
                    }
                    _ => json!({"until": done, "max_iterations": most, "task": bodies[0]}),
                };
                source.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
            }
            Body::Nested(graph) => {
                with_around(&mut source);
                source["workflow"] = json!(graph.write(files, &names));
            }
            Body::Choice | Body::Join { .. } => {}
        }
        source
    }
}

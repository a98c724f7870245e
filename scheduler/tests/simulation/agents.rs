//! Agents that call tasks, through the same bad luck as all else.

use std::collections::HashMap;

use wf_proto::{Call, Calls, Packed, Resume, RunStatus, Value};

use crate::{seeds, world::World};

const WORKFLOW: &str = "
tasks:
  - {id: each, iterator: {over: '[0..2]'}, task: {prompt: {template: '{{ item }}', tools: [one, many, inner]}}}
  - {id: one, inputs: {n: {type: integer}}, shell: 'echo {{ n }}'}
  - {id: many, inputs: {n: {type: integer}}, iterator: {over: '[n, n]'}, task: {shell: 'echo {{ item }}'}}
  - {id: inner, inputs: {n: {type: integer}}, prompt: {template: '{{ n }}', tools: [one]}}
outputs: {heard: $.tasks.each.outputs.result}
";
const TURNS: usize = 3;

/// How many calls each agent has heard the end of, by its path. It survives all, as a journal does.
#[derive(Default)]
pub struct Journals(HashMap<String, usize>);

impl Journals {
    /// Each turn calls every one of `tools`. The result is the number of calls.
    pub fn act(&mut self, path: &str, tools: &[&str], checkpoint: &Value) -> Result<Value, Calls> {
        let heard = self.0.entry(path.into()).or_default();
        let ended = checkpoint.get("ended").and_then(Value::as_list).unwrap_or_default();
        if ended.first().and_then(|call| call.get("number")) == Some(&(*heard).into()) {
            assert!(
                ended.len() == tools.len() && ended.iter().all(|call| call.get("value").is_some()),
                "{checkpoint}"
            );
            *heard += tools.len();
        }
        let call = |(number, task): (usize, &&str)| Call {
            number,
            task: (*task).into(),
            arguments: Packed::inline(&Value::object([("n", number.into())])),
        };
        match *heard < TURNS * tools.len() {
            true => Err(Calls { conversation: 1, pending: (*heard..).zip(tools).map(call).collect() }),
            false => Ok((*heard).into()),
        }
    }
}

#[test]
fn every_call_is_made_once_through_restarts_cancels_and_resumes() {
    for seed in seeds() {
        let mut world = World::of_source(WORKFLOW, seed);
        world.cancel_after(seed as usize * 7 % 1500);
        world.run_to_end();
        world.resume(Resume::default());
        world.run_for(seed as usize % 300);
        world.resume(Resume::default());
        world.run_to_end();
        assert_eq!(world.state.status, RunStatus::Completed, "seed {seed}: {:?}", world.state.error);
        assert_eq!(world.outputs(), Some(serde_json::json!({"heard": [9, 9, 9]})), "seed {seed}");
        // In each turn of each agent: `one`, two items of `many`, and a `one` in each turn of `inner`.
        assert_eq!(world.paid_for.len(), 3 * TURNS * (3 + TURNS), "seed {seed}");
        assert_eq!(world.executions, world.paid_for.len(), "seed {seed}");
        assert_eq!(
            (world.state.progress.remaining, world.state.progress.completed),
            (0, 4 + 3 * TURNS * (5 + TURNS)),
            "seed {seed}"
        );
    }
}

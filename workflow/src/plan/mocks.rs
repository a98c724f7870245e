//! What stands in for tasks under `wf test`.

use serde::{Deserialize, Serialize};
use wf_proto::{NodeId, TaskError, Value, model::Answer};

use super::{Plan, ROOT, call_path, child_path, fallback_path, item_path};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mock {
    /// One for each model call of the task. The last repeats.
    Replies(Vec<Answer>),
    Result(Value),
    Error(TaskError),
}

/// `*` stands for any text, and all else for itself.
pub fn path_matches(pattern: &str, path: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == path };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = path.strip_prefix(start).and_then(|path| path.strip_suffix(end));
    inside
        .and_then(|inside| middle.split('*').try_fold(inside, |left, part| Some(left.split_once(part)?.1)))
        .is_some()
}

fn part_path(path: &str, side: &str, name: &str) -> String {
    format!("{path}.{side}.{name}")
}

/// For a call of a fallback or tool, or a task inside one, the path that it would have if it ran by itself.
fn declared_path(path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/') {
        let called = part.rsplit_once(':').map(|(_, id)| id);
        parts.truncate(parts.len().saturating_sub(called.is_some().into()));
        parts.push(called.unwrap_or(part));
    }
    parts.join("/")
}

impl Plan {
    /// The mock with that very path, or else the first that matches. That of a fallback or tool is for all its calls.
    /// Replies are for prompts alone.
    pub fn mock(&self, id: NodeId, path: &str) -> Option<&Mock> {
        let is_prompt = self.nodes[id].prompt().is_some();
        let usable =
            self.mocks.as_ref()?.iter().filter(|(_, mock)| is_prompt || !matches!(mock, Mock::Replies(_)));
        let declared = declared_path(path);
        let matching =
            usable.filter(|(pattern, _)| path_matches(pattern, path) || path_matches(pattern, &declared));
        matching.min_by_key(|(pattern, _)| pattern != path).map(|(_, mock)| mock)
    }

    /// What stands in for one of the task's `inputs` or `outputs`.
    pub fn part_mock(&self, path: &str, side: &str, name: &str) -> Option<&Mock> {
        self.mock(ROOT, &part_path(path, side, name))
    }

    /// A path for each place that a node may run in, with every index 0, and for each input and output of a kind.
    pub fn sample_paths(&self) -> Vec<(String, NodeId)> {
        let mut found = vec![(String::new(), ROOT)];
        let (mut parts, mut next) = (Vec::new(), 0);
        while let Some((path, id)) = found.get(next).cloned() {
            let (node, id_of) = (&self.nodes[id], |task: NodeId| &*self.nodes[task].id);
            let tasks = node.graph().into_iter().flat_map(|graph| &graph.tasks);
            found.extend(tasks.map(|&task| (child_path(&path, id_of(task)), task)));
            let states =
                node.machine().into_iter().flat_map(|machine| &machine.states).filter_map(|state| state.task);
            found
                .extend(states.chain(node.map().map(|map| map.task)).map(|body| (item_path(&path, 0), body)));
            found.extend(node.fallback().map(|task| (fallback_path(&path, id_of(task)), task)));
            let inputs = node.inputs.iter().filter(|input| input.kind().is_some());
            let outputs = node.outputs.iter().filter(|output| output.kind.is_some());
            parts.extend(inputs.map(|input| (part_path(&path, "inputs", &input.name), ROOT)));
            parts.extend(outputs.map(|output| (part_path(&path, "outputs", &output.name), ROOT)));
            found.extend(node.calls.iter().map(|&task| (call_path(&path, 0, id_of(task)), task)));
            next += 1;
        }
        found.into_iter().skip(1).chain(parts).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::path_matches;

    #[test]
    fn a_star_is_the_only_wildcard() {
        for (pattern, path, matches) in [
            ("each[*]", "each[12]", true),
            ("each[*]", "each[1]/ask", false),
            ("each[1]", "each1", false),
            ("*", "a/b[0]", true),
            ("*/ask", "ask", false),
            ("a*b*b", "ab", false),
            ("a*b*b", "abxb", true),
            ("as?", "ask", false),
        ] {
            assert_eq!(path_matches(pattern, path), matches, "{pattern} on {path}");
        }
    }
}

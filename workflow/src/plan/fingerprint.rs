//! Digests by which a resume tells that a finished task has been edited since.
//!
//! They cover what decides a task's result, and not when or how often it runs.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde::Serialize;
use wf_proto::{FilesRead, Fingerprint, Hash, NodeId, Object, Value, codec, limits};

use super::{Body, Plan, ROOT, Source, Step, code};
use crate::{Context, matching_files};

fn digest(parts: &impl Serialize) -> u64 {
    Hash::short(&codec::encode(parts))
}

/// Of the files that `path` names, from `root`. `None` if there are none.
pub fn digest_of_files(root: &Path, path: &str) -> Option<u64> {
    let files = matching_files(root, path).ok()?;
    Some(digest(&Vec::from_iter(files.iter().map(|file| digest_of_file(&root.join(file))))))
}

fn digest_of_file(file: &Path) -> Option<u64> {
    crate::read_bytes(file, &limits::VALUE_BYTES).ok().map(|bytes| Hash::short(&bytes))
}

impl Plan {
    /// For a task that is about to run with `context`.
    pub fn files_read(&self, id: NodeId, root: &Path, context: &Context) -> Vec<FilesRead> {
        let sources = self.nodes[id].inputs.iter().filter_map(|input| match &input.source {
            Source::File(file) => Some(file),
            _ => None,
        });
        if sources.clone().all(|file| file.path.fixed().is_some()) {
            return Vec::new();
        }
        let context = context.root();
        let files =
            sources.filter(|file| !file.is_made).filter_map(|file| file.path.source_path(&context).ok());
        let paths = files.map(|path| self.folder(id).join(path).to_string_lossy().into_owned());
        paths.filter_map(|path| digest_of_files(root, &path).map(|digest| FilesRead(path, digest))).collect()
    }

    pub fn take_fingerprints(&mut self, root: &Path, parameters: &Object) {
        let context = Value::object([("parameters", parameters.clone().into())]);
        let given: HashMap<_, _> = parameters.iter().map(|(name, value)| (name, digest(value))).collect();
        let mut known: HashMap<PathBuf, Option<u64>> = HashMap::new();
        let mut content = |path: PathBuf| *known.entry(path).or_insert_with_key(|path| digest_of_file(path));
        let mut known_code: HashMap<_, Vec<u64>> = HashMap::new();
        for id in 0..self.nodes.len() {
            let code = known_code
                .entry(self.code_of(id, root))
                .or_insert_with_key(|(files, folder)| code::code_digest(files.clone(), &[folder, root]));
            let files =
                self.files_of(id, root, &context).filter(|files| !files.is_empty() || !code.is_empty());
            let files =
                files.map(|files| digest(&(&code, files.into_iter().map(&mut content).collect::<Vec<_>>())));
            // A nested workflow's parameters are its task's inputs, and count there.
            let read =
                self.nodes[id].reads.start.parameters.iter().filter(|_| self.graph_around(id).0 == ROOT);
            let read = read.filter(|name| !self.nodes[id].reads_only_to_merge(name));
            let values: Vec<u64> = read.filter_map(|name| given.get(name).copied()).collect();
            self.nodes[id].fingerprint = Fingerprint(
                digest(&(self.definition_of(id), values)),
                files,
                digest(&self.nodes[id].outputs),
            );
        }
        let agents = (0..self.nodes.len()).filter(|&id| self.nodes[id].tools().next().is_some());
        let with_tools: Vec<(NodeId, u64)> = agents.map(|id| (id, self.with_tools(id))).collect();
        with_tools.into_iter().for_each(|(id, digest)| self.nodes[id].fingerprint.0 = digest);
    }

    /// An agent's answer also rests on the tasks and agents that it may call.
    fn with_tools(&self, agent: NodeId) -> u64 {
        let node = &self.nodes[agent];
        let inside = |tool: NodeId| {
            (tool..self.nodes.len()).take_while(move |&id| self.lineage(id).any(|outer| outer == tool))
        };
        let tools = node.tools().flat_map(inside).map(|id| (self.nodes[id].fingerprint, self.with_tools(id)));
        let agents = node.prompt().filter(|prompt| prompt.is_session()).map(|_| &self.agents);
        digest(&(node.fingerprint.0, tools.collect::<Vec<_>>(), agents))
    }

    fn definition_of(&self, id: NodeId) -> u64 {
        let node = &self.nodes[id];
        let body = match &node.body {
            Body::Step(step @ Step::Prompt(prompt)) => digest(&(
                step,
                self.fixed_model(prompt).map(|model| model.ok().map(|model| model.identity())),
            )),
            Body::Step(step) => digest(step),
            Body::Graph(graph) => digest(&(
                graph
                    .parameters
                    .iter()
                    .map(|parameter| (&parameter.name, &parameter.default))
                    .collect::<Vec<_>>(),
                &graph.outputs,
            )),
            Body::Map(map) => digest(&(&map.over, &map.accumulator)),
            Body::Machine(machine) => {
                let states: Vec<_> = machine.states.iter().map(|state| (&state.name, &state.next)).collect();
                digest(&(states, machine.initial, &machine.until, &machine.accumulator))
            }
            Body::Choice(branches) => digest(branches),
            Body::Join(join) => digest(&(
                join.branches.iter().map(|&branch| &self.nodes[branch].id).collect::<Vec<_>>(),
                join.enough,
            )),
        };
        // Other outputs can be made anew from the stored result, but this one takes its place.
        digest(&(
            node.kind(),
            body,
            node.worktree.is_some(),
            &node.inputs,
            node.outputs.iter().find(|output| &*output.name == "result"),
        ))
    }

    /// Where a function's module may be, or the scripts that a command runs; and the folder of its workflow.
    pub fn code_of(&self, id: NodeId, root: &Path) -> (Vec<PathBuf>, PathBuf) {
        let folder = root.join(self.folder(id));
        let files = match self.nodes[id].step() {
            Some(Step::Function(function)) => code::module_files(&function.module, &[&folder, root]),
            Some(Step::Shell(shell)) => {
                let inside = shell.working_dir.as_ref().and_then(|own| own.fixed()?.as_str());
                code::scripts_run_by(shell.command.source(), folder.join(inside.unwrap_or_default()))
            }
            _ => Vec::new(),
        };
        (files, folder)
    }

    /// The files that inputs name. `None` if some are still to be made.
    fn files_of(&self, id: NodeId, root: &Path, context: &Value) -> Option<Vec<PathBuf>> {
        let (node, folder) = (&self.nodes[id], root.join(self.folder(id)));
        let mut files = Vec::new();
        for input in &node.inputs {
            if let Source::File(file) = &input.source
                && !file.is_made
            {
                // One that is known only later is among its task's `files_read`.
                let Ok(path) = file.path.source_path(context) else { continue };
                files.extend(matching_files(&folder, &path).ok()?.into_iter().map(|name| folder.join(name)));
            }
        }
        Some(files)
    }
}

//! What kinds bring to their task's executor, and which tasks may have which.

use wf_proto::NodeId;

use super::Lowering;
use crate::{
    Templated,
    kinds::{InputKind, Kind, OutputKind, Setting, traits},
    plan::{Body, Cache, OutputSchema, Parser, Step, leaves_files},
};

impl Lowering {
    /// Once the task's executor is known: its inputs and outputs may set what its prompt leaves open.
    pub(super) fn apply_kinds(&mut self, id: NodeId) {
        let mut node = std::mem::take(&mut self.nodes[id]);
        let structured = node
            .outputs_of_kind(OutputKind::Structured)
            .filter(|(output, _)| output.source.is_none() && !output.optional);
        let schema = node
            .schemas_for("output")
            .map(|(_, schema)| schema)
            .chain(structured.filter_map(|(_, used)| used.schema("schema")))
            .next()
            .cloned();
        let config = node.inputs_of_kind(InputKind::ModelConfig).last().map(|(_, used)| used.clone());
        if let Body::Step(Step::Prompt(prompt)) = &mut node.body {
            let setting = |key| config.as_ref().and_then(|config| config.templated(key)).cloned();
            for (own, key) in [
                (&mut prompt.model, "model"),
                (&mut prompt.temperature, "temperature"),
                (&mut prompt.max_tokens, "max_tokens"),
            ] {
                *own = own.take().or(setting(key));
            }
            if schema.is_some()
                || setting("response_format").as_ref().and_then(Templated::fixed) == Some(&"json".into())
            {
                prompt.parser = Parser::Json;
            }
            prompt.output_schema = prompt.output_schema.take().or(schema.map(OutputSchema::Fixed));
        }
        self.nodes[id] = node;
        if !self.notes[id].broken {
            self.check_placing(id);
        }
    }

    fn check_placing(&mut self, id: NodeId) {
        let (node, notes) = (&self.nodes[id], &self.notes[id]);
        let (kind, mut problems) = (node.kind(), Vec::new());
        for (input, &span) in node.inputs.iter().zip(&notes.input_spans).filter(|_| node.step().is_none()) {
            if input.of_kind(InputKind::Secret).is_some() {
                problems.push((
                    span,
                    format!("the inputs of a {kind} are stored, and a secret never is"),
                    "declare it in the task that uses it",
                ));
            } else if node.schemas_for("output").any(|(name, _)| *name == input.name) {
                problems.push((
                    span,
                    format!("a {kind} has no result of its own to check"),
                    "move this to the task that gives the result",
                ));
            }
        }
        let mut streams = 0;
        for (output, &span) in node.outputs.iter().zip(&notes.output_spans) {
            let Some(used) = &output.kind else { continue };
            let (name, is_decision) = (used.kind.name(), used.kind == OutputKind::BranchDecision);
            let only_describes =
                used.kind == OutputKind::Error && output.when.is_none() && output.source.is_none();
            streams += usize::from(used.kind == OutputKind::Stream);
            if is_decision && kind != "conditional" {
                problems.push((span, "only a conditional takes a branch".into(), "declare it on one"));
            } else if node.step().is_none()
                && !is_decision
                && !(only_describes && matches!(&used.settings, Setting::Record(all) if all.is_empty()))
            {
                problems.push((
                    span,
                    format!("a `{name}` is delivered by a worker, and a {kind} runs on none"),
                    super::outputs::WORKER_ADVICE,
                ));
            } else if used.kind.has(traits::OF_PROMPT) && kind != "prompt" {
                problems.push((
                    span,
                    format!("only a prompt has a `{name}`"),
                    "declare it on the task that calls the model",
                ));
            } else if leaves_files(output)
                && kind != "prompt"
                && node.cache.is_some_and(|cache| cache != Cache::Off)
            {
                problems.push((
                    span,
                    format!("the cache would not bring back the files of this `{name}`"),
                    "set `cache: false` on this task, or declare each as a `file`",
                ));
            } else if used.kind == OutputKind::Stream && streams > 1 {
                problems.push((span, "a task has only one stream".into(), "remove this one"));
            } else if used.get("on_chunk").is_some()
                && node.prompt().is_some_and(|prompt| prompt.agency.is_some())
            {
                problems.push((
                    span,
                    "an agent's turns cannot be streamed to a task".into(),
                    "remove `on_chunk`, or give the agent that task as a tool",
                ));
            }
        }
        for (span, message, help) in problems {
            self.fail::<()>(span, message, help);
        }
    }
}

//! The outputs of tasks and of workflows.

use wf_proto::NodeId;

use super::{
    At, Lowering, Stage,
    fields::{Fields, Named},
};
use crate::{
    Expression,
    diagnostic::Diagnostic,
    plan::{Aggregate, FileOutput, Output},
    tree::Tree,
};

const FILE_ADVICE: &str =
    "declare it on a task that takes this value as an input; that task needs no executor";

const UNAVAILABLE_KINDS: [&str; 32] = [
    "stream",
    "reference",
    "files",
    "directory",
    "artifact",
    "cache_entry",
    "scratchpad_entry",
    "vector_embedding",
    "database_rows",
    "git_change",
    "api_response",
    "webhook_sent",
    "notification",
    "approval_request",
    "log_entries",
    "metrics",
    "trace_span",
    "audit_record",
    "signal",
    "event",
    "error",
    "skip",
    "branch_decision",
    "response",
    "structured",
    "reasoning",
    "tool_calls",
    "citations",
    "usage",
    "schema_result",
    "test_result",
    "diff",
];

impl Lowering {
    pub(super) fn workflow_outputs(&mut self, at: At, tree: Option<&Tree>) -> Vec<Output> {
        let mut outputs = Vec::new();
        for named in self.named(tree, "output") {
            if named.value.entries().is_some() && named.value.get("source").is_none() {
                let help = "add `source: $.tasks.ID.outputs.result`";
                self.fail::<()>(named.span, format!("the output `{}` has no `source`", named.name), help);
            }
            outputs.push(self.output(&named, None, |this, source| this.expression(at, source)));
        }
        outputs
    }

    pub(super) fn task_outputs(&mut self, node: NodeId, tree: Option<&Tree>) -> Vec<Output> {
        let declared = self.named(tree, "output");
        self.notes[node].output_spans = declared.iter().map(|named| named.span).collect();
        self.notes[node].broken |= tree.is_some() && declared.is_empty();
        declared
            .iter()
            .map(|named| self.output(named, Some(At(node, Stage::Body)), Self::local_expression))
            .collect()
    }

    fn output(
        &mut self,
        named: &Named<'_>,
        of_task: Option<At>,
        expression: impl FnOnce(&mut Self, &Tree) -> Option<Expression>,
    ) -> Output {
        let mut output = Output { name: named.name.clone(), ..Output::default() };
        if named.value.entries().is_none() {
            output.source = expression(self, named.value);
            return output;
        }
        self.mapping(named.value, "an output", |this, fields| {
            fields.take("name");
            this.text_field(fields, "description");
            output.schema = match fields.take("type") {
                Some(kind) if kind.as_str().is_some_and(|kind| UNAVAILABLE_KINDS.contains(&kind)) => {
                    fields.abandon();
                    return this.unavailable(kind.span, &format!("type: {}", kind.as_str()?));
                }
                Some(kind) if kind.as_str() == Some("file") => {
                    output.file = this.file_output(of_task, kind, fields).map(Box::new);
                    None
                }
                Some(kind) if kind.as_str() != Some("data") => this.schema(kind),
                _ => fields.take("schema").and_then(|schema| this.schema(schema)),
            };
            output.optional =
                this.flag(fields, "optional") == Some(true) || this.flag(fields, "required") == Some(false);
            fields.take("required");
            let entries = fields.take_any(&["source", "aggregate"]);
            output.sensitive = this.sensitive(fields);
            this.refuse_unavailable(fields, &["ttl"]);
            let entry = this.only_one(&entries)?;
            if &*entry.key == "source" {
                output.source = expression(this, &entry.value);
            } else {
                use Aggregate::{Collect, First, Last, Merge};
                let ways = [("collect", Collect), ("merge", Merge), ("first", First), ("last", Last)];
                output.aggregate = this.choice(&entry.value, "a way to aggregate", &ways);
            }
            Some(())
        });
        output
    }

    fn file_output(
        &mut self,
        of_task: Option<At>,
        kind: &Tree,
        fields: &mut Fields<'_>,
    ) -> Option<FileOutput> {
        let Some(at) = of_task else {
            fields.abandon();
            return self.fail(kind.span, "a file is the output of a task, not of the workflow", FILE_ADVICE);
        };
        let is_written = fields.entry("source").is_some();
        for entry in ["encoding", "overwrite", "create_dirs"]
            .into_iter()
            .filter_map(|key| fields.entry(key))
            .filter(|_| !is_written)
        {
            self.diagnostics.push(
                Diagnostic::warning("without a `source`, the task itself writes the file")
                    .at(entry.key_span)
                    .help(format!("remove `{}`", entry.key)),
            );
        }
        let mode = fields.take("mode").and_then(|tree| {
            let mode = u32::from_str_radix(self.text(tree, "`mode`")?.trim_start_matches("0o"), 8)
                .ok()
                .filter(|mode| *mode <= 0o777);
            mode.or_else(|| {
                self.fail(tree.span, "this is no file mode", "write it in octal, as in `\"0644\"`")
            })
        });
        let (encoding, overwrite) = (self.encoding(fields), self.flag(fields, "overwrite").unwrap_or(false));
        let [create_dirs, checksum] =
            ["create_dirs", "checksum"].map(|key| self.flag(fields, key).unwrap_or(true));
        let tree = self.require(fields, "path", "out/report.md")?;
        let source = self.text(tree, "a file's path")?;
        Some(FileOutput {
            path: self.template(at, &source, tree.span, false)?,
            encoding,
            overwrite,
            create_dirs,
            mode,
            checksum,
        })
    }

    /// Once the task's kind is known: only a list of values can be aggregated, and it has no fields.
    pub(super) fn check_aggregates(&mut self, node: NodeId, fields: &Fields<'_>) {
        let Some(entry) = fields.entry("outputs").filter(|_| !self.notes[node].broken) else { return };
        let kind = self.nodes[node].kind();
        let (gives_list, has_values) =
            (matches!(kind, "map" | "parallel"), matches!(kind, "map" | "parallel" | "loop" | "machine"));
        for output in self.nodes[node].outputs.clone() {
            let (name, span) = (&output.name, entry.key_span);
            if output.file.is_some() && self.nodes[node].step().is_none() {
                self.fail::<()>(
                    span,
                    format!("`{name}` is a file, but a {kind} runs on no worker"),
                    FILE_ADVICE,
                );
            } else if !has_values && output.aggregate.is_some() {
                self.fail::<()>(
                    span,
                    format!("`{name}` aggregates, but this task has only one result"),
                    "use `source` instead",
                );
            } else if gives_list
                && output.aggregate.is_none()
                && output.source.is_none()
                && !["result", "errors", "accumulator"].contains(&&**name)
            {
                self.fail::<()>(
                    span,
                    format!("`{name}` has no source, and a list has no fields"),
                    "add `aggregate: collect`",
                );
            }
        }
    }
}

//! The outputs of tasks and of workflows.

use wf_proto::NodeId;

use super::{
    At, Form, Lowering, Stage,
    fields::{Fields, Named},
};
use crate::{
    Expression,
    diagnostic::Diagnostic,
    kinds::{Kind, OutputKind, traits},
    link::CONTEXT,
    plan::{Aggregate, Encoding, FileOutput, Output},
    tree::Tree,
};

pub const WORKER_ADVICE: &str =
    "declare it on a task that takes this value as an input; that task needs no executor";

/// The kind that `word` is a misspelling of.
fn near_kind(word: &str) -> Option<&'static str> {
    let known = OutputKind::ALL
        .iter()
        .map(|kind| kind.name())
        .chain(["file", "data"])
        .chain(crate::schema::JSON_TYPES);
    crate::closest(word, known).filter(|near| *near != word && !crate::schema::JSON_TYPES.contains(near))
}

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
            .enumerate()
            .map(|(index, named)| {
                self.output(named, Some(At(node, Stage::Output(index))), Self::local_expression)
            })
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
                Some(word)
                    if let Some(name) =
                        word.as_str().filter(|name| *name == "file" || OutputKind::named(name).is_some()) =>
                {
                    let Some(at) = of_task else {
                        fields.abandon();
                        let message = format!("a `{name}` is the output of a task, not of the workflow");
                        return this.fail(word.span, message, WORKER_ADVICE);
                    };
                    this.delivered_output(at, &mut output, OutputKind::named(name), fields);
                    None
                }
                Some(word) if let Some(near) = word.as_str().and_then(near_kind) => {
                    fields.abandon();
                    let message = format!("`{}` is neither a JSON type nor a kind of output", word.as_str()?);
                    return this.fail(word.span, message, format!("did you mean `{near}`?"));
                }
                Some(kind) if kind.as_str() != Some("data") => this.schema(kind),
                _ => fields.take("schema").and_then(|schema| this.schema(schema)),
            };
            output.optional |=
                this.flag(fields, "optional") == Some(true) || this.flag(fields, "required") == Some(false);
            fields.take("required");
            let entries = fields.take_any(&["source", "aggregate"]);
            output.sensitive = this.sensitive(fields);
            if let Some(ttl) = output.is_data().then(|| this.duration(fields, "ttl")).flatten() {
                this.retain_for(ttl);
            }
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

    /// A file, unless it is of a `kind`.
    fn delivered_output(
        &mut self,
        at: At,
        output: &mut Output,
        kind: Option<OutputKind>,
        fields: &mut Fields<'_>,
    ) {
        let errors = self.diagnostics.errors;
        match kind {
            // Its path is settled before the task runs.
            None => output.file = self.file_output(At(at.0, Stage::Body), fields).map(Box::new),
            Some(kind) => {
                let used = self.kind_use(at, kind, fields);
                output.kind = used.and_then(|mut used| {
                    self.check_output_kind(at, &mut used, fields).map(|()| Box::new(used))
                });
                let reads_source = kind.has(traits::TAKES)
                    || [
                        OutputKind::Files,
                        OutputKind::Skip,
                        OutputKind::Error,
                        OutputKind::Citations,
                        OutputKind::Reasoning,
                    ]
                    .contains(&kind);
                let is_only_value = |entry: &&crate::tree::Entry| {
                    !reads_source
                        && !self.notes[at.0].mentions.iter().any(|mention| {
                            mention.stage == at.1 && mention.path.first().is_some_and(|name| name == "value")
                        })
                        && !entry.value.is_null()
                };
                if let Some(entry) = fields.entry("source").filter(is_only_value) {
                    let message = format!("a `{}` does nothing with a `source`", kind.name());
                    self.fail::<()>(
                        entry.key_span,
                        message,
                        "remove it, or use its value in a field as `{{ value }}`",
                    );
                }
            }
        }
        if let Some(tree) = fields.take("when") {
            output.when = self.local_expression(tree);
            // Any other name may be a field of the result.
            for path in output.when.iter().flat_map(Expression::reads) {
                let first = path.first().map_or("", String::as_str);
                let form = if CONTEXT.contains(&first) { Form::Expression } else { Form::MustacheSection };
                self.mention(at, form, path.clone(), tree.span);
            }
        }
        output.optional = kind == Some(OutputKind::Error);
        self.notes[at.0].broken |= self.diagnostics.errors > errors;
    }

    fn file_output(&mut self, at: At, fields: &mut Fields<'_>) -> Option<FileOutput> {
        let is_written = fields.entry("source").is_some();
        for entry in ["encoding", "escape_formulas"]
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
        let encoding = match (self.encoding(fields), self.flag(fields, "escape_formulas")) {
            (Encoding::Text, Some(false)) => Encoding::Verbatim,
            (encoding, _) => encoding,
        };
        let overwrite = self.flag(fields, "overwrite").unwrap_or(!is_written);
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
                    WORKER_ADVICE,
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
                && output.kind.is_none()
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

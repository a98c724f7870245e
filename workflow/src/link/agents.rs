//! What prompts ask of their tools, models and budgets.

use crate::{
    Diagnostics, Plan,
    diagnostic::Diagnostic,
    lower::Notes,
    plan::{Source, tool_name},
};

pub fn check(plan: &Plan, notes: &[Notes], diagnostics: &mut Diagnostics) {
    let mut report = |id: usize, (cause, help): (String, String)| {
        diagnostics.push(Diagnostic::error(cause).at(notes[id].span).help(help));
    };
    plan.all_uncountable().for_each(|(id, problem)| report(id, problem));
    for (id, node) in plan.nodes.iter().enumerate() {
        let misfit = node.prompt().and_then(|prompt| {
            let (agency, name) = (prompt.agency.as_ref()?, plan.fixed_model_name(prompt)?);
            plan.misfit(agency, &plan.models.resolve(name.as_deref()).ok()?, name.as_deref())
        });
        misfit.into_iter().for_each(|problem| report(id, problem));
        if node.is_tool()
            && !node.takes_chunks
            && !plan.mends_conflicts(id)
            && tool_name(&node.id) != *node.id
        {
            report(
                id,
                (
                    format!("`{}` cannot name a tool", node.id),
                    "use up to 64 ASCII letters, digits, `_` and `-`".into(),
                ),
            );
        }
    }
    for (node, own) in plan.nodes.iter().zip(notes).filter(|(node, _)| !node.is_tool()) {
        for (input, &span) in node.inputs.iter().zip(&own.input_spans) {
            if matches!(input.source, Source::Argument) && !input.optional {
                let help = "give it `task`, `parameter`, `expression`, `file` or `value`; only a task in a prompt's `tools` gets it from the model";
                diagnostics.push(
                    Diagnostic::error(format!("the input `{}` has no source", input.name))
                        .at(span)
                        .help(help),
                );
            }
        }
    }
}

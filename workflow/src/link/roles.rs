//! Marks the tasks that others name as branches, fallbacks, tools and hooks.

use wf_proto::NodeId;

use super::names::Names;
use crate::{
    Diagnostics, Plan,
    diagnostic::Diagnostic,
    lower::{Notes, Reference, Role, Stage},
    plan::{Body, Called, OnError, Source, Tool},
};

/// Who names whom.
pub type References<'n> = Vec<(NodeId, &'n Reference, NodeId)>;

pub fn assign<'n>(plan: &mut Plan, notes: &'n [Notes], diagnostics: &mut Diagnostics) -> References<'n> {
    let mut references = References::new();
    for (node, reference) in notes
        .iter()
        .enumerate()
        .flat_map(|(node, own)| own.references.iter().map(move |reference| (node, reference)))
    {
        let is_hook = matches!(reference.role, Role::OnStart | Role::OnComplete | Role::OnFailure);
        let names = Names::new(plan, notes, node, if is_hook { Stage::Close } else { Stage::Body });
        let named = match reference.role {
            Role::BuiltInTool => names.graph().task_named(plan, &reference.task),
            Role::Tool => diagnostics.keep(tool_task(plan, &names, reference)),
            _ => diagnostics.keep(names.task(&reference.task, reference.span, diagnostics)),
        };
        references.extend(named.map(|named| (node, reference, named)));
    }
    references.retain(|&(node, reference, named)| {
        let is_own = plan.task_in_graph(node) == Some(named);
        // A task that takes no arguments only happens to have the name of a tool.
        let takes_arguments =
            || plan.nodes[named].inputs.iter().any(|input| matches!(input.source, Source::Argument));
        !(is_own && reference.role == Role::DefaultFallback)
            && (reference.role != Role::BuiltInTool || takes_arguments())
            && diagnostics.keep(give_role(plan, node, reference, named, is_own)).is_some()
    });
    for &(_, reference, named) in references.iter().filter(|(_, reference, _)| {
        matches!(reference.role, Role::Branch | Role::Target | Role::Skipped | Role::OnStart)
    }) {
        if plan.nodes[named].called.is_some() {
            let message =
                format!("`{}` runs only when it is called as a fallback, tool or hook", reference.task);
            diagnostics
                .push(Diagnostic::error(message).at(reference.span).help("use a task of its own here"));
        }
    }
    references
}

fn tool_task(
    plan: &Plan,
    names: &Names<'_>,
    Reference { task, span, .. }: &Reference,
) -> Result<NodeId, Diagnostic> {
    names.graph().task_named(plan, task).ok_or_else(|| {
        let tasks = names.graph().tasks.iter().map(|&task| &*plan.nodes[task].id);
        let diagnostic = Diagnostic::error(format!("`{task}` is neither a built-in tool nor a task")).at(*span);
        match crate::closest(task, Tool::ALL.map(Tool::name).into_iter().chain(tasks)) {
            Some(near) => diagnostic.help(format!("did you mean `{near}`?")),
            None => diagnostic.help("name read, glob, grep, write, edit, shell, thoughts, spawn_session, a task's id, or `SERVER/TOOL`"),
        }
    })
}

fn give_role(
    plan: &mut Plan,
    node: NodeId,
    reference: &Reference,
    named: NodeId,
    is_own: bool,
) -> Result<(), Diagnostic> {
    let refuse = |what: &str| {
        Err(Diagnostic::error(format!("`{}` {what}", reference.task))
            .at(reference.span)
            .help("use a task of its own here"))
    };
    let task = &mut plan.nodes[named];
    let taken = |called: &Called| refuse(&format!("is a {} already", called.role()));
    match reference.role {
        Role::Skipped if is_own => return refuse("is this very task"),
        Role::SkipOn | Role::Skipped | Role::Target | Role::OnStart => return Ok(()),
        Role::BuiltInTool => {
            return refuse("is both a built-in tool and a task")
                .map_err(|error| error.help("rename the task"));
        }
        Role::Branch | Role::Fallback | Role::Tool | Role::OnChunk | Role::OnConflict if is_own => {
            return refuse("is this very task");
        }
        Role::Branch if task.joined_by.is_some() => return refuse("is a branch already"),
        Role::Branch => task.joined_by = Some(node),
        Role::Fallback | Role::DefaultFallback if matches!(task.body, Body::Choice(_) | Body::Join(_)) => {
            return refuse("names other tasks, so it cannot stand in for one");
        }
        Role::Fallback | Role::DefaultFallback => {
            match task.called.get_or_insert(Called::Fallback { callers: Vec::new(), needs: Vec::new() }) {
                Called::Fallback { callers, .. } => callers.push(node),
                other => return taken(other),
            }
        }
        Role::OnConflict if task.worktree.is_some() => {
            return refuse("has a worktree of its own, so it cannot work in the conflicted one");
        }
        Role::Tool | Role::OnChunk | Role::OnConflict
            if matches!(task.body, Body::Choice(_) | Body::Join(_)) =>
        {
            return refuse("names other tasks, so it cannot be called");
        }
        Role::Tool | Role::OnChunk | Role::OnConflict => {
            match task.called.get_or_insert(Called::Tool { callers: Vec::new(), needs: Vec::new() }) {
                Called::Tool { callers, .. } => callers.push(node),
                other => return taken(other),
            }
        }
        Role::OnComplete | Role::OnFailure if matches!(task.body, Body::Choice(_) | Body::Join(_)) => {
            return refuse("names other tasks, which have ended by then");
        }
        Role::OnComplete | Role::OnFailure => match task.called.get_or_insert(Called::Hook) {
            Called::Hook => {}
            other => return taken(other),
        },
    }
    let namer = &mut plan.nodes[node];
    let merge = namer.worktree.as_mut().and_then(|worktree| worktree.merge.as_mut());
    merge
        .filter(|_| reference.role == Role::OnConflict)
        .into_iter()
        .for_each(|merge| merge.on_conflict = Some(named));
    match (reference.role, &mut namer.body) {
        (Role::Branch, Body::Join(join)) => join.branches.push(named),
        (Role::OnComplete, Body::Graph(graph)) => graph.on_complete = Some(named),
        (Role::OnFailure, Body::Graph(graph)) => graph.on_failure = Some(named),
        (Role::Fallback | Role::DefaultFallback, _) => namer.on_error = OnError::Fallback(named),
        (Role::Tool | Role::OnChunk | Role::OnConflict, _) if !namer.calls.contains(&named) => {
            namer.calls.push(named)
        }
        _ => {}
    }
    Ok(())
}

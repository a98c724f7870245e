//! The language through the crate's own interface: no process is needed, except bash for quoting.

mod conformance;
mod documents;
mod editor;
mod expressions;
mod mistakes;
mod mutations;
mod quoting;
mod templates;

use wf_proto::{Phase, TaskError, Value};
use wf_workflow::{Context, Diagnostics, Loaded, Site, plan::Node};

pub fn load(source: &str) -> Result<Loaded, Diagnostics> {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("flow.yaml"), source).unwrap();
    std::fs::write(folder.path().join("stray.md"), "Fine.\nUse {{ feature }} here.\n").unwrap();
    wf_workflow::load(&folder.path().join("flow.yaml"), "".as_ref(), Default::default())
}

/// The only task of a workflow that declares the parameter `x`.
pub fn task(mut fields: serde_json::Value) -> Node {
    fields["id"] = "only".into();
    let source = serde_json::json!({"parameters": [{"name": "x"}], "tasks": [fields]}).to_string();
    load(&source).unwrap_or_else(|problems| panic!("{problems}")).plan.nodes.remove(1)
}

pub fn context(node: &Node, x: serde_json::Value) -> Result<Context, TaskError> {
    let site = Site { path: "only", attempt: 1, key_seed: 0, folder: "".as_ref(), env: |_| None };
    Context::new(node, &Phase::Execute, Value::from(serde_json::json!({"parameters": {"x": x}})), site)
}

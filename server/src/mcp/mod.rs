//! Workflows as the tools of an MCP server, on standard input and output.

mod calls;

use std::{path::PathBuf, sync::Arc};

use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
};
use wf_client::{Error, Overrides, Result, Submission};
use wf_proto::Value;
use wf_workflow::plan::{ROOT, tool_name};

const INSTRUCTIONS: &str = "wf runs workflows of LLM prompts, shell commands and Python functions. To write one, read `schema`, save a \
    YAML file in the project, and `validate` it; then `run` it. Calls may cost money, so never start a run again to see how it is doing or \
    to retry it: `status` waits for it, and `resume` runs only what has failed or changed.";

pub struct Tools {
    /// No file outside of it is read or run, but for the workflows that were named.
    root: PathBuf,
    overrides: Overrides,
    /// By the names of their tools.
    workflows: Vec<(String, PathBuf)>,
    general: Vec<Tool>,
}

impl Tools {
    pub fn new(root: PathBuf, files: &[PathBuf], overrides: Overrides) -> Result<Self> {
        let general: Vec<Tool> = serde_saphyr::from_str::<serde_json::Value>(include_str!("tools.yaml"))
            .ok()
            .and_then(|tools| serde_json::from_value(tools).ok())
            .expect("a test reads it");
        let mut workflows: Vec<(String, PathBuf)> = Vec::new();
        for file in files {
            let name = tool_name(Submission::load(file, &overrides)?.0.plan.name());
            if general.iter().any(|tool| tool.name == name)
                || workflows.iter().any(|(other, _)| *other == name)
            {
                return Err(Error::Usage(format!(
                    "{}: another tool has the name `{name}`; set `metadata.name`",
                    file.display()
                )));
            }
            workflows.push((name, file.clone()));
        }
        Ok(Self { root, overrides, workflows, general })
    }

    /// Until the client leaves.
    pub async fn serve_stdio(self) -> Result<()> {
        let serving = self.serve((tokio::io::stdin(), tokio::io::stdout())).await;
        let serving = serving
            .map_err(|error| Error::Usage(format!("`wf mcp` is for an MCP client to start: {error}")))?;
        serving.waiting().await.map(drop).map_err(|error| Error::Output(error.into()))
    }

    /// As its file is now. One that no longer loads stays listed, and a call tells what is wrong.
    fn workflow_tool(&self, (name, file): &(String, PathBuf)) -> Tool {
        let plan = Submission::load(file, &self.overrides).ok().map(|(loaded, ..)| loaded.plan);
        let about = plan.as_ref().and_then(|plan| plan.nodes[ROOT].about.at("description").as_str());
        let description = format!(
            "{}\nRuns the workflow {}. The result is that of `run`.",
            about.unwrap_or_default(),
            file.display()
        );
        let schema = plan.as_ref().map_or_else(
            || Value::object([("type", "object".into())]),
            |plan| plan.root().parameter_schema(),
        );
        Tool::new(
            name.clone(),
            description.trim().to_owned(),
            Arc::new(schema.to_serde().as_object().cloned().unwrap_or_default()),
        )
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("wf", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let own = self.workflows.iter().map(|workflow| self.workflow_tool(workflow));
        Ok(ListToolsResult::with_all_items(own.chain(self.general.iter().cloned()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = serde_json::Value::from(request.arguments.unwrap_or_default());
        let called = match self.workflows.iter().find(|(name, _)| *name == request.name) {
            Some((_, file)) => self.run(file, &arguments, None, &context.ct).await,
            None if self.general.iter().any(|tool| tool.name == request.name) => {
                self.call(&request.name, arguments, &context.ct).await
            }
            None => {
                return Err(ErrorData::invalid_params(format!("there is no tool `{}`", request.name), None));
            }
        };
        Ok(CallToolResponse::Complete(
            called.unwrap_or_else(|cause| CallToolResult::error(vec![ContentBlock::text(cause)])),
        ))
    }
}

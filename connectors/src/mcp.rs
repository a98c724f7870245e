//! A client of one Model Context Protocol server.

use rmcp::{
    RoleClient, ServiceError, ServiceExt,
    model::{CallToolRequestParams, ErrorCode as McpCode, ReadResourceRequestParams},
    service::RunningService,
    transport::{
        IntoTransport, StreamableHttpClientTransport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::process::{ChildStdin, ChildStdout};
use wf_proto::{ErrorCode, TaskError, Value, model::ToolSpec};

use crate::http;

pub struct Mcp(RunningService<RoleClient, ()>);

fn unreachable(error: impl std::error::Error + 'static) -> TaskError {
    ErrorCode::Transient.because(http::root_cause(&error))
}

impl Mcp {
    pub async fn over_pipes(output: ChildStdout, input: ChildStdin) -> Result<Self, TaskError> {
        Self::over((output, input)).await
    }

    pub async fn over_http(url: &str, token: Option<String>) -> Result<Self, TaskError> {
        let config = StreamableHttpClientTransportConfig::with_uri(url);
        let config = token.into_iter().fold(config, StreamableHttpClientTransportConfig::auth_header);
        Self::over(StreamableHttpClientTransport::with_client(http::client()?.clone(), config)).await
    }

    async fn over<E: std::error::Error + Send + Sync + 'static, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
    ) -> Result<Self, TaskError> {
        ().serve(transport).await.map(Self).map_err(unreachable)
    }

    pub async fn close(self) {
        _ = self.0.cancel().await;
    }

    pub async fn tools(&self) -> Result<Vec<ToolSpec>, TaskError> {
        if self.0.peer_info().is_some_and(|server| {
            server.capabilities.tools.is_none() && server.capabilities.resources.is_some()
        }) {
            return Ok(Vec::new());
        }
        let tools = self.0.list_all_tools().await.map_err(unreachable)?.into_iter().map(|tool| ToolSpec {
            name: tool.name.into(),
            description: tool.description.unwrap_or_default().into(),
            parameters: serde_json::Value::Object((*tool.input_schema).clone()).into(),
        });
        Ok(tools.collect())
    }

    /// Text, or JSON where its type says so, or `{uri, media_type, data}` for bytes. A list if it has several parts.
    pub async fn read(&self, uri: &str) -> Result<Value, TaskError> {
        let found = match self.0.read_resource(ReadResourceRequestParams::new(uri)).await {
            Err(ServiceError::McpError(refusal)) => {
                // The protocol's revisions differ in which of these says that there is no such resource.
                let is_absent =
                    [McpCode::RESOURCE_NOT_FOUND, McpCode::INVALID_PARAMS].contains(&refusal.code);
                let code = if is_absent { ErrorCode::NotFound } else { ErrorCode::Execution };
                return Err(code.because(format!("`{uri}`: {}", refusal.message)));
            }
            answer => answer.map_err(unreachable)?,
        };
        let parts = found.contents.iter().map(|part| {
            let part = Value::from(serde_json::to_value(part).unwrap_or_default());
            let is_json = part.at("mimeType").to_string().ends_with("json");
            match part.at("text").as_str() {
                Some(text) if is_json => Value::from_json(text.as_bytes()).unwrap_or_else(|_| text.into()),
                Some(text) => text.into(),
                None => Value::object(
                    [("uri", "uri"), ("media_type", "mimeType"), ("data", "blob")]
                        .map(|(name, field)| (name, part.at(field).clone())),
                ),
            }
        });
        let mut parts: Vec<Value> = parts.collect();
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.into() })
    }

    /// The inner error is the tool's own, for the model to read.
    pub async fn call(&self, tool: &str, arguments: &Value) -> Result<Result<String, String>, TaskError> {
        let mut request = CallToolRequestParams::new(tool.to_owned());
        request.arguments = arguments.to_serde().as_object().cloned();
        let result = match self.0.call_tool(request).await {
            Err(ServiceError::McpError(refusal)) => return Ok(Err(refusal.message.into())),
            answer => answer.map_err(unreachable)?,
        };
        let parts = result.content.iter().map(|part| {
            let part = serde_json::to_value(part).unwrap_or_default();
            let text =
                ["/text", "/resource/text", "/uri"].iter().find_map(|place| part.pointer(place)?.as_str());
            text.map_or_else(|| format!("({} content, which cannot be shown)", part["type"]), str::to_owned)
        });
        let text = match result.structured_content.as_ref().filter(|_| result.content.is_empty()) {
            Some(structured) => structured.to_string(),
            None => parts.collect::<Vec<_>>().join("\n"),
        };
        Ok(if result.is_error == Some(true) { Err(text) } else { Ok(text) })
    }
}

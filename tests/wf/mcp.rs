//! Tools of MCP servers, against stand-ins on pipes and on HTTP.

use crate::support::{
    Sandbox, Value, json,
    model::{self, bodies, tools_in},
    server::{Response, Server},
};

in_both_modes!(
    an_agent_gets_just_the_tools_that_it_names,
    a_missing_tool_or_server_is_found_before_the_first_call
);

const ON_PIPES: &str = r#"
    import json, os, sys
    print(os.getpid(), file=open(os.environ["SCRATCH"] + "/pids", "a"), flush=True)
    for request in map(json.loads, sys.stdin):
        params = request.get("params", {})
        if request["method"] == "initialize":
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
        elif request["method"] == "tools/list":
            result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ["add", "wipe"]]}
        elif request["method"] == "tools/call":
            numbers = params["arguments"].get("numbers")
            result = {"content": [{"type": "text", "text": str(sum(numbers)) if numbers else "no numbers"}], "isError": not numbers}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"#;

fn on_http() -> Server {
    Server::start(|request, _| {
        let asked: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let result = match asked["method"].as_str() {
            Some("initialize") => {
                json!({"protocolVersion": asked["params"]["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}})
            }
            Some("tools/list") => json!({"tools": [{"name": "who.am.i", "inputSchema": {"type": "object"}}]}),
            Some("tools/call") => {
                json!({"content": [{"type": "text", "text": request.headers["authorization"]}]})
            }
            other => {
                return Response {
                    status: if other.is_some() { 202 } else { 405 },
                    headers: vec![],
                    body: String::new(),
                };
            }
        };
        let body = json!({"jsonrpc": "2.0", "id": asked["id"], "result": result}).to_string();
        Response { status: 200, headers: vec![("content-type", "application/json")], body }
    })
}

fn an_agent_gets_just_the_tools_that_it_names(mut sandbox: Sandbox) {
    let calls = vec![
        ("mcp__math__add", json!({"numbers": [2, 3]})),
        ("mcp__math__add", json!({})),
        ("mcp__math__wipe", json!({})),
        ("mcp__web__who_am_i", json!({})),
    ];
    let (model, web) = (model::in_turns(&mut sandbox, calls), on_http());
    let settings = format!(
        "[mcp]\nmath.command = ['python3', 'server.py']\nweb = {{url = '{}', api_key_env = 'WEB_API_KEY'}}",
        web.url
    );
    sandbox.env("WEB_API_KEY", "web-key-0123456789").file("server.py", ON_PIPES).file("wf.toml", &settings);
    sandbox.file(".claude/agents/sum.md", "---\ntools: mcp__math__add\n---");
    sandbox.flow("tasks: [{id: ask, prompt: {template: Go, parser: json, agent: sum, tools: [web/*]}}]\noutputs: {said: $.tasks.ask.outputs.result}");
    let refusal = "Error: the tool `mcp__math__wipe` is not allowed or does not exist; you have: mcp__math__add, mcp__web__who_am_i";
    assert_eq!(sandbox.run().json(), json!({"said": ["5", "Error: no numbers", refusal, "Bearer ***"]}));
    assert_eq!(tools_in(&bodies(&model)[0]), "mcp__math__add mcp__web__who_am_i");
    sandbox.wait_for_deaths(2);
}

fn a_missing_tool_or_server_is_found_before_the_first_call(mut sandbox: Sandbox) {
    let model = model::in_turns(&mut sandbox, Vec::new());
    sandbox.file("server.py", ON_PIPES).file("wf.toml", "[mcp.math]\ncommand = ['python3', 'server.py']");
    sandbox.flow("tasks: [{id: first, prompt: Hi}, {id: ask, depends_on: first, prompt: {template: Go, tools: [math/sub]}}]");
    sandbox.run().exits(2).says("has no tool `sub`; it has `add`, `wipe`");
    sandbox
        .file("server.py", "import no_such_module")
        .run()
        .exits(2)
        .says("the MCP server `math`")
        .says("no_such_module");
    assert!(model.requests().is_empty());
}

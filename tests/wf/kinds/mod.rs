//! The kinds of input and output.

mod documented;
mod files;
mod git;
mod leaks;
mod memory;
mod messages;
mod people;
mod real_servers;
mod records;
mod streams;
mod web;

use std::process::Command;

use crate::support::{
    Sandbox, Value, json,
    server::{Request, Response, Server},
};

pub fn reply(status: u16, body: Value) -> Response {
    Response { status, headers: vec![("content-type", "application/json")], body: body.to_string() }
}

pub fn body(request: &Request) -> Value {
    serde_json::from_slice(&request.body).unwrap_or_else(|_| String::from_utf8_lossy(&request.body).into())
}

/// Points `API_URL`, and Slack, at a new server.
pub fn api(
    sandbox: &mut Sandbox,
    answer: impl Fn(&Request, usize) -> Response + Send + Sync + 'static,
) -> Server {
    let server = Server::start(answer);
    sandbox.env("API_URL", &server.url).env("SLACK_WEBHOOK_URL", &format!("{}/slack", server.url));
    server
}

/// One that answers with the path and the body that it has got.
pub fn echo(sandbox: &mut Sandbox) -> Server {
    api(sandbox, |request, _| reply(200, json!({"path": request.path, "body": body(request)})))
}

/// What a command prints in the project, with `wf` on its path.
#[track_caller]
pub fn sh(sandbox: &Sandbox, command: &str) -> String {
    sandbox.start_nodes();
    let script = format!("wf() {{ '{}' \"$@\"; }}; {command}", Sandbox::WF);
    sandbox
        .spawn_in(&sandbox.project(), "bash", &["-ec", &script])
        .wait()
        .exits(0)
        .stdout
        .trim_end()
        .to_owned()
}

pub fn commit_all(sandbox: &Sandbox) {
    sh(
        sandbox,
        "git init -qb main; git config user.name Ada; git config user.email ada@example.com; git add -A; git commit -qm Start",
    );
}

pub fn sqlite(sandbox: &Sandbox, script: &str) {
    let program = "import sqlite3, sys; sqlite3.connect('shop.db').executescript(sys.argv[1])";
    assert!(
        Command::new("python3")
            .args(["-c", program, script])
            .current_dir(sandbox.project())
            .status()
            .unwrap()
            .success()
    );
}

/// A PDF of one page that says `text`.
pub fn pdf(text: &str) -> Vec<u8> {
    let content = format!("BT /F 12 Tf 20 100 Td ({text}) Tj ET");
    let objects = [
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        "<</Type/Pages/Kids[3 0 R]/Count 1>>".into(),
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>>"
            .into(),
        format!("<</Length {}>>\nstream\n{content}\nendstream", content.len()),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>".into(),
    ];
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "xref\n0 6\n0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{table}trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n{}\n%%EOF\n", file.len()).into()
}

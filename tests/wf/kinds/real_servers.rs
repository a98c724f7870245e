//! The kinds against real servers, which `ops/test` installs. Each test starts its own, and uses it in both modes.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use tempfile::TempDir;

use super::sqlite;
use crate::{
    object_store::start_seaweed,
    support::{
        Sandbox, Value, assert_subset, json,
        own_servers::{Daemon, free_port},
        server, wait_until,
    },
};

fn both_modes() -> [Sandbox; 2] {
    [Sandbox::embedded(), Sandbox::cluster()]
}

/// Runs `script` in a new folder, and waits until it listens on `$PORT`.
fn serve(script: &str) -> ((Daemon, TempDir), u16) {
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let mut command = Command::new("bash");
    command.args(["-ec", script]).env("PORT", port.to_string()).env("HOME", folder.path());
    let mut daemon = Daemon::start(&mut command, folder.path());
    daemon.wait_for_port(port, folder.path());
    ((daemon, folder), port)
}

/// `columns` makes a table with an id, a name, a price, a time, JSON and a flag.
fn use_database(mut sandbox: Sandbox, url: &str, columns: &str, first_row: Value) {
    sandbox.env("DATABASE_URL", url).file("wf.toml", "[connections.shop]\nsecret_ref = 'DATABASE_URL'");
    let query = |sql: &str| {
        let input =
            json!({"type": "database", "connection": "shop", "query": sql, "max_rows": 2, "timeout": "60s"});
        sandbox.flow(&json!({"tasks": [{"id": "a", "inputs": {"x": input}}], "outputs": {"x": "$.tasks.a.outputs.x"}}).to_string()).run()
    };
    let write = |rows: &str, mut output: Value| {
        output.as_object_mut().unwrap().extend(
            json!({"type": "database_rows", "connection": "shop", "table": "items", "source": "$.rows"})
                .as_object()
                .unwrap()
                .clone(),
        );
        let task = json!({"id": "a", "inputs": {"rows": {"expression": rows}}, "outputs": {"x": output}});
        sandbox.flow(&json!({"tasks": [task], "outputs": {"x": "$.tasks.a.outputs.x"}}).to_string()).run()
    };
    if url.starts_with("sqlite") {
        sqlite(&sandbox, &format!("CREATE TABLE items ({columns})"));
    } else {
        wait_until("the database answers", || query("DROP TABLE IF EXISTS items").code == 0);
        query(&format!("CREATE TABLE items ({columns})")).exits(0);
    }
    let rows = r#"[{"id": 1, "name": "x'); DROP TABLE items; --", "price": "19.90", "at": "2030-01-31T17:00:00", "facts": {"a": [1, null]}, "sold": true}, {"id": 2}]"#;
    assert_subset(
        &write(rows, json!({"returning": ["id", "name"]})).json()["x"],
        json!({"count": 2, "rows": [{"id": 1}, {"id": 2, "name": "unnamed"}]}),
    );
    let nothing = json!({"price": null, "at": null, "facts": null, "sold": null});
    assert_subset(&query("SELECT * FROM items ORDER BY id").json()["x"], json!([first_row, nothing]));
    let bound = "SELECT id FROM items WHERE name LIKE '%{{ \"'); DROP\" }}%' AND id IN {{ [1, 2] }} AND price > {{ 19.5 }} AND name <> '?:a'";
    assert_eq!(query(bound).json()["x"], json!([{"id": 1}]));

    let many = r#"[3..40000].{"id": $, "name": "n"}"#;
    write(&format!(r#"$append({many}, {{"id": 1, "name": "n"}})"#), json!({})).exits(1);
    assert_eq!(query("SELECT count(*) AS n FROM items").json()["x"], json!([{"n": 2}]));
    assert_eq!(write(many, json!({})).json()["x"]["count"], 39_998);
    query("SELECT id FROM items").exits(1).says("max_rows");
    write(r#"{"id": 1, "name": "ignored"}"#, json!({"on_conflict": "ignore"})).exits(0);
    write(r#"[{"id": 2, "name": "upserted"}, {"id": 0, "name": "new"}]"#, json!({"operation": "upsert"}))
        .exits(0);
    write(r#"[{"id": 3, "name": "updated"}, {"id": -1, "name": "never"}]"#, json!({"operation": "update"}))
        .exits(0);
    let names =
        "SELECT name FROM items WHERE name IN ('ignored', 'upserted', 'updated', 'never') ORDER BY id";
    assert_eq!(query(names).json()["x"], json!([{"name": "upserted"}, {"name": "updated"}]));
    if url.starts_with("postgres") {
        let insert = "{type: database, connection: shop, query: 'INSERT INTO items (id) VALUES (-7)'}";
        sandbox.flow(&format!(
            "tasks: [{{id: a, inputs: {{x: {{type: database, connection: shop, query: START TRANSACTION}}}}}}, \
             {{id: b, depends_on: a, inputs: {{x: {insert}}}, retry: {{max_attempts: 2, initial_delay: 1ms}}, shell: 'test {{{{ current.attempt }}}} = 2'}}]"
        ));
        sandbox.run().exits(0);
        let later =
            "SELECT date '{{ '2030-01-01' }}' + interval '{{ 3 }} days' AS at FROM items WHERE id = -7";
        assert_eq!(query(later).json()["x"], json!([{"at": "2030-01-04T00:00:00"}]));
    }
    query("SELECT nmae FROM items").exits(1).says("nmae").lacks("hunter2");
}

fn first_row(price: Value) -> Value {
    json!({"name": "x'); DROP TABLE items; --", "price": price, "at": "2030-01-31T17:00:00", "facts": {"a": [1, null]}, "sold": true})
}

const COLUMNS: &str = "id INTEGER PRIMARY KEY, name VARCHAR(99) DEFAULT 'unnamed', price DECIMAL(8, 2), at TIMESTAMP, facts JSON, sold BOOLEAN";

#[test]
fn sqlite_files() {
    for sandbox in both_modes() {
        use_database(sandbox, "sqlite:shop.db", COLUMNS, first_row(json!(19.9)));
    }
}

#[test]
fn postgres() {
    let (_server, port) = serve(
        r#"[ $EUID != 0 ] || as="setpriv --reuid=65534 --regid=65534 --clear-groups"
        echo hunter2 >password; $as initdb --no-sync -U wf --pwfile password -A scram-sha-256 -E UTF8 data
        $as openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=stranger -keyout data/server.key -out data/server.crt
        echo 'hostssl all all 127.0.0.1/32 scram-sha-256' >data/pg_hba.conf
        exec $as postgres -D data -h 127.0.0.1 -p $PORT -k '' -F -l"#,
    );
    for sandbox in both_modes() {
        use_database(
            sandbox,
            &format!("postgres://wf:hunter2@127.0.0.1:{port}/postgres"),
            COLUMNS,
            first_row(json!("19.90")),
        );
    }
}

#[test]
fn mysql() {
    let (_server, port) = serve(
        r#"echo "CREATE DATABASE shop; CREATE USER wf IDENTIFIED BY 'hunter2'; GRANT ALL ON shop.* TO wf;" | tr ';' '\n' | sed '/./s/$/;/' >start.sql
        options="--no-defaults --user=$(id -un) --datadir=$PWD/data"
        if command -v mariadbd; then mariadb-install-db $options --skip-test-db; set -- mariadbd $options
        else mysqld $options --initialize-insecure; set -- mysqld $options --mysqlx=OFF; fi
        exec "$@" --bind-address=127.0.0.1 --port=$PORT --socket=$PWD/socket --init-file=$PWD/start.sql"#,
    );
    for sandbox in both_modes() {
        use_database(
            sandbox,
            &format!("mysql://wf:hunter2@127.0.0.1:{port}/shop"),
            &COLUMNS.replace("TIMESTAMP", "DATETIME"),
            first_row(json!("19.90")),
        );
    }
}

#[test]
fn vault() {
    let (_server, port) = serve(
        "exec vault server -dev -dev-root-token-id=the-token-of-the-root -dev-no-store-token -dev-listen-address=127.0.0.1:$PORT",
    );
    let post = |path: &str, body: Value| {
        let send = || {
            server::send(
                "POST",
                &format!("127.0.0.1:{port}"),
                &format!("/v1/{path}"),
                "x-vault-token: the-token-of-the-root",
                &body.to_string(),
            )
        };
        wait_until("Vault takes it", || [200, 204].contains(&send().0));
    };
    post("secret/data/shop/db", json!({"data": {"user": "the-user", "password": "of-version-2"}}));
    post("sys/mounts/old", json!({"type": "kv"}));
    post("old/key", json!({"value": "of-version-1"}));
    for mut sandbox in both_modes() {
        sandbox
            .env("VAULT_ADDR", &format!("http://127.0.0.1:{port}"))
            .env("VAULT_TOKEN", "the-token-of-the-root");
        let flow = r#"
            tasks:
              - id: a
                inputs: {new: {type: secret, ref: "vault://secret/shop/db#password"}, old: {type: secret, provider: vault, ref: old/key}}
                shell: note {{ new }} {{ old }}; echo {{ new }} $VAULT_TOKEN
            outputs: {said: $.tasks.a.outputs.stdout}
        "#;
        assert_eq!(
            (sandbox.flow(flow).run().json(), sandbox.noted()),
            (json!({"said": "*** ***"}), "of-version-2 of-version-1".into())
        );
        sandbox
            .flow(&flow.replace("#password", ""))
            .run()
            .exits(1)
            .says("password, user")
            .lacks("of-version");
    }
}

#[test]
fn mail() {
    let web = format!("127.0.0.1:{}", free_port());
    let (_server, port) = serve(&format!(
        "MP_SMTP_AUTH=wf:hunter2 MP_DISABLE_VERSION_CHECK=true exec mailpit --listen {web} --smtp 127.0.0.1:$PORT --smtp-auth-allow-insecure --smtp-disable-rdns --database mail.db"
    ));
    for mut sandbox in both_modes() {
        sandbox.env("SMTP_URL", &format!("smtp://wf:hunter2@127.0.0.1:{port}")).flow(
            r#"
            tasks:
              - id: a
                inputs: {title: "Café\r\nBcc: other@example.com"}
                outputs: {sent: {type: notification, channel: email, from: wf@example.com, recipients: [ada@example.com], subject: "{{ title }}", message: "<b>12</b>"}}
            outputs: {id: $.tasks.a.outputs.sent.message_id}
        "#,
        );
        let id = sandbox.run().json()["id"].as_str().unwrap().trim_matches(['<', '>']).to_owned();
        let latest = || server::request("GET", &web, "/api/v1/message/latest").1;
        wait_until("the mail is there", || latest().contains(&id));
        let mail: Value = serde_json::from_str(&latest()).unwrap();
        assert_subset(
            &mail,
            json!({"Subject": "Café Bcc: other@example.com", "To": [{"Address": "ada@example.com"}], "Bcc": [], "HTML": ""}),
        );
        assert_eq!(mail["Text"].as_str().unwrap().trim(), "<b>12</b>");
    }
}

const MCP_SERVER: &str = r#"
import sys
from mcp.server.mcpserver import MCPServer
server = MCPServer("wiki")

@server.resource("wiki://pages/{name}", mime_type="application/json")
def page(name: str) -> dict:
    assert name != "broken"
    return {"title": name}

if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
"#;

#[test]
fn mcp_sdk() {
    let python =
        std::env::var("WF_TEST_CLIENT_PYTHON").expect("`ops/test` installs the SDK, and names its Python");
    let (_server, port) = serve(&format!("exec '{python}' -c '{MCP_SERVER}' $PORT"));
    for sandbox in both_modes() {
        let settings = format!(
            "[mcp.near]\ncommand = ['{python}', 'wiki.py']\n[mcp.far]\nurl = 'http://127.0.0.1:{port}/mcp'"
        );
        let flow = r#"
            tasks: [{id: a, inputs: {near: {type: mcp_resource, server: near, uri: "wiki://pages/tea"}, far: {type: mcp_resource, server: far, uri: "wiki://pages/cake"}}}]
            outputs: {got: $.tasks.a.outputs.result}
        "#;
        sandbox.file("wiki.py", MCP_SERVER).file("wf.toml", &settings).flow(flow);
        assert_eq!(
            sandbox.run().json(),
            json!({"got": {"near": {"title": "tea"}, "far": {"title": "cake"}}})
        );
        let optional =
            |page| sandbox.flow(&flow.replace("pages/cake\"", &format!("{page}\", default: none"))).run();
        assert_eq!(optional("nowhere").json()["got"]["far"], "none");
        optional("pages/broken").exits(1).says("wiki://pages/broken");
    }
}

#[test]
fn artifacts_in_an_object_store() {
    for mut sandbox in both_modes() {
        let _seaweed = start_seaweed(&mut sandbox);
        sandbox.env("WF_BLOB_URL", "").flow(
            r#"
            tasks:
              - {id: a, shell: echo figures, outputs: {report: {type: artifact, storage: s3, path: flows/2030/q1.txt, compress: true}}}
              - {id: b, inputs: {again: {type: artifact, uri: "{{ tasks.a.outputs.report.uri }}"}, none: {type: artifact, uri: "s3://flows/none", required: false}}}
            outputs: {uri: $.tasks.a.outputs.report.uri, got: $.tasks.b.outputs.result}
        "#,
        );
        assert_eq!(
            sandbox.run().json(),
            json!({"uri": "s3://flows/2030/q1.txt.gz", "got": {"again": "figures", "none": null}})
        );
        sandbox.run().exits(1).says("overwrite");
    }
}

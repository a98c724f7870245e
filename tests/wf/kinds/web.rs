//! Calls to HTTP APIs, and the clouds' services as their documentation has them.

use std::{collections::HashMap, sync::Mutex};

use super::{api, body, echo, pdf, reply};
use crate::support::{Sandbox, assert_subset, json, model, server::Response};

in_both_modes!(
    each_kind_of_auth_is_sent,
    graphql_sends_variables_and_fails_on_errors,
    reads_are_retried_and_writes_are_not_repeated,
    a_cached_call_is_made_once,
    an_artifact_with_a_cache_key_is_downloaded_once,
    a_body_is_read_as_its_type_says,
    secrets_come_from_aws_and_azure,
    artifacts_go_to_google_and_azure,
    images_and_pdfs_are_sent_to_the_model,
);

fn each_kind_of_auth_is_sent(mut sandbox: Sandbox) {
    let server = api(&mut sandbox, |request, _| match request.path.as_str() {
        "/token" => {
            reply(200, json!({"access_token": "granted-token", "token_type": "Bearer", "expires_in": 3600}))
        }
        _ => reply(200, json!(request.headers.get("authorization"))),
    });
    sandbox.env("KEY", "open sesame").flow(
        r#"
        tasks:
          - id: a
            inputs:
              bearer: {type: api_call, url: "{{ env.API_URL }}/{{ '../a?b' }}", auth: {type: bearer, secret_ref: KEY}}
              basic: {type: api_call, url: "{{ env.API_URL }}/basic", auth: {type: basic, username: Aladdin, secret_ref: KEY}}
              header: {type: api_call, url: "{{ env.API_URL }}/header", auth: {type: api_key, secret_ref: KEY}}
              query: {type: api_call, url: "{{ env.API_URL }}/query?a=1", auth: {type: api_key, query: key, secret_ref: KEY}}
              oauth: {type: api_call, url: "{{ env.API_URL }}/oauth", auth: {type: oauth2, token_url: "{{ env.API_URL }}/token", client_id: wf, scope: read, secret_ref: KEY}}
        outputs: {got: $.tasks.a.outputs.result}
    "#,
    );
    assert_subset(
        &sandbox.run().json()["got"],
        json!({"bearer": "Bearer ***", "basic": "Basic ***==", "oauth": "Bearer ***"}),
    );
    let requests = server.requests();
    let at = |path: &str| {
        requests
            .iter()
            .find(|request| request.path == path)
            .unwrap_or_else(|| panic!("nothing came to {path}"))
    };
    assert_eq!(at("/..%2Fa%3Fb").headers["authorization"], "Bearer open sesame");
    assert_eq!(at("/basic").headers["authorization"], "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");
    assert_eq!(at("/header").headers["x-api-key"], "open sesame");
    assert!(requests.iter().any(|request| request.path.replace("%20", "+") == "/query?a=1&key=open+sesame"));
    assert_eq!(
        (&*at("/token").method, body(at("/token"))),
        ("POST", json!("grant_type=client_credentials&scope=read"))
    );
    assert_eq!(at("/oauth").headers["authorization"], "Bearer granted-token");
}

fn graphql_sends_variables_and_fails_on_errors(mut sandbox: Sandbox) {
    let _server = api(&mut sandbox, |request, _| match body(request)["variables"]["id"].as_i64() {
        Some(1) => reply(200, json!({"data": {"user": {"name": "Ada"}}})),
        _ => reply(200, json!({"data": null, "errors": [{"message": "no such user"}]})),
    });
    sandbox.flow(
        r#"
        parameters: {id: {type: integer}}
        tasks:
          - id: a
            inputs:
              name:
                type: api_call
                url: "{{ env.API_URL }}"
                graphql: {query: "query($id: Int) { user(id: $id) { name } }", variables: {id: "{{ parameters.id }}"}}
                response: {path: $.data.user.name}
        outputs: {name: $.tasks.a.outputs.name}
    "#,
    );
    assert_eq!(sandbox.wf(&["run", "flow.yaml", "-p", "id=1"]).json(), json!({"name": "Ada"}));
    sandbox.wf(&["run", "flow.yaml", "-p", "id=2"]).exits(1).says("no such user");
}

fn reads_are_retried_and_writes_are_not_repeated(mut sandbox: Sandbox) {
    let counts = Mutex::new(HashMap::new());
    let server = api(&mut sandbox, move |request, _| {
        let count =
            *counts.lock().unwrap().entry(request.path.clone()).and_modify(|count| *count += 1).or_insert(1);
        match (request.path.as_str(), count) {
            ("/read" | "/write" | "/asked", 1) => reply(503, json!("busy")),
            ("/limited", 1) => {
                Response { status: 429, headers: vec![("retry-after", "0")], body: String::new() }
            }
            ("/gone", _) => reply(404, json!("gone")),
            _ => reply(200, json!(count)),
        }
    });
    sandbox.flow(
        r#"
        tasks:
          - id: a
            inputs:
              read: {type: api_call, url: "{{ env.API_URL }}/read"}
              limited: {type: api_call, url: "{{ env.API_URL }}/limited", body: {}}
              asked: {type: api_call, url: "{{ env.API_URL }}/asked", body: {}, retry: {max_attempts: 2, initial_delay: 1ms}}
              gone: {type: api_call, url: "{{ env.API_URL }}/gone", default: none}
          - {id: write, inputs: {x: {type: api_call, url: "{{ env.API_URL }}/write", body: {}}}, on_error: continue}
          - id: again
            inputs: {x: {type: api_call, url: "{{ env.API_URL }}/once", method: POST}}
            shell: test {{ current.attempt }} = 2; echo {{ x }}
            retry: {max_attempts: 2, initial_delay: 1ms}
        outputs: {a: $.tasks.a.outputs.result, write: $.tasks.write.status, again: $.tasks.again.outputs.stdout}
    "#,
    );
    let a = json!({"read": 2, "limited": 2, "asked": 2, "gone": "none"});
    assert_eq!(sandbox.run().json(), json!({"a": a, "write": "failed", "again": "1"}));
    let keys = |path| {
        server
            .requests()
            .into_iter()
            .filter(|request| request.path == path)
            .map(|request| request.headers["idempotency-key"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!((keys("/write").len(), &keys("/asked")[0]), (1, &keys("/asked")[1]));
    assert_ne!(keys("/asked")[0], keys("/limited")[0]);
}

fn a_body_is_read_as_its_type_says(mut sandbox: Sandbox) {
    let server = api(&mut sandbox, |request, _| {
        let (kind, body) = match request.path.as_str() {
            "/latin" => ("text/plain; charset=ISO-8859-1", "é"),
            "/digits" => ("text/plain", "0123"),
            "/bytes" => ("image/png", "\0"),
            _ => ("application/json", "{\"a\": 1,"),
        };
        Response { status: 200, headers: vec![("content-type", kind)], body: body.into() }
    });
    let call = |rest: &str| {
        let input = format!("{{type: api_call, url: '{{{{ env.API_URL }}}}/{rest}}}");
        sandbox
            .flow(&format!("tasks: [{{id: a, inputs: {{x: {input}}}}}]\noutputs: {{x: $.tasks.a.outputs.x}}"))
            .run()
    };
    // The two bytes of its UTF-8.
    assert_eq!(call("latin'").json()["x"], "Ã©");
    let form = "digits', headers: {Content-Type: application/x-www-form-urlencoded, X-Name: Zoë}, body: {a: [1, 2], b: null}";
    assert_eq!(call(form).json()["x"], "0123");
    assert_eq!(
        (body(&server.requests()[1]), &*server.requests()[1].headers["x-name"]),
        (json!("a=1&a=2"), "Zoë")
    );
    call("bytes'").exits(1).says("`artifact`");
    call("broken'").exits(1).says("broken JSON");
}

fn an_artifact_with_a_cache_key_is_downloaded_once(mut sandbox: Sandbox) {
    let body = String::from_utf8(pdf("Pay now")).unwrap();
    let server = api(&mut sandbox, move |_, _| Response {
        status: 200,
        headers: vec![("content-type", "application/pdf")],
        body: body.clone(),
    });
    sandbox.flow("tasks: [{id: a, inputs: {x: {type: artifact, uri: '{{ env.API_URL }}/terms', cache_key: terms}}}]\noutputs: {x: $.tasks.a.outputs.x}");
    for _ in 0..2 {
        assert_eq!(sandbox.run().json(), json!({"x": "Pay now"}));
    }
    assert_eq!(server.requests().len(), 1);
}

fn a_cached_call_is_made_once(mut sandbox: Sandbox) {
    let server = echo(&mut sandbox);
    sandbox.flow(
        r#"
        parameters: {q: {type: string}}
        tasks: [{id: a, inputs: {x: {type: api_call, url: "{{ env.API_URL }}/{{ parameters.q }}", cache: 1h}}}]
        outputs: {path: $.tasks.a.outputs.x.path}
    "#,
    );
    for q in ["a", "b", "a"] {
        assert_eq!(
            sandbox.wf(&["run", "flow.yaml", "-p", &format!("q={q}")]).json(),
            json!({"path": format!("/{q}")})
        );
    }
    assert_eq!(server.requests().len(), 2);
}

fn secrets_come_from_aws_and_azure(mut sandbox: Sandbox) {
    let server = api(&mut sandbox, |request, _| {
        let signed = request.headers.get("authorization").map_or("", String::as_str);
        match request.path.as_str() {
            "/" if !signed.contains("/eu-west-1/secretsmanager/aws4_request") => reply(403, json!({})),
            "/" if body(request)["SecretId"] == "prod/db" => {
                reply(200, json!({"SecretString": r#"{"password": "from-aws"}"#, "CreatedDate": 1.5e9}))
            }
            "/" => reply(400, json!({"__type": "ResourceNotFoundException"})),
            "/tenant/oauth2/v2.0/token" => {
                reply(200, json!({"access_token": "for-the-vault", "expires_in": 3599}))
            }
            "/secrets/key?api-version=7.4" if signed == "Bearer for-the-vault" => {
                reply(200, json!({"value": "from-azure"}))
            }
            _ => reply(401, json!({})),
        }
    });
    for name in ["AWS_ENDPOINT_URL_SECRETS_MANAGER", "AZURE_KEYVAULT_URL", "AZURE_AUTHORITY_HOST"] {
        sandbox.env(name, &server.url);
    }
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"] {
        sandbox.env(name, "dummy-credential");
    }
    sandbox.env("AWS_REGION", "eu-west-1").env("AZURE_TENANT_ID", "tenant").flow(
        r#"
        tasks:
          - id: a
            inputs:
              aws: {type: secret, ref: "aws_sm://prod/db#password", rotate_after: 90d}
              azure: {type: secret, provider: azure_kv, ref: key}
              none: {type: secret, ref: "aws_sm://other", required: false}
            shell: note {{ aws }} {{ azure }} {{ none is none }}; echo {{ aws }} {{ azure }}
        outputs: {said: $.tasks.a.outputs.stdout}
    "#,
    );
    assert_eq!(
        (sandbox.run().json(), sandbox.noted()),
        (json!({"said": "*** ***"}), "from-aws from-azure true".into())
    );
    sandbox.wf(&["logs"]).exits(0).prints("rotate");
}

fn artifacts_go_to_google_and_azure(mut sandbox: Sandbox) {
    let objects = Mutex::new(HashMap::new());
    let server = api(&mut sandbox, move |request, _| {
        let headers = vec![("etag", "\"1\""), ("last-modified", "Tue, 01 Jan 2030 00:00:00 GMT")];
        let mut objects = objects.lock().unwrap();
        if request.method == "PUT" {
            objects.insert(request.path.clone(), String::from_utf8(request.body.clone()).unwrap());
            return Response { status: 201, headers, body: String::new() };
        }
        objects.get(&request.path).map_or(reply(404, json!({})), |body| Response {
            status: 200,
            headers,
            body: body.clone(),
        })
    });
    sandbox
        .env("GOOGLE_BASE_URL", &server.url)
        .env("GOOGLE_BEARER_TOKEN", "dummy-credential")
        .env("GOOGLE_ALLOW_HTTP", "true");
    sandbox.env("AZURE_STORAGE_ENDPOINT", &server.url).env("AZURE_ALLOW_HTTP", "true");
    sandbox.env("AZURE_STORAGE_ACCOUNT_NAME", "account").env("AZURE_STORAGE_ACCOUNT_KEY", "ZHVtbXkgY3JlZGVudGlhbA==").flow(
        r#"
        tasks:
          - id: a
            shell: echo figures
            outputs: {google: {type: artifact, storage: gcs, path: one/q1.txt}, azure: {type: artifact, storage: azure, path: two/q1.txt}}
          - id: b
            inputs: {google: {type: artifact, uri: "{{ tasks.a.outputs.google.uri }}"}, azure: {type: artifact, uri: "{{ tasks.a.outputs.azure.uri }}"}}
        outputs: {got: $.tasks.b.outputs.result, uris: "[tasks.a.outputs.google.uri, tasks.a.outputs.azure.uri]"}
    "#,
    );
    assert_eq!(
        sandbox.run().json(),
        json!({"got": {"google": "figures", "azure": "figures"}, "uris": ["gs://one/q1.txt", "az://two/q1.txt"]})
    );
    let puts: Vec<_> = server.requests().into_iter().filter(|request| request.method == "PUT").collect();
    assert_eq!(puts[0].headers["authorization"], "Bearer dummy-credential");
    assert!(puts[1].headers["authorization"].starts_with("SharedKey account:"));
}

fn images_and_pdfs_are_sent_to_the_model(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |_, _| model::text("seen"));
    sandbox.bytes("logo.png", b"\x89PNG\r\n\x1a\n").bytes("terms.pdf", &pdf("Pay")).flow(
        r#"
        tasks:
          - id: a
            inputs: &both {logo: {type: artifact, uri: logo.png}, terms: {type: artifact, uri: terms.pdf, extract: vision}}
            prompt: {template: Look, model: claude-haiku}
          - {id: b, depends_on: [a], inputs: *both, prompt: Look}
    "#,
    );
    sandbox.run().exits(0);
    let bodies = model::bodies(&server);
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}});
    assert_subset(
        &bodies[0]["messages"][0]["content"],
        json!([image, {"type": "document"}, {"text": "Look"}]),
    );
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}});
    assert_subset(&bodies[1]["messages"][0]["content"], json!([image, {"type": "file"}, {"text": "Look"}]));
}

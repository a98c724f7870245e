//! `api_call`, `api_response` and `webhook_sent`

use std::time::Duration;

use wf_connectors::web::{Call, client_token};
use wf_proto::{ErrorCode, Hash, Value};
use wf_workflow::{Expression, kinds::Given};

use super::{Done, digest, inputs::Fetch, invalid, outputs::Parcel, unfit};
use crate::attempt::Attempt;

/// A token is not used this close to its end.
const TOKEN_MARGIN: Duration = Duration::from_secs(60);

pub fn extract(whole: Value, path: Option<&Expression>) -> Done {
    let Some(path) = path else { return Ok(whole) };
    let nothing =
        || ErrorCode::NotFound.because(format!("nothing is at the path `{}`", path.source())).into();
    path.evaluate(&whole)?.ok_or_else(nothing)
}

fn with_headers(call: Call, headers: &Value) -> Call {
    headers
        .fields()
        .filter(|(_, value)| !value.is_null())
        .fold(call, |call, (name, value)| call.header(name, value.to_string()))
}

/// GraphQL reports its errors under status 200.
fn without_errors(request: &Given, body: Value) -> Done {
    let errors = body.at("errors").items().iter().filter(|_| request.value("graphql").is_some());
    match errors.map(|error| error.get("message").unwrap_or(error).to_string()).collect::<Vec<_>>()[..] {
        [] => Ok(body),
        ref messages => Err(ErrorCode::Execution.because(format!("GraphQL: {}", messages.join("; "))).into()),
    }
}

impl Attempt<'_> {
    /// The call, and whether repeating it does no harm.
    async fn prepare_call(&self, request: &Given, id: &str) -> Done<(Call, bool)> {
        let (body, graphql) = (request.value("body"), request.value("graphql"));
        let usual = if body.or(graphql).is_some() { "POST" } else { "GET" };
        let call = Call {
            timeout: request.duration("timeout"),
            ..Call::new(request.maybe("method").unwrap_or(usual), request.text("url"))
        };
        let call = with_headers(call, request.at("headers"));
        let is_form =
            call.header_named("content-type").is_some_and(|kind| kind.contains("x-www-form-urlencoded"));
        let call = match (graphql, body) {
            (Some(graphql), _) => {
                let fields = [("query", "query"), ("variables", "variables"), ("operationName", "operation")];
                call.json(&Value::object(
                    fields.into_iter().filter_map(|(name, field)| Some((name, graphql.get(field)?.clone()))),
                ))
            }
            (_, Some(Value::Text(text))) => Call { body: text.as_bytes().into(), ..call }
                .header("content-type", "text/plain; charset=utf-8"),
            (_, Some(fields)) if is_form => {
                let pairs = fields
                    .fields()
                    .flat_map(|(name, value)| value.items().iter().map(move |item| (&**name, item)));
                call.form(
                    pairs.filter(|(_, item)| !item.is_null()).map(|(name, item)| (name, item.to_string())),
                )
            }
            (_, Some(body)) => call.json(body),
            _ => call,
        };
        let is_harmless = call.only_reads()
            || graphql.is_some_and(|graphql| !graphql.at("query").to_string().contains("mutation"));
        let call = if is_harmless { call } else { call.header("idempotency-key", id) };
        Ok((self.authorize(call, &request.record("auth")).await?, is_harmless))
    }

    async fn authorize(&self, call: Call, auth: &Given) -> Done<Call> {
        let Some(reference) = auth.maybe("secret_ref") else { return Ok(call) };
        let secret = self.secret(reference).await?;
        let with_name = |field| auth.maybe(field).map_or(secret.clone(), |name| format!("{name}:{secret}"));
        Ok(match (auth.text("type"), auth.maybe("query")) {
            ("basic", _) => {
                self.log.hide(&with_name("username"));
                call.basic(&with_name("username"))
            }
            ("api_key", Some(name)) => call.query(name, &secret),
            ("api_key", None) => call.header(auth.maybe("header").unwrap_or("X-API-Key"), secret),
            ("oauth2", _) => call.bearer(&self.access_token(auth, &with_name("client_id")).await?),
            _ => call.bearer(&secret),
        })
    }

    /// `credentials` are `CLIENT_ID:SECRET`.
    async fn access_token(&self, auth: &Given, credentials: &str) -> Done<String> {
        let Some((id, secret)) = credentials.split_once(':') else {
            return invalid("`oauth2` needs `client_id`");
        };
        let (key, mut tokens) = (digest(&(auth, credentials)), self.worker.kinds.tokens.lock().await);
        tokens.retain(|_, (_, until)| *until > self.now() + TOKEN_MARGIN);
        let token = match tokens.get(&key) {
            Some((token, _)) => token.clone(),
            None => {
                let (id, secret) = (wf_proto::percent_encode(id), wf_proto::percent_encode(secret));
                self.log.hide(&format!("{id}:{secret}"));
                let grant = [("grant_type", "client_credentials".into())]
                    .into_iter()
                    .chain(auth.maybe("scope").map(|scope| ("scope", scope.into())));
                let asking =
                    Call::new("POST", auth.text("token_url")).basic(&format!("{id}:{secret}")).form(grant);
                let (token, lasts) = self.try_call(&digest(auth), None, true, client_token(asking)).await?;
                tokens.insert(key, (token.clone(), self.now() + lasts));
                token
            }
        };
        self.log.hide(&token);
        Ok(token)
    }

    pub(super) async fn api_call(&self, Fetch { used, given, key, .. }: &Fetch<'_>) -> Done {
        let id = digest(&(self.site.idempotency_key(), key));
        let (call, is_harmless) = self.prepare_call(given, &id.as_str()[..32]).await?;
        // Who asks is a part of what is asked.
        let asker = if given.text("auth.type") == "oauth2" {
            Vec::new()
        } else {
            call.headers.iter().filter(|(name, _)| name != "idempotency-key").collect()
        };
        let entry =
            format!("api_call {}", digest(&(&call.method, &call.url, &call.body, asker, given.at("auth"))));
        let sending = async {
            let answer = self.try_call(key, used.retry(), is_harmless, call.send()).await?;
            let body = if is_harmless { answer.body()? } else { answer.value() };
            Ok(self.log.mask().value(without_errors(given, body)?))
        };
        let calling = async {
            let Some(ttl) = given.value("cache") else { return sending.await };
            let keeping = Given(Value::object([("ttl", ttl.clone()), ("tags", "api_call".into())]));
            self.entry_or(&entry, &keeping, Box::pin(sending)).await
        };
        let body = if is_harmless { calling.await? } else { self.once(key, calling).await? };
        let value = extract(body, used.pointer("response.path"))?;
        match used.schema("response.validate").map(|schema| schema.check(&value)) {
            Some(Err(cause)) => unfit(format!("the response does not fit: {cause}")),
            _ => Ok(value),
        }
    }

    pub(super) async fn api_response(&self, parcel: &Parcel<'_>) -> Done {
        let request = parcel.given.record("request");
        let (call, is_harmless) = self.prepare_call(&request, &parcel.id(self)).await?;
        let answer = self.try_call(&parcel.key, parcel.used.retry(), is_harmless, call.send()).await?;
        let hash = (!call.body.is_empty()).then(|| Hash::of(&call.body).to_string());
        // A session's cookie is as good as a password.
        let headers = answer
            .headers
            .fields()
            .filter(|(name, _)| &***name != "set-cookie")
            .map(|(name, value)| (&**name, value.clone()));
        let response = [
            ("status", u32::from(answer.status).into()),
            ("headers", Value::object(headers)),
            ("body", without_errors(&request, answer.value())?),
            ("latency_ms", (answer.took.as_millis() as u64).into()),
        ];
        Ok(Value::object([
            (
                "request",
                Value::object([
                    ("method", call.method.into()),
                    ("url", request.at("url").clone()),
                    ("body_hash", hash.into()),
                ]),
            ),
            ("response", Value::object(response)),
        ]))
    }

    pub(super) async fn send_webhook(&self, parcel: &Parcel<'_>) -> Done {
        let Parcel { used, given, key, .. } = parcel;
        let (id, payload) =
            (parcel.id(self), self.log.mask().value(given.value("payload").unwrap_or(&parcel.value).clone()));
        if let Some(Err(cause)) = used.schema("payload_schema").map(|schema| schema.check(&payload)) {
            return unfit(format!("the payload does not fit: {cause}"));
        }
        let secret = match given.maybe("secret_ref") {
            Some(reference) => Some(self.secret(reference).await?),
            None => None,
        };
        let call = with_headers(Call::new("POST", given.text("url")), given.at("headers"))
            .json(&payload)
            .header("idempotency-key", &*id);
        let call = call.signed(&id, self.now().0 / 1_000_000, secret.as_deref());
        let tries_key = digest(&("tries", key));
        let tries =
            Value::from(1 + self.recall(&tries_key).await?.and_then(|tries| tries.as_u64()).unwrap_or(0));
        self.note(&tries_key, &tries, true).await?;
        let answer = self.try_call(key, used.retry(), false, call.send()).await?;
        let delivery = [
            ("status", "delivered".into()),
            ("attempts", tries),
            ("response_code", u32::from(answer.status).into()),
        ];
        Ok(Value::object([
            ("url", given.at("url").clone()),
            ("id", id.into()),
            ("delivery", Value::object(delivery)),
        ]))
    }
}

//! Whoever may submit a run may run commands, so every request needs a token, and no other site's page gets through.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{
        HeaderMap, HeaderValue, Method, StatusCode,
        header::{AUTHORIZATION, CACHE_CONTROL, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS},
        uri::Authority,
    },
    middleware::Next,
    response::Response,
};
use wf_client::{Error, Result};
use wf_proto::Hash;

use crate::Refusal;

const SHORTEST: usize = 16;

/// Its digest, so that the time of a comparison tells nothing of the token.
#[derive(PartialEq)]
pub struct Token(Hash);

impl Token {
    pub fn generate() -> Result<String> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes)
            .map_err(|error| Error::Usage(format!("cannot make a token: {error}; set WF_TOKEN")))?;
        Ok(hex::encode(bytes))
    }

    /// `variable` is where it is from.
    pub fn new(text: &str, variable: &str) -> Result<Self> {
        if text.len() < SHORTEST || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Usage(format!(
                "{variable} needs {SHORTEST} or more ASCII characters and no space; `openssl rand -hex 16` makes such"
            )));
        }
        Ok(Self(Hash::of(text.as_bytes())))
    }
}

pub struct Gate {
    pub token: Token,
    pub read_token: Option<Token>,
    /// The names by which the server may be reached, beside those of loopback.
    pub hosts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Full,
}

impl Gate {
    pub(crate) fn admit(&self, headers: &HeaderMap, needed: Access) -> Result<Access, Refusal> {
        let given = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match given.map(|(_, token)| Token(Hash::of(token.as_bytes()))) {
            Some(given) if given == self.token => Ok(Access::Full),
            given @ Some(_) if given == self.read_token => match needed {
                Access::Read => Ok(Access::Read),
                Access::Full => Err(Refusal::new(StatusCode::FORBIDDEN, "this token may only read")),
            },
            _ => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "send the server's token as `Authorization: Bearer TOKEN`",
            )),
        }
    }

    fn lists(&self, authority: &Authority) -> bool {
        self.hosts.iter().any(|host| host.eq_ignore_ascii_case(authority.host()))
    }

    /// A page can point a name of its own at loopback, so the name counts. The port does not: a tunnel may change it.
    fn is_own_host(&self, authority: &Authority) -> bool {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
            || self.lists(authority)
    }
}

fn check_names(gate: &Gate, headers: &HeaderMap) -> Result<(), Refusal> {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let Some(host) = header(HOST).and_then(|host| host.parse().ok()).filter(|host| gate.is_own_host(host))
    else {
        let message =
            "the request's Host is not this server's; behind a proxy, start it with --allow-host NAME";
        return Err(Refusal::new(StatusCode::FORBIDDEN, message));
    };
    let is_own = |origin: &str| {
        let origin = origin.split_once("://").and_then(|(_, authority)| authority.parse::<Authority>().ok());
        origin.is_some_and(|origin| origin == host || gate.lists(&origin))
    };
    if !header(ORIGIN).is_none_or(is_own) {
        let message =
            "the request's Origin is another site; behind a proxy, start the server with --allow-host NAME";
        return Err(Refusal::new(StatusCode::FORBIDDEN, message));
    }
    Ok(())
}

pub async fn refuse_strangers(
    State(gate): State<Arc<Gate>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    check_names(&gate, request.headers())?;
    let mut response = next.run(request).await;
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

pub async fn require_token(
    State(gate): State<Arc<Gate>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let needed =
        if matches!(*request.method(), Method::GET | Method::HEAD) { Access::Read } else { Access::Full };
    let access = gate.admit(request.headers(), needed)?;
    request.extensions_mut().insert(access);
    Ok(next.run(request).await)
}

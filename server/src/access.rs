//! Whoever may submit a run may run commands, so every request needs the token.

use axum::{
    extract::{Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    middleware::Next,
    response::Response,
};
use wf_client::{Error, Result};
use wf_proto::Hash;

use crate::Refusal;

const SHORTEST: usize = 16;

/// Its digest, so that the time of a comparison tells nothing of the token.
#[derive(Clone)]
pub struct Token(Hash);

impl Token {
    pub fn generate() -> Result<String> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes)
            .map_err(|error| Error::Usage(format!("cannot make a token: {error}; set WF_TOKEN")))?;
        Ok(hex::encode(bytes))
    }

    pub fn new(text: &str) -> Result<Self> {
        if text.len() < SHORTEST || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Usage(format!(
                "WF_TOKEN needs {SHORTEST} or more ASCII characters and no space; without it, wf makes one"
            )));
        }
        Ok(Self(Hash::of(text.as_bytes())))
    }
}

pub async fn require(
    State(Token(digest)): State<Token>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    match request.headers().get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' ')) {
        Some((scheme, given))
            if scheme.eq_ignore_ascii_case("bearer") && Hash::of(given.as_bytes()) == digest =>
        {
            Ok(next.run(request).await)
        }
        _ => Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "send the server's token as `Authorization: Bearer TOKEN`",
        )),
    }
}

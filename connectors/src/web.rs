//! HTTP calls that workflows make.

use std::{
    io::Read,
    time::{Duration, Instant},
};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use reqwest::{
    Method, StatusCode, Url,
    header::{CONTENT_ENCODING, HeaderMap, LOCATION},
};
use wf_proto::{ErrorCode, TaskError, Value, limits, percent_encode, shorten};

use crate::http;

const USUAL_TIMEOUT: Duration = Duration::from_secs(120);
const MOST_REDIRECTS: usize = 10;

#[derive(Debug, Clone, Default)]
pub struct Call {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub timeout: Option<Duration>,
    /// Messages name only its host, since the rest is a secret.
    pub has_secret_url: bool,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// An object, with names in lower case.
    pub headers: Value,
    pub bytes: Vec<u8>,
    pub took: Duration,
}

/// Why a service has not done what it was asked.
#[derive(Debug)]
pub struct Fault {
    pub error: TaskError,
    /// It has surely done nothing, so even what must not happen twice may be asked again.
    pub had_no_effect: bool,
    pub retry_after: Option<Duration>,
}

impl From<TaskError> for Fault {
    fn from(error: TaskError) -> Self {
        Self { error, had_no_effect: false, retry_after: None }
    }
}

pub fn gunzip(packed: &[u8]) -> Result<Vec<u8>, TaskError> {
    let mut plain = Vec::new();
    MultiGzDecoder::new(packed)
        .take(limits::VALUE_BYTES.get() as u64 + 1)
        .read_to_end(&mut plain)
        .map_err(|error| ErrorCode::InvalidInput.because(format!("it cannot be unpacked: {error}")))?;
    limits::VALUE_BYTES.check(plain.len()).map(|()| plain)
}

impl Answer {
    fn content_type(&self) -> String {
        self.headers.at("content-type").as_str().unwrap_or_default().to_lowercase()
    }

    pub fn media_type(&self) -> Option<String> {
        self.content_type()
            .split(';')
            .next()
            .map(|kind| kind.trim().to_owned())
            .filter(|kind| !kind.is_empty())
    }

    /// In the character set that the server names, if it is text in that.
    pub fn text(&self) -> Option<String> {
        let content_type = self.content_type();
        let label = content_type.split(';').find_map(|part| part.trim().strip_prefix("charset="));
        let named = label.and_then(|label| Encoding::for_label(label.trim_matches('"').as_bytes()));
        let (text, _, is_damaged) = named.unwrap_or(UTF_8).decode(&self.bytes);
        (!is_damaged && !text.contains('\0')).then(|| text.into_owned())
    }

    /// JSON, or else text. Null if there is none.
    pub fn body(&self) -> Result<Value, TaskError> {
        let not_text =
            || ErrorCode::Validation.because("the response is not text; an `artifact` input reads bytes");
        let text = self.text().ok_or_else(not_text)?;
        let is_json =
            self.media_type().is_some_and(|kind| kind.ends_with("/json") || kind.ends_with("+json"));
        match Value::from_json(text.as_bytes()) {
            _ if text.is_empty() => Ok(Value::Null),
            Ok(value) if is_json || value.as_list().is_some() || value.as_object().is_some() => Ok(value),
            Err(error) if is_json => {
                Err(ErrorCode::Validation.because(format!("the response is broken JSON: {error}")))
            }
            _ => Ok(text.into()),
        }
    }

    /// For a call that has done its work, whatever it says: a body that cannot be read is given in Base64.
    pub fn value(&self) -> Value {
        self.body()
            .unwrap_or_else(|_| self.text().unwrap_or_else(|| BASE64_STANDARD.encode(&self.bytes)).into())
    }
}

impl Call {
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        Self { method: method.into(), url: url.into(), ..Self::default() }
    }

    pub fn header_named(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| &**value)
    }

    /// Unless it has that header already.
    #[must_use]
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        if self.header_named(name).is_none() {
            self.headers.push((name.into(), value.into()));
        }
        self
    }

    #[must_use]
    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    /// `credentials` are `USER:PASSWORD`.
    #[must_use]
    pub fn basic(self, credentials: &str) -> Self {
        self.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(credentials)))
    }

    #[must_use]
    pub fn query(mut self, name: &str, value: &str) -> Self {
        let mark = if self.url.contains('?') { '&' } else { '?' };
        self.url += &format!("{mark}{}={}", percent_encode(name), percent_encode(value));
        self
    }

    #[must_use]
    pub fn json(self, body: &Value) -> Self {
        Self { body: body.to_json().into(), ..self }.header("content-type", "application/json")
    }

    #[must_use]
    pub fn form<'a>(self, fields: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        let pairs = fields
            .into_iter()
            .map(|(name, value)| format!("{}={}", percent_encode(name), percent_encode(&value)));
        Self { body: pairs.collect::<Vec<_>>().join("&").into(), ..self }
            .header("content-type", "application/x-www-form-urlencoded")
    }

    /// By the Standard Webhooks specification. `seconds` are those since 1970.
    #[must_use]
    pub fn signed(self, id: &str, seconds: i64, secret: Option<&str>) -> Self {
        let signature = secret.map(|secret| {
            let encoded = secret.strip_prefix("whsec_").and_then(|key| BASE64_STANDARD.decode(key).ok());
            let key = hmac::Key::new(hmac::HMAC_SHA256, encoded.as_deref().unwrap_or(secret.as_bytes()));
            let content = [format!("{id}.{seconds}.").as_bytes(), &self.body].concat();
            format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(&key, &content)))
        });
        let call = self.header("webhook-id", id).header("webhook-timestamp", seconds.to_string());
        signature.into_iter().fold(call, |call, signature| call.header("webhook-signature", signature))
    }

    pub fn only_reads(&self) -> bool {
        ["GET", "HEAD"].contains(&&*self.method)
    }

    /// Any status but 2xx is a fault. A read follows redirects, and takes its headers to no other origin.
    pub async fn send(&self) -> Result<Answer, Fault> {
        let invalid = |cause: &str| Fault::from(ErrorCode::InvalidInput.because(cause));
        let first = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let first = first.ok_or_else(|| match self.has_secret_url {
            true => invalid("its secret is not a URL"),
            false => invalid(&format!(
                "`{}` is no URL that starts with http:// or https://",
                shorten(&self.url, 200)
            )),
        })?;
        let place = format!(
            "{}{}",
            first.origin().ascii_serialization(),
            if self.has_secret_url { "" } else { first.path() }
        );
        let method =
            Method::from_bytes(self.method.as_bytes()).map_err(|_| invalid("this is no HTTP method"))?;
        let mut own_headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let refuse = |cause| invalid(&format!("the header `{name}` {cause}"));
            own_headers.append(
                name.parse::<reqwest::header::HeaderName>()
                    .map_err(|_| refuse("has a space or sign that no name may have"))?,
                value
                    .as_bytes()
                    .try_into()
                    .map_err(|_| refuse("holds a line break or another control character"))?,
            );
        }
        let (began, timeout, mut url) =
            (Instant::now(), self.timeout.unwrap_or(USUAL_TIMEOUT), first.clone());
        let unanswered = |error: reqwest::Error| {
            let (code, cause) = match &error {
                _ if error.is_timeout() && !error.is_connect() => {
                    (ErrorCode::Timeout, TaskError::timeout(timeout).message)
                }
                _ => (ErrorCode::Transient, http::root_cause(&error)),
            };
            Fault {
                had_no_effect: error.is_connect(),
                ..code.because(format!("no answer from {place}: {cause}")).into()
            }
        };
        for _ in 0..MOST_REDIRECTS {
            let request = http::client()?.request(method.clone(), url.clone()).timeout(timeout);
            let request =
                if url.origin() == first.origin() { request.headers(own_headers.clone()) } else { request };
            let request = if self.only_reads() && self.body.is_empty() {
                request
            } else {
                request.header("content-length", self.body.len()).body(self.body.clone())
            };
            let mut response = request.send().await.map_err(unanswered)?;
            let (status, headers) = (response.status(), response.headers().clone());
            let next = headers.get(LOCATION).and_then(|next| url.join(next.to_str().ok()?).ok());
            if let Some(next) = next.filter(|_| status.is_redirection() && self.only_reads()) {
                url = next;
                continue;
            }
            let mut bytes = Vec::new();
            while let Some(piece) = response.chunk().await.map_err(unanswered)? {
                bytes.extend_from_slice(&piece);
                limits::VALUE_BYTES.check(bytes.len()).map_err(|error| error.within(&place))?;
            }
            // Buckets and CDNs send this unasked.
            if !bytes.is_empty() && headers.get(CONTENT_ENCODING).is_some_and(|coding| coding == "gzip") {
                bytes = gunzip(&bytes).map_err(|error| error.within(&place))?;
            }
            if !status.is_success() {
                let said = shorten(String::from_utf8_lossy(&bytes).trim(), 500);
                let message =
                    format!("{place} answered {status}{}{said}", if said.is_empty() { "" } else { ": " });
                return Err(Fault {
                    error: code_of(status).because(message).with("status", u32::from(status.as_u16())),
                    had_no_effect: status == StatusCode::TOO_MANY_REQUESTS,
                    retry_after: http::retry_after(&headers),
                });
            }
            let named = headers.iter().map(|(name, value)| {
                (name.as_str(), String::from_utf8_lossy(value.as_bytes()).as_ref().into())
            });
            return Ok(Answer {
                status: status.as_u16(),
                headers: Value::object(named),
                bytes,
                took: began.elapsed(),
            });
        }
        Err(invalid(&format!("{place} redirects in a circle")))
    }
}

fn code_of(status: StatusCode) -> ErrorCode {
    match status.as_u16() {
        401 | 403 => ErrorCode::Authentication,
        404 | 410 => ErrorCode::NotFound,
        429 => ErrorCode::RateLimit,
        408 | 500.. => ErrorCode::Transient,
        _ => ErrorCode::InvalidInput,
    }
}

/// An access token by OAuth 2's client credentials grant, and how long it lasts.
pub async fn client_token(call: Call) -> Result<(String, Duration), Fault> {
    // Asking for a token changes nothing.
    let answer = call.send().await.map_err(|fault| Fault { had_no_effect: true, ..fault })?.value();
    let token = answer.at("access_token").as_str();
    let token = token
        .ok_or_else(|| ErrorCode::Authentication.because("the token's server gave no `access_token`"))?;
    Ok((token.to_owned(), Duration::from_secs(answer.at("expires_in").to_string().parse().unwrap_or(0))))
}

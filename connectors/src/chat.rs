//! Messages to people. Their text stays text: it mentions nobody and sets no header.

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Tokio1Executor,
    message::{Mailbox, header::ContentType},
};
use reqwest::Url;
use serde_json::json;
use wf_proto::{ErrorCode, TaskError, Value, percent_encode};

use crate::{
    setting,
    web::{Call, Fault},
};

const DISCORD_CHARACTERS: usize = 2000;

pub struct Message<'a> {
    pub channel: &'a str,
    /// A URL, a token or credentials, by the channel.
    pub secret: &'a str,
    pub recipients: Vec<&'a str>,
    pub subject: Option<&'a str>,
    pub from: Option<&'a str>,
    pub text: &'a str,
    /// The id of the message that this one answers.
    pub thread: Option<&'a str>,
    /// The same each time that this message is tried.
    pub id: &'a str,
}

fn invalid(cause: impl Into<String>) -> Fault {
    ErrorCode::InvalidInput.because(cause).into()
}

fn server(variable: &str, usual: &str) -> String {
    setting(variable).unwrap_or(usual.into()).trim_end_matches('/').to_owned()
}

impl Message<'_> {
    /// Whether each recipient takes a call of its own.
    pub fn goes_one_by_one(&self) -> bool {
        self.channel == "sms" || (self.channel == "slack" && !self.secret.starts_with("http"))
    }

    /// Returns the id that the service has given it, if it tells one.
    pub async fn send(&self) -> Result<Option<String>, Fault> {
        let answer = match self.channel {
            "email" => return self.email().await.map(Some),
            "slack" => self.slack()?.send().await?.value(),
            "teams" => self.teams().send().await?.value(),
            "discord" => self.discord()?.send().await?.value(),
            "sms" => self.sms()?.send().await?.value(),
            _ => self
                .hook(json!({"text": self.text, "subject": self.subject, "recipients": self.recipients}))
                .send()
                .await?
                .value(),
        };
        // Slack's API refuses under status 200.
        if self.channel == "slack" && answer.at("ok") == &Value::Bool(false) {
            return Err(invalid(format!("Slack refused it: {}", answer.at("error"))));
        }
        Ok(["ts", "sid", "id"].iter().find_map(|field| answer.get(field)).map(Value::to_string))
    }

    fn hook(&self, body: serde_json::Value) -> Call {
        Call { has_secret_url: true, ..Call::new("POST", self.secret) }
            .json(&body.into())
            .header("idempotency-key", self.id)
    }

    /// For a webhook, which has one destination: the recipients are named at the top.
    fn addressed(&self, name: impl Fn(&str) -> String, text: String) -> String {
        let names: Vec<String> = self.recipients.iter().map(|recipient| name(recipient)).collect();
        if names.is_empty() { text } else { format!("{}\n{text}", names.join(" ")) }
    }

    fn with_subject(&self) -> String {
        self.subject.map_or_else(|| self.text.to_owned(), |subject| format!("{subject}\n{}", self.text))
    }

    fn slack(&self) -> Result<Call, Fault> {
        let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let mut body = json!({"text": escape(&self.with_subject()), "mrkdwn": false});
        self.thread.iter().for_each(|thread| body["thread_ts"] = json!(thread));
        if self.goes_one_by_one() {
            body["channel"] =
                json!(self.recipients.first().ok_or_else(|| invalid(
                    "with a bot's token, `recipients` must name a channel or a user"
                ))?);
            let url = format!("{}/chat.postMessage", server("SLACK_API_URL", "https://slack.com/api"));
            return Ok(Call::new("POST", url).bearer(self.secret).json(&body.into()));
        }
        let is_user = |id: &str| {
            id.starts_with(['U', 'W'])
                && id.len() > 8
                && id.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        };
        let name = |name: &str| if is_user(name) { format!("<@{name}>") } else { escape(name) };
        body["text"] = json!(self.addressed(name, escape(&self.with_subject())));
        Ok(self.hook(body))
    }

    fn teams(&self) -> Call {
        // Unlike a `TextBlock`, a `TextRun` is not Markdown.
        let text = self.addressed(str::to_owned, self.with_subject());
        let lines = text
            .lines()
            .map(|line| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}));
        let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": lines.collect::<Vec<_>>()});
        self.hook(json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]}))
    }

    fn discord(&self) -> Result<Call, Fault> {
        let is_user = |id: &str| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit());
        // A masked link would hide where it leads.
        let text = self.addressed(
            |name| if is_user(name) { format!("<@{name}>") } else { name.into() },
            self.with_subject().replace("](", "]\\("),
        );
        if text.chars().count() > DISCORD_CHARACTERS {
            return Err(invalid(format!(
                "Discord takes {DISCORD_CHARACTERS} characters; shorten the message, as with `| truncate(1900)`"
            )));
        }
        let users: Vec<&str> = self.recipients.iter().copied().filter(|name| is_user(name)).collect();
        let call = self
            .hook(json!({"content": text, "allowed_mentions": {"parse": [], "users": users}}))
            .query("wait", "true");
        Ok(self.thread.into_iter().fold(call, |call, thread| call.query("thread_id", thread)))
    }

    fn sms(&self) -> Result<Call, Fault> {
        let (account, _) = self
            .secret
            .split_once(':')
            .ok_or_else(|| invalid("its secret must be ACCOUNT_SID:AUTH_TOKEN"))?;
        let url = format!(
            "{}/2010-04-01/Accounts/{}/Messages.json",
            server("TWILIO_API_URL", "https://api.twilio.com"),
            percent_encode(account)
        );
        let (to, from) = self
            .recipients
            .first()
            .zip(self.from)
            .ok_or_else(|| invalid("an SMS needs `recipients` and `from`"))?;
        Ok(Call::new("POST", url).basic(self.secret).form([
            ("To", (*to).into()),
            ("From", from.into()),
            ("Body", self.with_subject()),
        ]))
    }

    async fn email(&self) -> Result<String, Fault> {
        let not_smtp = || invalid("its secret must be a URL such as smtps://USER:PASSWORD@HOST");
        let mut url = Url::parse(self.secret).map_err(|_| not_smtp())?;
        let host = url.host_str().ok_or_else(not_smtp)?.to_owned();
        let is_local = ["localhost", "127.0.0.1", "[::1]"].contains(&&*host);
        if url.scheme() == "smtp" && !is_local && url.query_pairs().all(|(name, _)| name != "tls") {
            url.query_pairs_mut().append_pair("tls", "required");
        }
        let mailbox = |address: &str| {
            address.parse::<Mailbox>().map_err(|_| invalid(format!("`{address}` is no email address")))
        };
        let user = percent_encoding::percent_decode_str(url.username()).decode_utf8_lossy();
        let from =
            mailbox(self.from.or(Some(&*user).filter(|user| user.contains('@'))).unwrap_or("wf@localhost"))?;
        let id = format!("<{}@{}>", self.id, from.email.domain());
        let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let subject = self.subject.map_or_else(
            || wf_proto::shorten(self.text.lines().next().unwrap_or_default(), 78),
            str::to_owned,
        );
        let mut mail =
            lettre::Message::builder().from(from).subject(one_line(&subject)).message_id(Some(id.clone()));
        for recipient in &self.recipients {
            mail = mail.to(mailbox(recipient)?);
        }
        let mail = self
            .thread
            .map(one_line)
            .into_iter()
            .fold(mail, |mail, thread| mail.in_reply_to(thread.clone()).references(thread));
        let mail = mail
            .header(ContentType::TEXT_PLAIN)
            .body(self.text.to_owned())
            .map_err(|error| invalid(error.to_string()))?;
        let transport = AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str())
            .map_err(|_| not_smtp())?
            .build::<Tokio1Executor>();
        transport.send(mail).await.map(|_| id).map_err(|error| {
            let code = if error.is_permanent() || error.is_client() {
                ErrorCode::InvalidInput
            } else {
                ErrorCode::Transient
            };
            let is_unreached = error.to_string().starts_with("Connection error");
            let cause: TaskError = code.because(format!("the mail server {host}: {error}"));
            Fault { had_no_effect: error.is_transient() || is_unreached, ..cause.into() }
        })
    }
}

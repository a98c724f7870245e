//! Secrets are read where they are used, and masked from then on in all that the task emits.

use wf_connectors::secrets::{self, Secret};
use wf_proto::{ErrorCode, TaskError, Value, format_duration};
use wf_workflow::{kinds::InputKind, plan::SecretRef};

use super::{Done, Halt, digest, inputs::Fetch, invalid};
use crate::attempt::Attempt;

impl Attempt<'_> {
    async fn read_secret(&self, reference: &str, provider: Option<&str>) -> Done<Secret> {
        let SecretRef { provider, name } = SecretRef::parse(reference, provider).or_else(invalid)?;
        let secret =
            self.try_call(&digest(&reference), None, true, Box::pin(secrets::read(provider, name))).await?;
        self.log.hide(&secret.text);
        Ok(secret)
    }

    pub(super) async fn secret_input(&self, Fetch { given, input, .. }: &Fetch<'_>) -> Done {
        let (reference, provider) = (given.text("ref"), given.maybe("provider"));
        if self.plan.mocks.is_some()
            && SecretRef::parse(reference, provider).is_ok_and(|secret| secret.provider != "env")
        {
            return Err(self.unmocked(input).into());
        }
        let Secret { text, made_at } = self.read_secret(reference, provider).await?;
        match (given.duration("rotate_after"), made_at.map(|at| self.now().since(at))) {
            (Some(most), Some(age)) if age > most => self.log.note(&format!(
                "the secret `{}` is {} old; rotate it",
                input.name,
                format_duration(age)
            )),
            (Some(_), None) => self.log.note(&format!(
                "the age of the secret `{}` is not known, so `rotate_after` cannot tell when to rotate it",
                input.name
            )),
            _ => {}
        }
        Ok(text.into())
    }

    /// What a `secret_ref` names: one of the task's `secret` inputs, or a secret itself.
    pub(super) async fn secret(&self, reference: &str) -> Done<String> {
        let is_input =
            self.node.inputs_of_kind(InputKind::Secret).any(|(input, _)| &*input.name == reference);
        if let Some(own) = self.context.inputs().get(reference).and_then(Value::as_str).filter(|_| is_input) {
            return Ok(own.to_owned());
        }
        // Or an optional input would take a missing key for a missing thing.
        let as_refusal = |error: TaskError| match error.code {
            ErrorCode::NotFound => TaskError { code: ErrorCode::Authentication, ..error },
            _ => error,
        };
        Ok(self.read_secret(reference, None).await.map_err(|halt: Halt| halt.map(as_refusal))?.text)
    }

    /// For a secret that is a URL: its password is one too.
    pub(super) fn hide_password(&self, url: &str) {
        let password = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')?.0.split_once(':'));
        if let Some((_, password)) = password.filter(|(_, password)| password.len() >= SHORTEST_PASSWORD) {
            self.log.hide(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
        }
    }
}

/// A shorter one, such as `postgres`, is likely a word of the results too.
const SHORTEST_PASSWORD: usize = 9;

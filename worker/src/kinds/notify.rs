//! `notification`, an approval's `notify`, and `on_error.notify`

use wf_connectors::chat::Message;
use wf_proto::{Hash, Mishap, Outcome, Phase, Value};
use wf_workflow::{
    kinds::{Given, NOTICE},
    plan::SecretRef,
};

use super::{Done, Halt, digest, outputs::Parcel, texts};
use crate::attempt::{Attempt, stopped};

impl Attempt<'_> {
    /// Sends it to each recipient once. `usual` is its text unless it has a `message`. Returns the first message's id.
    pub(super) async fn notify(&self, key: &Hash, notice: &Given, usual: &str) -> Done {
        let channel = notice.text("channel");
        let secret = self.secret(notice.maybe("secret_ref").unwrap_or(SecretRef::usual_for(channel))).await?;
        self.hide_password(&secret);
        let (recipients, text) =
            (notice.texts("recipients"), self.log.mask().text(notice.maybe("message").unwrap_or(usual)));
        let message = |recipients, id| Message {
            channel,
            secret: &secret,
            recipients,
            subject: notice.maybe("subject"),
            from: notice.maybe("from"),
            text: &text,
            thread: notice.maybe("message_id"),
            id,
        };
        let groups: Vec<Vec<&str>> = match message(Vec::new(), "").goes_one_by_one() && !recipients.is_empty()
        {
            true => recipients.iter().map(|recipient| vec![*recipient]).collect(),
            false => vec![recipients.clone()],
        };
        let keys: Vec<Hash> =
            groups.iter().map(|group| digest(&(self.site.idempotency_key(), key, group))).collect();
        let mut ids = Vec::new();
        for (group, key) in groups.into_iter().zip(&keys) {
            let message = message(group, &key.as_str()[..32]);
            let sending =
                async { Ok(self.try_call(key, None, false, Box::pin(message.send())).await?.into()) };
            ids.push(self.once(key, sending).await?);
        }
        Ok(ids.swap_remove(0))
    }

    pub(super) async fn notification(&self, Parcel { given, value, key, .. }: &Parcel<'_>) -> Done {
        let id = self.notify(key, given, &value.to_string()).await?;
        Ok(Value::object([
            ("channel", given.at("channel").clone()),
            ("recipients", texts(given.texts("recipients"))),
            ("message_id", id),
            ("delivery_status", "sent".into()),
        ]))
    }

    pub fn is_notice(&self) -> bool {
        matches!(self.delivery.phase, Phase::Notify(_))
    }

    /// A notice that cannot be sent changes nothing about its task, so it only leaves a line in the log.
    pub async fn tell_of(&self, mishap: Mishap) -> Done<Outcome> {
        let (root, mask) = (self.context.root(), self.sensitive_mask(&[]).await?);
        let what = match mishap {
            Mishap::Failure => format!("has failed: {}", root.at("error.message")),
            Mishap::Retry => format!(
                "has failed in attempt {}, and goes on: {}",
                self.site.attempt,
                root.at("error.message")
            ),
            Mishap::Recovery => "has recovered".to_owned(),
        };
        let usual = mask.text(&format!(
            "Task `{}` of {} (run {}) {what}",
            self.site.path,
            self.plan.name(),
            self.run
        ));
        let due = self
            .node
            .notify
            .iter()
            .enumerate()
            .filter(|(_, notice)| notice.is_on(mishap) && self.plan.mocks.is_none());
        for (index, notice) in due.collect::<Vec<_>>() {
            let key = digest(&("notice", index, mishap, self.site.attempt));
            let sending = || async {
                self.notify(&key, &self.masked(&Given(mask.value(notice.given(NOTICE, &root)?.0))), &usual)
                    .await
            };
            loop {
                match sending().await {
                    Err(Halt::Ends(outcome)) if let Outcome::Suspended { until, .. } = *outcome => self
                        .stop
                        .run_until_cancelled(tokio::time::sleep(until.since(self.now())))
                        .await
                        .ok_or_else(stopped)?,
                    Err(Halt::Failed(error)) => {
                        break self.log.note(&format!("cannot tell of the {}: {error}", mishap.name()));
                    }
                    _ => break,
                }
            }
        }
        Ok(Outcome::Passed)
    }
}

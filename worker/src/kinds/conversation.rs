//! `conversation`: what the run's prompts have asked and been told, or those of any run that share its `key`.

use wf_backend::{
    Txn,
    memory::{Change, Memory},
};
use wf_proto::{
    TaskError, Value,
    model::{Message, Request},
};
use wf_workflow::kinds::InputKind;

use super::{Done, digest, inputs::Fetch};
use crate::attempt::Attempt;

const RECENT_TURNS: usize = 10;
const BYTES_PER_TOKEN: usize = 4;
const SUMMARY_TOKENS: u64 = 2048;
const SUMMARIZE: &str =
    "Summarize this conversation briefly. Keep the facts, the decisions and the open questions.";
const ROLES: [&str; 3] = ["system", "user", "assistant"];

fn messages(turn: &Value, roles: &[&str]) -> Vec<Value> {
    let said = ROLES.into_iter().filter(|role| roles.contains(role) && !turn.at(role).is_null());
    said.map(|role| Value::object([("role", role.into()), ("content", turn.at(role).clone())])).collect()
}

impl Attempt<'_> {
    fn talk(&self, key: Option<&str>) -> Memory<'_> {
        Memory::conversation(key.is_none().then_some(self.run), key.unwrap_or_default())
    }

    pub(super) async fn conversation(&self, fetch: &Fetch<'_>) -> Done {
        let (given, talk) = (&fetch.given, self.talk(fetch.given.maybe("key")));
        let stored = self.stored(|| talk.read(&self.worker.backend)).await?.unwrap_or_default();
        // A task that was redone has one turn, its last.
        let mut by_task = indexmap::IndexMap::new();
        for turn in stored.items() {
            by_task.shift_remove(&turn.at("task").to_string());
            by_task.insert(turn.at("task").to_string(), turn);
        }
        by_task.shift_remove(&self.speaker());
        let mut turns: Vec<&Value> = by_task.into_values().collect();
        let most = given.count("max_turns").or((given.text("include") == "recent").then_some(RECENT_TURNS));
        turns.drain(..turns.len().saturating_sub(most.unwrap_or(usize::MAX)));
        let whole = given.count("summarize_after").or((given.text("include") == "summary").then_some(0));
        let older: Vec<&Value> =
            turns.drain(..turns.len().saturating_sub(whole.unwrap_or(usize::MAX))).collect();

        let roles = given.texts_or("roles", &ROLES);
        let summary = if older.is_empty() { None } else { Some(self.summary(fetch, &older).await?) };
        let mut room =
            given.count("max_tokens").map_or(usize::MAX, |tokens| tokens.saturating_mul(BYTES_PER_TOKEN));
        let mut fits = |said: &Vec<Value>| {
            let bytes = said.iter().map(|message| message.at("content").as_str().map_or(0, str::len)).sum();
            room.checked_sub(bytes).map(|left| room = left).is_some()
        };
        let summary =
            summary.map(|text| messages(&Value::object([("system", text)]), &ROLES)).filter(&mut fits);
        let newest: Vec<Vec<Value>> =
            turns.iter().rev().map(|turn| messages(turn, &roles)).take_while(fits).collect();
        Ok(summary.into_iter().chain(newest.into_iter().rev()).flatten().collect())
    }

    async fn summary(&self, Fetch { given, input, .. }: &Fetch<'_>, turns: &[&Value]) -> Done {
        if self.plan.mocks.is_some() {
            return Err(self.unmocked(input).into());
        }
        let own = self
            .node
            .prompt()
            .and_then(|prompt| self.plan.fixed_model(prompt))
            .filter(|_| given.value("model").is_none());
        let model = own.unwrap_or_else(|| self.plan.models.resolve(given.maybe("model")))?;
        let said = turns
            .iter()
            .flat_map(|turn| messages(turn, &ROLES))
            .map(|message| format!("{}: {}", message.at("role"), message.at("content")));
        let request = Request {
            system: Some(SUMMARIZE.into()),
            ..Request::plain(model, [said.collect::<Vec<_>>().join("\n\n")], SUMMARY_TOKENS)
        };
        let key = digest(&("summary", turns));
        let asking = async {
            let text = crate::prompt::whole(&request, self.call_aside(&key, &request).await?)?.text;
            Ok(format!("A summary of the conversation so far: {text}").into())
        };
        self.once(&key, asking).await
    }

    fn speaker(&self) -> String {
        format!("{} {}", self.run, self.site.path)
    }

    /// Adds the turn of a prompt that has given `result`. The conversation that it has quoted is left out of it.
    pub fn add_turn(&self, result: &Value, txn: &mut Txn) -> Result<(), TaskError> {
        let Some(prompt) = self.node.prompt().filter(|_| self.plan.has_conversation && !self.node.is_tool())
        else {
            return Ok(());
        };
        let (mut context, mut keys) = (self.context.clone(), vec![None]);
        for (input, used) in self.node.inputs_of_kind(InputKind::Conversation) {
            context.define(&input.name, Value::from(Vec::new()));
            keys.push(used.given(&self.context.root())?.maybe("key").map(str::to_owned));
        }
        keys.dedup();
        let asked = |context| self.plan.question(self.delivery.node, prompt, context, false);
        let question = asked(&context).or_else(|_| asked(&self.context))?;
        let user = if let Some(Message::User(text)) = question.request.messages.last() {
            Some(&**text)
        } else {
            None
        };
        let system = self.context.field(prompt.system_prompt.as_ref(), "system_prompt")?;
        let turn = [
            ("task", self.speaker().into()),
            ("system", system.into()),
            ("user", user.into()),
            ("assistant", result.to_string().into()),
        ];
        let turn = Change::Append(self.log.mask().value(Value::object(turn)));
        keys.iter().for_each(|key| txn.remember(&self.talk(key.as_deref()), &turn));
        Ok(())
    }
}

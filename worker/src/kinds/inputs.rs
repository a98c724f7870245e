//! A task's inputs, in order, so that each can read those before it.

use futures_util::future::BoxFuture;
use wf_backend::Txn;
use wf_proto::{ErrorCode, Hash, Packer, TaskError, Value};
use wf_workflow::{
    Context,
    kinds::{Given, InputKind, Kind, Reply, Setting, Use, traits},
    plan::{Input, Mock, Source},
};

use super::{Done, Halt, digest, invalid};
use crate::attempt::Attempt;

/// An input of a kind, as it is being fetched.
pub struct Fetch<'a> {
    pub input: &'a Input,
    pub used: &'a Use<InputKind>,
    pub given: Given,
    pub context: &'a Context,
    /// Of what it asks for.
    pub key: Hash,
}

impl Attempt<'_> {
    /// For an input that would reach outside in a test.
    pub(super) fn unmocked(&self, input: &Input) -> TaskError {
        let own = self
            .node
            .inputs
            .iter()
            .find(|own| own.and_inner().any(|inner| std::ptr::eq(inner, input)))
            .unwrap_or(input);
        let path = format!("{}.inputs.{}", self.site.path, own.name);
        ErrorCode::Unmocked
            .because(format!("it would reach outside; add `\"{path}\": {{result: …}}` to the test's `mocks`"))
    }

    pub async fn resolve_inputs(&mut self) -> Done<()> {
        let is_mocked = matches!(
            self.plan.mock(self.delivery.node, self.site.path),
            Some(Mock::Result(_) | Mock::Error(_))
        );
        for input in self.node.inputs_of(&self.delivery.phase) {
            let value = match input.kind() {
                None => self
                    .context
                    .find(input, self.site)
                    .and_then(|found| input.accept(found))
                    .map_err(Halt::from),
                Some(_) => self
                    .value_of(input, &self.context, true)
                    .await
                    .map_err(|halt| halt.map(|error| error.with(TaskError::AT, input.name.clone()))),
            };
            let mut value = match value {
                Err(_) if is_mocked && self.node.has(traits::NONE) => Value::Null,
                value => value.map_err(|halt| halt.map(|error| input.at_fault(error)))?,
            };
            if input.of_kind(InputKind::Artifact).is_some() && self.node.prompt().is_some() {
                self.context.attachments.extend(super::artifacts::detach(&mut value));
            }
            // At once: a later input may ask a person, or fail, and quote it.
            if input.sensitive {
                self.hide(vec![value.clone()]).await?;
            }
            self.context.define(&input.name, value);
        }
        if !self.node.inputs.is_empty() {
            self.check_inputs()?;
        }
        Ok(())
    }

    /// Against the `schema` inputs that are for that.
    fn check_inputs(&self) -> Done<()> {
        for (name, schema) in
            self.node.schemas_for("input").filter(|_| self.context.inputs().len() == self.node.inputs.len())
        {
            let others = self
                .node
                .inputs
                .iter()
                .zip(self.context.inputs().iter())
                .filter(|(input, _)| input.of_kind(InputKind::Schema).is_none());
            let others = Value::object(others.map(|(_, (name, value))| (&**name, value.clone())));
            schema
                .check(&others)
                .or_else(|cause| invalid(format!("the inputs do not fit `{name}`: {cause}")))?;
        }
        Ok(())
    }

    /// Has the run's clients mask `values`, before the task can print them.
    pub(super) async fn hide(&self, values: Vec<Value>) -> Result<(), TaskError> {
        if values.is_empty() {
            return Ok(());
        }
        let (mut hiding, mask) = (Txn::default(), self.log.mask());
        hiding.add_packed(
            self.run,
            Packer {
                sensitive: values.into_iter().map(|value| mask.value(value)).collect(),
                ..Packer::default()
            },
        );
        self.stored(|| self.worker.backend.store.commit(hiding.clone())).await.map(drop)
    }

    /// With `is_own`, it is the task's own input and not one inside another.
    pub(super) fn value_of<'f>(
        &'f self,
        input: &'f Input,
        context: &'f Context,
        is_own: bool,
    ) -> BoxFuture<'f, Done> {
        Box::pin(async move {
            let Source::Kind(used) = &input.source else {
                return Ok(input.accept(context.find(input, self.site)?)?);
            };
            match self.plan.part_mock(self.site.path, "inputs", &input.name).filter(|_| is_own) {
                Some(Mock::Result(decision @ Value::Bool(_))) if used.kind == InputKind::UserApproval => {
                    return super::people::verdict(Reply {
                        value: decision.clone(),
                        by: Some("the test".into()),
                        at: self.now(),
                        comment: None,
                    });
                }
                Some(Mock::Result(value)) => return Ok(input.accept(Some(value.clone()))?),
                Some(Mock::Error(error)) => return Err(error.clone().into()),
                _ if self.plan.mocks.is_some() && used.kind.has(traits::OUTSIDE) => {
                    return Err(self.unmocked(input).into());
                }
                _ => {}
            }
            let given = used.given(&context.root())?;
            let fetch = Fetch { key: digest(&(input, &given)), input, used, given, context };
            // What costs nothing to make again, and what is not to be stored, is not kept.
            let is_plain = matches!(
                used.kind,
                InputKind::Schema
                    | InputKind::Config
                    | InputKind::Prompt
                    | InputKind::ModelConfig
                    | InputKind::RunContext
            );
            let is_kept =
                is_own && !is_plain && !input.has(traits::UNSTORED) && used.kind != InputKind::UserFile;
            let key = digest(&("input", &fetch.key));
            if is_kept && let Some(value) = self.recall(&key).await? {
                return Ok(value);
            }
            let found = match self.fetch(&fetch).await {
                Err(Halt::Failed(error)) if input.optional && error.code == ErrorCode::NotFound => None,
                found => Some(found?),
            };
            let value = input.accept(found)?;
            if !is_kept {
                return Ok(value);
            }
            let value = self.log.mask().value(value);
            self.note(&key, &value, false).await?;
            Ok(value)
        })
    }

    async fn fetch(&self, fetch: &Fetch<'_>) -> Done {
        let Fetch { used, given, context, .. } = fetch;
        match used.kind {
            InputKind::Artifact => self.read_artifact(fetch).await,
            InputKind::Schema => Ok(used.schema("inline").map(|schema| schema.document().clone()).into()),
            InputKind::Config => self.config(given),
            InputKind::Environment => super::settings::environment(given, fetch.input.optional),
            InputKind::UserPrompt | InputKind::UserChoice | InputKind::UserFile => self.answer(fetch).await,
            InputKind::UserApproval => self.approval(fetch).await,
            InputKind::ApiCall => self.api_call(fetch).await,
            InputKind::Database => self.query(fetch).await,
            InputKind::Webhook => self.await_signal(fetch).await,
            InputKind::McpResource => self.mcp_resource(given).await,
            InputKind::GitState => self.git_state(given).await,
            InputKind::GitHistory => self.git_history(given).await,
            InputKind::FileTree => self.file_tree(given).await,
            InputKind::CodeSearch => self.code_search(fetch).await,
            InputKind::AstQuery => self.ast_query(given).await,
            InputKind::Conversation => self.conversation(fetch).await,
            InputKind::Scratchpad => self.scratchpad(fetch).await,
            InputKind::Cache => self.cached(fetch).await,
            InputKind::VectorStore => self.search_vectors(fetch).await,
            InputKind::Secret => self.secret_input(fetch).await,
            InputKind::Pii => self.personal_data(fetch).await,
            InputKind::Prompt => match used.get("template") {
                Some(Setting::Prompt(text)) => Ok(text.render(context)?.into()),
                _ => Ok(Value::Null),
            },
            InputKind::ModelConfig => Ok(given.0.clone()),
            InputKind::Seed => self.seed(fetch).await,
            InputKind::Requirements => super::verification::requirements(given),
            InputKind::RunReport => self.run_report(given).await,
            InputKind::RunContext => self.run_context(fetch).await,
        }
    }
}

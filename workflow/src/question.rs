//! From a prompt and its inputs to the request for a model.

use std::borrow::Cow;

use wf_proto::{
    ErrorCode, Model, NodeId, Provider, TaskError, Value,
    model::{Answer, Extras, Message, Request},
};

use crate::{
    Context, Plan, Schema, Templated,
    kinds::{Given, InputKind, OutputKind},
    plan::{Agency, Modification, Node, OnError, OutputSchema, Parser, Prompt, Tool, ToolLevel},
};

/// What `reduce_complexity` adds to a prompt.
const SIMPLIFY: &str =
    "Give the simplest and shortest answer that does what is asked. Leave out all that is optional.";

/// What a `reasoning` and a `citations` output add to a prompt.
const THINK: &str = "First think the matter through step by step inside <thinking></thinking> tags, and end that with `Confidence:` and a number from 0 to 1. Give your answer after the closing tag.";
const CITE: &str = "After each statement that rests on a source that you were given, put that source's name in square brackets.";

pub struct Question<'p> {
    /// With the message that opens the conversation, and no tools yet.
    pub request: Request,
    /// The name that its model was found by. `None` for the default.
    pub model_name: Option<String>,
    pub schema: Option<Cow<'p, Schema>>,
    pub agency: Option<Cow<'p, Agency>>,
    /// It asks for a simpler answer, so the last one is not sent back.
    pub simplifies: bool,
}

fn number<T>(
    context: &Context,
    (setting, name): (&Option<Templated>, &str),
    read: fn(&Value) -> Option<T>,
) -> Result<Option<T>, TaskError> {
    let refuse = |value: &Value| {
        ErrorCode::InvalidInput.because(format!("`{name}` must be a number, not {}", value.to_json()))
    };
    context.field(setting.as_ref(), name)?.map(|value| read(&value).ok_or_else(|| refuse(&value))).transpose()
}

impl Node {
    pub fn modification(&self) -> Option<&Modification> {
        if let OnError::Modify(modification) = &self.on_error { Some(modification) } else { None }
    }

    /// What the task's `model_config`, `seed` and `artifact` inputs ask of its model.
    fn extras(&self, context: &Context, history: usize) -> Extras {
        let last = |kind| {
            self.inputs_of_kind(kind).filter_map(|(input, _)| context.inputs().get(&input.name)).last()
        };
        let config = Given(last(InputKind::ModelConfig).cloned().unwrap_or_default());
        Extras {
            top_p: config.at("top_p").as_f64(),
            stop: config.texts("stop_sequences").into_iter().map(str::to_owned).collect(),
            seed: last(InputKind::Seed).and_then(Value::as_u64),
            attachments: context.attachments.clone(),
            history,
            embeds: false,
        }
    }

    /// The turns of the `conversation` inputs that the prompt does not quote itself, and what they say as the system.
    fn history(&self, context: &Context) -> (Vec<Message>, Option<String>) {
        let unquoted = self.inputs_of_kind(InputKind::Conversation).filter(|(input, _)| !input.is_read);
        let (mut messages, mut system) = (Vec::new(), indexmap::IndexSet::new());
        for turn in unquoted.filter_map(|(input, _)| context.inputs().get(&input.name)).flat_map(Value::items)
        {
            let text = turn.at("content").to_string();
            match turn.at("role").as_str() {
                _ if text.trim().is_empty() => {}
                Some("user") => messages.push(Message::User(text)),
                Some("assistant") => messages.push(Message::Model(Answer { text, ..Answer::default() })),
                _ => drop(system.insert(text)),
            }
        }
        (messages, Some(paragraphs(system.into_iter().map(Some))))
    }

    fn demand_for_json(&self, prompt: &Prompt, schema: Option<&Schema>) -> Option<String> {
        match (schema, &self.result_fields()[..]) {
            (Some(schema), _) => {
                Some(format!("Reply with only JSON that fits this JSON Schema:\n{}", schema.document()))
            }
            _ if prompt.parser != Parser::Json => None,
            (_, []) => Some("Reply with only JSON.".to_owned()),
            (_, fields) => {
                Some(format!("Reply with only a JSON object that has these fields: {}.", fields.join(", ")))
            }
        }
    }
}

impl Prompt {
    fn schema(&self, context: &Context) -> Result<Option<Cow<'_, Schema>>, TaskError> {
        let computed = match &self.output_schema {
            Some(OutputSchema::Fixed(schema)) => return Ok(Some(Cow::Borrowed(schema))),
            Some(OutputSchema::Computed(computed)) => context.field(Some(computed), "output_schema")?,
            None => None,
        };
        let invalid = |cause| {
            ErrorCode::InvalidInput.because(format!("`output_schema` is not a valid schema: {cause}"))
        };
        Ok(computed.map(Schema::new).transpose().map_err(invalid)?.map(Cow::Owned))
    }
}

impl Plan {
    /// `prompt` is that of the node `id`. With `is_retry`, its modification applies.
    pub fn question<'p>(
        &'p self,
        id: NodeId,
        prompt: &'p Prompt,
        context: &Context,
        is_retry: bool,
    ) -> Result<Question<'p>, TaskError> {
        let node = &self.nodes[id];
        let modification = node.modification().filter(|_| is_retry);
        let (schema, agency) = (prompt.schema(context)?, self.agency(prompt, context)?);
        let agent = agency.as_ref().and_then(|agency| agency.agent.as_deref());

        let named =
            modification.and_then(|modification| modification.model.as_ref()).or(prompt.model.as_ref());
        let named = context.field(named, "model")?.map(|name| name.to_string());
        let of_agent = agent.and_then(|agent| self.models.name_for(agent));
        // For a session, `model` is that of its parent.
        let model_name = if prompt.is_session() { of_agent.or(named) } else { named.or(of_agent) };
        let model = self.models.resolve(model_name.as_deref())?;
        let misfit = agency.as_ref().and_then(|agency| self.misfit(agency, &model, model_name.as_deref()));
        if let Some((cause, help)) = misfit.or_else(|| self.uncountable(id, &model)) {
            return Err(ErrorCode::InvalidInput.because(format!("{cause}; {help}")));
        }

        let (mut messages, told) = node.history(context);
        let (is_prose, extras) =
            (schema.is_none() && prompt.parser != Parser::Json, node.extras(context, messages.len()));
        let system = [
            told,
            agent.map(|agent| agent.instructions.clone()),
            agency.as_ref().and_then(|agency| agency.level.focus()).map(str::to_owned),
            context.field(prompt.system_prompt.as_ref(), "system_prompt")?.map(|text| text.to_string()),
            // A reply that must be JSON has no place for either.
            (is_prose && node.has_output(OutputKind::Reasoning)).then(|| THINK.to_owned()),
            (is_prose && node.has_output(OutputKind::Citations)).then(|| CITE.to_owned()),
            node.demand_for_json(prompt, schema.as_deref()),
        ];
        let adjustment = modification.and_then(|modification| modification.adjust_prompt.as_ref());
        let adjustment = adjustment.map(|text| text.render(&context.root())).transpose();
        let simplifies = modification.is_some_and(|modification| modification.reduce_complexity);
        let asked = [
            Some(prompt.text.render(context)?),
            adjustment.map_err(|error| error.within("`adjust_prompt`"))?,
            simplifies.then(|| SIMPLIFY.to_owned()),
        ];
        messages.push(Message::User(paragraphs(asked)));
        let request = Request {
            model,
            system: Some(paragraphs(system)).filter(|system| !system.is_empty()),
            messages,
            extras,
            tools: Vec::new(),
            temperature: number(context, (&prompt.temperature, "temperature"), Value::as_f64)?,
            max_tokens: number(context, (&prompt.max_tokens, "max_tokens"), Value::as_u64)?
                .unwrap_or(Prompt::USUAL_MAX_TOKENS),
            schema: schema.as_ref().map(|schema| schema.document().clone()),
            repeats: self.lineage(id).any(|outer| self.nodes[outer].inner_task(None).is_some()),
        };
        Ok(Question { request, model_name, schema, agency, simplifies })
    }

    fn agency<'p>(
        &self,
        prompt: &'p Prompt,
        context: &Context,
    ) -> Result<Option<Cow<'p, Agency>>, TaskError> {
        let Some(parent) = prompt.agency.as_deref().filter(|agency| agency.is_session) else {
            return Ok(prompt.agency.as_deref().map(Cow::Borrowed));
        };
        let name = context.inputs().get("agent").map(Value::to_string).unwrap_or_default();
        let agent = self.agents.iter().find(|agent| agent.name == name);
        let agent =
            agent.ok_or_else(|| ErrorCode::NotFound.because(format!("no agent is named `{name}`")))?;
        Ok(Some(Cow::Owned(parent.as_session_of(agent))))
    }

    /// A command brings its own tools. Why wf then cannot hold it to `agency`, and what to do about that.
    pub(crate) fn misfit(
        &self,
        agency: &Agency,
        model: &Model,
        name: Option<&str>,
    ) -> Option<(String, String)> {
        let own = (model.provider == Provider::Command).then(|| self.models.level_of_command(name))?;
        if agency.lists_tools && !agency.is_session {
            let cause = format!("{model} is a program with tools of its own, and cannot be given others");
            return Some((cause, "remove `tools`, or choose a model that has an API".into()));
        }
        // Only the shell covers all that a program of that level can do.
        let writes = [Tool::WriteThoughts, Tool::Write].iter().any(|tool| agency.rights.tools.contains(tool));
        let without_shell = if writes { ToolLevel::Planner } else { ToolLevel::Researcher };
        let has_shell = agency.rights.tools.contains(&Tool::Shell);
        let allowed = if has_shell { ToolLevel::Orchestrator } else { agency.level.min(without_shell) };
        (own > allowed).then(|| {
            let level = allowed.name();
            (
                format!("this agent has no shell, and wf cannot keep {model} from doing more"),
                format!("restrict the command by its own flags, and say so with `tool_level = \"{level}\"` in wf.toml"),
            )
        })
    }

    /// The name of a prompt's model, itself `None` for the default. `None` if it is known only when the task runs.
    pub(crate) fn fixed_model_name(&self, prompt: &Prompt) -> Option<Option<String>> {
        match &prompt.model {
            Some(model) => model.fixed().map(|name| Some(name.to_string())),
            None => Some(prompt.agent().and_then(|agent| self.models.name_for(agent))),
        }
    }

    /// `None` if the model is computed.
    pub fn fixed_model(&self, prompt: &Prompt) -> Option<Result<Model, TaskError>> {
        self.fixed_model_name(prompt).map(|name| self.models.resolve(name.as_deref()))
    }

    /// That, and the model of its modification.
    pub fn fixed_models(&self, id: NodeId) -> impl Iterator<Item = Result<Model, TaskError>> {
        let node = &self.nodes[id];
        let modified =
            node.modification().and_then(|modification| modification.model.as_ref()?.fixed()?.as_str());
        let own = node.prompt().and_then(|prompt| self.fixed_model(prompt));
        own.into_iter().chain(modified.map(|name| self.models.resolve(Some(name))))
    }
}

fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

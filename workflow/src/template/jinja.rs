//! wf's Jinja dialect, and how values enter and leave the engine.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, Output, State, UndefinedBehavior,
    syntax::SyntaxConfig,
    value::{
        Enumerator, Kwargs, Object, ObjectRepr, Rest, Value as Jinja, ValueKind, ValueOrKwargs, from_args,
    },
};
use minijinja_contrib::filters as contrib;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use wf_proto::{Value, limits};

/// The engine counts steps, not time; this many take about a millisecond.
const FUEL_PER_MILLISECOND: u64 = 20_000;

const MOST_DEPTH: usize = 100;

pub fn environment(is_command: bool) -> &'static Environment<'static> {
    static TEXT: LazyLock<Environment<'static>> = LazyLock::new(|| build(false));
    static COMMAND: LazyLock<Environment<'static>> = LazyLock::new(|| build(true));
    if is_command { &COMMAND } else { &TEXT }
}

/// For a query, whose values keep their types.
pub fn print_as_json(environment: &mut Environment<'static>) {
    environment.set_formatter(|output, _, value| Ok(output.write_str(&unwrap(value)?.to_json())?));
}

/// Stands for an empty value in a command: the engine reports no span for empty output, yet the
/// value must become an empty word.
pub fn empty_marker() -> &'static str {
    static MARKER: LazyLock<String> = LazyLock::new(|| format!("{:039}", fastrand::u128(..)));
    &MARKER
}

fn build(is_command: bool) -> Environment<'static> {
    let mut syntax = SyntaxConfig::builder();
    syntax.keep_trailing_newline(true);
    if is_command {
        // `${#list[@]}` is bash, so commands have no Jinja comments.
        syntax.comment_delimiters("\0#", "#\0");
    }
    let mut environment = Environment::new();
    environment.set_syntax(syntax.build().expect("the delimiters differ"));
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(false);
    environment.set_fuel(Some(FUEL_PER_MILLISECOND.saturating_mul(limits::EVALUATION_MILLIS.get() as u64)));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(move |output, _, value| print(output, value, is_command));
    for name in ["json", "tojson"] {
        environment.add_filter(name, json);
    }
    for name in ["default", "d"] {
        environment.add_filter(name, default);
    }
    environment.add_filter("raw", |value: Jinja| value);
    environment.add_filter("string", as_text);
    environment.add_filter("join", join);
    environment.add_filter("slug", |text: String| crate::library::thoughts::slug(&text));
    environment.add_filter("truncate", truncate);
    environment.add_filter("wordwrap", |value: &Jinja, arguments: Rest<ValueOrKwargs>| {
        contrib::wordwrap(value, by_name(&["width"], &arguments.into_values())?)
    });
    environment.add_filter("center", |text: String, width: Option<u16>| {
        format!("{text:^0$}", width.unwrap_or(80).into())
    });
    environment.add_filter("wordcount", contrib::wordcount);
    environment.add_filter("striptags", contrib::striptags);
    environment.add_filter("filesizeformat", contrib::filesizeformat);
    environment
}

/// Jinja takes by position what the engine's extra filters take only by name.
fn by_name(names: &[&str], arguments: &[Jinja]) -> Result<Kwargs, Error> {
    let (positional, named): (&[Jinja], Kwargs) = from_args(arguments)?;
    if positional.len() > names.len() {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let positional = names.iter().zip(positional).map(|(name, value)| Ok((*name, value.clone())));
    positional.chain(named.args().map(|name| Ok((name, named.get(name)?)))).collect()
}

fn truncate(
    state: &mut State<'_, '_>,
    value: &Jinja,
    arguments: Rest<ValueOrKwargs>,
) -> Result<Jinja, Error> {
    contrib::truncate(
        state,
        value,
        by_name(&["length", "killwords", "end", "leeway"], &arguments.into_values())?,
    )
}

/// As the value would print.
fn as_text(value: &Jinja) -> Result<String, Error> {
    Ok(unwrap(value)?.to_string())
}

fn join(
    list: &Jinja,
    separator: Option<String>,
    attribute: Option<String>,
    options: Kwargs,
) -> Result<String, Error> {
    let (separator, attribute) = (separator.or(options.get("d")?), attribute.or(options.get("attribute")?));
    options.assert_all_used()?;
    if list.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let part = |item: Jinja| {
        attribute.iter().flat_map(|path| path.split('.')).try_fold(item, |item, name| item.get_attr(name))
    };
    let texts = list.try_iter()?.map(|item| as_text(&part(item)?)).collect::<Result<Vec<_>, _>>()?;
    let separator = separator.unwrap_or_default();
    check_size(texts.iter().map(|text| text.len() + separator.len()).sum())?;
    Ok(texts.join(&separator))
}

thread_local! {
    /// The bytes of the values that the template under way has printed.
    pub static PRINTED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

fn check_size(bytes: usize) -> Result<(), Error> {
    limits::VALUE_BYTES
        .check(bytes)
        .map_err(|refusal| Error::new(ErrorKind::InvalidOperation, refusal.message))
}

fn print(output: &mut Output<'_>, value: &Jinja, is_command: bool) -> Result<(), Error> {
    let text = match value.as_str() {
        Some("") if is_command => empty_marker(),
        Some(text) => text,
        // What `x if false` gives.
        None if value.is_undefined() => "",
        None => &unwrap(value)?.to_json(),
    };
    PRINTED.set(PRINTED.get() + text.len());
    check_size(PRINTED.get())?;
    Ok(output.write_str(text)?)
}

fn json(value: &Jinja, indent: Option<usize>, options: Kwargs) -> Result<String, Error> {
    let value = unwrap(value)?;
    let indent = indent.or(options.get("indent")?);
    options.assert_all_used()?;
    let Some(indent) = indent else { return Ok(value.to_json()) };
    let spaces = vec![b' '; indent.min(16)];
    let mut serializer = Serializer::with_formatter(Vec::new(), PrettyFormatter::with_indent(&spaces));
    value.serialize(&mut serializer).map_err(not_json)?;
    Ok(String::from_utf8_lossy(&serializer.into_inner()).into_owned())
}

/// As Jinja's, but null counts as absent.
fn default(value: &Jinja, other: Option<Jinja>, or_falsy: Option<bool>) -> Jinja {
    let absent = value.is_undefined() || value.is_none() || (or_falsy == Some(true) && !value.is_true());
    if absent { other.unwrap_or_else(|| "".into()) } else { value.clone() }
}

fn not_json(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::BadSerialization, format!("this is not a JSON value ({error})"))
}

/// Takes constant time: lists and objects are looked into only as the template asks.
pub fn wrap(value: &Value) -> Jinja {
    match value {
        Value::Null => Jinja::from(()),
        Value::Bool(flag) => Jinja::from(*flag),
        Value::Number(number) => {
            let integer = number.as_i64().map(Jinja::from).or(number.as_u64().map(Jinja::from));
            integer.unwrap_or_else(|| Jinja::from(number.as_f64()))
        }
        Value::Text(text) => Jinja::from(text.clone()),
        Value::List(_) | Value::Object(_) => Jinja::from_object(Shared(value.clone())),
    }
}

pub fn unwrap(value: &Jinja) -> Result<Value, Error> {
    unwrap_within(value, MOST_DEPTH)
}

fn unwrap_within(value: &Jinja, depth: usize) -> Result<Value, Error> {
    let invalid = |cause: &'static str| Error::new(ErrorKind::InvalidOperation, cause);
    if let Some(Shared(shared)) = value.downcast_object_ref() {
        return Ok(shared.clone());
    }
    let depth = depth.checked_sub(1).ok_or_else(|| invalid("this value nests too deeply"))?;
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.checked().map(|item| unwrap_within(&item?, depth)).collect()
        }
        ValueKind::Map => {
            let fields = value
                .try_iter()?
                .map(|key| Ok((key.to_string().into(), unwrap_within(&value.get_item(&key)?, depth)?)));
            fields.collect::<Result<wf_proto::Object, Error>>().map(Value::from)
        }
        ValueKind::Number if !value.is_integer() && !f64::try_from(value.clone())?.is_finite() => {
            Err(invalid("this gives no finite number"))
        }
        _ => serde_json::to_value(value).map(Value::from).map_err(not_json),
    }
}

#[derive(Debug)]
struct Shared(Value);

impl Object for Shared {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.0.as_list().is_some() { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        match self.0.as_list() {
            Some(items) => items.get(key.as_usize()?).map(wrap),
            None => self.get_value_by_str(key.as_str()?),
        }
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Jinja> {
        self.0.get(key).map(wrap)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match &self.0 {
            Value::Object(fields) => Enumerator::Values(fields.keys().cloned().map(Jinja::from).collect()),
            list => Enumerator::Seq(list.as_list().map_or(0, <[Value]>::len)),
        }
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        self.0.as_list().map(<[Value]>::len).or(self.0.as_object().map(|fields| fields.len()))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

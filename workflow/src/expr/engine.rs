//! Runs the JSONata engine: values in and out, wf's own functions, and the time limit.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
};

use indexmap::IndexMap;
use jsonata_core::{
    ast::AstNode,
    evaluator::{Context, Evaluator, EvaluatorError, EvaluatorOptions},
    value::JValue,
};
use wf_proto::{MOST_DEPTH, Object, Value, limits};

use super::syntax::Analysis;

pub const LENGTH: &str = "wfLength";
pub const IS_ABSENT: &str = "wfIsAbsent";
pub const WITHOUT_NULL: &str = "wfWithoutNull";
pub const KEEP_LIST: &str = "wfKeepList";
pub const COMPARE: &str = "wfCompare";
pub const SORT_KEY: &str = "wfSortKey";
pub const DISTINCT: &str = "wfDistinct";
pub const BIG_INTEGER: &str = "wfBigInteger";

/// Whether the engine's floating-point numbers could round this integer.
pub fn is_big(magnitude: u64) -> bool {
    magnitude > 1 << 53
}

/// Whether `$name` is built in.
pub fn knows(name: &str) -> bool {
    name == BIG_INTEGER || Evaluator::new().register_fn(name, |_: &[JValue]| Ok(JValue::Null)).is_err()
}

thread_local! {
    static IS_EVALUATING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread will be caught and become an error, so that a panic hook can keep quiet.
pub fn is_evaluating_expression() -> bool {
    IS_EVALUATING.get()
}

/// The engine panics on a few malformed pictures and signatures.
pub fn contain<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    IS_EVALUATING.set(true);
    let done = catch_unwind(AssertUnwindSafe(work));
    IS_EVALUATING.set(false);
    done.map_err(|_| {
        "the expression engine cannot handle this; check its format pictures and signatures".into()
    })
}

/// Drops the engine's prefixes, which tell a user nothing.
pub fn tidy(message: &str) -> String {
    message.trim_start_matches("Parse error: ").trim_start_matches("Invalid syntax: ").to_owned()
}

/// `exact` gives the tree that orders big integers, which is needed only if there are any.
pub fn evaluate<'a>(
    ast: &'a AstNode,
    exact: impl FnOnce() -> &'a AstNode,
    analysis: &Analysis,
    root: &Value,
) -> Result<Option<Value>, String> {
    let big = BigIntegers::default();
    let mut reads: Vec<&[String]> = analysis.reads.iter().map(Vec::as_slice).collect();
    if analysis.climbs {
        reads.push(&[]);
    }
    let data = big.project(root, &reads);
    let ast = if analysis.has_big_integer || !big.0.borrow().is_empty() { exact() } else { ast };
    let lists = analysis.list_sources.iter().map(|path| matches!(path.follow(root), Some(Value::List(_))));
    let mut evaluator = evaluator(lists.collect(), big.clone()).map_err(|error| error.to_string())?;
    match contain(|| evaluator.evaluate(ast, &data))? {
        Ok(JValue::Undefined) => Ok(None),
        Ok(result) => big.restore(&result, 0).map(Some),
        Err(error) if error.code() == Some("D1012") => Err(limits::EVALUATION_MILLIS.refusal().message),
        Err(error) if big.0.borrow().is_empty() => Err(error.message().to_owned()),
        Err(error) => Err(format!(
            "{} (integers above 2^53 can be compared and passed on, but not calculated with)",
            error.message()
        )),
    }
}

fn evaluator(is_list: Vec<bool>, big: BigIntegers) -> Result<Evaluator, EvaluatorError> {
    let options = EvaluatorOptions {
        timeout_ms: Some(limits::EVALUATION_MILLIS.get() as u64),
        max_sequence_length: Some(2 * limits::MAP_ITEMS.get()),
        ..EvaluatorOptions::default()
    };
    let mut evaluator = Evaluator::with_options(Context::new(), options);
    let first = |args: &[JValue]| args.first().cloned().unwrap_or(JValue::Undefined);
    let is_absent = move |args: &[JValue]| matches!(first(args), JValue::Null | JValue::Undefined);

    evaluator.register_fn(IS_ABSENT, move |args: &[JValue]| Ok(JValue::Bool(is_absent(args))))?;
    evaluator.register_fn(WITHOUT_NULL, move |args: &[JValue]| {
        Ok(if is_absent(args) { JValue::Undefined } else { first(args) })
    })?;
    evaluator.register_fn(LENGTH, move |args: &[JValue]| {
        let length = match first(args) {
            JValue::Null | JValue::Undefined => 0,
            JValue::String(text) => text.chars().count(),
            JValue::Array(items) => items.len(),
            JValue::Object(fields) => fields.len(),
            _ => return Err(EvaluatorError::TypeError("length() takes a list, an object or text".into())),
        };
        Ok(JValue::Number(length as f64))
    })?;
    evaluator.register_fn(KEEP_LIST, move |args: &[JValue]| {
        let source = args.get(1).and_then(JValue::as_f64);
        Ok(match first(args) {
            value if source.is_some_and(|source| is_list.get(source as usize) != Some(&true)) => value,
            JValue::Undefined => JValue::array(Vec::new()),
            JValue::Array(items) => JValue::array(items.into_vec()),
            single => JValue::array(vec![single]),
        })
    })?;
    // The engine's own compares each item with every other.
    evaluator.register_fn(DISTINCT, move |args: &[JValue]| {
        let (JValue::Array(items), mut seen) = (first(args), HashSet::new()) else { return Ok(first(args)) };
        let mut distinct =
            JValue::array(items.iter().filter(|item| seen.insert(canonical(item))).cloned().collect());
        if items.sequence {
            distinct.mark_sequence();
        }
        Ok(distinct)
    })?;
    let known = big.clone();
    evaluator.register_fn(COMPARE, move |args: &[JValue]| {
        let number = |value: &JValue| {
            known
                .integer(value)
                .map(|integer| (integer as f64, integer))
                .or(value.as_f64().map(|number| (number, number as i128)))
        };
        let order = match args {
            [JValue::Undefined, _] | [_, JValue::Undefined] => return Ok(JValue::Undefined),
            [left, right] if number(left).is_some() || number(right).is_some() => {
                number(left).zip(number(right)).and_then(|(left, right)| left.partial_cmp(&right))
            }
            [JValue::String(left), JValue::String(right)] => Some(left.cmp(right)),
            _ => None,
        };
        let order = order.ok_or_else(|| {
            EvaluatorError::TypeError("only two numbers, or two texts, can be put in order".into())
        })?;
        Ok(JValue::Number(f64::from(order as i8)))
    })?;
    let known = big.clone();
    evaluator.register_fn(SORT_KEY, move |args: &[JValue]| {
        let padded = |integer: i128| JValue::string(format!("{:020}", integer - i128::from(i64::MIN)));
        Ok(known.integer(&first(args)).map_or_else(|| first(args), padded))
    })?;
    evaluator.register_fn(BIG_INTEGER, move |args: &[JValue]| {
        let number = first(args).as_str().and_then(|digits| digits.parse::<u64>().ok());
        Ok(big.convert(&number.into()))
    })?;
    Ok(evaluator)
}

/// The same text for values that are equal, whatever the order of their fields.
fn canonical(value: &JValue) -> String {
    match value {
        JValue::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(canonical)).join(",")),
        JValue::Object(fields) => {
            let mut fields =
                Vec::from_iter(fields.iter().map(|(name, field)| format!("{name:?}:{}", canonical(field))));
            fields.sort_unstable();
            format!("{{{}}}", fields.join(","))
        }
        // Adding zero makes -0 the same as 0.
        JValue::Number(number) => (number + 0.0).to_string(),
        other => format!("{other:?}"),
    }
}

/// Integers that would round enter the engine as their digits, and are known again by address on
/// the way out. So ids survive filtering and reshaping, and arithmetic on them fails aloud.
#[derive(Clone, Default)]
struct BigIntegers(Rc<RefCell<HashMap<*const u8, BigInteger>>>);

struct BigInteger {
    /// Held so that no other text gets this address.
    _digits: Rc<str>,
    value: Value,
}

impl BigIntegers {
    fn integer(&self, value: &JValue) -> Option<i128> {
        value.as_str().filter(|digits| self.0.borrow().contains_key(&digits.as_ptr()))?.parse().ok()
    }

    /// Converts only the parts of `value` that `reads` lead to.
    fn project(&self, value: &Value, reads: &[&[String]]) -> JValue {
        let Some(fields) = value.as_object().filter(|_| !reads.iter().any(|read| read.is_empty())) else {
            return self.convert(value);
        };
        let mut below: IndexMap<&str, Vec<&[String]>> = IndexMap::new();
        for read in reads {
            below.entry(&read[0]).or_default().push(&read[1..]);
        }
        let projected = below.into_iter().filter_map(|(name, reads)| {
            fields.get(name).map(|field| (name.to_owned(), self.project(field, &reads)))
        });
        JValue::object(projected.collect())
    }

    fn convert(&self, value: &Value) -> JValue {
        match value {
            Value::Null => JValue::Null,
            Value::Bool(flag) => JValue::Bool(*flag),
            Value::Number(number)
                if number.as_i64().map(i64::unsigned_abs).or(number.as_u64()).is_some_and(is_big) =>
            {
                let digits: Rc<str> = number.to_string().into();
                let entry = BigInteger { _digits: digits.clone(), value: value.clone() };
                self.0.borrow_mut().insert(digits.as_ptr(), entry);
                JValue::String(digits)
            }
            Value::Number(number) => JValue::Number(number.as_f64().unwrap_or_default()),
            Value::Text(text) => JValue::string(&**text),
            Value::List(items) => JValue::array(items.iter().map(|item| self.convert(item)).collect()),
            Value::Object(fields) => JValue::object(
                fields.iter().map(|(name, field)| (name.to_string(), self.convert(field))).collect(),
            ),
        }
    }

    fn restore(&self, value: &JValue, depth: usize) -> Result<Value, String> {
        if depth > MOST_DEPTH {
            return Err(format!("its value nests more than {MOST_DEPTH} levels deep"));
        }
        Ok(match value {
            JValue::Null | JValue::Undefined => Value::Null,
            JValue::Bool(flag) => (*flag).into(),
            JValue::Number(number) if !number.is_finite() => return Err("it gives no finite number".into()),
            JValue::Number(number) if number.fract() == 0.0 && !is_big(number.abs() as u64) => {
                (*number as i64).into()
            }
            JValue::Number(number) => (*number).into(),
            JValue::String(text) => match self.0.borrow().get(&text.as_ptr()) {
                Some(big) => big.value.clone(),
                None => (&**text).into(),
            },
            JValue::Array(items) => {
                items.iter().map(|item| self.restore(item, depth + 1)).collect::<Result<_, _>>()?
            }
            JValue::Object(fields) => {
                let restore =
                    |(name, field): (&String, _)| Ok((name.as_str().into(), self.restore(field, depth + 1)?));
                fields.iter().map(restore).collect::<Result<Object, String>>()?.into()
            }
            _ => return Err("it gives a function, not a value".into()),
        })
    }
}

//! The model calls in `wf run --dry-run`

use indicatif::HumanCount;
use wf_proto::{Dollars, Provider, Value};
use wf_workflow::{Forecast, Plan, plan::ROOT};

use crate::terminal;

fn is_command(forecast: &Forecast) -> bool {
    forecast.model.as_ref().is_some_and(|model| model.provider == Provider::Command)
}

/// Of all its calls.
fn cost_of(forecast: &Forecast) -> Option<Dollars> {
    forecast
        .usage
        .known_cost()
        .filter(|_| forecast.calls.is_some() && (forecast.knows_input || is_command(forecast)))
}

pub fn largest_cost(all: &[Forecast]) -> Option<Dollars> {
    all.iter().try_fold(Dollars(0), |sum, forecast| Some(Dollars(sum.0.saturating_add(cost_of(forecast)?.0))))
}

pub fn to_json(forecast: &Forecast) -> Value {
    let Forecast { path, model, calls, usage, knows_input } = forecast;
    let tokens = |count: u64| calls.filter(|_| !is_command(forecast)).map(|_| count);
    Value::object([
        ("task", path.as_str().into()),
        ("model", model.as_ref().map(ToString::to_string).into()),
        ("calls", (*calls).into()),
        ("input_tokens", tokens(usage.input_tokens).filter(|_| *knows_input).into()),
        ("output_tokens", tokens(usage.output_tokens).into()),
        ("cost_usd", cost_of(forecast).map(Dollars::as_f64).into()),
    ])
}

fn row(forecast: &Forecast) -> Vec<String> {
    let Forecast { path, model, calls, usage, knows_input } = forecast;
    let rest = match (calls.is_some(), *knows_input || is_command(forecast)) {
        (true, true) => "",
        (true, false) => " + input",
        (false, true) => " each",
        (false, false) => " + input, each",
    };
    vec![
        path.clone(),
        model.as_ref().map_or_else(|| "?".into(), ToString::to_string),
        calls.map_or_else(|| "?".into(), |calls| HumanCount(calls).to_string()),
        if is_command(forecast) { String::new() } else { format!("{}{rest}", HumanCount(usage.tokens())) },
        usage.known_cost().map_or_else(
            || if model.is_some() { "no price" } else { "?" }.into(),
            |cost| format!("{cost}{rest}"),
        ),
    ]
}

pub fn describe(plan: &Plan, all: &[Forecast]) -> String {
    let table = terminal::headed_table(&["PROMPT", "MODEL", "CALLS", "TOKENS", "COST"], all.iter().map(row));
    let total = match largest_cost(all) {
        Some(cost) => format!("At most {cost} in all"),
        None => {
            "Each figure is an upper bound; the rest depends on the run, or on a price in wf.toml".to_owned()
        }
    };
    let budget = plan.budgets(ROOT).pop().map(|(_, budget)| {
        let bounds = budget
            .usd
            .map(|usd| usd.to_string())
            .into_iter()
            .chain(budget.tokens.map(|tokens| terminal::count(tokens, "token")));
        format!(" The budget is {}.", bounds.collect::<Vec<_>>().join(" and "))
    });
    format!("{table}\n\n{total}. A retry is another call.{}", budget.unwrap_or_default())
}

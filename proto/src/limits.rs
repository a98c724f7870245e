//! The sizes past which wf refuses an input, each with the variable that raises it.

use std::sync::OnceLock;

use crate::{ErrorCode, TaskError};

pub struct Limit {
    what: &'static str,
    unit: &'static str,
    /// Counted things per unit.
    scale: usize,
    default: usize,
    variable: &'static str,
    value: OnceLock<usize>,
}

const MIB: usize = 1 << 20;

pub static FILE_BYTES: Limit = Limit::new("a workflow file", 32, "MiB", MIB, "WF_MAX_FILE_MIB");
pub static PACKAGE_BYTES: Limit = Limit::new("a graph package", 64, "MiB", MIB, "WF_MAX_PACKAGE_MIB");
pub static TASKS: Limit = Limit::new("a workflow", 200_000, "tasks", 1, "WF_MAX_TASKS");
pub static NESTING: Limit = Limit::new("nesting", 32, "levels", 1, "WF_MAX_NESTING");
pub static MAP_ITEMS: Limit = Limit::new("a map", 5_000_000, "items", 1, "WF_MAX_MAP_ITEMS");
pub static LOOP_ROUNDS: Limit = Limit::new("a loop or machine", 1000, "rounds", 1, "WF_MAX_LOOP_ROUNDS");
pub static AGENT_TURNS: Limit = Limit::new("an agent", 200, "turns", 1, "WF_MAX_AGENT_TURNS");
pub static VALUE_BYTES: Limit = Limit::new("one value", 256, "MiB", MIB, "WF_MAX_VALUE_MIB");
pub static SNAPSHOT_BYTES: Limit = Limit::new("a snapshot", 1024, "MiB", MIB, "WF_MAX_SNAPSHOT_MIB");
pub static REQUEST_BYTES: Limit = Limit::new("a request", 32, "MiB", MIB, "WF_MAX_REQUEST_MIB");
pub static LOG_BYTES: Limit = Limit::new("the log of one attempt", 8, "MiB", MIB, "WF_MAX_LOG_MIB");
pub static EVALUATION_MILLIS: Limit =
    Limit::new("an expression or template", 5, "seconds", 1000, "WF_MAX_EVALUATION_SECONDS");

static ALL: [&Limit; 12] = [
    &FILE_BYTES,
    &PACKAGE_BYTES,
    &TASKS,
    &NESTING,
    &MAP_ITEMS,
    &LOOP_ROUNDS,
    &AGENT_TURNS,
    &VALUE_BYTES,
    &SNAPSHOT_BYTES,
    &REQUEST_BYTES,
    &LOG_BYTES,
    &EVALUATION_MILLIS,
];

/// Takes the limits from the process's settings. Call it once, before any limit is read.
pub fn configure(setting: impl Fn(&str) -> Option<String>) -> Result<(), String> {
    for limit in ALL {
        let Some(text) = setting(limit.variable) else { continue };
        let units = text
            .parse::<std::num::NonZeroUsize>()
            .map_err(|_| format!("{} is `{text}`; give a whole number of {}", limit.variable, limit.unit))?;
        limit.value.get_or_init(|| units.get().saturating_mul(limit.scale));
    }
    Ok(())
}

impl Limit {
    const fn new(
        what: &'static str,
        default: usize,
        unit: &'static str,
        scale: usize,
        variable: &'static str,
    ) -> Self {
        Self { what, unit, scale, default, variable, value: OnceLock::new() }
    }

    pub fn get(&self) -> usize {
        self.value.get().copied().unwrap_or(self.default * self.scale)
    }

    pub fn check(&self, amount: usize) -> Result<(), TaskError> {
        if amount > self.get() { Err(self.refusal()) } else { Ok(()) }
    }

    pub fn refusal(&self) -> TaskError {
        let Self { what, unit, variable, .. } = self;
        let units = self.get() / self.scale;
        ErrorCode::Limit.because(format!("{what} is limited to {units} {unit}; {variable} raises the limit"))
    }
}

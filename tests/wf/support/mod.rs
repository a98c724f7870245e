//! A project folder to run wf in, and stand-ins for the servers that cannot run here.

pub mod model;
mod output;
pub mod own_servers;
pub mod proxy;
mod sandbox;
pub mod server;
pub mod services;

use std::time::{Duration, Instant};

pub use output::Output;
pub use sandbox::{Process, Sandbox};
pub use serde_json::{Value, json};

/// Only a test that is going to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Defines each test twice: `NAME::embedded` and `NAME::cluster`.
macro_rules! in_both_modes {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn embedded() {
                super::$name(crate::support::Sandbox::embedded());
            }

            #[test]
            fn cluster() {
                super::$name(crate::support::Sandbox::cluster());
            }
        }
    )*};
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn is_alive(pid: &str) -> bool {
    let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

/// Objects in `actual` may have more keys than `expected` names.
#[track_caller]
pub fn assert_subset(actual: &Value, expected: Value) {
    fn contains(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(actual), Value::Object(expected)) => expected
                .iter()
                .all(|(key, expected)| actual.get(key).is_some_and(|actual| contains(actual, expected))),
            (Value::Array(actual), Value::Array(expected)) => {
                actual.len() == expected.len()
                    && actual.iter().zip(expected).all(|(actual, expected)| contains(actual, expected))
            }
            _ => actual == expected,
        }
    }
    assert!(contains(actual, &expected), "expected {expected:#}\nwithin {actual:#}");
}

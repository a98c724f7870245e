//! The environment that workflows see: the process's, less what leads to wf's own services.

const HIDDEN: [&str; 4] = ["WF_AMQP_URL", "WF_REDIS_URL", "WF_TOKEN", "WF_READ_TOKEN"];

static ALSO_HIDDEN: std::sync::OnceLock<Vec<String>> = std::sync::OnceLock::new();

/// For a server's own secrets. Only the first call counts, and it comes before any task's process starts.
pub fn hide(names: Vec<String>) {
    _ = ALSO_HIDDEN.set(names);
}

pub fn hidden() -> impl Iterator<Item = &'static str> {
    HIDDEN.into_iter().chain(ALSO_HIDDEN.get().into_iter().flatten().map(String::as_str))
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|_| hidden().all(|hidden| hidden != name))
}

/// A worker must know its keys before it knows any workflow, so their names all end like this.
pub const KEY_SUFFIX: &str = "_API_KEY";

pub fn is_provider_key(name: &str) -> bool {
    name.ends_with(KEY_SUFFIX)
}

/// The names and values of the keys that are set.
pub fn provider_keys() -> impl Iterator<Item = (String, String)> {
    all_set().filter(|(name, _)| is_provider_key(name))
}

/// The values that look like credentials, by their variables' names or as URLs with a password. A task may pass these on
/// as data, but they are kept out of logs, errors, and what a model reads.
pub fn credentials() -> impl Iterator<Item = String> {
    const ENDINGS: [&str; 7] =
        ["_TOKEN", "_SECRET", "_SECRET_KEY", "_PRIVATE_KEY", "PASSWORD", "_CREDENTIALS", "_WEBHOOK_URL"];
    // A path only says where they are.
    let is_named =
        |name: &str, value: &str| ENDINGS.iter().any(|end| name.ends_with(end)) && !value.starts_with('/');
    all_set()
        .filter(move |(name, value)| is_named(name, value) || crate::mask::password_in(value).is_some())
        .map(|(_, value)| value)
}

fn all_set() -> impl Iterator<Item = (String, String)> {
    let all =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.map(|(name, value)| (name, value.trim().to_owned())).filter(|(_, value)| !value.is_empty())
}

/// The variable as it may be stored: of a provider's key, only whether it is set.
pub fn storable(name: &str) -> Option<String> {
    variable(name).map(|value| {
        if is_provider_key(name) && !value.is_empty() { crate::mask::MASK.to_owned() } else { value }
    })
}

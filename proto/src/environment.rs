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
    let all =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.map(|(name, value)| (name, value.trim().to_owned()))
        .filter(|(name, value)| is_provider_key(name) && !value.is_empty())
}

/// The variable as it may be stored: of a provider's key, only whether it is set.
pub fn storable(name: &str) -> Option<String> {
    variable(name).map(|value| {
        if is_provider_key(name) && !value.is_empty() { crate::mask::MASK.to_owned() } else { value }
    })
}

//! The environment that workflows see: the process's, less what leads to wf's own services.

pub const HIDDEN: [&str; 4] = ["WF_AMQP_URL", "WF_REDIS_URL", "WF_TOKEN", "WF_READ_TOKEN"];

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|_| !HIDDEN.contains(&name))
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

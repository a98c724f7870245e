//! The environment that workflows see: the process's, less what leads to wf's own services.

use crate::Provider;

pub const HIDDEN: [&str; 3] = ["WF_AMQP_URL", "WF_REDIS_URL", "WF_TOKEN"];

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|_| !HIDDEN.contains(&name))
}

pub fn is_provider_key(name: &str) -> bool {
    Provider::ALL.iter().any(|provider| provider.key_variable() == name)
}

/// The variable as it may be stored: of a provider's key, only whether it is set.
pub fn storable(name: &str) -> Option<String> {
    variable(name).map(|value| {
        if is_provider_key(name) && !value.is_empty() { crate::mask::MASK.to_owned() } else { value }
    })
}

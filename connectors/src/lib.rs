//! Clients of outside services. They know nothing of runs and tasks.

pub mod model;

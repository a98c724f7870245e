//! The workflow language.
//!
//! [`load`] reads YAML, Markdown or a graph package into a spanned tree, lowers that to nodes, and links them into a checked
//! [`Plan`]. The rest of the crate gives the parts of a plan their meaning: [`Context`] evaluates
//! inputs, templates and outputs. Nothing here knows that anything runs.

/// A pattern that is compiled when it is first used.
macro_rules! pattern {
    ($source:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).expect("the pattern is a constant"));
        &*COMPILED
    }};
}

mod context;
pub mod data;
mod diagnostic;
mod editor;
mod expr;
mod file_input;
mod forecast;
pub mod kinds;
pub mod library;
mod link;
mod load;
mod lower;
pub mod markdown;
mod outputs;
pub mod package;
mod parameters;
mod phases;
pub mod plan;
mod question;
mod schema;
mod source;
mod template;
mod tree;
mod yaml;

pub use context::{Context, Site};
pub use diagnostic::{Diagnostics, closest};
pub use editor::editor_schema;
pub use expr::{Expression, is_evaluating_expression};
pub use file_input::{matching_files, normalize};
pub use forecast::Forecast;
pub use library::Library;
pub use load::{Loaded, load};
pub use lower::TestFile;
pub use outputs::Gathering;
pub use parameters::Arguments;
pub use plan::Plan;
pub use question::Question;
pub use schema::Schema;
pub use source::{decode_text, read_bytes, read_text};
pub use template::{Mustache, Script, Template, Templated};

//! Expressions: JSONata, plus the spellings of JSONPath and of C-like languages.

mod engine;
mod path;
mod spelling;
mod syntax;

use std::sync::{Arc, OnceLock};

use jsonata_core::ast::AstNode;
use serde::{Deserialize, Serialize};
use wf_proto::{ErrorCode, TaskError, Value};

pub use self::engine::is_evaluating_expression;
use self::{path::PlainPath, syntax::Analysis};

/// The names from the root down to a value that is read. Empty for the root itself.
pub type ReadPath = Vec<String>;

/// In a path that is only for checking types: any item of the list before it.
pub const ITEM: &str = "[]";

/// What a template or expression names.
#[derive(Debug, Clone, Default)]
pub struct Mentions {
    pub reads: Vec<ReadPath>,
    /// Values that are compared with a fixed text.
    pub compared: Vec<(ReadPath, String)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Expression {
    source: Arc<str>,
    #[serde(skip)]
    compiled: OnceLock<Result<Arc<Compiled>, String>>,
}

#[derive(Debug)]
struct Compiled {
    ast: AstNode,
    /// The same for data with big integers.
    exact: OnceLock<Option<AstNode>>,
    /// Set if the expression is only a path, which needs no engine.
    plain: Option<PlainPath>,
    analysis: Analysis,
}

impl Expression {
    pub fn parse(source: &str) -> Result<Self, String> {
        let expression = Self { source: source.trim().into(), compiled: OnceLock::new() };
        expression.compiled()?;
        Ok(expression)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    fn tree(&self) -> Result<AstNode, String> {
        let standard = spelling::to_jsonata(&self.source);
        engine::contain(|| jsonata_core::parser::parse(&standard))?
            .map_err(|error| engine::tidy(&error.display_message()))
    }

    fn compiled(&self) -> Result<&Compiled, String> {
        let compile = || {
            let mut ast = self.tree()?;
            let plain = PlainPath::of(&ast);
            let analysis = syntax::prepare(&mut ast, false)?;
            Ok(Arc::new(Compiled { ast, exact: OnceLock::new(), plain, analysis }))
        };
        self.compiled.get_or_init(compile).as_deref().map_err(String::clone)
    }

    pub(crate) fn reads(&self) -> &[ReadPath] {
        self.compiled().map_or(&[], |compiled| &compiled.analysis.reads)
    }

    pub(crate) fn mentions(&self) -> Mentions {
        let compared = self.compiled().map(|compiled| compiled.analysis.compared.clone()).unwrap_or_default();
        let within = self.compiled().map_or(&[][..], |compiled| &compiled.analysis.within);
        Mentions { reads: [self.reads(), within].concat(), compared }
    }

    /// The names, if the expression is nothing but a path of names.
    pub(crate) fn only_names(&self) -> Option<&ReadPath> {
        self.reads().first().filter(|_| {
            self.compiled()
                .is_ok_and(|compiled| compiled.plain.as_ref().is_some_and(PlainPath::has_only_names))
        })
    }

    /// Functions and variables that nothing defines, as they are written.
    pub(crate) fn undefined_names(&self) -> &[String] {
        self.compiled().map_or(&[], |compiled| &compiled.analysis.undefined)
    }

    /// Whether the expression is `$`.
    pub(crate) fn is_root(&self) -> bool {
        self.source() == "$"
    }

    /// `None` means that the expression has no value, as for a path that leads nowhere.
    pub fn evaluate(&self, root: &Value) -> Result<Option<Value>, TaskError> {
        let evaluated = self.compiled().and_then(|compiled| match &compiled.plain {
            Some(path) if root.as_list().is_none() || !path.starts_with_indexed_name() => {
                Ok(path.follow(root))
            }
            _ => {
                let prepare =
                    || self.tree().and_then(|mut ast| syntax::prepare(&mut ast, true).map(|_| ast)).ok();
                let exact = || compiled.exact.get_or_init(prepare).as_ref().unwrap_or(&compiled.ast);
                engine::evaluate(&compiled.ast, exact, &compiled.analysis, root)
            }
        });
        evaluated.map_err(|cause| ErrorCode::InvalidInput.because(format!("`{}`: {cause}", self.source)))
    }

    /// Evaluates a condition: no value counts as false, and anything else must be a boolean.
    pub fn holds(&self, root: &Value) -> Result<bool, TaskError> {
        match self.evaluate(root)? {
            None | Some(Value::Null) => Ok(false),
            Some(Value::Bool(holds)) => Ok(holds),
            Some(other) => Err(ErrorCode::InvalidInput.because(format!(
                "the condition `{}` gives {}, not true or false; compare it with something",
                self.source,
                other.kind()
            ))),
        }
    }
}

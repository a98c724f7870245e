//! From what was typed after `--param` and `--params` to checked parameters.

use std::path::{Path, PathBuf};

use wf_proto::{Object, Value};

use crate::{
    Diagnostics, Loaded, Schema, data,
    diagnostic::Diagnostic,
    plan::{Parameter, ROOT},
};

#[derive(Debug, Clone, Default)]
pub struct Arguments {
    /// Files that hold a mapping of names to values. Later ones win.
    pub files: Vec<PathBuf>,
    /// `NAME=TEXT` or `NAME=@FILE`. These win over the files.
    pub assignments: Vec<String>,
}

impl Loaded {
    /// Every parameter's value; null for an optional one that was not given.
    pub fn bind(&self, arguments: &Arguments) -> Result<Object, Diagnostics> {
        let mut diagnostics = self.warnings.clone();
        diagnostics.clear();
        let declared = &self.plan.graph_around(ROOT).1.parameters;
        let mut given: Vec<Option<Result<Value, String>>> = vec![None; declared.len()];
        let position = |name: &str, origin: &str| {
            declared.iter().position(|parameter| &*parameter.name == name).ok_or_else(|| {
                let workflow = self.plan.name();
                let diagnostic = Diagnostic::error(format!(
                    "{origin} sets `{name}`, but `{workflow}` has no such parameter"
                ));
                let known = declared.iter().map(|parameter| &*parameter.name);
                diagnostic
                    .suggest(name, known)
                    .or_help("declare it under the workflow's `parameters`, or leave it out")
            })
        };

        for file in &arguments.files {
            for (name, value) in diagnostics.keep(read_mapping(file)).unwrap_or_default() {
                if let Some(index) = diagnostics.keep(position(&name, &file.display().to_string())) {
                    given[index] = Some(Ok(value));
                }
            }
        }
        for assignment in &arguments.assignments {
            let split = assignment.split_once('=').ok_or_else(|| {
                Diagnostic::error(format!("`--param {assignment}` gives no value"))
                    .help(format!("write `--param {assignment}=VALUE`"))
            });
            let Some((name, text)) = diagnostics.keep(split) else { continue };
            if let Some(index) = diagnostics.keep(position(name, "--param")) {
                given[index] = Some(declared[index].parse(text));
            }
        }

        let mut values = Object::new();
        for ((parameter, given), &span) in declared.iter().zip(given).zip(&self.parameter_spans) {
            let name = &parameter.name;
            let was_given = given.is_some();
            match given.transpose().and_then(|given| parameter.accept(given)) {
                Ok(value) => drop(values.insert(name.clone(), value)),
                Err(cause) => {
                    let verb = if was_given { "correct it" } else { "pass it" };
                    let about = parameter
                        .description
                        .iter()
                        .map(|text| format!("\n{name}: {}", text.trim()))
                        .collect::<String>();
                    let help = format!("{verb}, as in `--param {name}={}`{about}", parameter.example());
                    diagnostics
                        .push(Diagnostic::error(format!("parameter `{name}`: {cause}")).at(span).help(help));
                }
            }
        }
        if diagnostics.is_empty() { Ok(values) } else { Err(diagnostics) }
    }
}

fn read_mapping(file: &Path) -> Result<Object, Diagnostic> {
    let value = data::read_document(file).map_err(Diagnostic::error)?;
    value.as_object().cloned().ok_or_else(|| {
        Diagnostic::error(format!(
            "{} holds {}, not a mapping of names to values",
            file.display(),
            value.kind()
        ))
        .help(format!("to pass the whole file as one parameter, write `--param NAME=@{}`", file.display()))
    })
}

impl Parameter {
    /// The declared types, or else that of the default.
    fn types(&self) -> Vec<&str> {
        match (&self.schema, &self.default) {
            (Some(schema), _) => schema.part().types(),
            (None, Value::Null) => Vec::new(),
            (None, Value::Number(_)) => vec!["number"],
            (None, default) => vec![crate::schema::type_of(default)],
        }
    }

    fn parse(&self, text: &str) -> Result<Value, String> {
        match text.strip_prefix('@') {
            Some(literal) if literal.starts_with('@') => data::from_text(literal, &self.types()),
            Some(file) => data::read(Path::new(file), &self.types(), self.schema.as_ref().map(Schema::part))
                .map_err(|cause| {
                    if Path::new(file).exists() { cause } else { format!("{cause} (`@@` is a literal `@`)") }
                }),
            None => data::from_text(text, &self.types()),
        }
    }

    /// Applies the default, and checks the type.
    pub(crate) fn accept(&self, given: Option<Value>) -> Result<Value, String> {
        let fits = |value: &Value| self.schema.as_ref().map_or(Ok(()), |schema| schema.check(value));
        match given {
            None if self.required => Err("it is required, and has no value".into()),
            None => Ok(self.default.clone()),
            Some(Value::Null) if !self.required && fits(&Value::Null).is_err() => Ok(self.default.clone()),
            Some(value) => fits(&value).map(|()| value),
        }
    }

    fn example(&self) -> String {
        let keyword = |name| self.schema.as_ref().and_then(|schema| schema.document().get(name));
        let known = keyword("enum").and_then(|choices| choices.as_list()?.first()).or(keyword("minimum"));
        known.map_or_else(
            || {
                match self.types().first().copied() {
                    Some("integer") => "3",
                    Some("number") => "0.5",
                    Some("boolean") => "true",
                    Some("array") => "'[1, 2]'` or `…=@rows.csv",
                    Some("object") => "'{\"a\": 1}'` or `…=@data.json",
                    _ => "TEXT",
                }
                .to_owned()
            },
            Value::to_string,
        )
    }
}

//! From what was typed after `--param`, `--params` and `--each` to checked parameters.

use std::path::{Path, PathBuf};

use wf_proto::{Object, Value};

use crate::{
    Diagnostics, Loaded, Schema, data,
    diagnostic::Diagnostic,
    plan::{Graph, Parameter},
};

/// What an error says of a sensitive value, since the real cause would quote it.
pub const HIDDEN_CAUSE: &str = "its sensitive value does not fit its type or rules";

#[derive(Debug, Clone, Default)]
pub struct Arguments {
    /// Files that hold a mapping of names to values. Later ones win.
    pub files: Vec<PathBuf>,
    /// `NAME=TEXT` or `NAME=@FILE`. These win over the files.
    pub assignments: Vec<String>,
}

/// For each parameter, the value that was given or why it cannot be read, and the parameter file that it is from.
type Given<'a> = Vec<Option<(Result<Value, String>, Option<&'a Path>)>>;

impl Graph {
    /// For values that a program gives. The error has a line for each problem.
    pub fn bind(&self, given: &Object) -> Result<Object, String> {
        let declared = || self.parameters.iter().map(|parameter| &*parameter.name);
        let unknown = given.keys().filter(|name| declared().all(|known| known != &***name)).map(|name| {
            let advice = crate::closest(name, declared()).map(|near| format!("; did you mean `{near}`?"));
            format!("there is no parameter `{name}`{}", advice.unwrap_or_default())
        });
        let mut problems: Vec<String> = unknown.collect();
        let describe =
            |(index, cause): (usize, String)| format!("parameter `{}`: {cause}", self.parameters[index].name);
        let values = settle(&self.parameters, declared().map(|name| given.get(name).cloned().map(Ok)));
        let values = values.map_err(|found| problems.extend(found.into_iter().map(describe)));
        values.ok().filter(|_| problems.is_empty()).ok_or_else(|| problems.join("\n"))
    }

    /// The JSON Schema of what [`Graph::bind`] takes. It tells no sensitive default.
    pub fn parameter_schema(&self) -> Value {
        let properties = self.parameters.iter().map(|parameter| {
            let declared = parameter.schema.as_ref().and_then(|schema| schema.document().as_object());
            let mut schema = declared.cloned().unwrap_or_default();
            let default = Some(parameter.default.clone()).filter(|_| !parameter.sensitive);
            let notes = [
                ("description", parameter.description.as_deref().into()),
                ("default", default.unwrap_or_default()),
                ("writeOnly", parameter.sensitive.then_some(true).into()),
            ];
            let notes = notes.into_iter().filter(|(_, note): &(_, Value)| !note.is_null());
            schema.extend(notes.map(|(key, note)| (key.into(), note)));
            (&*parameter.name, schema.into())
        });
        let required = self.parameters.iter().filter(|parameter| parameter.required);
        Value::object([
            ("type", "object".into()),
            ("properties", Value::object(properties)),
            ("required", required.map(|parameter| Value::from(parameter.name.clone())).collect()),
            ("additionalProperties", false.into()),
        ])
    }

    /// For a nested workflow. An absent input is null, and leaves its parameter to the default.
    pub(crate) fn bind_inputs(&self, inputs: &Object) -> Result<Object, Vec<(usize, String)>> {
        let given = self.parameters.iter().map(|parameter| {
            inputs
                .get(&parameter.name)
                .filter(|value| parameter.required || !value.is_null())
                .cloned()
                .map(Ok)
        });
        settle(&self.parameters, given)
    }

    /// Of these parameters' values, those that are marked `sensitive`.
    pub fn sensitive<'a>(&'a self, values: &'a Object) -> impl Iterator<Item = Value> {
        self.parameters
            .iter()
            .filter(|parameter| parameter.sensitive)
            .filter_map(|parameter| values.get(&parameter.name).cloned())
    }
}

/// Applies defaults, types and rules. An error has its parameter's index.
fn settle(
    declared: &[Parameter],
    given: impl Iterator<Item = Option<Result<Value, String>>>,
) -> Result<Object, Vec<(usize, String)>> {
    let (mut values, mut problems) = (Object::new(), Vec::new());
    for (index, (parameter, given)) in declared.iter().zip(given).enumerate() {
        let is_hidden = parameter.sensitive && given.is_some();
        match given.transpose().and_then(|given| parameter.accept(given)) {
            Ok(value) => drop(values.insert(parameter.name.clone(), value)),
            Err(cause) => problems.push((index, if is_hidden { HIDDEN_CAUSE.into() } else { cause })),
        }
    }
    // A rule may compare parameters, so all must be there.
    let with_rules = declared.iter().enumerate().filter(|(_, parameter)| !parameter.rules.is_empty());
    for (index, parameter) in with_rules.filter(|_| values.len() == declared.len()) {
        let (value, all) = (&values[index], Value::from(values.clone()));
        for rule in parameter.rules.iter().filter(|_| !value.is_null()) {
            let hide = |cause| {
                if parameter.sensitive && rule.message.is_none() { HIDDEN_CAUSE.into() } else { cause }
            };
            problems.extend(rule.check(&parameter.name, value, &all).err().map(|cause| (index, hide(cause))));
        }
    }
    if problems.is_empty() { Ok(values) } else { Err(problems) }
}

impl Loaded {
    /// Every parameter's value; null for an optional one that was not given.
    pub fn bind(&self, arguments: &Arguments) -> Result<Object, Diagnostics> {
        let mut diagnostics = self.warnings.emptied();
        let given = self.given(arguments, &mut diagnostics);
        let values = self.settle(given, None, &mut diagnostics);
        values.filter(|_| diagnostics.is_empty()).ok_or(diagnostics)
    }

    /// The same for runs that are reloaded: `arguments` win over the values that each had.
    pub fn bind_again(
        &self,
        arguments: &Arguments,
        earlier: impl Iterator<Item = Object>,
    ) -> Result<Vec<Object>, Diagnostics> {
        let mut diagnostics = self.warnings.emptied();
        let shared = self.given(arguments, &mut diagnostics);
        let rows = earlier.map(|row| {
            let given = self.plan.root().parameters.iter().zip(&shared);
            self.settle(
                given
                    .map(|(parameter, shared)| {
                        shared.clone().or(row.get(&parameter.name).map(|value| (Ok(value.clone()), None)))
                    })
                    .collect(),
                None,
                &mut diagnostics,
            )
        });
        rows.collect::<Option<_>>().filter(|_| diagnostics.is_empty()).ok_or(diagnostics)
    }

    /// The same for each row of a data file, whose values win over `arguments`.
    pub fn bind_rows(&mut self, arguments: &Arguments, file: &Path) -> Result<Vec<Object>, Diagnostics> {
        let mut diagnostics = self.warnings.clone();
        let (declared, shared) = (&self.plan.root().parameters, self.given(arguments, &mut diagnostics));
        let types = declared.iter().map(|parameter| {
            (
                &*parameter.name,
                Value::object([("type", parameter.types().into_iter().map(Value::from).collect())]),
            )
        });
        let columns = Schema::unchecked(Value::object([(
            "items",
            Value::object([("properties", Value::object(types))]),
        )]));
        let hide = |cause: String| {
            let mut columns = declared
                .iter()
                .filter(|parameter| parameter.sensitive)
                .map(|parameter| format!("column `{}`: ", parameter.name));
            let hidden = columns
                .find_map(|column| Some(format!("{}{column}{HIDDEN_CAUSE}", cause.split_once(&column)?.0)));
            Diagnostic::error(hidden.unwrap_or(cause))
        };
        let rows = diagnostics.keep(data::read_rows(file, columns.part()).map_err(hide)).unwrap_or_default();
        let (mut bound, mut unused) = (Vec::with_capacity(rows.len()), indexmap::IndexSet::new());
        for (number, row) in (1..).zip(&rows) {
            let origin = format!("row {number} of {}", file.display());
            let Some(row) = row.as_object() else {
                diagnostics.push(
                    Diagnostic::error(format!("{origin} is {}", row.kind()))
                        .help("each row is an object of parameters"),
                );
                break;
            };
            unused.extend(
                row.keys().filter(|name| !declared.iter().any(|parameter| parameter.name == **name)).cloned(),
            );
            let given = declared.iter().zip(&shared).map(|(parameter, shared)| {
                row.get(&parameter.name).map(|value| (Ok(value.clone()), None)).or(shared.clone())
            });
            match self.settle(given.collect(), Some(&origin), &mut diagnostics) {
                Some(values) => bound.push(values),
                None if number - bound.len() >= 5 => break,
                None => {}
            }
        }
        for name in unused {
            let diagnostic = Diagnostic::warning(format!(
                "`{name}` in {} is no parameter, and is left out",
                file.display()
            ));
            diagnostics.push(diagnostic.suggest(&name, declared.iter().map(|parameter| &*parameter.name)));
        }
        if diagnostics.has_errors() {
            return Err(diagnostics);
        }
        self.warnings = diagnostics;
        Ok(bound)
    }

    fn given<'a>(&self, arguments: &'a Arguments, diagnostics: &mut Diagnostics) -> Given<'a> {
        let declared = &self.plan.root().parameters;
        let mut given: Given<'_> = vec![None; declared.len()];
        let position = |name: &str, origin: &dyn Fn() -> String| {
            declared.iter().position(|parameter| &*parameter.name == name).ok_or_else(|| {
                let (workflow, origin) = (self.plan.name(), origin());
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
                if let Some(index) = diagnostics.keep(position(&name, &|| place_of_key(file, &name))) {
                    given[index] = Some((Ok(value), Some(file)));
                }
            }
        }
        for assignment in &arguments.assignments {
            let split = assignment.split_once('=').ok_or_else(|| {
                Diagnostic::error(format!("`--param {assignment}` gives no value"))
                    .help(format!("write `--param {assignment}=VALUE`"))
            });
            let Some((name, text)) = diagnostics.keep(split) else { continue };
            if let Some(index) = diagnostics.keep(position(name, &|| "--param".into())) {
                given[index] = Some((declared[index].parse(text), None));
            }
        }
        given
    }

    fn settle(&self, given: Given<'_>, row: Option<&str>, diagnostics: &mut Diagnostics) -> Option<Object> {
        let declared = &self.plan.root().parameters;
        let files: Vec<Option<Option<&Path>>> =
            given.iter().map(|given| given.as_ref().map(|(_, file)| *file)).collect();
        let report = |problems: Vec<(usize, String)>| {
            for (index, cause) in problems {
                let (parameter, name) = (&declared[index], &declared[index].name);
                let about: String =
                    parameter.description.iter().map(|text| format!("\n{name}: {}", text.trim())).collect();
                let origin =
                    files[index].flatten().map(|file| place_of_key(file, name)).or(row.map(str::to_owned));
                let help = match (&origin, files[index].is_some()) {
                    (Some(_), true) => "correct it there".to_owned(),
                    (None, true) => {
                        format!("correct it; a value looks like `--param {name}={}`", parameter.example())
                    }
                    (_, false) => format!("pass it, as in `--param {name}={}`", parameter.example()),
                };
                let message = format!(
                    "{}parameter `{name}`: {cause}",
                    origin.map(|origin| format!("{origin}: ")).unwrap_or_default()
                );
                diagnostics
                    .push(Diagnostic::error(message).at(self.parameter_spans[index]).help(help + &about));
            }
        };
        settle(declared, given.into_iter().map(|given| given.map(|(value, _)| value))).map_err(report).ok()
    }
}

/// `params.json:3`. The line itself is never shown, as it may hold a sensitive value.
fn place_of_key(file: &Path, key: &str) -> String {
    let text = crate::read_text(file, &wf_proto::limits::VALUE_BYTES).unwrap_or_default();
    let has_key = |line: &str| line.contains(&format!("\"{key}\":")) || line.starts_with(&format!("{key}:"));
    format!(
        "{}{}",
        file.display(),
        text.lines().position(has_key).map(|index| format!(":{}", index + 1)).unwrap_or_default()
    )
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

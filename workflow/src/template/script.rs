//! Keeps values out of shell code.
//!
//! No value but an integer ever appears in the script. It is put in a variable, and the script gets a reference to
//! that variable, quoted to suit its place. So the scanner below only decides which quotes make the
//! value one word; were it to misread a script, a value could be split, but still not run.
//! Arithmetic is the exception, as bash evaluates what a variable holds there: only integers may enter.

use std::{collections::VecDeque, sync::LazyLock};

use regex::Regex;
use wf_proto::{ErrorCode, TaskError};

const MOST_DEPTH: usize = 200;
const NUMERIC_TESTS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

pub enum Piece {
    Code(String),
    Data(String),
}

/// A bash script, and the variables that must be set for it.
#[derive(Debug, PartialEq)]
pub struct Script {
    pub code: String,
    pub variables: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Symbol {
    Char(char),
    Value(usize),
}
use Symbol::{Char, Value};

/// What bash is in the middle of.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Commands,
    DoubleQuotes,
    HereDocument,
    /// `${…}`
    Expansion,
    Arithmetic,
}

struct HereDocument {
    delimiter: String,
    quoted: bool,
    strips_tabs: bool,
    /// Where in the output the delimiter was written.
    written: std::ops::Range<usize>,
}

struct Scanner<'a> {
    rest: &'a [Symbol],
    values: &'a [String],
    code: String,
    pending: VecDeque<HereDocument>,
    /// Inside `[[ … ]]`.
    in_test: bool,
    depth: usize,
    not_integer: Option<usize>,
    /// It has met arithmetic.
    calculates: bool,
}

fn variable(index: usize) -> String {
    format!("WF_VALUE_{}", index + 1)
}

impl Script {
    pub(super) fn assemble(pieces: Vec<Piece>) -> Result<Self, TaskError> {
        let (mut symbols, mut values) = (Vec::new(), Vec::new());
        for piece in pieces {
            let (Piece::Code(text) | Piece::Data(text)) = &piece;
            if text.contains('\0') {
                return Err(ErrorCode::InvalidInput
                    .because("a command cannot hold a NUL character; pass the value as `stdin`"));
            }
            match piece {
                Piece::Code(code) => symbols.extend(code.chars().map(Char)),
                Piece::Data(value) => {
                    symbols.push(Value(values.len()));
                    values.push(value);
                }
            }
        }
        let mut scanner = Scanner {
            rest: &symbols,
            values: &values,
            code: String::with_capacity(symbols.len()),
            pending: VecDeque::new(),
            in_test: false,
            depth: 0,
            not_integer: None,
            calculates: false,
        };
        scanner.scan(Mode::Commands, None);
        if let Some(index) = scanner.not_integer {
            let value = wf_proto::Value::from(wf_proto::shorten(&values[index], 60)).to_json();
            return Err(ErrorCode::InvalidInput
                .because(format!("shell arithmetic needs an integer, and got {value}")));
        }
        // A variable that was given such a value runs its command wherever arithmetic reads the variable.
        static RUNS_IN_ARITHMETIC: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\w\[[^\]]*(\$\(|`|\$\{\s)").expect("it is a constant"));
        static INTEGER_COMMAND: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\blet\s|\b(declare|local|typeset)\s+-\w*i|\[\[.*\s-(eq|ne|lt|le|gt|ge)\s|\]\+?=")
                .expect("it is a constant")
        });
        let code = scanner.code;
        if values.iter().any(|value| value.contains('[') && RUNS_IN_ARITHMETIC.is_match(value))
            && (scanner.calculates || INTEGER_COMMAND.is_match(&code))
        {
            let message = "a value holds a subscript with a command in it, as in `x[$(…)]`, which this script's arithmetic could run; pass the value as `stdin`";
            return Err(ErrorCode::InvalidInput.because(message));
        }
        Ok(Self { code, variables: (0..).map(variable).zip(values).collect() })
    }
}

fn starts_with(symbols: &[Symbol], text: &str) -> bool {
    symbols.len() >= text.len() && text.chars().zip(symbols).all(|(c, symbol)| *symbol == Char(c))
}

impl Scanner<'_> {
    fn next(&mut self) -> Option<Symbol> {
        self.rest.split_off_first().copied()
    }

    /// Copies `text` if it comes next.
    fn copy(&mut self, text: &str) -> bool {
        let found = starts_with(self.rest, text);
        if found {
            self.rest = &self.rest[text.len()..];
            self.code.push_str(text);
        }
        found
    }

    fn at_word_start(&self) -> bool {
        self.code.is_empty() || self.code.ends_with([' ', '\t', '\n', ';', '&', '|', '('])
    }

    /// Copies up to and including `closer`.
    fn scan(&mut self, mode: Mode, closer: Option<char>) {
        if self.depth >= MOST_DEPTH {
            return;
        }
        self.depth += 1;
        self.calculates |= mode == Mode::Arithmetic && !matches!(self.rest, [Char('@' | '*'), Char(']'), ..]);
        // Within `case … esac`, a `)` ends a pattern and closes nothing.
        let mut open_cases = 0_usize;
        while let Some(&symbol) = self.rest.first() {
            if mode == Mode::Commands && self.command_syntax(&mut open_cases) {
                continue;
            }
            self.next();
            let c = match symbol {
                Value(index) => {
                    self.reference(index, mode);
                    continue;
                }
                Char(c) => c,
            };
            // Before a value, these two would change the meaning of its reference.
            if matches!(c, '\\' | '$') && matches!(self.rest.first(), Some(Value(_))) {
                self.code.extend(['\\', c]);
                continue;
            }
            self.code.push(c);
            match (c, mode) {
                _ if Some(c) == closer && open_cases == 0 => break,
                ('\\', _) => self.copy_escaped(),
                ('$', _) => self.dollar(mode),
                ('`', _) => self.scan(Mode::Commands, Some('`')),
                ('"', Mode::Commands | Mode::Expansion) => self.scan(Mode::DoubleQuotes, Some('"')),
                ('\'', Mode::Commands) => self.single_quotes("'"),
                ('(', Mode::Commands | Mode::Arithmetic) if open_cases == 0 => self.scan(mode, Some(')')),
                ('[', Mode::Arithmetic) => self.scan(mode, Some(']')),
                ('\n', Mode::Commands) => self.here_documents(),
                _ => {}
            }
        }
        self.depth -= 1;
    }

    fn copy_escaped(&mut self) {
        if let Some(&Char(escaped)) = self.rest.first() {
            self.next();
            self.code.push(escaped);
        }
    }

    /// Handles what has a meaning only between commands. Returns whether it consumed anything.
    fn command_syntax(&mut self, open_cases: &mut usize) -> bool {
        if self.copy("<<<") {
            return true;
        } else if self.copy("<<") {
            self.here_document_start();
            return true;
        } else if !self.at_word_start() {
            return false;
        }
        let before = self.code.trim_end_matches([' ', '\t']);
        let at_command = before.is_empty()
            || before.ends_with(['\n', ';', '&', '|', '(', ')', '{'])
            || ["then", "do", "else"].iter().any(|word| before.ends_with(word));
        if self.copy("#") {
            while let Some(Char(c)) =
                self.rest.first().map(|&symbol| if let Value(_) = symbol { Char(' ') } else { symbol })
                && c != '\n'
            {
                self.next();
                self.code.push(c);
            }
        } else if self.copy("((") {
            self.arithmetic();
        } else if self.copy("[[ ") {
            self.in_test = true;
        } else if self.copy("]]") {
            self.in_test = false;
        } else if at_command && self.copy("case ") {
            *open_cases += 1;
        } else if at_command && self.copy("esac") {
            *open_cases = open_cases.saturating_sub(1);
        } else {
            return false;
        }
        true
    }

    fn arithmetic(&mut self) {
        self.scan(Mode::Arithmetic, Some(')'));
        self.copy(")");
    }

    fn dollar(&mut self, mode: Mode) {
        if self.copy("((") {
            self.arithmetic();
        } else if self.copy("(") {
            self.scan(Mode::Commands, Some(')'));
        } else if self.copy("[") {
            self.scan(Mode::Arithmetic, Some(']'));
        } else if self.copy("{") {
            self.expansion();
        } else if mode == Mode::Commands && self.copy("'") {
            self.single_quotes("$'");
        } else if !self.copy("$") {
            self.copy("#");
        }
    }

    /// After `${`. A subscript and an offset are arithmetic.
    fn expansion(&mut self) {
        while let Some(&Char(c)) = self.rest.first()
            && (c.is_ascii_alphanumeric() || "_#!@".contains(c))
        {
            self.copy_escaped();
        }
        if self.copy("[") {
            self.scan(
                if self.has_associative_array() { Mode::Expansion } else { Mode::Arithmetic },
                Some(']'),
            );
        }
        let is_offset =
            matches!(self.rest, [Char(':'), next, ..] if !matches!(next, Char('-' | '=' | '+' | '?')));
        self.scan(if is_offset { Mode::Arithmetic } else { Mode::Expansion }, Some('}'));
    }

    /// Nothing expands in single quotes, so they are closed around a value and opened again.
    fn single_quotes(&mut self, opener: &str) {
        while let Some(symbol) = self.next() {
            match symbol {
                Value(index) => {
                    self.code.push('\'');
                    self.reference(index, Mode::Commands);
                    self.code.push_str(opener);
                }
                Char(c) => {
                    self.code.push(c);
                    match c {
                        '\'' => return,
                        '\\' if opener == "$'" && matches!(self.rest.first(), Some(Value(_))) => {
                            self.code.push('\\')
                        }
                        '\\' if opener == "$'" => self.copy_escaped(),
                        _ => {}
                    }
                }
            }
        }
    }

    fn reference(&mut self, index: usize, mode: Mode) {
        let (integer, is_evaluated) =
            (self.values[index].parse::<i128>().ok(), mode == Mode::Arithmetic || self.is_evaluated_here());
        let is_range = mode == Mode::Commands && (self.code.ends_with("..") || starts_with(self.rest, ".."));
        let continues_number = self.code.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '#');
        match integer {
            None if is_evaluated => self.not_integer = self.not_integer.or(Some(index)),
            // Bash reads `010` as octal, and expands `{1..3}` before any variable.
            Some(integer) if is_evaluated && !continues_number => {
                return self.code.push_str(&format!(
                    "{}{integer}",
                    if integer < 0 && mode == Mode::Arithmetic { " " } else { "" }
                ));
            }
            Some(_) if is_range => return self.code.push_str(&self.values[index]),
            _ => {}
        }
        let quote = if matches!(mode, Mode::Commands | Mode::Expansion) { "\"" } else { "" };
        self.code.extend([quote, "${", &variable(index), "}", quote]);
    }

    /// Whether the value stands beside a numeric test in `[[ … ]]`, or is the subscript of an assignment.
    fn is_evaluated_here(&self) -> bool {
        let padding = [' ', '\t', '"', '\''];
        let before = self.code.trim_end_matches(padding);
        let skipped =
            self.rest.iter().take_while(|symbol| matches!(symbol, Char(c) if padding.contains(c))).count();
        let after = &self.rest[skipped..];
        let compared = NUMERIC_TESTS.iter().any(|test| before.ends_with(test) || starts_with(after, test));
        let is_subscript = before.ends_with('[') && (starts_with(after, "]=") || starts_with(after, "]+="));
        (self.in_test && compared) || (is_subscript && !self.has_associative_array())
    }

    fn has_associative_array(&self) -> bool {
        self.code.contains(" -A")
    }

    /// After `<<`.
    fn here_document_start(&mut self) {
        let strips_tabs = self.copy("-");
        while self.copy(" ") || self.copy("\t") {}
        let start = self.code.len();
        let (mut delimiter, mut quoted, mut quote) = (String::new(), false, None);
        while let Some(&Char(c)) = self.rest.first()
            && (quote.is_some() || !" \t\n;&|<>()".contains(c))
        {
            self.copy_escaped();
            match c {
                '\'' | '"' if quote.is_none() => quote = Some(c),
                _ if quote == Some(c) => quote = None,
                '\\' if quote.is_none() => {}
                _ => delimiter.push(c),
            }
            quoted |= matches!(c, '\'' | '"' | '\\');
        }
        self.pending.push_back(HereDocument {
            delimiter,
            quoted,
            strips_tabs,
            written: start..self.code.len(),
        });
    }

    /// After a line of commands, the bodies of the here-documents that it began.
    fn here_documents(&mut self) {
        let mut unquoted = Vec::new();
        for document in std::mem::take(&mut self.pending) {
            let is_delimiter = |line: &[Symbol]| {
                let tabs =
                    line.iter().take_while(|symbol| document.strips_tabs && **symbol == Char('\t')).count();
                let line = line[tabs..].strip_suffix(&[Char('\n')]).unwrap_or(&line[tabs..]);
                line.iter().copied().eq(document.delimiter.chars().map(Char))
            };
            let mut lines = self.rest.split_inclusive(|symbol| *symbol == Char('\n'));
            let length: usize =
                lines.clone().take_while(|line| !is_delimiter(line)).map(<[Symbol]>::len).sum();
            let end = lines.find(|line| is_delimiter(line)).map_or(0, <[Symbol]>::len);
            let (body, after) = (&self.rest[..length], &self.rest[length + end..]);
            let holds_values = body.iter().any(|symbol| matches!(symbol, Value(_)));
            if !holds_values {
                self.copy_verbatim(&self.rest[..length + end], "");
            } else if document.quoted {
                // Nothing expands under a quoted delimiter: unquote it, and escape the text instead.
                let delimiter = format!("WF_END_{:016X}", fastrand::u64(..));
                self.copy_verbatim(body, "\\$`");
                let newline = if self.code.ends_with('\n') { "" } else { "\n" };
                self.code.extend([newline, &delimiter, "\n"]);
                unquoted.push((document.written, delimiter));
            } else {
                let closing = &self.rest[length..length + end];
                self.rest = body;
                self.scan(Mode::HereDocument, None);
                self.copy_verbatim(closing, "");
            }
            self.rest = after;
        }
        for (written, delimiter) in unquoted.into_iter().rev() {
            self.code.replace_range(written, &delimiter);
        }
    }

    fn copy_verbatim(&mut self, symbols: &[Symbol], escaped: &str) {
        for &symbol in symbols {
            match symbol {
                Value(index) => self.code.extend(["${", &variable(index), "}"]),
                Char(c) if escaped.contains(c) => self.code.extend(['\\', c]),
                Char(c) => self.code.push(c),
            }
        }
    }
}

//! Rewrites the spellings that wf adds to JSONata, token by token. Standard JSONata is left as it is.

use super::engine::{BIG_INTEGER, is_big};

/// Deeper nesting is left for the parser to refuse.
const MOST_DEPTH: usize = 200;

pub fn to_jsonata(source: &str) -> String {
    let mut output = String::with_capacity(source.len());
    rewrite(&tokenize(source), false, 0, &mut output);
    output
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

fn is_blank(token: &str) -> bool {
    token.starts_with(char::is_whitespace) || token.starts_with("/*")
}

fn ends_operand(token: &str) -> bool {
    let closes = token.ends_with(|c: char| is_name_char(c) || ")]}'\"`@".contains(c));
    closes && !matches!(token, "and" | "or" | "in")
}

fn tokenize(source: &str) -> Vec<&str> {
    let mut tokens: Vec<&str> = Vec::new();
    let mut rest = source;
    let mut after_operand = false;
    while let Some(first) = rest.chars().next() {
        let run = |belongs: fn(char) -> bool| rest.find(|c| !belongs(c)).unwrap_or(rest.len());
        let length = match first {
            '\'' | '"' | '`' => quoted_length(rest, first),
            '/' if rest.starts_with("/*") => rest[2..].find("*/").map_or(rest.len(), |end| end + 4),
            '/' if !after_operand => quoted_length(rest, '/'),
            _ if first.is_whitespace() => run(char::is_whitespace),
            _ if is_name_char(first) && tokens.ends_with(&["tasks", "."]) => {
                run(|c| is_name_char(c) || c == '-')
            }
            _ if is_name_char(first) => run(is_name_char),
            _ if ["==", "!=", "&&", "||"].iter().any(|pair| rest.starts_with(pair)) => 2,
            _ => first.len_utf8(),
        };
        let (token, remaining) = rest.split_at(length);
        if !is_blank(token) {
            after_operand = ends_operand(token);
        }
        tokens.push(token);
        rest = remaining;
    }
    tokens
}

/// Up to and including the closing `quote`, or everything if there is none.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut chars = text.char_indices().skip(1);
    while let Some((at, c)) = chars.next() {
        if c == quote {
            return at + 1;
        } else if c == '\\' && quote != '`' {
            chars.next();
        }
    }
    text.len()
}

/// The number of tokens up to and including the bracket that closes the first.
fn group_length(tokens: &[&str]) -> usize {
    let mut depth = 0;
    let closing = tokens.iter().position(|token| {
        depth += i32::from(matches!(*token, "(" | "[" | "{")) - i32::from(matches!(*token, ")" | "]" | "}"));
        depth == 0
    });
    closing.map_or(tokens.len(), |at| at + 1)
}

/// The number of tokens in the path, call or group that follows a `!`.
fn operand_length(tokens: &[&str]) -> usize {
    let mut length = tokens.iter().take_while(|token| is_blank(token) || **token == "!").count();
    while let Some(&token) = tokens.get(length) {
        match token {
            "(" | "[" | "{" => length += group_length(&tokens[length..]),
            ")" | "]" | "}" => break,
            _ if token == "." || (ends_operand(token) && !is_blank(token)) => length += 1,
            _ => break,
        }
    }
    length
}

/// `in_filter` is set inside `[?(…)]`, where `@` is the item and `$` the root.
fn rewrite(mut tokens: &[&str], in_filter: bool, depth: usize, output: &mut String) {
    if depth > MOST_DEPTH {
        output.push_str(&tokens.concat());
        return;
    }
    let mut previous = "";
    while let Some(&token) = tokens.first() {
        let mut used = 1;
        match tokens {
            ["==", ..] => output.push('='),
            ["&&", ..] => output.push_str(" and "),
            ["||", ..] => output.push_str(" or "),
            ["!", rest @ ..] => {
                let operand = &rest[..operand_length(rest)];
                output.push('(');
                rewrite(operand, in_filter, depth + 1, output);
                output.push_str(" ? false : true)");
                used += operand.len();
            }
            ["[", "?", "(", ..] if tokens[group_length(tokens) - 1] == "]" => {
                used = group_length(tokens);
                output.push_str("[$boolean(");
                rewrite(&tokens[2..used - 1], true, depth + 1, output);
                let picks_one = matches!(&tokens[used..], ["[", next, ..] if !matches!(*next, "?" | "*"));
                output.push_str(if picks_one { ")]" } else { ")][]" });
            }
            ["[", "*", "]", ..] if ends_operand(previous) => {
                output.push_str("[]");
                used = 3;
            }
            ["[", key, "]", ..] if ends_operand(previous) && key.starts_with(['\'', '"']) => {
                // JSONata reads a quoted step as a name.
                output.push('.');
                output.push_str(key);
                used = 3;
            }
            ["@", ..] if in_filter => output.push('$'),
            ["$", ..] if in_filter => output.push_str("$$"),
            _ if output.ends_with("tasks.")
                && token.starts_with(|c: char| c.is_alphanumeric() || c == '_') =>
            {
                output.extend(["`", token, "`"]);
            }
            [_, rest @ ..]
                if previous != "." && rest.first() != Some(&".") && token.parse().is_ok_and(is_big) =>
            {
                output.extend(["$", BIG_INTEGER, "('", token, "')"]);
            }
            _ => output.push_str(token),
        }
        if !is_blank(token) {
            previous = tokens[used - 1];
        }
        tokens = &tokens[used..];
    }
}

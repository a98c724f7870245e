//! Finds the JSON in a model's reply.

use wf_proto::Value;

/// Bounds the work on a long reply that is full of brackets.
const MOST_STARTS: usize = 200;

/// The one value in the reply that `fit` accepts. The error is for the model to read.
pub fn json_in(reply: &str, fit: impl Fn(&Value) -> Result<(), String>) -> Result<Value, String> {
    let candidates = json_candidates(reply).map_err(|cause| format!("it is not JSON: {cause}"))?;
    let mut fitting = candidates.iter().filter(|candidate| fit(candidate).is_ok());
    let Some(best) = fitting.next() else { return fit(&candidates[0]).map(|()| Value::Null) };
    // Beside an object, a `[1]` is only a citation.
    match fitting.any(|other| other != best && other.kind() == best.kind()) {
        true => Err("it holds several different JSON values, and must hold just one".into()),
        false => Ok(best.clone()),
    }
}

/// The JSON values that the reply could mean, likeliest first: all of it, a fenced block, a value amid prose.
/// There is at least one; the error says why there is none.
fn json_candidates(reply: &str) -> Result<Vec<Value>, String> {
    // Reasoning models put their drafts first.
    let reply = reply
        .trim_start()
        .strip_prefix("<think>")
        .and_then(|rest| rest.split_once("</think>"))
        .map_or(reply, |(_, answer)| answer)
        .trim();
    let mut cause = match Value::from_json(reply.as_bytes()) {
        Ok(value) => return Ok(vec![value]),
        Err(error) => error.to_string(),
    };
    // The parser decides where a value ends, so fences inside its strings do no harm.
    let fenced = reply.match_indices("```").filter_map(|(at, _)| {
        let body = reply[at + 3..].trim_start_matches(char::is_alphabetic);
        let (value, length) = leading_value(body).ok()?;
        body[length..].trim_start().starts_with("```").then_some(value)
    });
    let fenced: Vec<Value> = fenced.take(MOST_STARTS).collect();
    if !fenced.is_empty() {
        return Ok(fenced);
    }

    let mut found = Vec::new();
    let mut rest = reply;
    for _ in 0..MOST_STARTS {
        let Some(start) = rest.find(['{', '[']) else { break };
        rest = &rest[start..];
        let length = match leading_value(rest) {
            Ok((value, length)) => {
                found.push((length, value));
                length
            }
            // A part of a broken value is not the answer, so all of it is passed over.
            Err(error) => {
                let length = bracketed_length(rest);
                if rest[..length].contains('"') {
                    return Err(error.to_string());
                }
                cause = error.to_string();
                length
            }
        };
        rest = &rest[length..];
    }
    found.sort_by_key(|(length, _)| std::cmp::Reverse(*length));
    if found.is_empty() { Err(cause) } else { Ok(found.into_iter().map(|(_, value)| value).collect()) }
}

fn leading_value(text: &str) -> serde_json::Result<(Value, usize)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_str(""))?;
    Ok((value, values.byte_offset()))
}

/// Up to the bracket that closes the first, or to the end.
fn bracketed_length(text: &str) -> usize {
    let mut depth = 0;
    let closing = text.bytes().position(|byte| {
        depth += i32::from(matches!(byte, b'{' | b'[')) - i32::from(matches!(byte, b'}' | b']'));
        depth == 0
    });
    closing.map_or(text.len(), |at| at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_found_bare_fenced_or_amid_prose() {
        for (reply, expected) in [
            (" 42\n", "42"),
            ("```json\n{\"a\": \"```sh\\nls\\n```\"}\n```", r#"{"a":"```sh\nls\n```"}"#),
            ("```\ntrue\n```", "true"),
            ("As [1] shows, {it} is: {\"a\": [2]}. Done.", r#"{"a":[2]}"#),
            ("<think>{\"draft\": true, \"longer\": 1}</think>\n{\"a\": 1}", r#"{"a":1}"#),
        ] {
            assert_eq!(json_candidates(reply).unwrap()[0].to_json(), expected, "{reply}");
        }
    }

    #[test]
    fn of_two_values_that_fit_neither_is_guessed() {
        let reply = r#"Not {"urgency": "very high"}, but {"urgency": "low"}, see [1]."#;
        assert!(json_in(reply, |_| Ok(())).unwrap_err().contains("several"));
        let is_short =
            |value: &Value| if value.to_json().contains("low") { Ok(()) } else { Err("no".into()) };
        assert_eq!(json_in(reply, is_short).unwrap().to_json(), r#"{"urgency":"low"}"#);
    }

    #[test]
    fn a_part_of_a_broken_value_is_no_answer() {
        for reply in
            ["no json here", "{\"rows\": [1, 2], \"more\": oops}", "{\"rows\": [{\"a\": 1}, {\"a\"", ""]
        {
            assert!(json_candidates(reply).is_err(), "{reply}");
        }
    }
}

//! Users' text in places that have room for little of it.

/// A task's text, without what would steer the terminal.
pub fn harmless(text: &str) -> String {
    console::strip_ansi_codes(text)
        .replace('\r', "\n")
        .replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}

pub fn one_line(text: &str, width: usize) -> String {
    console::truncate_str(harmless(text).lines().next().unwrap_or_default(), width, "…").into_owned()
}

//! Mermaid and DOT. Boxes are named by number, so that no id can be taken for a keyword.

use super::{Arrow, Diagram};

/// Mermaid reads `#35;` as a character, and so as text whatever it is.
fn mermaid_text(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _-.,:/=!?+()[]'".contains(c);
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}

fn dot_text(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

impl Diagram {
    pub fn to_mermaid(&self) -> String {
        let mut lines = vec!["flowchart TD".to_owned()];
        for (index, shape) in self.boxes.iter().enumerate() {
            let text = shape.lines.iter().map(|line| mermaid_text(line)).collect::<Vec<_>>().join("<br/>");
            lines.push(if shape.is_control {
                format!("  t{index}([\"{text}\"])")
            } else {
                format!("  t{index}[\"{text}\"]")
            });
            lines.extend(
                shape.status.map(|_| format!("  style t{index} fill:{},color:#000000", shape.fill())),
            );
        }
        for Arrow { from, to, label, is_dashed } in &self.arrows {
            let label =
                if label.is_empty() { String::new() } else { format!("|\"{}\"|", mermaid_text(label)) };
            lines.push(format!("  t{from} {}{label} t{to}", if *is_dashed { "-.->" } else { "-->" }));
        }
        lines.join("\n") + "\n"
    }

    pub fn to_dot(&self) -> String {
        let mut lines = vec![
            format!("digraph \"{}\" {{", dot_text(&self.title)),
            "  node [shape=box, fontname=\"sans-serif\"]; edge [fontname=\"sans-serif\"];".to_owned(),
        ];
        for (index, shape) in self.boxes.iter().enumerate() {
            let text = shape.lines.iter().map(|line| dot_text(line)).collect::<Vec<_>>().join("\\n");
            let style = if shape.is_control { "filled,rounded" } else { "filled" };
            lines.push(format!(
                "  t{index} [label=\"{text}\", style=\"{style}\", fillcolor=\"{}\"];",
                shape.fill()
            ));
        }
        for Arrow { from, to, label, is_dashed } in &self.arrows {
            lines.push(format!(
                "  t{from} -> t{to} [label=\"{}\", style={}];",
                dot_text(label),
                if *is_dashed { "dashed" } else { "solid" }
            ));
        }
        lines.join("\n") + "\n}\n"
    }
}

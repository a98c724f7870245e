//! Mermaid and DOT. Boxes are named by number, so that no id can be taken for a keyword.

use std::collections::HashMap;

use super::{Arrow, Diagram, Shape};

/// Mermaid reads `#35;` as a character, and so as text whatever it is.
fn mermaid_text(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _-.,:/=!?+()[]'".contains(c);
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}

fn dot_text(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

impl Diagram {
    /// A line for each box. The boxes of a group stand between its `open` line, which gets a number and its title, and `close`.
    fn grouped(
        &self,
        line: impl Fn(usize, &Shape) -> String,
        open: impl Fn(usize, &str) -> String,
        close: &str,
    ) -> Vec<String> {
        let mut firsts: HashMap<&[String], usize> = HashMap::new();
        let mut places: Vec<(Vec<usize>, usize)> = Vec::new();
        for (index, shape) in self.boxes.iter().enumerate() {
            let groups = (1..=shape.groups.len()).map(|depth| {
                let number = firsts.len();
                *firsts.entry(&shape.groups[..depth]).or_insert(number)
            });
            places.push((groups.collect(), index));
        }
        places.sort();
        let (mut lines, mut around) = (Vec::new(), &[][..]);
        for (groups, index) in &places {
            let shared = groups.iter().zip(around).take_while(|(own, other)| own == other).count();
            lines.extend((shared..around.len()).map(|_| close.to_owned()));
            lines.extend(
                (shared..groups.len()).map(|depth| open(groups[depth], &self.boxes[*index].groups[depth])),
            );
            lines.push(line(*index, &self.boxes[*index]));
            around = groups;
        }
        lines.extend(around.iter().map(|_| close.to_owned()));
        lines
    }

    pub fn to_mermaid(&self) -> String {
        let mut lines = vec!["flowchart TD".to_owned()];
        let line = |index: usize, shape: &Shape| {
            let text = shape.lines.iter().map(|line| mermaid_text(line)).collect::<Vec<_>>().join("<br/>");
            let style =
                shape.status.map(|_| format!("\n  style t{index} fill:{},color:#000000", shape.fill()));
            let (open, close) = if shape.is_control { ("([", "])") } else { ("[", "]") };
            format!("  t{index}{open}\"{text}\"{close}{}", style.unwrap_or_default())
        };
        let open = |number: usize, title: &str| format!("  subgraph g{number}[\"{}\"]", mermaid_text(title));
        lines.extend(self.grouped(line, open, "  end"));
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
        let line = |index: usize, shape: &Shape| {
            let text = shape.lines.iter().map(|line| dot_text(line)).collect::<Vec<_>>().join("\\n");
            let style = if shape.is_control { "filled,rounded" } else { "filled" };
            format!("  t{index} [label=\"{text}\", style=\"{style}\", fillcolor=\"{}\"];", shape.fill())
        };
        let open = |number: usize, title: &str| {
            format!("  subgraph cluster_{number} {{ label=\"{}\";", dot_text(title))
        };
        lines.extend(self.grouped(line, open, "  }"));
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

//! SVG

use super::{
    Diagram,
    layout::{LINE, Layout, Place, Way},
};

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(['\u{fffe}', '\u{ffff}'], "")
}

impl Diagram {
    pub fn to_svg(&self) -> String {
        let Layout { size: (wide, high), places, ways } = self.layout();
        let mut parts = vec![
            format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{wide:.0}" height="{high:.0}" viewBox="0 0 {wide:.0} {high:.0}" font-family="monospace" font-size="12" text-anchor="middle">"#),
            format!(r#"<title>{}</title><rect width="100%" height="100%" fill="white"/>"#, escape(&self.title)),
            r#"<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" orient="auto-start-reverse"><path d="M0 0L8 4L0 8z" fill="dimgray"/></marker>"#.to_owned(),
        ];
        let mut labels = Vec::new();
        for (arrow, Way { path, points_up, label_at }) in self.arrows.iter().zip(&ways) {
            let tip = if *points_up { "marker-start" } else { "marker-end" };
            let dashes = if arrow.is_dashed { r#" stroke-dasharray="4 3""# } else { "" };
            parts.push(format!(
                r#"<path d="{path}" fill="none" stroke="dimgray" {tip}="url(#tip)"{dashes}/>"#
            ));
            if !arrow.label.is_empty() {
                labels.push(format!(r#"<text x="{:.0}" y="{:.0}" stroke="white" stroke-width="4" paint-order="stroke">{}</text>"#, label_at.0, label_at.1, escape(&arrow.label)));
            }
        }
        for (shape, Place { x, y, width, height, .. }) in self.boxes.iter().zip(&places) {
            let (left, corner) = (x - width / 2.0, if shape.is_control { 18 } else { 3 });
            parts.push(format!(r#"<rect x="{left:.0}" y="{y:.0}" width="{width:.0}" height="{height:.0}" rx="{corner}" fill="{}" stroke="dimgray"/>"#, shape.fill()));
            for (index, line) in shape.lines_with_group().iter().enumerate() {
                let weight = if index == 0 { r#" font-weight="bold""# } else { "" };
                parts.push(format!(
                    r#"<text x="{x:.0}" y="{:.0}"{weight}>{}</text>"#,
                    y + (index + 1) as f64 * LINE + 1.0,
                    escape(line)
                ));
            }
        }
        parts.extend(labels);
        parts.join("\n") + "\n</svg>\n"
    }
}

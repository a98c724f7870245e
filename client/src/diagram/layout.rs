//! Where boxes and arrows go: in waves from the top. An arrow that passes a wave gets a gap of its own in it.

use wf_proto::Value;

use super::{Arrow, Diagram};

/// Of the monospaced font at 12 px.
const LETTER: f64 = 7.3;
pub const LINE: f64 = 16.0;
const PADDING: f64 = 10.0;
const GAP: f64 = 24.0;
const BETWEEN_WAVES: f64 = 56.0;
/// An arrow that passes more waves than this goes straight, so that the picture grows no faster than the workflow.
const LONGEST_ROUTED: usize = 12;

/// A box, or a gap for an arrow. `x` is its middle.
#[derive(Default)]
pub struct Place {
    wave: usize,
    pub width: f64,
    pub height: f64,
    above: Vec<usize>,
    pub x: f64,
    pub y: f64,
}

/// The way of an arrow.
pub struct Way {
    /// As SVG writes it, from the top.
    pub path: String,
    pub points_up: bool,
    pub label_at: (f64, f64),
}

pub struct Layout {
    pub size: (f64, f64),
    /// Those of the boxes come first.
    pub places: Vec<Place>,
    pub ways: Vec<Way>,
}

fn width(text: &str) -> f64 {
    console::measure_text_width(text) as f64 * LETTER
}

/// Puts each place under those that lead to it, as far as there is room. Returns the picture's size.
fn arrange(places: &mut [Place]) -> (f64, f64) {
    let mut waves = vec![Vec::new(); places.iter().map(|place| place.wave + 1).max().unwrap_or(0)];
    places.iter().enumerate().for_each(|(index, place)| waves[place.wave].push(index));
    let mut y = GAP;
    for wave in waves {
        let wanted = |index: usize| {
            places[index].above.iter().map(|&above| places[above].x).sum::<f64>()
                / places[index].above.len().max(1) as f64
        };
        let mut wave: Vec<(usize, f64)> = wave.into_iter().map(|index| (index, wanted(index))).collect();
        wave.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (mut edge, mut drift) = (f64::MIN, 0.0);
        for &(index, wanted) in &wave {
            let place = &mut places[index];
            place.x = wanted.max(edge + GAP + place.width / 2.0);
            (edge, drift) = (place.x + place.width / 2.0, drift + (place.x - wanted) / wave.len() as f64);
        }
        let height = wave.iter().map(|&(index, _)| places[index].height).fold(0.0, f64::max);
        for (index, _) in wave {
            let place = &mut places[index];
            (place.x, place.y) = (place.x - drift, y);
            place.height = if place.height == 0.0 { height } else { place.height };
        }
        y += height + BETWEEN_WAVES / 2.0;
    }
    let left = places.iter().map(|place| place.x - place.width / 2.0).fold(f64::MAX, f64::min);
    places.iter_mut().for_each(|place| place.x += GAP - left);
    (places.iter().map(|place| place.x + place.width / 2.0).fold(0.0, f64::max) + GAP, y)
}

impl Diagram {
    /// The boxes' places and then the gaps, and for each arrow, its places from the top.
    fn places(&self) -> (Vec<Place>, Vec<Vec<usize>>) {
        let sized = |lines: &[String]| Place {
            width: lines.iter().map(|line| width(line)).fold(0.0, f64::max) + 2.0 * PADDING,
            height: lines.len() as f64 * LINE + PADDING,
            ..Place::default()
        };
        let mut places: Vec<Place> =
            self.boxes.iter().map(|shape| sized(&shape.lines_with_group())).collect();
        let mut forward: Vec<&Arrow> = self.arrows.iter().filter(|arrow| arrow.from < arrow.to).collect();
        forward.sort_by_key(|arrow| arrow.to);
        // Every other wave is for the arrows' labels.
        forward
            .iter()
            .for_each(|arrow| places[arrow.to].wave = places[arrow.to].wave.max(places[arrow.from].wave + 2));
        let mut routes = Vec::new();
        for Arrow { from, to, label, .. } in &self.arrows {
            let (top, bottom) =
                if places[*from].wave <= places[*to].wave { (*from, *to) } else { (*to, *from) };
            let passed = places[top].wave + 1..places[bottom].wave.max(places[top].wave + 2);
            let mut route = vec![top];
            for wave in passed.clone().take(if passed.len() > 2 * LONGEST_ROUTED { 1 } else { usize::MAX }) {
                let (width, height) =
                    if route.len() == 1 && !label.is_empty() { (width(label), LINE) } else { (0.0, 0.0) };
                places.push(Place {
                    wave,
                    width,
                    height,
                    above: vec![route[route.len() - 1]],
                    ..Place::default()
                });
                route.push(places.len() - 1);
            }
            if places[bottom].wave > places[top].wave {
                places[bottom].above.push(route[route.len() - 1]);
            }
            route.push(bottom);
            routes.push(route);
        }
        (places, routes)
    }

    pub(super) fn layout(&self) -> Layout {
        let (mut places, routes) = self.places();
        let (size, mut ways) = (arrange(&mut places), Vec::new());
        for (arrow, route) in self.arrows.iter().zip(&routes) {
            let (top, gap) = (&places[route[0]], &places[route[1]]);
            // Arrows meet a box on the side that they come from, so that they stay apart.
            let port = |at: &Place, toward: &Place| {
                at.x + ((toward.x - at.x) / 4.0).clamp(-at.width / 3.0, at.width / 3.0)
            };
            let (mut x, mut y) = (port(top, gap), top.y + top.height);
            let mut path = format!("M{x:.0} {y:.0}");
            for pair in route.windows(2) {
                let (last, next) = (&places[pair[0]], &places[pair[1]]);
                let is_box = pair[1] < self.boxes.len();
                let (to_x, to_y) = (
                    if is_box { port(next, last) } else { next.x },
                    if next.y < y { next.y + next.height } else { next.y },
                );
                let (middle, is_loop) = ((y + to_y) / 2.0, pair[1] == route[0]);
                path += &format!(
                    "C{x:.0} {middle:.0} {:.0} {middle:.0} {:.0} {to_y:.0}",
                    to_x + f64::from(is_loop) * GAP,
                    to_x + f64::from(is_loop) * GAP / 2.0
                );
                (x, y) = (to_x, to_y + next.height);
                path += &if is_box { String::new() } else { format!("V{y:.0}") };
            }
            ways.push(Way { path, points_up: route[0] != arrow.from, label_at: (gap.x, gap.y + 12.0) });
        }
        Layout { size, places, ways }
    }

    /// For a page that draws it. A task's box has a last line to spare, for how it stands.
    pub fn into_json(mut self) -> Value {
        for shape in &mut self.boxes {
            (shape.lines, shape.groups) = (shape.lines_with_group(), Vec::new());
            shape.lines.extend(shape.node.map(|_| " ".repeat(18)));
        }
        let Layout { size, places, ways } = self.layout();
        let whole = |number: f64| Value::from(number.round() as u64);
        let boxes = self.boxes.iter().zip(&places).map(|(shape, place)| {
            Value::object([
                ("node", shape.node.into()),
                ("lines", shape.lines.iter().map(|line| Value::from(line.trim_end())).collect()),
                ("is_control", shape.is_control.into()),
                ("x", whole(place.x - place.width / 2.0)),
                ("y", whole(place.y)),
                ("width", whole(place.width)),
                ("height", whole(place.height)),
            ])
        });
        let arrows = self.arrows.iter().zip(ways).map(|(arrow, way)| {
            Value::object([
                ("path", way.path.into()),
                ("points_up", way.points_up.into()),
                ("is_dashed", arrow.is_dashed.into()),
                ("label", arrow.label.as_str().into()),
                ("x", whole(way.label_at.0)),
                ("y", whole(way.label_at.1)),
            ])
        });
        Value::object([
            ("width", whole(size.0)),
            ("height", whole(size.1)),
            ("boxes", boxes.collect()),
            ("arrows", arrows.collect()),
        ])
    }
}

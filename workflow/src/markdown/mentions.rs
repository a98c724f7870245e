//! The data that a step names outside its flows: in its prose, its command, or through a link.

use std::collections::HashSet;

use super::{
    arrows,
    data::{Datum, key_of},
    prose::{self, Mention},
    script::{Step, Work},
    wiring::Wirer,
};

pub fn without_repeats(data: &mut Vec<Datum<'_>>) {
    let mut seen = HashSet::new();
    data.retain(|datum| seen.insert(datum.key.clone()));
}

impl<'t> Wirer<'_, 't, '_> {
    /// Adds the data that the step's text names outside its flows.
    pub fn read_mentions(
        &mut self,
        step: &mut Step<'t>,
        is_later_dialect: bool,
        known: &HashSet<String>,
        made: &HashSet<String>,
    ) {
        let is_own = |key: &str, step: &Step<'_>| step.outputs.iter().any(|output| output.key == key);
        let (is_known, mut found) = (|key: &str| known.contains(key), Vec::new());
        // A flow that starts in prose, as in "Ranks the papers → ranking".
        for all in step
            .flows
            .iter()
            .map(|own| &own.all)
            .filter(|all| arrows::names_before_arrow(all[0]).is_none() || step.outputs.is_empty())
        {
            let named = arrows::words(all[0])
                .filter(|word| made.contains(&word.key) || self.front.parameters.contains_key(&word.key));
            found.extend(named.filter(|word| made.contains(&word.key) || !is_own(&word.key, step)));
        }
        step.has_flow |= found.iter().any(|datum| made.contains(&datum.key));
        match &step.work {
            Work::Shell(fence, command) => {
                let templated = prose::mentions(command, &is_known)
                    .into_iter()
                    .filter_map(|mention| if let Mention::Known(name) = mention { Some(name) } else { None });
                let is_given = |name: &&str| {
                    !name.chars().all(|c| !c.is_lowercase())
                        && (made.contains(&key_of(name)) || self.front.parameters.contains_key(&key_of(name)))
                        && !is_own(&key_of(name), step)
                };
                found.extend(
                    templated
                        .chain(prose::variables(command).into_iter().filter(is_given))
                        .map(|name| Datum::new(name, fence)),
                );
            }
            Work::Prompt | Work::Nothing => {
                let lines = step.prose.iter().filter(|(_, is_line)| *is_line).map(|(line, _)| *line);
                for line in lines.chain([step.place]) {
                    for mention in prose::mentions(line, &is_known) {
                        match mention {
                            Mention::Known(name) => found.push(Datum::new(name, name)),
                            Mention::Unknown(name) => {
                                let help = "declare it under `parameters` in the front matter, or name it in a flow; in a fence, it is plainly text";
                                self.document.warn(
                                    name,
                                    format!("nothing is named `{name}`, so this is sent as it stands"),
                                    help,
                                );
                            }
                        }
                    }
                    let bold = pattern!(r"\*\*([^*\n]+)\*\*")
                        .captures_iter(line)
                        .filter_map(|found| Some(found.get(1)?.as_str()));
                    found.extend(
                        bold.filter(|name| is_later_dialect && made.contains(&key_of(name)))
                            .map(|name| Datum::new(name, name)),
                    );
                    let is_open = |word: &Datum<'_>| {
                        self.front.parameters.contains_key(&word.key) && !self.front.is_sensitive(&word.key)
                    };
                    found.extend(
                        arrows::words(if self.front.parameters.is_empty() { "" } else { line })
                            .filter(is_open),
                    );
                }
                let around =
                    step.shared.context.iter().flat_map(|text| {
                        prose::mentions(text, &|key| self.front.parameters.contains_key(key))
                    });
                found.extend(around.filter_map(|mention| {
                    if let Mention::Known(name) = mention { Some(Datum::new(name, name)) } else { None }
                }));
            }
            Work::Workflow(link) => {
                let count = step.inputs.len();
                link.complete(&mut step.inputs, &mut step.outputs, |key| {
                    made.contains(key) || self.front.parameters.contains_key(key)
                });
                step.has_flow |= step.inputs[count..].iter().any(|input| made.contains(&input.key));
            }
            Work::Gate(_) => {}
        }
        step.inputs.extend(found);
        [&mut step.inputs, &mut step.outputs].into_iter().for_each(without_repeats);
    }
}

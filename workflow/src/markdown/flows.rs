//! What the flows of each step take, give, and hand to other steps.

use std::{collections::HashSet, ops::Range};

use super::{
    Document, arrows,
    data::Datum,
    script::{Flow, Script},
    targets::{bare, named, required},
};

/// Reads the flows into inputs and outputs. Returns the data that steps hand to others, as giver, taker and data.
pub fn read_flows<'t>(
    document: &mut Document<'_>,
    script: &mut Script<'t>,
) -> Vec<(usize, Range<usize>, Vec<Datum<'t>>)> {
    let firsts = script
        .steps
        .iter()
        .flat_map(|step| &step.flows)
        .filter_map(|own| arrows::names_before_arrow(own.all[0]));
    let taken: HashSet<String> = firsts.flatten().map(|datum| datum.key).collect();
    let mut handed = Vec::new();
    for index in 0..script.steps.len() {
        for Flow { all, listed, is_item } in script.steps[index].flows.clone() {
            let (last, stated) = (all[all.len() - 1], arrows::names_before_arrow(all[0]));
            let (name, lead) = bare(last);
            let gives = arrows::names_after_arrow(last);
            let is_data =
                gives.iter().flatten().any(|datum| datum.kind.is_some() || taken.contains(&datum.key));
            let taker =
                named(script, last, index).or_else(|| named(script, name, index)).filter(|_| !is_data);
            let taker = taker.filter(|found| !found.as_ref().is_ok_and(|steps| steps.contains(&index)));
            // A word in lower case names data, also if a step has that name. A later one of those gets it.
            let word = gives
                .as_ref()
                .filter(|_| lead.is_empty() && !name.contains(' ') && name.starts_with(char::is_lowercase));
            if let (Some(word), Some(Ok(later))) = (word, &taker)
                && later.start > index
            {
                handed.push((index, later.clone(), word.clone()));
            }
            let taker = taker.filter(|_| word.is_none());
            let is_title = name.contains(' ')
                && name.split(' ').all(|word| word.starts_with(|c: char| c.is_uppercase() || c.is_numeric()));
            let must_be_step = gives.is_none()
                && !last.ends_with(':')
                && stated.is_some()
                && (is_title || lead.contains(" to "));
            if taker.is_some() || (must_be_step && !name.contains(':')) {
                let given = arrows::names_before_arrow(all[all.len() - 2]).unwrap_or_default();
                handed.extend(required(document, script, last, index).map(|taker| (index, taker, given)));
                script.steps[index].inputs.extend(stated.filter(|_| all.len() > 2).into_iter().flatten());
                script.steps[index].has_flow |= all.len() > 2 && !script.steps[index].inputs.is_empty();
                continue;
            }
            let is_stated = !is_item && (stated.is_some() || all[0].is_empty() || all[0].contains("[["));
            let typed = || arrows::words(last).filter(|datum| datum.kind.is_some()).collect();
            let outputs: Vec<_> = gives.unwrap_or_else(typed).into_iter().chain(listed).collect();
            // What a chain passes through is asked for only if some step takes it.
            let between = all[1..all.len() - 1].iter().filter_map(|segment| arrows::names(segment)).flatten();
            let between = between.filter(|datum| taken.contains(&datum.key) || outputs.is_empty());
            let outputs: Vec<_> =
                between.chain(outputs.clone()).map(|datum| Datum { is_stated, ..datum }).collect();
            let step = &mut script.steps[index];
            let is_flow = !outputs.is_empty() || last.contains("[[");
            let is_meant = |datum: &Datum<'_>| {
                datum.kind.is_some() || (is_flow && (datum.name.contains('_') || datum.looks_like_file()))
            };
            let inputs = stated
                .filter(|_| is_flow)
                .unwrap_or_else(|| arrows::words(all[0]).filter(is_meant).collect());
            step.has_flow |= !inputs.is_empty() || (all[0].is_empty() && is_flow);
            step.inputs.extend(
                inputs.into_iter().filter(|input| step.outputs.iter().all(|own| own.key != input.key)),
            );
            step.outputs.extend(outputs);
        }
    }
    handed
}

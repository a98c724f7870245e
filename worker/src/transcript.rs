//! Keeping what an attempt was given and what its model said, for the web UI.

use wf_backend::{Txn, layout};
use wf_proto::{Outcome, Phase, Transcript};
use wf_workflow::{
    kinds::{InputKind, traits},
    plan::Local,
};

use crate::attempt::Attempt;

/// Later items keep theirs only if they fail or ask a model, so that a large map of quick tasks is no slower for it.
const ITEMS_KEPT: usize = 100;

fn is_late_item(path: &str) -> bool {
    let mut indexes =
        path.split('[').skip(1).filter_map(|rest| rest.split_once(']')?.0.parse::<usize>().ok());
    indexes.any(|index| index >= ITEMS_KEPT)
}

impl Attempt<'_> {
    pub fn keep_transcript(&self, outcome: &Outcome, txn: &mut Txn) {
        let (node, mut transcript) = (self.node, std::mem::take(&mut self.pending().transcript));
        let error = if let Outcome::Failed { error, .. } = outcome { Some(error) } else { None };
        if !matches!(self.delivery.phase, Phase::Execute | Phase::Open)
            || (error.is_none() && transcript.turns.is_empty() && is_late_item(self.site.path))
        {
            return;
        }
        let mask = self.log.mask();
        // What holds the task may have handed such values on to it.
        transcript.is_withheld =
            self.plan.lineage(self.delivery.node).map(|id| &self.plan.nodes[id]).any(|node| {
                !node.reads.start.env.is_empty()
                    || node.inputs.iter().any(|input| input.has(traits::UNSTORED))
                    || node.input_kinds().any(|used| used.kind == InputKind::Pii)
            });
        if transcript.is_withheld {
            transcript.turns.clear();
        } else {
            let root = self.context.root();
            let items = node.reads.start.locals.iter().filter(|(_, local)| matches!(local, Local::Item(_)));
            let items = items.filter_map(|(name, _)| Some((&**name, root.get(name)?)));
            let inputs = self.context.inputs().iter().map(|(name, value)| (&**name, value));
            transcript.set_inputs(items.chain(inputs), &mask);
        }
        if !self.plan.has_sensitive {
            transcript.shorten_turns();
        }
        transcript.error = error.map(|error| wf_proto::shorten(&mask.text(&error.message), usize::MAX));
        if transcript != Transcript::default() || self.site.attempt > 1 {
            (transcript.started_at, transcript.ended_at) = (self.claim.at, self.now());
            let key = Transcript::key(self.site.path, self.site.attempt);
            txn.put(&layout::transcripts(self.run), key, &transcript);
        }
    }
}

//! Giving a run a budget, or another one.

use std::sync::Arc;

use wf_backend::Ledgers;
use wf_proto::{Blob, Dollars, Packer, RunId, RunSpec, Usage, codec};
use wf_workflow::{Plan, plan::ROOT};

use crate::{Client, Error, Result};

/// `then` follows the advice.
pub(crate) fn insist_on_prices(plan: &Plan, then: &str) -> Result<()> {
    match plan.all_uncountable().next() {
        Some((id, (cause, help))) => {
            Err(Error::Usage(format!("{}: {cause}; {help}{then}", plan.nodes[id].place)))
        }
        None => Ok(()),
    }
}

impl Client {
    /// `spec` with a plan that differs only in its budget, which `packer` gets. `None` if it has that budget already.
    pub(crate) async fn with_budget(
        &self,
        spec: &RunSpec,
        budget: Dollars,
        packer: &mut Packer,
    ) -> Result<Option<RunSpec>> {
        let mut plan =
            Some(self.plans.get(&spec.plan).await?).filter(|plan| plan.flags.budget != Some(budget));
        let Some(edited) = plan.as_mut().map(Arc::make_mut) else { return Ok(None) };
        edited.flags.budget = Some(budget);
        insist_on_prices(edited, "; then add --reload")?;
        let hash = packer.blobs.push_mut(Blob::new(codec::encode(edited))).hash.clone();
        plan.into_iter().for_each(|plan| self.plans.insert(hash.clone(), plan));
        Ok(Some(RunSpec { plan: hash, ..spec.clone() }))
    }

    /// A budget also covers what was `used` before the run had it.
    pub(crate) async fn count_earlier_calls(&self, run: &RunId, plan: &Plan, used: Usage) -> Result<()> {
        for (name, _) in plan.budgets(ROOT).into_iter().filter(|_| used.calls > 0) {
            Ledgers::new(self.backend.store.clone()).count_at_least(run, &name, used).await?;
        }
        Ok(())
    }
}

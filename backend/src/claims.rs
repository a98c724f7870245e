//! A delivery's life in the store: offered, claimed, then finished or revoked.
//!
//! The row exists exactly while a result would count. Whoever removes it decides the outcome.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wf_proto::{Inbound, Report, RunId, Timestamp, Token, codec};

use crate::{Backend, Guard, Name, Result, Txn, Write, layout};

/// Workers follow the log of revocations closely, so it need not be long.
const REVOCATIONS_KEPT: usize = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub worker: String,
    /// Repeating a claim whose reply was lost wins again, while a second copy of the message loses.
    pub nonce: u64,
    pub at: Timestamp,
}

pub(crate) fn encode(claim: Option<&Claim>) -> Bytes {
    codec::encode(&claim)
}

impl Txn {
    /// `deliveries` is the run's [`layout::deliveries`].
    pub fn offer(&mut self, deliveries: &Name, token: &Token) {
        self.writes.push(Write::Put(deliveries.clone(), token.to_string(), encode(None)));
    }

    pub fn revoke(&mut self, deliveries: &Name, tokens: &[Token]) {
        if !tokens.is_empty() {
            tokens.iter().for_each(|token| self.delete(deliveries, token.as_str()));
            self.append(&layout::revoked(), &tokens);
            self.writes.push(Write::Keep(layout::revoked(), REVOCATIONS_KEPT));
        }
    }
}

impl Backend {
    /// A transaction that holds while `claim`'s worker is registered, and the row is one of `rows`.
    pub(crate) fn while_held(
        &self,
        deliveries: &Name,
        token: &Token,
        claim: &Claim,
        rows: Vec<Bytes>,
    ) -> Txn {
        let registered =
            (!self.is_embedded()).then(|| Guard::Present(layout::members(), claim.worker.clone()));
        let guards =
            registered.into_iter().chain([Guard::OneOf(deliveries.clone(), token.to_string(), rows)]);
        Txn { lazy: true, ..Txn::guarded(guards) }
    }

    /// A transaction that holds only while the claim does.
    pub fn as_holder(&self, run: &RunId, token: &Token, claim: &Claim) -> Txn {
        let held = self.while_held(&layout::deliveries(run), token, claim, vec![encode(Some(claim))]);
        Txn { lazy: false, ..held }
    }

    /// Losing a claim is harmless: the worker's process is gone with it.
    pub fn claiming(&self, run: &RunId, token: &Token, claim: &Claim) -> Txn {
        let (deliveries, claimed) = (layout::deliveries(run), encode(Some(claim)));
        let mut txn = self.while_held(&deliveries, token, claim, vec![encode(None), claimed.clone()]);
        txn.writes.push(Write::Put(deliveries, token.to_string(), claimed));
        txn
    }

    /// Ends the delivery and tells the scheduler, whose own commit then puts both on disk.
    pub fn finishing(&self, run: &RunId, claim: &Claim, report: Report) -> Txn {
        let deliveries = layout::deliveries(run);
        let mut txn = self.while_held(&deliveries, &report.token, claim, vec![encode(Some(claim))]);
        txn.delete(&deliveries, report.token.as_str());
        txn.append(
            &layout::inbox(&self.partition(run)),
            &Inbound::Report { run: run.clone(), report: report.into() },
        );
        txn
    }

    /// Offers a claimed delivery again.
    pub fn releasing(&self, run: &RunId, token: &Token, claim: &Claim) -> Txn {
        let deliveries = layout::deliveries(run);
        let mut txn = self.while_held(&deliveries, token, claim, vec![encode(Some(claim))]);
        txn.offer(&deliveries, token);
        txn
    }

    /// The run's deliveries that are under way, by token.
    pub async fn deliveries(&self, run: &RunId) -> Result<BTreeMap<String, Option<Claim>>> {
        self.store.table(&layout::deliveries(run)).await
    }
}

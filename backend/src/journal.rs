//! What an agent has done so far, so that it goes on from there after any crash.

use serde::{Serialize, de::DeserializeOwned};
use wf_proto::{Inbound, RunId, Token, Usage, codec};

use crate::{Backend, Claim, Guard, Result, Txn, layout, persist};

const READ_AT_ONCE: usize = 64;

fn key(conversation: u64, number: usize) -> String {
    format!("{conversation:x} {number}")
}

impl Backend {
    pub async fn journal<T: DeserializeOwned>(&self, run: &RunId, conversation: u64) -> Result<Vec<T>> {
        let (table, mut entries) = (layout::journal(run), Vec::new());
        loop {
            let wanted = entries.len()..entries.len() + READ_AT_ONCE;
            let keys: Vec<String> = wanted.map(|number| key(conversation, number)).collect();
            for found in persist(|| self.store.get_all(&table, keys.clone())).await? {
                let Some(bytes) = found else { return Ok(entries) };
                entries.push(codec::decode(&bytes)?);
            }
        }
    }

    /// Puts the entry on disk along with the writes of `also`, and tells the scheduler of `usage`.
    /// False if the claim, or a guard of `also`, no longer holds.
    pub async fn add_to_journal(
        &self,
        (run, token, claim): (&RunId, &Token, &Claim),
        (conversation, number): (u64, usize),
        entry: &impl Serialize,
        usage: Usage,
        also: Txn,
    ) -> Result<bool> {
        let (table, key) = (layout::journal(run), key(conversation, number));
        let mut txn = self.as_holder(run, token, claim);
        txn.extend(also);
        txn.guards.push(Guard::Absent(table.clone(), key.clone()));
        txn.put(&table, &key, entry);
        if usage != Usage::default() {
            txn.append(
                &layout::inbox(&self.partition(run)),
                &Inbound::Used { run: run.clone(), token: token.clone(), usage },
            );
        }
        if persist(|| self.store.commit(txn.clone())).await? {
            return Ok(true);
        }
        // A try whose reply was lost may have written it.
        Ok(persist(|| self.store.get_all(&table, vec![key.clone()])).await? == [Some(codec::encode(entry))])
    }
}

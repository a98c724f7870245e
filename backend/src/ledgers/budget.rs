//! A budget: each call first reserves the most that it can use, and then settles for what it did.

use std::time::Duration;

use wf_proto::{Budget, RunId, Usage};

use super::{Books, Hold, Ledgers, Refusal, Row, Verdict};
use crate::{Result, layout};

/// All rows of an `--each` share their budgets.
fn row(run: &RunId, name: &str) -> Row {
    (layout::budgets(run.batch().as_ref().unwrap_or(run)), name.to_owned())
}

fn reserve(books: &mut Books, budget: Budget, most: Usage, must_answer: bool) -> Verdict {
    let fits = |before: Usage| {
        let total: Usage = [before, most].into_iter().sum();
        budget.tokens.is_none_or(|tokens| total.tokens() <= tokens)
            && budget.usd.is_none_or(|usd| total.cost <= usd)
    };
    let spent = books.spent();
    if !fits(spent) {
        Verdict::Refused(Refusal::Exhausted(spent))
    } else if !fits([spent, books.held()].into_iter().sum()) {
        books.wait_for_room(must_answer, "the calls under way have reserved the rest of the budget")
    } else {
        books.own.held += most;
        Verdict::Granted { start_at: books.now, held: most, estimate: None }
    }
}

impl Ledgers {
    /// `name` tells the budgets of one run apart.
    pub async fn reserve(
        &self,
        run: &RunId,
        name: &str,
        budget: Budget,
        most: Usage,
    ) -> Result<Result<Hold, Refusal>> {
        self.ask(
            row(run, name),
            Box::new(move |books, must_answer| reserve(books, budget, most, must_answer)),
        )
        .await
    }

    /// For a budget that a run gets after it has begun: counts what it has used without one.
    pub async fn count_at_least(&self, run: &RunId, name: &str, used: Usage) -> Result<()> {
        let count = move |books: &mut Books| books.own.spent += used.less(books.spent());
        self.change(&row(run, name), Box::new(count)).await
    }
}

impl Hold {
    /// If it is not known what the call has used, all that it reserved is spent.
    pub async fn spend(self, used: Option<Usage>, took: Duration) -> Result<()> {
        self.release(move |books, reserved| {
            books.own.spent += used.unwrap_or(reserved);
            books.note_time(took);
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use wf_proto::Timestamp;

    use super::{super::Ledger, *};

    fn tokens(count: u64) -> Usage {
        Usage { calls: 1, output_tokens: count, ..Usage::default() }
    }

    #[test]
    fn no_order_of_calls_and_deaths_overspends() {
        let budget = Budget { tokens: Some(1000), usd: None };
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ledger, mut now, mut billed) = (Ledger::default(), Timestamp(1), 0);
            let mut under_way: Vec<(String, u64)> = Vec::new();
            for _ in 0..300 {
                now = now + Duration::from_millis(random.u64(..4000));
                let ending = (!under_way.is_empty() && random.bool())
                    .then(|| under_way.swap_remove(random.usize(..under_way.len())));
                let holder =
                    ending.as_ref().map_or_else(|| random.u8(..4).to_string(), |(holder, _)| holder.clone());
                let mut books = Books::open(ledger.clone(), &holder, ledger.share_of(&holder), now);
                let most = random.u64(1..100);
                match ending {
                    Some((_, reserved)) if random.u8(..10) == 0 => billed += reserved,
                    Some((_, reserved)) => {
                        let used = random.u64(..=reserved);
                        (books.own.held, billed) = (books.own.held.less(tokens(reserved)), billed + used);
                        books.own.spent += tokens(used);
                    }
                    None if matches!(
                        reserve(&mut books, budget, tokens(most), true),
                        Verdict::Granted { .. }
                    ) =>
                    {
                        under_way.push((holder.clone(), most));
                    }
                    None => {}
                }
                ledger = books.close(&holder).1;
            }
            assert!((300..=1000).contains(&billed), "seed {seed} billed {billed}");
        }
    }
}

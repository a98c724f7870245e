//! A model's limits. Calls are spaced evenly, since providers enforce a minute's allowance second by second.

use std::time::Duration;

use wf_proto::{
    Timestamp, Usage,
    model::{RateLimits, Request},
};

use super::{Books, Hold, Ledgers, Refusal, Verdict};
use crate::{Result, layout};

/// A call may be given a time this far ahead, and waits for it in its slot.
const LOOKAHEAD: Duration = Duration::from_millis(250);
/// One that is turned away comes back this long before its turn, since its way to a worker takes time.
const HEAD_START_MICROS: i64 = 200_000;
/// Calls do not arrive quite as evenly as they leave.
const MARGIN: f64 = 0.02;
const SLOWDOWN_PER_PAUSE: f64 = 1.25;
const MOST_SLOWDOWN: f64 = 30.0;
const RECOVERY_PER_CALL: f64 = 0.995;
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// Until a reply has been seen.
const USUAL_OUTPUT_TOKENS: u64 = 256;

#[derive(Clone, Copy)]
struct Demand {
    limits: RateLimits,
    input_tokens: u64,
    max_tokens: u64,
}

/// The time that `amount` takes up, of an allowance for a minute.
fn gap(books: &Books, amount: u64, per_minute: Option<u64>) -> Duration {
    let stretch = (1.0 + MARGIN) * (1.0 + books.pace.slowdown);
    let seconds = per_minute.map_or(0.0, |allowed| 60.0 * stretch * amount as f64 / allowed as f64);
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

fn admit(
    books: &mut Books,
    Demand { limits, input_tokens, max_tokens }: Demand,
    must_answer: bool,
) -> Verdict {
    let tokens = input_tokens + books.pace.typical_output.unwrap_or(USUAL_OUTPUT_TOKENS).min(max_tokens);
    let request_gap = gap(books, 1, limits.requests_per_minute.map(|allowed| allowed.get().into()));
    let token_gap = gap(books, tokens, limits.tokens_per_minute.map(Into::into));
    let turns = [
        (books.now, ""),
        (
            limits.requests_per_minute.map(|_| books.pace.requests_at).unwrap_or_default(),
            "its limit on requests is reached",
        ),
        (
            limits.tokens_per_minute.map(|_| books.pace.tokens_at).unwrap_or_default(),
            "its limit on tokens is reached",
        ),
        (books.pace.paused_until, "its provider has asked for a pause"),
    ];
    let (start_at, cause) = turns.into_iter().max().unwrap_or_default();
    if start_at > books.now + LOOKAHEAD {
        return books.turn_away(Timestamp(start_at.0 - HEAD_START_MICROS), request_gap.max(token_gap), cause);
    }
    if limits.concurrency.is_some_and(|most| books.held().calls >= most.get().into()) {
        return books.wait_for_room(must_answer, "it has all the calls at once that it may");
    }
    if limits == RateLimits::default() {
        return Verdict::Granted {
            start_at,
            held: Usage::default(),
            estimate: (books.pace.strikes > 0).then_some(0),
        };
    }
    (books.pace.requests_at, books.pace.tokens_at) = (start_at + request_gap, start_at + token_gap);
    let held = Usage { calls: 1, ..Usage::default() };
    books.own.held += held;
    Verdict::Granted { start_at, held, estimate: Some(tokens) }
}

fn pause(books: &mut Books, limits: RateLimits, retry_after: Option<Duration>) {
    let pace = &mut books.pace;
    // The calls that were under way when a pause began are refused for the same cause.
    let is_new = pace.paused_until <= books.now;
    if is_new {
        pace.strikes += 1;
        if limits != RateLimits::default() {
            pace.slowdown = ((1.0 + pace.slowdown) * SLOWDOWN_PER_PAUSE - 1.0).min(MOST_SLOWDOWN);
        }
    }
    let backoff = Duration::from_secs(1 << pace.strikes.saturating_sub(1).min(8)).min(LONGEST_BACKOFF);
    let length = retry_after.map(|asked| asked.max(backoff / 10)).or(is_new.then_some(backoff));
    pace.paused_until = pace.paused_until.max(books.now + length.unwrap_or_default());
}

fn settle(books: &mut Books, limits: RateLimits, estimate: u64, used: Usage) {
    let per_minute = limits.tokens_per_minute.map(Into::into);
    let [estimated, actual] = [estimate, used.tokens()].map(|tokens| gap(books, tokens, per_minute));
    let pace = &mut books.pace;
    if used.tokens() > 0 && per_minute.is_some() {
        pace.tokens_at = Timestamp(0) + (pace.tokens_at + actual).since(Timestamp(0) + estimated);
        pace.typical_output = Some(
            pace.typical_output.map_or(used.output_tokens, |typical| (7 * typical + used.output_tokens) / 8),
        );
    }
    if pace.paused_until <= books.now {
        (pace.strikes, pace.slowdown) = (0, ((1.0 + pace.slowdown) * RECOVERY_PER_CALL - 1.0).max(0.0));
    }
}

impl Ledgers {
    /// Asks for a turn to send `request`.
    pub async fn admit(&self, request: &Request) -> Result<Result<Hold, Refusal>> {
        let demand = Demand {
            limits: request.model.limits,
            input_tokens: request.likely_input_tokens(),
            max_tokens: request.max_tokens,
        };
        let question = move |books: &mut Books, must_answer| admit(books, demand, must_answer);
        self.ask((layout::model_limits(), request.model.identity()), Box::new(question)).await
    }
}

impl Hold {
    /// After a 429: no process calls the model for as long as was asked, or else for a time that grows.
    pub async fn pause(self, limits: RateLimits, retry_after: Option<Duration>) -> Result<()> {
        self.release(move |books, _| pause(books, limits, retry_after)).await
    }

    pub async fn end_call(self, limits: RateLimits, used: Usage, took: Duration) -> Result<()> {
        let Some(estimate) = self.estimate else { return Ok(()) };
        self.release(move |books, _| {
            settle(books, limits, estimate, used);
            books.note_time(took);
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::{cmp::Reverse, collections::BinaryHeap};

    use super::{super::Ledger, *};

    /// When each of `count` calls starts, if all ask at once and come back when they are told to.
    fn starts(limits: RateLimits, count: usize, output_tokens: u64) -> Vec<f64> {
        let mut books = Books::open(Ledger::default(), "a", Default::default(), Timestamp(0));
        let (mut asking, mut starts) = (BinaryHeap::from(vec![Reverse(Timestamp(0)); count]), Vec::new());
        while let Some(Reverse(now)) = asking.pop() {
            books.now = now;
            match admit(&mut books, Demand { limits, input_tokens: 100, max_tokens: 4096 }, true) {
                Verdict::Granted { start_at, estimate, .. } => {
                    starts.push(start_at.0 as f64 / 1e6);
                    settle(
                        &mut books,
                        limits,
                        estimate.unwrap(),
                        Usage { input_tokens: 100, output_tokens, ..Usage::default() },
                    );
                }
                Verdict::Refused(Refusal::Until(at, _)) => {
                    asking.push(Reverse(at + Duration::from_millis(5)))
                }
                other => panic!("{other:?}"),
            }
        }
        starts
    }

    #[test]
    fn calls_use_a_limit_fully_and_never_pass_it() {
        for per_minute in [6_u32, 600, 60_000] {
            let by_requests =
                RateLimits { requests_per_minute: per_minute.try_into().ok(), ..RateLimits::default() };
            let by_tokens = RateLimits {
                tokens_per_minute: (1000 * u64::from(per_minute)).try_into().ok(),
                ..RateLimits::default()
            };
            for limits in [by_requests, by_tokens] {
                let (starts, gap) = (starts(limits, 300, 900), 60.0 / f64::from(per_minute));
                assert!(starts.windows(2).all(|pair| pair[1] - pair[0] >= gap), "{limits:?}");
                assert!(starts[299] <= 300.0 * gap * 1.05, "{limits:?} took {}", starts[299]);
            }
        }
    }

    #[test]
    fn refusals_that_come_together_make_one_pause_and_the_next_is_longer() {
        let mut books = Books::open(Ledger::default(), "a", Default::default(), Timestamp(0));
        for seconds in [1, 2, 4] {
            (0..50).for_each(|_| pause(&mut books, RateLimits::default(), None));
            assert_eq!(books.pace.paused_until.since(books.now), Duration::from_secs(seconds));
            books.now = books.pace.paused_until;
        }
        settle(&mut books, RateLimits::default(), 0, Usage::default());
        assert_eq!(books.pace.strikes, 0);
    }
}

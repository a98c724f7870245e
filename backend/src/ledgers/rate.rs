//! A model's limits. Calls are spaced evenly, since providers enforce a minute's allowance second by second.

use std::time::Duration;

use serde::{Deserialize, Serialize};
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
const MARGIN: f64 = 0.03;
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// For so long after a pause, calls are counted and paced even if the model has no limits.
const WARY_FOR: Duration = Duration::from_secs(10 * 60);
/// A learned pace speeds up, slowly at first. After this time it has doubled.
const DOUBLING_SECONDS: f64 = 45.0;
/// After such a lull, the time since a round began no longer tells the provider's pace.
const LULL: Duration = Duration::from_secs(1);
/// Until a reply has been seen.
const USUAL_OUTPUT_TOKENS: u64 = 256;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pace {
    /// When the earlier calls leave room for another, by each limit.
    requests_at: Timestamp,
    tokens_at: Timestamp,
    paused_until: Timestamp,
    /// Pauses since the last call that went through.
    strikes: u32,
    /// The tokens that a call uses beyond the estimate of its input.
    typical_extra: Option<u64>,
    round: Round,
    /// Between calls, as the provider's refusals have shown.
    learned_gap: Duration,
}

/// The calls from the end of one pause to the end of the next. Those that got through are what the provider allows in that time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Round {
    began: Timestamp,
    sent: u32,
    refused: u32,
}

#[derive(Clone, Copy)]
struct Demand {
    limits: RateLimits,
    input_tokens: u64,
    max_tokens: u64,
}

/// The tokens that were counted for a call before it was made.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    input: u64,
    total: u64,
}

/// The time that `amount` takes up, of an allowance for a minute.
fn gap(amount: u64, per_minute: Option<u64>) -> Duration {
    let seconds = per_minute.map_or(0.0, |allowed| 60.0 * (1.0 + MARGIN) * amount as f64 / allowed as f64);
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

impl Pace {
    /// Begins a new round if a pause or a lull has ended the last.
    fn count_call(&mut self, start_at: Timestamp) {
        let Round { began, sent, refused } = self.round;
        let was_paused = self.paused_until > began;
        // A few refusals may have any cause. Only those of a crowd show a limit.
        if was_paused && sent > refused && refused >= (sent / 10).max(5) {
            self.learned_gap = (self.paused_until.since(began) / (sent - refused)).mul_f64(1.0 + MARGIN);
        }
        if was_paused || start_at > self.requests_at + LULL {
            self.round = Round { began: start_at, ..Round::default() };
        }
        self.round.sent = self.round.sent.saturating_add(1);
    }

    fn request_gap(&self, limits: RateLimits, now: Timestamp) -> Duration {
        let speed = 1.0 + (now.since(self.paused_until).as_secs_f64() / DOUBLING_SECONDS).powi(2);
        gap(1, limits.requests_per_minute.map(|allowed| allowed.get().into()))
            .max(self.learned_gap.div_f64(speed))
    }
}

fn admit(
    books: &mut Books,
    Demand { limits, input_tokens, max_tokens }: Demand,
    must_answer: bool,
) -> Verdict {
    let (now, pace) = (books.now, &mut books.pace);
    if now > pace.paused_until + WARY_FOR {
        pace.learned_gap = Duration::ZERO;
        if limits == RateLimits::default() {
            return Verdict::Granted { start_at: now, held: Usage::default(), estimate: None };
        }
    }
    let total = input_tokens + pace.typical_extra.unwrap_or(USUAL_OUTPUT_TOKENS.min(max_tokens));
    let (request_gap, token_gap) =
        (pace.request_gap(limits, now), gap(total, limits.tokens_per_minute.map(Into::into)));
    let turns = [
        (now, ""),
        (if request_gap.is_zero() { now } else { pace.requests_at }, "its limit on requests is reached"),
        (if token_gap.is_zero() { now } else { pace.tokens_at }, "its limit on tokens is reached"),
        (pace.paused_until, "its provider has asked for a pause"),
    ];
    let (start_at, cause) = turns.into_iter().max().unwrap_or_default();
    if start_at > now + LOOKAHEAD {
        // The calls ahead may use fewer tokens than is thought, and coming back too early costs little.
        let doubt = if pace.typical_extra.is_some() { 2 } else { 16 };
        return books.turn_away(
            Timestamp(start_at.0 - HEAD_START_MICROS),
            request_gap.max(token_gap / doubt),
            cause,
        );
    }
    if limits.concurrency.is_some_and(|most| books.held().calls >= most.get().into()) {
        return books.wait_for_room(must_answer, "it has all the calls at once that it may");
    }
    let (pace, held) = (&mut books.pace, Usage { calls: 1, ..Usage::default() });
    pace.count_call(start_at);
    (pace.requests_at, pace.tokens_at) = (start_at + pace.request_gap(limits, now), start_at + token_gap);
    books.own.held += held;
    Verdict::Granted { start_at, held, estimate: Some(Estimate { input: input_tokens, total }) }
}

fn pause(Books { pace, now, .. }: &mut Books, retry_after: Option<Duration>) {
    // The calls that were under way when a pause began are refused for the same cause.
    let is_new = pace.paused_until <= *now;
    (pace.strikes, pace.round.refused) = (pace.strikes + u32::from(is_new), pace.round.refused + 1);
    let backoff = Duration::from_secs(1 << pace.strikes.saturating_sub(1).min(8)).min(LONGEST_BACKOFF);
    let length = retry_after.map(|asked| asked.max(backoff / 10)).or(is_new.then_some(backoff));
    pace.paused_until = pace.paused_until.max(*now + length.unwrap_or_default());
}

fn settle(pace: &mut Pace, limits: RateLimits, estimate: Estimate, used: Usage) {
    if let Some(allowed) = limits.tokens_per_minute.filter(|_| used.tokens() > 0) {
        let [estimated, actual] =
            [estimate.total, used.tokens()].map(|tokens| gap(tokens, Some(allowed.get())));
        pace.tokens_at = Timestamp(0) + (pace.tokens_at + actual).since(Timestamp(0) + estimated);
        let extra = used.tokens().saturating_sub(estimate.input);
        pace.typical_extra = Some(
            pace.typical_extra.map_or(extra, |typical| typical.saturating_mul(7).saturating_add(extra) / 8),
        );
    }
    if used.calls > 0 {
        pace.strikes = 0;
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
    pub async fn pause(self, retry_after: Option<Duration>) -> Result<()> {
        self.release(move |books, _| pause(books, retry_after)).await
    }

    pub async fn end_call(self, limits: RateLimits, used: Usage, took: Duration) -> Result<()> {
        let Some(estimate) = self.estimate else { return Ok(()) };
        self.release(move |books, _| {
            settle(&mut books.pace, limits, estimate, used);
            books.note_time(took);
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::{cmp::Reverse, collections::BinaryHeap};

    use super::{super::Ledger, *};

    const START: Timestamp = Timestamp(1 << 40);
    const USED: Usage = Usage {
        calls: 1,
        input_tokens: 100,
        output_tokens: 900,
        cache_read_tokens: 0,
        cache_write_tokens: 0,
        cost: wf_proto::Dollars(0),
        priced_calls: 0,
    };

    /// The seconds at which `count` calls get through, if all ask at once and come back when they are told to.
    /// `is_taken` is the provider, whose refusals are heard of a moment later.
    fn starts(limits: RateLimits, count: usize, mut is_taken: impl FnMut(f64) -> bool) -> Vec<f64> {
        let mut books = Books::open(Ledger::default(), "a", Default::default(), START);
        let (mut events, mut starts) = (BinaryHeap::from(vec![Reverse((START, false)); count]), Vec::new());
        while let Some(Reverse((now, was_refused))) = events.pop() {
            books.now = now;
            if was_refused {
                pause(&mut books, Some(Duration::from_secs(1)));
            }
            let (again, is_refused) =
                match admit(&mut books, Demand { limits, input_tokens: 80, max_tokens: 4096 }, true) {
                    Verdict::Granted { start_at, estimate, .. }
                        if is_taken(start_at.since(START).as_secs_f64()) =>
                    {
                        starts.push(start_at.since(START).as_secs_f64());
                        estimate
                            .into_iter()
                            .for_each(|estimate| settle(&mut books.pace, limits, estimate, USED));
                        continue;
                    }
                    Verdict::Granted { start_at, .. } => (start_at, true),
                    Verdict::Refused(Refusal::Until(at, _)) => (at, false),
                    other => panic!("{other:?}"),
                };
            events.push(Reverse((again + Duration::from_millis(5), is_refused)));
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
                let (starts, gap) = (starts(limits, 300, |_| true), 60.0 / f64::from(per_minute));
                assert!(starts.windows(2).all(|pair| pair[1] - pair[0] >= gap), "{limits:?}");
                assert!(starts[299] <= 300.0 * gap * 1.05, "{limits:?} took {}", starts[299]);
            }
        }
    }

    #[test]
    fn a_limit_that_is_not_set_is_learned() {
        let (mut bucket, mut filled_at, mut refused) = (50.0_f64, 0.0, 0);
        let starts = starts(RateLimits::default(), 1000, |now| {
            (bucket, filled_at) = ((bucket + 20.0 * (now - filled_at)).min(50.0), now);
            let is_taken = bucket >= 1.0;
            (bucket, refused) = if is_taken { (bucket - 1.0, refused) } else { (bucket, refused + 1) };
            is_taken
        });
        // Two whole crowds, and few after them.
        assert!(starts[999] < 55.0 && refused < 2000, "{} s, {refused} refused", starts[999]);
    }

    #[test]
    fn refusals_that_come_together_make_one_pause_and_the_next_is_longer() {
        let mut books = Books::open(Ledger::default(), "a", Default::default(), START);
        for seconds in [1, 2, 4] {
            (0..50).for_each(|_| pause(&mut books, None));
            assert_eq!(books.pace.paused_until.since(books.now), Duration::from_secs(seconds));
            books.now = books.pace.paused_until;
        }
        settle(&mut books.pace, RateLimits::default(), Estimate { input: 0, total: 0 }, USED);
        assert_eq!(books.pace.strikes, 0);
    }
}

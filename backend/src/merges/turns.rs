//! What each changeset at the front of a queue may do next. This is pure, so whoever changes one can tell whom to wake.

use super::{Trial, Verdict};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Turn<'a> {
    Wait,
    /// Onto this commit, or onto the branch wherever that is.
    Rebase(Option<&'a str>),
    Check,
    /// Its verdict is final: it lands, or leaves.
    Conclude,
}

/// `front` has each one's trial and `checks_at_once`, in order. Only the first looks up the branch's `tip`;
/// the others take its word for it.
pub fn turns<'a>(front: &[(Option<&'a Trial>, usize)], tip: Option<&'a str>) -> Vec<Turn<'a>> {
    let mut onto = tip.or(front.first().and_then(|(trial, _)| Some((*trial)?.onto.as_str())));
    let turn = |(position, &(trial, checks_at_once)): (usize, &(Option<&'a Trial>, usize))| {
        let current = trial.filter(|trial| Some(&*trial.onto) == onto);
        let turn = match current.map(|trial| &trial.verdict) {
            None if position == 0 || (position < checks_at_once && onto.is_some()) => Turn::Rebase(onto),
            Some(Verdict::Open) => Turn::Check,
            Some(_) if position == 0 => Turn::Conclude,
            _ => Turn::Wait,
        };
        // Those behind bet that an open check will pass.
        onto = current.map(|trial| match trial.verdict {
            Verdict::Open | Verdict::Passed => &*trial.commit,
            _ => &*trial.onto,
        });
        turn
    };
    front.iter().enumerate().map(turn).collect()
}

#[cfg(test)]
mod tests {
    use wf_proto::ErrorCode;

    use super::*;

    /// A commit is the letters of all that it holds, so it names its own history.
    struct Change {
        letter: char,
        fails_on: Option<char>,
        checks_at_once: usize,
        trial: Option<Trial>,
    }

    impl Change {
        fn passes(&self, commit: &str) -> bool {
            self.fails_on.is_none_or(|letter| !commit.contains(letter))
        }
    }

    #[test]
    fn in_any_order_of_steps_the_branch_ends_as_if_each_were_checked_in_turn() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut queue: Vec<Change> = ('a'..=random.char('a'..='l'))
                .map(|letter| Change {
                    letter,
                    fails_on: (random.u8(..3) == 0).then(|| random.char('a'..=letter)),
                    checks_at_once: random.usize(1..6),
                    trial: None,
                })
                .collect();
            let in_turn = queue.iter().fold(String::new(), |tip, change| {
                Some(format!("{tip}{}", change.letter)).filter(|next| change.passes(next)).unwrap_or(tip)
            });
            let (mut tip, mut pushes) = (String::new(), 0);
            while !queue.is_empty() {
                let front: Vec<_> = queue.iter().map(|it| (it.trial.as_ref(), it.checks_at_once)).collect();
                let mut all = turns(&front, None);
                all[0] = turns(&front, Some(&tip))[0];
                let movers: Vec<usize> = (0..all.len()).filter(|&at| all[at] != Turn::Wait).collect();
                assert_eq!(movers.first(), Some(&0), "seed {seed}: the first never waits");
                let at = movers[random.usize(..movers.len())];
                assert!(at < queue[at].checks_at_once, "seed {seed}");
                match (all[at], queue[at].trial.clone()) {
                    (Turn::Rebase(Some(onto)), _) => {
                        let commit = format!("{onto}{}", queue[at].letter);
                        queue[at].trial =
                            Some(Trial { onto: onto.into(), commit, check: 0, verdict: Verdict::Open });
                    }
                    (Turn::Check, Some(trial)) => {
                        let failed = Verdict::Failed(ErrorCode::CheckFailed.because(""));
                        let verdict = if queue[at].passes(&trial.commit) { Verdict::Passed } else { failed };
                        queue[at].trial = Some(Trial { verdict, ..trial });
                    }
                    (Turn::Conclude, Some(trial)) => {
                        assert_eq!((at, &trial.onto), (0, &tip), "seed {seed}");
                        tip = if trial.verdict == Verdict::Passed { trial.commit } else { tip };
                        queue.remove(0);
                    }
                    other => panic!("seed {seed}: {other:?}"),
                }
                if random.u8(..20) == 0 {
                    tip.push('!');
                    pushes += 1;
                }
            }
            assert_eq!((tip.replace('!', ""), tip.matches('!').count()), (in_turn, pushes), "seed {seed}");
        }
    }
}

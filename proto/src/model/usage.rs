//! Tokens and money.

use std::{fmt, iter::Sum, ops::AddAssign, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::is_default;

/// In billionths, so that sums are exact.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dollars(pub u64);

impl Dollars {
    pub fn new(dollars: f64) -> Self {
        Self((dollars * 1e9).round() as u64)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

impl FromStr for Dollars {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let dollars = text.trim().trim_start_matches('$').parse::<f64>().ok();
        let dollars = dollars.filter(|dollars| dollars.is_finite() && *dollars >= 0.0);
        dollars.map(Self::new).ok_or("give a number of US dollars, such as 2.50")
    }
}

/// With enough digits for the cost of one small call.
impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = match self.as_f64() {
            1.0.. => 2,
            0.001.. => 4,
            _ => 6,
        };
        let text = format!("{:.digits$}", self.as_f64());
        write!(f, "${}", &text[..text.trim_end_matches('0').len().max(text.len() - digits + 2)])
    }
}

/// In US dollars for a million tokens, but for `call`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Price {
    pub input: Option<f64>,
    pub output: Option<f64>,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
    /// For each call.
    pub call: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub usd: Option<Dollars>,
    pub tokens: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub calls: u64,
    /// Cached tokens included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cache_read_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
    /// Of the calls that have a price.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Dollars,
    #[serde(skip_serializing_if = "is_default")]
    pub priced_calls: u64,
}

impl Price {
    /// What Anthropic charges for the short-lived cache that wf asks for.
    const USUAL_WRITE_FACTOR: f64 = 1.25;

    /// Of fresh input, cache reads and cache writes.
    fn input_rates(&self) -> [f64; 3] {
        let input = self.input.unwrap_or(0.0);
        [
            input,
            self.cache_read.unwrap_or(input),
            self.cache_write.unwrap_or(input * Self::USUAL_WRITE_FACTOR),
        ]
    }

    fn charge(&self, usage: &Usage, input_cost: f64) -> Dollars {
        let tokens = input_cost + usage.output_tokens as f64 * self.output.unwrap_or(0.0);
        Dollars::new(tokens / 1e6 + usage.calls as f64 * self.call.unwrap_or(0.0))
    }
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    fn counts(&mut self) -> [&mut u64; 7] {
        let Self {
            calls,
            input_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
            cost,
            priced_calls,
        } = self;
        [calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, &mut cost.0, priced_calls]
    }

    #[must_use]
    pub fn times(mut self, factor: u64) -> Self {
        self.counts().into_iter().for_each(|count| *count = count.saturating_mul(factor));
        self
    }

    /// No count goes below 0.
    #[must_use]
    pub fn less(mut self, mut other: Self) -> Self {
        self.counts()
            .into_iter()
            .zip(other.counts())
            .for_each(|(own, other)| *own = own.saturating_sub(*other));
        self
    }

    #[must_use]
    pub fn priced(self, price: Option<&Price>) -> Self {
        let Some(price) = price else { return self };
        let cached = self.cache_read_tokens.saturating_add(self.cache_write_tokens);
        let counts =
            [self.input_tokens.saturating_sub(cached), self.cache_read_tokens, self.cache_write_tokens];
        let input = counts.iter().zip(price.input_rates()).map(|(count, rate)| *count as f64 * rate).sum();
        Self { cost: price.charge(&self, input), priced_calls: self.calls, ..self }
    }

    /// As if all input were of the dearest kind.
    #[must_use]
    pub fn priced_at_most(self, price: Option<&Price>) -> Self {
        let Some(price) = price else { return self };
        let input = self.input_tokens as f64 * price.input_rates().into_iter().fold(0.0, f64::max);
        Self { cost: price.charge(&self, input), priced_calls: self.calls, ..self }
    }

    /// `None` if calls were made, and none has a price.
    pub fn known_cost(&self) -> Option<Dollars> {
        (self.priced_calls > 0 || self.calls == 0).then_some(self.cost)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, mut other: Self) {
        self.counts()
            .into_iter()
            .zip(other.counts())
            .for_each(|(own, other)| *own = own.saturating_add(*other));
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |mut sum, usage| {
            sum += usage;
            sum
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_token_has_its_own_price() {
        let price = Price { input: Some(2.0), output: Some(10.0), cache_read: Some(0.2), ..Price::default() };
        let usage = Usage {
            calls: 1,
            input_tokens: 7000,
            cache_read_tokens: 4000,
            cache_write_tokens: 2000,
            output_tokens: 100,
            ..Usage::default()
        };
        assert_eq!(usage.priced(Some(&price)).cost, Dollars::new(0.002 + 0.0008 + 0.005 + 0.001));
        assert_eq!(usage.priced_at_most(Some(&price)).cost, Dollars::new(0.0175 + 0.001));
        assert_eq!(usage.priced(None).known_cost(), None);
    }

    #[test]
    fn small_sums_show_more_digits() {
        let shown = [0.0, 0.000_012, 0.0123, 0.5, 12.0].map(|sum| Dollars::new(sum).to_string());
        assert_eq!(shown, ["$0.00", "$0.000012", "$0.0123", "$0.50", "$12.00"]);
    }
}

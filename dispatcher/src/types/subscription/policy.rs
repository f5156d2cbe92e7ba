//! The settings that the scheduler goes by, and which of them make sense.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use ferrylog_storage::{Error, Result, Tries};

use super::batching::Batching;
use super::choices::{OnDead, OnTimeout, Order};
use crate::types::backoff::Backoff;

const MAX_WORKERS: usize = 4096;
/// The lowest rate is one message a day.
const MIN_RATE: f64 = 1.0 / 86_400.0;

#[derive(Debug, Clone)]
pub(crate) struct Policy {
    pub order: Order,
    pub workers: usize,
    pub stand_ins: Option<usize>,
    /// The shortest and the longest timeout. The timeout adapts if they differ.
    pub timeout: (Duration, Duration),
    pub on_timeout: OnTimeout,
    pub retry_limit: RetryLimit,
    pub backoff: Backoff,
    pub on_dead: OnDead,
    pub redrive: Option<Redrive>,
    /// The most attempts that start in a second.
    pub rate: f64,
    pub max_tracked: usize,
    pub limit: Option<u64>,
    pub is_out_of_process: bool,
    /// The program takes the calls, and may make far fewer at once than there are workers.
    pub is_pulled: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum RetryLimit {
    Attempts(u32),
    Age(Duration),
    None,
}

/// A schedule for redriving dead letters.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Redrive {
    pub after: Duration,
    pub rounds: u32,
}

impl Policy {
    /// The time that the rate limit gives each message.
    pub fn interval(&self) -> Option<Duration> {
        self.rate.is_finite().then(|| Duration::from_secs_f64(self.rate.recip()))
    }

    pub fn check(&self) -> Result<()> {
        check_range("number of workers", self.workers, 1..=MAX_WORKERS)?;
        check_range("number of stand-ins", self.stand_ins.unwrap_or(0), 0..=MAX_WORKERS)?;
        check_range("limit on tracked keys and timers", self.max_tracked, 1..=usize::MAX)?;
        check_not_zero("timeout", self.timeout.0)?;
        refuse(
            "timeout",
            (self.timeout.0 > self.timeout.1).then_some("the least is over the most"),
        )?;
        match self.retry_limit {
            RetryLimit::Attempts(most) => {
                check_range("number of attempts", most, 1..=Tries::MAX_FAILED.into())?
            }
            RetryLimit::Age(most) => check_not_zero("limit on age", most)?,
            RetryLimit::None => {}
        }
        if let Some(Redrive { after, .. }) = self.redrive {
            check_not_zero("wait before a redrive", after)?;
        }
        let is_a_rate = self.rate >= MIN_RATE;
        refuse(
            "rate",
            (!is_a_rate).then(|| format!("{} a second is not even one a day", self.rate)),
        )?;
        refuse("backoff", self.backoff.fault())
    }
}

impl Batching {
    pub(crate) fn check(self) -> Result<()> {
        check_range("number of messages in a batch", self.max_messages, 1..=Self::MAX_MESSAGES)?;
        check_range("number of bytes in a batch", self.max_bytes, 1..=usize::MAX)
    }
}

pub(super) fn refuse(setting: &'static str, fault: Option<impl Into<String>>) -> Result<()> {
    fault.map_or(Ok(()), |rule| Err(Error::InvalidSetting { setting, rule: rule.into() }))
}

fn check_range<T: PartialOrd + Display>(
    setting: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    let fault = || format!("{value} is not from {} to {}", range.start(), range.end());
    refuse(setting, (!range.contains(&value)).then(fault))
}

fn check_not_zero(setting: &'static str, time: Duration) -> Result<()> {
    refuse(setting, time.is_zero().then_some("it must be more than zero"))
}

//! The settings that the scheduler goes by, and which of them make sense.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::thread::available_parallelism;
use std::time::Duration;

use ferrylog_storage::{Error, Result, Tries};

use super::choices::{OnDead, OnTimeout, Order};
use crate::runtime::FOREVER;
use crate::types::backoff::Backoff;

const MAX_WORKERS: usize = 4096;
const MAX_BATCH: usize = 100_000;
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

#[derive(Debug, Clone, Copy)]
pub(crate) struct Redrive {
    pub after: Duration,
    pub rounds: u32,
}

impl Policy {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            workers: available_parallelism().map_or(0, usize::from).max(4),
            timeout: (timeout, timeout),
            retry_limit: RetryLimit::Attempts(16),
            rate: f64::INFINITY,
            max_tracked: 1_000_000,
            order: Order::default(),
            stand_ins: None,
            on_timeout: OnTimeout::default(),
            backoff: Backoff::default(),
            on_dead: OnDead::default(),
            redrive: None,
            limit: None,
            is_out_of_process: false,
            is_pulled: false,
        }
    }

    /// The time that the rate limit gives each message.
    pub fn interval(&self) -> Option<Duration> {
        self.rate.is_finite().then(|| Duration::from_secs_f64(self.rate.recip()))
    }

    pub fn check(&self) -> Result<()> {
        check_range("number of workers", self.workers, 1..=MAX_WORKERS)?;
        check_range("number of stand-ins", self.stand_ins.unwrap_or(0), 0..=MAX_WORKERS)?;
        check_range("limit on tracked keys and timers", self.max_tracked, 1..=usize::MAX)?;
        let (least, most) = self.timeout;
        check_not_zero("timeout", least)?;
        require("timeout", least <= most, "the least is over the most")?;
        match self.retry_limit {
            RetryLimit::Attempts(most) => {
                check_range("number of attempts", most as usize, 1..=Tries::MAX_FAILED.into())?
            }
            RetryLimit::Age(most) => check_not_zero("limit on age", most)?,
            RetryLimit::None => {}
        }
        if let Some(Redrive { after, .. }) = self.redrive {
            check_not_zero("wait before a redrive", after)?;
        }
        let rate = self.rate;
        require("rate", rate >= MIN_RATE, format_args!("{rate} a second is not even one a day"))?;
        self.backoff.fault().map_or(Ok(()), |fault| require("backoff", false, fault))
    }
}

/// When a batch goes to its handler: once it is full, by count or bytes, or has waited long enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Batching {
    pub(crate) max_messages: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait: Duration,
}

impl Batching {
    pub(crate) const SINGLE: Self = Self::up_to(1);

    /// Batches of up to this many messages, at most 100,000, which by default wait for no more.
    pub const fn up_to(max_messages: usize) -> Self {
        Self { max_messages, max_bytes: usize::MAX, max_wait: Duration::ZERO }
    }

    /// The most that a batch's bodies come to. A message that is larger goes alone.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// How long the first message of a batch waits for others.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait: max_wait.min(FOREVER), ..self }
    }

    pub(crate) fn check(self) -> Result<()> {
        check_range("number of messages in a batch", self.max_messages, 1..=MAX_BATCH)?;
        check_range("number of bytes in a batch", self.max_bytes, 1..=usize::MAX)
    }
}

pub(super) fn require(setting: &'static str, is_valid: bool, rule: impl Display) -> Result<()> {
    if is_valid { Ok(()) } else { Err(Error::InvalidSetting { setting, rule: rule.to_string() }) }
}

fn check_range(setting: &'static str, value: usize, range: RangeInclusive<usize>) -> Result<()> {
    let (least, most) = (range.start(), range.end());
    require(setting, range.contains(&value), format_args!("{value} is not from {least} to {most}"))
}

fn check_not_zero(setting: &'static str, time: Duration) -> Result<()> {
    require(setting, !time.is_zero(), "it must be more than zero")
}

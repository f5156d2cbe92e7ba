//! The settings with which a group consumes a topic.

use std::fmt;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use ferrylog_storage::Tries;

use crate::{Backoff, Error, FailedAttempt, Loss, Result, check_group_name, check_topic_name};

const MAX_WORKERS: usize = 4096;
/// As good as none, yet it can be added to any instant.
const MAX_TIMEOUT: Duration = Duration::from_secs(30 * 365 * 86_400);

/// Which messages are handled one at a time, in the order they were appended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Those of one queue that share a key. Other keys, and messages without one, run in parallel.
    #[default]
    Key,
    /// All of one queue.
    Queue,
    /// None: any messages may run in parallel.
    None,
}

/// What a message that has run out of attempts does to those ordered after it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDead {
    /// They wait, so that a refund never overtakes its payment.
    #[default]
    Hold,
    /// They go on without it.
    Continue,
}

/// What a group does at messages that it has not finished, and whose records are damaged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDamage {
    /// It durably records them as a [`Loss`], reports that, and goes on.
    #[default]
    Skip,
    /// The subscription stops with [`Error::DamagedRecords`], and records nothing.
    Stop,
}

/// What a program has asked to be told of.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub on_failure: Option<Hook<FailedAttempt>>,
    pub on_loss: Option<Hook<Loss>>,
}

pub(crate) type Hook<T> = Arc<dyn Fn(&T) + Send + Sync>;

/// How a consumer group takes the messages of a topic. Each group gets every message.
///
/// These settings live in the program, not in the store.
#[derive(Clone)]
#[must_use]
pub struct Subscription {
    pub(crate) topic: String,
    pub(crate) group: String,
    pub(crate) policy: Policy,
    pub(crate) oldest_first: bool,
    pub(crate) on_damage: OnDamage,
    pub(crate) hooks: Hooks,
}

/// The settings that the scheduler goes by.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    pub order: Order,
    pub workers: usize,
    pub stand_ins: Option<usize>,
    pub timeout: Duration,
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub on_dead: OnDead,
    pub max_tracked: usize,
    pub limit: Option<u64>,
}

impl Subscription {
    /// The default settings for `group` on `topic`.
    pub fn new(topic: impl Into<String>, group: impl Into<String>) -> Self {
        let policy = Policy {
            order: Order::default(),
            workers: available_parallelism().map_or(0, usize::from).max(4),
            stand_ins: None,
            timeout: Duration::from_secs(5),
            max_attempts: 16,
            backoff: Backoff::default(),
            on_dead: OnDead::default(),
            max_tracked: 1_000_000,
            limit: None,
        };
        Self {
            topic: topic.into(),
            group: group.into(),
            policy,
            oldest_first: false,
            on_damage: OnDamage::default(),
            hooks: Hooks::default(),
        }
    }

    /// Which messages run one at a time; [`Order::Key`] by default.
    pub fn order(mut self, order: Order) -> Self {
        self.policy.order = order;
        self
    }

    /// How many calls run at once, up to 4,096; by default one for each core, and at least 4.
    pub fn workers(mut self, workers: usize) -> Self {
        self.policy.workers = workers;
        self
    }

    /// How many more calls may start in place of ones that have timed out but not returned; by
    /// default as many as there are workers.
    pub fn stand_ins(mut self, stand_ins: usize) -> Self {
        self.policy.stand_ins = Some(stand_ins);
        self
    }

    /// How long an attempt may take; 5 s by default, and [`Duration::MAX`] for no limit.
    ///
    /// A thread cannot be killed. The attempt counts as failed and the call is
    /// [cancelled](crate::Delivery::is_cancelled), but its key stays held until it returns. If it
    /// then succeeds before another attempt has started, the message is done.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = timeout.min(MAX_TIMEOUT);
        self
    }

    /// How many attempts a message gets before it is a dead letter, up to 16,383; 16 by default.
    pub fn max_attempts(mut self, max_attempts: u32) -> Self {
        self.policy.max_attempts = max_attempts;
        self
    }

    /// The waits between attempts.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.policy.backoff = backoff;
        self
    }

    /// What a message that runs out of attempts does to those behind it; [`OnDead::Hold`] by
    /// default. The choice is stored with each dead letter.
    pub fn on_dead(mut self, on_dead: OnDead) -> Self {
        self.policy.on_dead = on_dead;
        self
    }

    /// How many retry timers and busy keys are kept in memory, at tens of bytes each; a million by
    /// default. At the limit no further messages are read until some of these clear.
    pub fn max_tracked(mut self, max_tracked: usize) -> Self {
        self.policy.max_tracked = max_tracked;
        self
    }

    /// Stops the subscription once this many messages are done or dead. No more than that are
    /// taken up.
    pub fn limit(mut self, messages: u64) -> Self {
        self.policy.limit = Some(messages);
        self
    }

    /// Takes the next message from the queue where it is oldest, instead of from each in turn.
    pub fn oldest_first(mut self, oldest_first: bool) -> Self {
        self.oldest_first = oldest_first;
        self
    }

    /// Calls `hook` after each failed attempt, on a worker, before the message is tried again.
    pub fn on_failure(mut self, hook: impl Fn(&FailedAttempt) + Send + Sync + 'static) -> Self {
        self.hooks.on_failure = Some(Arc::new(hook));
        self
    }

    /// What to do at damaged records; [`OnDamage::Skip`] by default.
    pub fn on_damage(mut self, on_damage: OnDamage) -> Self {
        self.on_damage = on_damage;
        self
    }

    /// Calls `hook`, on a worker, when the group has lost messages to a cap or to damage. Calls
    /// come one at a time, and later messages do not wait for them. Losses from a repair, or from
    /// before the store was opened, are in [`GroupStats`](crate::GroupStats) only.
    pub fn on_loss(mut self, hook: impl Fn(&Loss) + Send + Sync + 'static) -> Self {
        self.hooks.on_loss = Some(Arc::new(hook));
        self
    }

    /// Checks the names and settings, as subscribing does.
    pub fn check(&self) -> Result<()> {
        check_topic_name(&self.topic)?;
        check_group_name(&self.group)?;
        let Policy { workers, stand_ins, timeout, max_attempts, backoff, max_tracked, .. } =
            self.policy;
        for (setting, value, least, most) in [
            ("number of workers", workers, 1, MAX_WORKERS),
            ("number of stand-ins", stand_ins.unwrap_or(0), 0, MAX_WORKERS),
            ("number of attempts", max_attempts as usize, 1, Tries::MAX_FAILED.into()),
            ("limit on tracked keys and timers", max_tracked, 1, usize::MAX),
        ] {
            if !(least..=most).contains(&value) {
                return Err(Error::InvalidSetting {
                    setting,
                    rule: format!("{value} is not from {least} to {most}"),
                });
            }
        }
        if timeout.is_zero() {
            return Err(Error::InvalidSetting {
                setting: "timeout",
                rule: "it must be more than zero".into(),
            });
        }
        backoff.check()
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription")
            .field("topic", &self.topic)
            .field("group", &self.group)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}

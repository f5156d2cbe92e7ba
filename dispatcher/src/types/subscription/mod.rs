//! The settings with which a group consumes a topic.

mod choices;
mod hooks;
mod policy;
mod tags;

use std::fmt;
use std::time::Duration;

use ferrylog_storage::{Loss, Position, Record, Result, check_group_name, check_topic_name};

use super::backoff::Backoff;
use super::failure::FailedAttempt;
use crate::runtime::FOREVER;
pub use choices::{OnDamage, OnDead, OnTimeout, Order};
pub(crate) use hooks::{Hook, Hooks};
pub use policy::Batching;
pub(crate) use policy::{Policy, Redrive, RetryLimit};
pub use tags::Tags;

/// How many calls are out at once by default, where they take no thread of the pool.
const WORKERS_WITHOUT_THREADS: usize = 256;

/// How a consumer group takes the messages of a topic. Each group gets every message.
///
/// These settings live in the program, not in the store. Setting one again, even a filter or a
/// hook, replaces it. Most can be [changed](crate::SubscriptionHandle::reconfigure) while it runs.
///
/// ```
/// use std::time::Duration;
///
/// use ferrylog::{Backoff, Subscription};
///
/// let billing = Subscription::new("orders", "billing")
///     .tags("paid || refunded")
///     .timeout(Duration::from_secs(30))
///     .max_attempts(5)
///     .backoff(Backoff::fixed(Duration::from_secs(60)))
///     .on_dead_letter(|dead| eprintln!("{} is dead: {}", dead.record.id(), dead.reason));
/// # billing.check().unwrap();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Subscription {
    pub(crate) topic: String,
    pub(crate) group: String,
    pub(crate) policy: Policy,
    pub(crate) start: Position,
    pub(crate) tags: String,
    pub(crate) oldest_first: bool,
    pub(crate) on_damage: OnDamage,
    pub(crate) hooks: Hooks,
    pub(crate) has_chosen_timeout: bool,
    has_chosen_workers: bool,
    default_workers: usize,
}

impl Subscription {
    /// How long an attempt may take, unless a [timeout](Self::timeout) is set.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

    /// The default settings for `group` on `topic`.
    pub fn new(topic: impl Into<String>, group: impl Into<String>) -> Self {
        let policy = Policy::new(Self::DEFAULT_TIMEOUT);
        Self {
            topic: topic.into(),
            group: group.into(),
            default_workers: policy.workers,
            policy,
            start: Position::default(),
            tags: "*".into(),
            oldest_first: false,
            on_damage: OnDamage::default(),
            hooks: Hooks::default(),
            has_chosen_timeout: false,
            has_chosen_workers: false,
        }
    }

    /// Where the group starts if it is new; [`Position::Earliest`] by default. To move one that
    /// exists, [seek](crate::Group::seek).
    pub fn start_at(self, start: Position) -> Self {
        Self { start, ..self }
    }

    /// Takes only the messages whose tag fits this [expression](Tags), such as `paid || refunded`.
    /// The others count as done for this group, and for no other.
    pub fn tags(self, expression: impl Into<String>) -> Self {
        Self { tags: expression.into(), ..self }
    }

    /// Takes only the messages that pass the tags and then `filter`. If it panics, the message
    /// passes.
    ///
    /// The subscription waits for it, so it must be quick and not use the subscription's handle.
    pub fn filter(mut self, filter: impl Fn(&Record) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.filter = Hook::new(filter);
        self
    }

    /// Which messages run one at a time; [`Order::Key`] by default.
    pub fn order(mut self, order: Order) -> Self {
        self.policy.order = order;
        self
    }

    /// How many calls run at once, up to 4,096; by default one for each core, and at least 4. For
    /// async handlers and for pulling, the default is 256.
    pub fn workers(mut self, workers: usize) -> Self {
        (self.policy.workers, self.has_chosen_workers) = (workers, true);
        self
    }

    /// How many calls may stand in for ones that time out but run on; by default one per worker.
    pub fn stand_ins(mut self, stand_ins: usize) -> Self {
        self.policy.stand_ins = Some(stand_ins);
        self
    }

    /// How long an attempt may take; 60 s by default, and [`Duration::MAX`] for no limit.
    ///
    /// A thread cannot be killed. The attempt counts as failed and the call is
    /// [cancelled](crate::Delivery::is_cancelled), but its key stays held until it returns. If it
    /// then succeeds before another attempt has started, the message is done.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.adaptive_timeout(timeout, timeout)
    }

    /// A timeout of four times the 95th percentile of the last 128 successes, kept from `least` to
    /// `most`. It is `most` until there are 16, and doubles for each failed attempt at a message.
    pub fn adaptive_timeout(mut self, least: Duration, most: Duration) -> Self {
        self.policy.timeout = (least.min(FOREVER), most.min(FOREVER));
        self.has_chosen_timeout = true;
        self
    }

    /// What a call that times out counts as; [`OnTimeout::Fail`] by default.
    pub fn on_timeout(mut self, on_timeout: OnTimeout) -> Self {
        self.policy.on_timeout = on_timeout;
        self
    }

    /// How many attempts a message gets before it is a dead letter, up to 16,383; 16 by default.
    pub fn max_attempts(mut self, max_attempts: u32) -> Self {
        self.policy.retry_limit = RetryLimit::Attempts(max_attempts);
        self
    }

    /// In place of a number of attempts, a message is a dead letter once it fails this long after
    /// it was sent or due. An unavailable destination is no failure, and can go on for ever.
    pub fn max_age(mut self, max_age: Duration) -> Self {
        self.policy.retry_limit = RetryLimit::Age(max_age);
        self
    }

    /// Retries a message without limit, in place of a number of attempts.
    pub fn retry_forever(mut self) -> Self {
        self.policy.retry_limit = RetryLimit::None;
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

    /// Redrives a dead letter once it has been one this long, unless it has been redriven `rounds`
    /// times already. Letters that are [final](crate::Verdict::is_final) are left alone.
    pub fn redrive_after(mut self, after: Duration, rounds: u32) -> Self {
        self.policy.redrive = (rounds > 0).then_some(Redrive { after: after.min(FOREVER), rounds });
        self
    }

    /// Starts at most this many attempts a second, evenly spread; by default [`f64::INFINITY`].
    pub fn rate(mut self, per_second: f64) -> Self {
        self.policy.rate = per_second;
        self
    }

    /// How many retries and busy keys are kept in memory, at tens of bytes each; a million by
    /// default. At the limit no further messages are read until some of these clear.
    pub fn max_tracked(mut self, max_tracked: usize) -> Self {
        self.policy.max_tracked = max_tracked;
        self
    }

    /// Stops the subscription once this many messages are done or dead, and takes up no more.
    pub fn limit(mut self, messages: u64) -> Self {
        self.policy.limit = Some(messages);
        self
    }

    /// Says that the work is done in another process, so that no message can have crashed this one.
    /// One that was in flight at crashes then never runs alone, nor becomes a dead letter for that.
    /// Once true, it stays so for as long as the group is subscribed.
    pub fn out_of_process(mut self, is_out_of_process: bool) -> Self {
        self.policy.is_out_of_process = is_out_of_process;
        self
    }

    /// Takes the next message from the queue where it is oldest, instead of rotating among queues.
    pub fn oldest_first(self, oldest_first: bool) -> Self {
        Self { oldest_first, ..self }
    }

    /// Calls `hook` after each failed attempt, before the message is tried again.
    pub fn on_failure(mut self, hook: impl Fn(&FailedAttempt) + Send + Sync + 'static) -> Self {
        self.hooks.on_failure = Hook::new(hook);
        self
    }

    /// Calls `hook` when a message has become a dead letter, unless a crash comes just before.
    pub fn on_dead_letter(mut self, hook: impl Fn(&FailedAttempt) + Send + Sync + 'static) -> Self {
        self.hooks.on_dead_letter = Hook::new(hook);
        self
    }

    /// What to do at damaged records; [`OnDamage::Skip`] by default.
    pub fn on_damage(self, on_damage: OnDamage) -> Self {
        Self { on_damage, ..self }
    }

    /// Calls `hook`, on a worker, when the group has lost messages to a cap, a truncation or damage. Calls
    /// come one at a time, and later messages do not wait for them. Losses from a repair, or from
    /// before the store was opened, are in [`GroupStats`](crate::GroupStats) only.
    pub fn on_loss(mut self, hook: impl Fn(&Loss) + Send + Sync + 'static) -> Self {
        self.hooks.on_loss = Hook::new(hook);
        self
    }

    /// Checks the names and settings, as subscribing does.
    pub fn check(&self) -> Result<()> {
        check_topic_name(&self.topic)?;
        check_group_name(&self.group)?;
        self.tags.parse::<Tags>()?;
        self.policy.check()
    }

    pub(crate) fn without_threads(mut self) -> Self {
        self.default_workers = WORKERS_WITHOUT_THREADS;
        if !self.has_chosen_workers {
            self.policy.workers = self.default_workers;
        }
        self
    }

    /// Checks these settings as a replacement for those of a running subscription.
    pub(crate) fn replacing(mut self, old: &Self) -> Result<Self> {
        if !self.has_chosen_workers {
            self.policy.workers = old.default_workers;
        }
        self.policy.is_pulled = old.policy.is_pulled;
        self.policy.is_out_of_process |= old.policy.is_out_of_process;
        let changes = [
            ("topic", self.topic != old.topic),
            ("group", self.group != old.group),
            ("order", self.policy.order != old.policy.order),
            ("start position", self.start != old.start),
            ("tag expression", self.tags != old.tags),
            ("choice of oldest first", self.oldest_first != old.oldest_first),
            ("choice on damage", self.on_damage != old.on_damage),
            ("filter or hook", self.hooks != old.hooks),
        ];
        let rule = "it cannot change while the group is subscribed";
        for (setting, has_changed) in changes {
            policy::require(setting, !has_changed, rule)?;
        }
        self.check().map(|()| Self { default_workers: old.default_workers, ..self })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_settings_do_not_bring_the_work_back_into_this_process() {
        let base = Subscription::new("orders", "relay");
        let running = base.clone().out_of_process(true);
        assert!(base.workers(2).replacing(&running).unwrap().policy.is_out_of_process);
    }
}

//! A topic's cached route. It never changes: a pick only reads it, and a refresh makes another.

use std::borrow::Borrow;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use ferrylog_storage::{Error, Message, QueueId, Result};

use super::gate::Gate;
use super::health::Health;
use super::nanos;
use super::target::{BrokerQueue, Choice};
use crate::broker::{BrokerName, Holder, Link};
use crate::runtime::caught;

const MIXED_KEYS: &str = "it goes to one queue, and its messages have different keys or dedup ids; \
                          name the queue, or use `send_each`";

/// One broker of a table.
pub(crate) struct Member {
    pub holder: Holder,
    pub link: Arc<Link>,
    pub health: Arc<Health>,
    pub gate: Arc<Gate>,
}

/// A topic's next position in the round robin, and its next refresh. Both outlast its tables.
#[derive(Default)]
pub(crate) struct Schedule {
    position: AtomicU32,
    refresh_at: AtomicU64,
}

impl Schedule {
    pub fn new(first_position: u32) -> Self {
        Self { position: AtomicU32::new(first_position), refresh_at: AtomicU64::new(u64::MAX) }
    }

    /// The counter wraps to its place in the round, so that no queue is skipped or served twice.
    #[inline]
    fn advance(&self, queues: u32) -> u32 {
        let next = |position: u32| position.checked_add(1).or_else(|| Some(position % queues + 1));
        let (Ok(position) | Err(position)) = self.position.fetch_update(Relaxed, Relaxed, next);
        position
    }

    pub fn refresh_by(&self, time: Duration) {
        self.refresh_at.fetch_min(nanos(time), Relaxed);
    }

    pub fn cancel_refresh(&self) {
        self.refresh_at.store(u64::MAX, Relaxed);
    }
}

type Pick<'t> = (&'t Member, QueueId);

pub(crate) struct RouteTable {
    pub topic: Arc<str>,
    members: Vec<Member>,
    /// Whether the route is known to have all the queues that keys belong to.
    pub is_complete: bool,
    schedule: Arc<Schedule>,
    /// What keys and selectors pick from.
    keyed: Vec<BrokerQueue>,
    /// How many queues the round robin has while no broker is avoided.
    round_len: u32,
    is_current: AtomicBool,
}

impl RouteTable {
    pub fn new(
        topic: Arc<str>,
        mut members: Vec<Member>,
        is_complete: bool,
        schedule: Arc<Schedule>,
    ) -> Self {
        // With all brokers down, any is worth a try.
        if !members.iter().any(|member| member.holder.is_up) {
            members.iter_mut().for_each(|member| member.holder.is_up = true);
        }
        let holders = || members.iter().map(|member| &member.holder);
        let keyed = holders().filter(|holder| holder.has_keys).flat_map(|holder| {
            (0..holder.queues).map(QueueId).map(|queue| BrokerQueue { broker: holder.name, queue })
        });
        let round_len = holders().filter(|holder| holder.is_up).map(|holder| holder.queues).sum();
        let (keyed, is_current) = (keyed.collect(), AtomicBool::new(true));
        Self { topic, members, is_complete, schedule, keyed, round_len, is_current }
    }

    pub fn member(&self, broker: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.holder.name == broker)
    }

    pub fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.members.iter().map(|member| &member.link)
    }

    /// Whether the table leads only to local topics that have been deleted.
    pub fn is_deleted(&self) -> bool {
        self.links().all(|link| link.is_deleted())
    }

    /// Whether the table is still in the cache.
    #[inline]
    pub(super) fn is_current(&self) -> bool {
        self.is_current.load(Relaxed)
    }

    pub(super) fn retire(&self) {
        self.is_current.store(false, Relaxed);
    }

    /// When a refresh is due, this is true for one caller, who must start it.
    #[inline]
    pub fn take_refresh(&self, now: Duration) -> bool {
        let is_due = |at: u64| (at <= nanos(now)).then_some(u64::MAX);
        self.schedule.refresh_at.fetch_update(Relaxed, Relaxed, is_due).is_ok()
    }

    /// Whether both tables have the same queues, so that a pick from one holds for the other.
    pub fn is_laid_out_as(&self, other: &Self) -> bool {
        let layout = |Member { holder, .. }: &Member| (holder.name, holder.queues, holder.has_keys);
        self.members.iter().map(layout).eq(other.members.iter().map(layout))
    }

    pub(super) fn up(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| member.holder.is_up)
    }

    /// Whether a send could go to a broker that is not `broker`, and is not among `failed`.
    pub fn has_fallback(&self, choice: &Choice, broker: BrokerName, failed: &[BrokerName]) -> bool {
        let mut names = self.up().map(|member| member.holder.name);
        choice.is_unordered() && names.any(|name| name != broker && !failed.contains(&name))
    }

    /// Returns `None` if the send needs a better route. `failed` has its earlier attempts' brokers.
    #[inline(always)]
    pub fn pick<'a, M: Borrow<Message<'a>>>(
        &self,
        choice: &mut Choice,
        messages: &[M],
        failed: &[BrokerName],
        now: Duration,
    ) -> Result<Option<Pick<'_>>> {
        if let (Choice::Auto, [only], [_], true) =
            (&*choice, &*self.members, &*self.keyed, self.is_complete)
        {
            return Ok(Some((only, QueueId(0))));
        }
        self.pick_among_several(choice, messages, failed, now)
    }

    fn pick_among_several<'a, M: Borrow<Message<'a>>>(
        &self,
        choice: &mut Choice,
        messages: &[M],
        failed: &[BrokerName],
        now: Duration,
    ) -> Result<Option<Pick<'_>>> {
        if let Choice::Auto = choice {
            let next = || Choice::RoundRobin(self.schedule.advance(self.round_len));
            *choice = Choice::by_key(messages).unwrap_or_else(next);
        }
        match *choice {
            Choice::RoundRobin(position) => Ok(self.round_robin(position, failed, now)),
            _ if !self.is_complete => Ok(None),
            Choice::Hash(hash) if !self.keyed.is_empty() => {
                self.keyed_at((hash % self.keyed.len() as u32) as usize).map(Some)
            }
            // The queues of a deleted topic must not decide what is picked, or refused.
            _ if self.links().any(|link| link.is_deleted()) => Ok(None),
            _ => self.as_requested(choice, messages.first().map(Borrow::borrow)).map(Some),
        }
    }

    #[inline]
    fn round_robin(&self, position: u32, failed: &[BrokerName], now: Duration) -> Option<Pick<'_>> {
        let is_fit = |member: &Member| !member.health.is_avoided(now);
        if self.members.len() == 1 || (failed.is_empty() && self.up().all(is_fit)) {
            return nth_queue(self.up(), position % self.round_len);
        }
        let mut members: Vec<&Member> = self.up().collect();
        if !narrow(&mut members, |member| !failed.contains(&member.holder.name)) {
            narrow(&mut members, |member| Some(&member.holder.name) != failed.last());
        }
        if !narrow(&mut members, is_fit) {
            members.sort_by_cached_key(|member| member.health.rank());
            members.truncate(members.len().div_ceil(2));
            // Unsorted, two brokers that keep changing ranks could leave one with every send.
            members.sort_by_key(|member| member.holder.name);
        }
        let queues: u32 = members.iter().map(|member| member.holder.queues).sum();
        nth_queue(members.into_iter(), position % queues)
    }

    #[inline]
    fn keyed_at(&self, index: usize) -> Result<Pick<'_>> {
        let members = self.members.iter().filter(|member| member.holder.has_keys);
        u32::try_from(index).ok().and_then(|index| nth_queue(members, index)).ok_or_else(|| {
            self.refusal(format!("index {index} was picked, of {} queues", self.keyed.len()))
        })
    }

    fn as_requested(&self, choice: &mut Choice, first: Option<&Message<'_>>) -> Result<Pick<'_>> {
        match (mem::replace(choice, Choice::OnlyQueue), first) {
            (Choice::Named(broker, queue), _) => {
                let pick = self.named(broker.as_deref(), queue);
                *choice = Choice::Named(broker, queue);
                pick
            }
            _ if self.keyed.is_empty() => Err(self.refusal("no broker takes its keys".into())),
            (Choice::Selector(selector), Some(message)) => {
                let index = caught(|| selector(&self.keyed, message))
                    .map_err(|panic| self.refusal(format!("the selector {}", panic.reason())))?;
                *choice = Choice::Selected { index, among: self.keyed.len() };
                self.keyed_at(index)
            }
            (Choice::Selected { among, .. }, _) if among != self.keyed.len() => {
                Err(self.refusal("its queues have changed since the selector ran".into()))
            }
            (selected @ Choice::Selected { index, .. }, _) => {
                *choice = selected;
                self.keyed_at(index)
            }
            _ if self.keyed.len() == 1 => self.keyed_at(0),
            _ => Err(Error::InvalidSetting { setting: "batch", rule: MIXED_KEYS.into() }),
        }
    }

    fn named(&self, broker: Option<&str>, queue: QueueId) -> Result<Pick<'_>> {
        let absent = |name| self.refusal(format!("it is not on a broker {name:?}"));
        let member = match (broker, &*self.members) {
            (None, [only]) => only,
            (None, _) => return Err(self.refusal("it is on several brokers, so name one".into())),
            (Some(name), _) => self.member(name).ok_or_else(|| absent(name))?,
        };
        let Holder { name, queues, .. } = &member.holder;
        let detail = || format!("it has {queues} on {name:?}, and so no queue {queue}");
        if queue.0 < *queues { Ok((member, queue)) } else { Err(self.refusal(detail())) }
    }

    pub fn refusal(&self, detail: String) -> Error {
        Error::QueueNotFound { topic: self.topic.to_string(), detail }
    }
}

/// Counts through the members' queues.
#[inline]
fn nth_queue<'t>(members: impl Iterator<Item = &'t Member>, mut index: u32) -> Option<Pick<'t>> {
    for member in members {
        match index.checked_sub(member.holder.queues) {
            Some(beyond) => index = beyond,
            None => return Some((member, QueueId(index))),
        }
    }
    None
}

/// Keeps the members that are wanted, unless none is. Returns whether any is.
fn narrow(members: &mut Vec<&Member>, is_wanted: impl Fn(&Member) -> bool) -> bool {
    let wanted: Vec<&Member> = members.iter().copied().filter(|member| is_wanted(member)).collect();
    let has_any = !wanted.is_empty();
    if has_any {
        *members = wanted;
    }
    has_any
}

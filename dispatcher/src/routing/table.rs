//! A topic's cached route. It never changes: a pick only reads it, and a refresh makes another.

use std::borrow::Borrow;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use ferrylog_storage::{Durability, Error, Message, QueueId, Result, Topic};

use super::health::Health;
use super::nanos;
use super::target::{BrokerQueue, Choice};
use crate::broker::{Broker, BrokerName, Holder};
use crate::runtime::caught;

/// The way to a topic on one broker.
pub(crate) enum Link {
    Local(Topic),
    Other(Arc<dyn Broker>),
}

impl Link {
    /// A store that cannot give the topic as the route has it is left to say why when it is sent
    /// to.
    pub fn to(holder: &Holder, topic: &str) -> Arc<Self> {
        let local = holder.broker.as_store().and_then(|store| store.topic(topic).ok());
        let local = local.filter(|topic| topic.queues().len() == holder.queues as usize);
        Arc::new(local.map_or_else(|| Self::Other(holder.broker.clone()), Self::Local))
    }

    pub fn syncs_all(&self) -> bool {
        matches!(self, Self::Local(topic) if topic.options().get_durability() == Durability::Sync)
    }

    pub fn is_deleted(&self) -> bool {
        matches!(self, Self::Local(topic) if topic.is_deleted())
    }
}

pub(crate) struct Member {
    pub holder: Holder,
    pub link: Arc<Link>,
    pub health: Arc<Health>,
    /// Whether every earlier send has been written, so that a new one can go straight to the store.
    pub is_clear: Arc<AtomicBool>,
}

/// What a topic keeps from one table to the next.
pub(crate) struct Marks {
    turn: AtomicU32,
    refresh_at: AtomicU64,
}

impl Marks {
    pub fn new(first_turn: u32) -> Self {
        Self { turn: AtomicU32::new(first_turn), refresh_at: AtomicU64::new(u64::MAX) }
    }

    /// The counter wraps to its place in the round, so that no queue is skipped or served twice.
    #[inline]
    fn take_turn(&self, queues: u32) -> u32 {
        let next = |turn: u32| turn.checked_add(1).or_else(|| Some(turn % queues + 1));
        let (Ok(turn) | Err(turn)) = self.turn.fetch_update(Relaxed, Relaxed, next);
        turn
    }

    pub fn refresh_by(&self, time: Duration) {
        self.refresh_at.fetch_min(nanos(time), Relaxed);
    }

    /// True for one caller, who must see to the refresh.
    #[inline]
    pub fn take_refresh(&self, now: Duration) -> bool {
        let is_due = |at: u64| (at <= nanos(now)).then_some(u64::MAX);
        self.refresh_at.fetch_update(Relaxed, Relaxed, is_due).is_ok()
    }

    pub fn cancel_refresh(&self) {
        self.refresh_at.store(u64::MAX, Relaxed);
    }
}

pub(crate) type Pick<'t> = (&'t Member, QueueId);

pub(crate) struct Table {
    pub topic: Arc<str>,
    pub members: Vec<Member>,
    /// Why the route may lack some of the queues that keys belong to.
    pub gap: Option<Error>,
    pub marks: Arc<Marks>,
    /// What keys and selectors pick from.
    keyed: Vec<BrokerQueue>,
    /// How many queues take turns while nobody is benched.
    turns: u32,
    is_current: AtomicBool,
}

impl Table {
    pub fn new(
        topic: Arc<str>,
        mut members: Vec<Member>,
        gap: Option<Error>,
        marks: Arc<Marks>,
    ) -> Self {
        // With all of them down, any is worth a try.
        if !members.iter().any(|member| member.holder.is_up) {
            members.iter_mut().for_each(|member| member.holder.is_up = true);
        }
        let holders = || members.iter().map(|member| &member.holder);
        let keyed = holders().filter(|holder| holder.has_keys).flat_map(|holder| {
            (0..holder.queues)
                .map(|queue| BrokerQueue { broker: holder.name, queue: QueueId(queue) })
        });
        let turns = holders().filter(|holder| holder.is_up).map(|holder| holder.queues).sum();
        let is_current = AtomicBool::new(true);
        Self { keyed: keyed.collect(), turns, topic, members, gap, marks, is_current }
    }

    /// Whether it is still in the cache.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.is_current.load(Relaxed)
    }

    pub fn retire(&self) {
        self.is_current.store(false, Relaxed);
    }

    /// Whether it has the same queues, so that a pick from one holds for the other.
    pub fn is_laid_out_as(&self, other: &Self) -> bool {
        let layout = |Member { holder, .. }: &Member| (holder.name, holder.queues, holder.has_keys);
        self.members.iter().map(layout).eq(other.members.iter().map(layout))
    }

    fn up(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| member.holder.is_up)
    }

    /// Whether a send could go to a broker that is none of these.
    pub fn has_other_than(&self, choice: &Choice, brokers: &[BrokerName]) -> bool {
        matches!(choice, Choice::Turn(_))
            && self.up().any(|member| !brokers.contains(&member.holder.name))
    }

    /// `failed` are the brokers of the send's earlier attempts. `None` if it needs a better route.
    #[inline(always)]
    pub fn pick<'a, M: Borrow<Message<'a>>>(
        &self,
        choice: &mut Choice,
        messages: &[M],
        failed: &[BrokerName],
        now: Duration,
    ) -> Result<Option<Pick<'_>>> {
        if let (Choice::Open, [only], [_], None) =
            (&*choice, &*self.members, &*self.keyed, &self.gap)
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
        if let Choice::Open = choice {
            let in_turn = || Choice::Turn(self.marks.take_turn(self.turns));
            *choice = Choice::by_key(messages).unwrap_or_else(in_turn);
        }
        match *choice {
            Choice::Turn(turn) => Ok(self.in_turn(turn, failed, now)),
            _ if self.gap.is_some() => Ok(None),
            Choice::Hash(hash) if !self.keyed.is_empty() => {
                self.keyed_at((hash % self.keyed.len() as u32) as usize).map(Some)
            }
            // The queues of a deleted topic must not decide what is picked, or refused.
            _ if self.members.iter().any(|member| member.link.is_deleted()) => Ok(None),
            _ => self.as_told(choice, messages.first().map(Borrow::borrow)).map(Some),
        }
    }

    #[inline]
    fn in_turn(&self, turn: u32, failed: &[BrokerName], now: Duration) -> Option<Pick<'_>> {
        let is_fit = |member: &Member| !member.health.is_benched(now);
        if self.members.len() == 1 || (failed.is_empty() && self.up().all(is_fit)) {
            return nth_queue(self.up(), turn % self.turns);
        }
        let mut members: Vec<&Member> = self.up().collect();
        if !narrow(&mut members, |member| !failed.contains(&member.holder.name)) {
            narrow(&mut members, |member| Some(&member.holder.name) != failed.last());
        }
        if !narrow(&mut members, is_fit) {
            members.sort_by_cached_key(|member| member.health.rank());
            members.truncate(members.len().div_ceil(2));
            // Or two that keep changing places could leave one of them with every turn.
            members.sort_by_key(|member| member.holder.name);
        }
        let queues: u32 = members.iter().map(|member| member.holder.queues).sum();
        nth_queue(members.into_iter(), turn % queues)
    }

    #[inline]
    fn keyed_at(&self, index: usize) -> Result<Pick<'_>> {
        let members = self.members.iter().filter(|member| member.holder.has_keys);
        u32::try_from(index).ok().and_then(|index| nth_queue(members, index)).ok_or_else(|| {
            self.refusal(format!("index {index} was picked, of {} queues", self.keyed.len()))
        })
    }

    fn as_told(&self, choice: &mut Choice, first: Option<&Message<'_>>) -> Result<Pick<'_>> {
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
            _ => Err(Error::InvalidSetting {
                setting: "batch",
                rule: "it goes to one queue, and its messages have different keys or dedup ids; \
                       name the queue, or use `send_each`"
                    .into(),
            }),
        }
    }

    fn named(&self, broker: Option<&str>, queue: QueueId) -> Result<Pick<'_>> {
        let member = match (broker, &*self.members) {
            (None, [only]) => only,
            (None, _) => return Err(self.refusal("it is on several brokers, so name one".into())),
            (Some(name), members) => (members.iter().find(|member| member.holder.name == name))
                .ok_or_else(|| self.refusal(format!("it is not on a broker {name:?}")))?,
        };
        let Holder { name, queues, .. } = &member.holder;
        let lacks =
            || self.refusal(format!("it has {queues} on {name:?}, and so no queue {queue}"));
        (queue.0 < *queues).then_some((member, queue)).ok_or_else(lacks)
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

/// Keeps those that are wanted, unless there are none.
fn narrow(members: &mut Vec<&Member>, is_wanted: impl Fn(&Member) -> bool) -> bool {
    let wanted: Vec<&Member> = members.iter().copied().filter(|member| is_wanted(member)).collect();
    let has_any = !wanted.is_empty();
    if has_any {
        *members = wanted;
    }
    has_any
}

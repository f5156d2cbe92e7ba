//! The leases that a group's consumers hold, by token.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrylog::{Failure, Lease, LeaseRef};
use parking_lot::{Condvar, Mutex};

use crate::api::{Answered, Fate, LeaseToken, Leased, MAX_LEASE};
use crate::{Result, runtime};

/// How often expired leases are looked for while any is out. The engine ends them on time by
/// itself; this only lets go of their records, which keep a segment on the disk.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// Each lease takes about 1 KiB. Beyond this many in all groups together, a group gets only a few.
const MAX_IN_ALL: usize = 1 << 16;
const FEW: usize = 8;

/// Counts the leases of all groups, each of which keeps a reference to it.
#[derive(Default)]
pub(super) struct Census(Arc<()>);

pub(super) struct Leases {
    census: Weak<()>,
    table: Mutex<Table>,
    emptied: Condvar,
}

struct Table {
    /// Dropping a lease fails it, which may wake anyone: drop none under the lock.
    out: HashMap<LeaseToken, Out>,
    /// Its upper half is random, so that no token outlives its table.
    next_token: u128,
    is_swept: bool,
}

struct Out {
    lease: Lease,
    /// The token that stands for all the leases of its reply.
    alias: Option<LeaseToken>,
    _counted: Option<Arc<()>>,
}

impl Leases {
    pub fn new(census: &Census) -> Arc<Self> {
        let next_token = u128::from(RandomState::new().hash_one(())) << 64;
        let table = Table { out: HashMap::new(), next_token, is_swept: false };
        let census = Arc::downgrade(&census.0);
        Arc::new(Self { census, table: Mutex::new(table), emptied: Condvar::new() })
    }

    /// How many more may be handed out.
    pub fn room(&self) -> usize {
        let in_all = self.census.strong_count().saturating_sub(1);
        MAX_IN_ALL.saturating_sub(in_all).max(FEW.saturating_sub(self.table.lock().out.len()))
    }

    pub fn hand_out(
        self: &Arc<Self>,
        leases: Vec<Lease>,
        alias: Option<LeaseToken>,
    ) -> Vec<Leased> {
        let mut table = self.table.lock();
        if !leases.is_empty()
            && !mem::replace(&mut table.is_swept, true)
            && let Ok(runtime) = runtime::handle()
        {
            runtime.spawn(Self::sweep(Arc::downgrade(self)));
        }
        let note = |lease: Lease| {
            table.next_token += 1;
            let (record, token) = ((**lease).clone(), LeaseToken(table.next_token));
            let leased =
                Leased { record, queue: lease.queue(), attempt: lease.attempt(), lease: token };
            table.out.insert(token, Out { lease, alias, _counted: self.census.upgrade() });
            leased
        };
        leases.into_iter().map(note).collect()
    }

    async fn sweep(leases: Weak<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let Some(leases) = leases.upgrade() else { return };
            let _expired = leases.take_if(|lease| lease.is_cancelled());
            let mut table = leases.table.lock();
            if table.out.is_empty() {
                table.is_swept = false;
                table.out.shrink_to_fit();
                return;
            }
        }
    }

    pub fn ack(&self, tokens: &[LeaseToken]) -> Result<Answered> {
        self.answer(tokens, |lease| lease.ack().map(|()| None))
    }

    /// With no failure, they are released.
    pub fn fail(&self, tokens: &[LeaseToken], failure: Option<Failure>) -> Result<Answered> {
        self.answer(tokens, |lease| match failure.clone() {
            Some(failure) => lease.fail(failure),
            None if lease.is_cancelled() => Err(ferrylog::Error::LeaseExpired),
            None => {
                lease.release();
                Ok(None)
            }
        })
    }

    fn answer(
        &self,
        tokens: &[LeaseToken],
        give: impl Fn(Lease) -> ferrylog::Result<Option<ferrylog::Next>>,
    ) -> Result<Answered> {
        let mut table = self.table.lock();
        let taken = Vec::from_iter(tokens.iter().map(|&token| (token, table.out.remove(&token))));
        drop(table);
        let mut answered = Answered::default();
        for (token, out) in taken {
            match out.map_or(Err(ferrylog::Error::LeaseExpired), |out| give(out.lease)) {
                Ok(next) => answered.fates.extend(next.map(|next| Fate::of(token, next))),
                Err(ferrylog::Error::LeaseExpired) => answered.expired.push(token),
                Err(error) => return Err(error.into()),
            }
        }
        self.emptied.notify_all();
        Ok(answered)
    }

    pub fn extend(&self, tokens: &[LeaseToken], time: Duration) -> Answered {
        let (table, time) = (self.table.lock(), time.min(MAX_LEASE));
        let extend = |out: &Out| out.lease.extend(time).is_ok();
        let mut expired = tokens.to_vec();
        expired.retain(|token| !table.out.get(token).is_some_and(extend));
        if !expired.is_empty() {
            let asked: HashSet<LeaseToken> = expired.iter().copied().collect();
            let by_alias = |out: &Out| out.alias.filter(|it| asked.contains(it) && extend(out));
            let kept: HashSet<LeaseToken> = table.out.values().filter_map(by_alias).collect();
            expired.retain(|token| !kept.contains(token));
        }
        Answered { expired, fates: Vec::new() }
    }

    pub fn find(&self, token: LeaseToken) -> Option<LeaseRef> {
        self.table.lock().out.get(&token).map(|out| out.lease.to_ref())
    }

    pub fn has_any(&self) -> bool {
        self.table.lock().has_any()
    }

    /// Returns once each has been answered or has expired, or the time has come.
    pub fn wait_until_none(&self, until: Instant) {
        let mut table = self.table.lock();
        while table.has_any() && Instant::now() < until {
            self.emptied.wait_until(&mut table, until.min(Instant::now() + SWEEP_EVERY));
        }
    }

    pub fn take_if(&self, pick: impl Fn(&Lease) -> bool) -> Vec<Lease> {
        let mut table = self.table.lock();
        table.out.extract_if(|_, out| pick(&out.lease)).map(|(_, out)| out.lease).collect()
    }
}

impl Table {
    fn has_any(&self) -> bool {
        self.out.values().any(|out| !out.lease.is_cancelled())
    }
}

//! The leases that a group's consumers hold, by token.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrylog::{Failure, Lease, LeaseRef};
use parking_lot::{Condvar, Mutex};

use super::acking::Sends;
use super::memory::{Charge, Share};
use crate::api::{Answered, Fate, Forward, LeaseToken, Leased, MAX_LEASE};
use crate::{Result, runtime};

/// How often expired leases are looked for while any is out. The engine ends them on time by
/// itself; this only lets go of their records, which keep a segment on the disk.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// What a group keeps for each lease that it has had out at once, until it is unsubscribed.
const BYTES_A_LEASE: usize = 1 << 10;
/// A group can always have this many out.
const FEW: usize = 8;
const KEPT_FOR_NEW_GROUPS: usize = 8 << 20;

pub(super) struct Leases {
    table: Mutex<Table>,
    emptied: Condvar,
}

struct Table {
    /// Dropping a lease fails it, which may wake anyone: drop none under the lock.
    out: HashMap<LeaseToken, Out>,
    /// Its upper half is random, so that no token outlives its table.
    next_token: u128,
    is_swept: bool,
    /// The most that have been out at once.
    peak: usize,
    charge: Charge,
}

struct Out {
    lease: Lease,
    /// The token that stands for all the leases of its reply.
    alias: Option<LeaseToken>,
}

impl Leases {
    /// The charge is for the rest of the group, and grows with its leases.
    pub fn new(charge: Charge) -> Arc<Self> {
        let next_token = u128::from(RandomState::new().hash_one(())) << 64;
        let table = Table { out: HashMap::new(), next_token, is_swept: false, peak: FEW, charge };
        Arc::new(Self { table: Mutex::new(table), emptied: Condvar::new() })
    }

    /// How many more may be handed out.
    pub fn room(&self, memory: &Share) -> usize {
        let table = self.table.lock();
        table.peak.saturating_sub(table.out.len())
            + memory.free().saturating_sub(KEPT_FOR_NEW_GROUPS) / BYTES_A_LEASE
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
        let beyond_peak = (table.out.len() + leases.len()).saturating_sub(table.peak);
        table.peak += beyond_peak;
        table.charge.add(beyond_peak * BYTES_A_LEASE);
        let note = |lease: Lease| {
            table.next_token += 1;
            let (record, token) = ((**lease).clone(), LeaseToken(table.next_token));
            let leased =
                Leased { record, queue: lease.queue(), attempt: lease.attempt(), lease: token };
            table.out.insert(token, Out { lease, alias });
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
                return;
            }
        }
    }

    pub fn ack(&self, tokens: &[LeaseToken], sends: &[Forward]) -> Result<Answered> {
        let answered = Sends::new(tokens, sends)?.ack(self.take(tokens));
        self.emptied.notify_all();
        answered
    }

    /// With no failure, they are released.
    pub fn fail(&self, tokens: &[LeaseToken], failure: Option<Failure>) -> Result<Answered> {
        let give = |lease: Lease| match failure.clone() {
            Some(failure) => lease.fail(failure),
            None if lease.is_cancelled() => Err(ferrylog::Error::LeaseExpired),
            None => {
                lease.release();
                Ok(None)
            }
        };
        let mut answered = Answered::default();
        for (token, lease) in self.take(tokens) {
            match lease.map_or(Err(ferrylog::Error::LeaseExpired), give) {
                Ok(next) => answered.fates.extend(next.map(|next| Fate::of(token, next))),
                Err(ferrylog::Error::LeaseExpired) => answered.expired.push(token),
                Err(error) => return Err(error.into()),
            }
        }
        self.emptied.notify_all();
        Ok(answered)
    }

    fn take(&self, tokens: &[LeaseToken]) -> Vec<(LeaseToken, Option<Lease>)> {
        let mut table = self.table.lock();
        tokens.iter().map(|&token| (token, table.out.remove(&token).map(|it| it.lease))).collect()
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
        Answered { expired, ..Answered::default() }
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

//! The leases that a group's consumers hold, by token.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrylog::{Failure, Lease};
use parking_lot::{Condvar, Mutex};

use crate::api::{Answered, Fate, LeaseToken, Leased, MAX_LEASE};
use crate::{Result, runtime};

/// How often expired leases are looked for while any is out. The engine ends them on time by
/// itself; this only lets go of their records, which keep a segment on the disk.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Leases {
    table: Mutex<Table>,
    emptied: Condvar,
}

struct Table {
    /// Dropping a lease fails it, which may wake anyone: drop none under the lock.
    out: HashMap<LeaseToken, Lease>,
    /// Its upper half is random, so that no token outlives its table.
    next_token: u128,
    is_swept: bool,
}

impl Leases {
    pub fn new() -> Arc<Self> {
        let next_token = u128::from(RandomState::new().hash_one(())) << 64;
        let table = Table { out: HashMap::new(), next_token, is_swept: false };
        Arc::new(Self { table: Mutex::new(table), emptied: Condvar::new() })
    }

    pub fn hand_out(self: &Arc<Self>, leases: Vec<Lease>) -> Vec<Leased> {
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
            table.out.insert(token, lease);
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

    pub fn ack(&self, tokens: &[LeaseToken]) -> Result<Answered> {
        self.answer(tokens, |lease| lease.ack().map(|()| None))
    }

    pub fn fail(&self, tokens: &[LeaseToken], failure: &Failure) -> Result<Answered> {
        self.answer(tokens, |lease| lease.fail(failure.clone()))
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
        for (token, lease) in taken {
            match lease.map_or(Err(ferrylog::Error::LeaseExpired), &give) {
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
        let is_expired = |token: &LeaseToken| {
            table.out.get(token).is_none_or(|lease| lease.extend(time).is_err())
        };
        Answered { expired: tokens.iter().copied().filter(is_expired).collect(), fates: Vec::new() }
    }

    /// The first of them is the next to go.
    pub fn give_back(&self, tokens: &[LeaseToken]) {
        let mut table = self.table.lock();
        let taken = Vec::from_iter(tokens.iter().rev().filter_map(|one| table.out.remove(one)));
        drop(table);
        taken.into_iter().for_each(Lease::give_back);
        self.emptied.notify_all();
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
        self.table.lock().out.extract_if(|_, lease| pick(lease)).map(|(_, lease)| lease).collect()
    }
}

impl Table {
    fn has_any(&self) -> bool {
        self.out.values().any(|lease| !lease.is_cancelled())
    }
}

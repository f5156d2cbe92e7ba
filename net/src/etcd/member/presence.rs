//! Holding a broker's name, by a lease.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::{sleep, timeout};

use super::broker::Broker;
use crate::etcd::clients::is_https;
use crate::etcd::gateway::{Gateway, Write};
use crate::etcd::view::{CLAIMS, Claim, MEMBERS, Member, View, decode, encode};
use crate::etcd::wire::Entry;
use crate::runtime::blocking;
use crate::{Access, Client, Code, Error, Result};

pub(super) const RETRY_EVERY: Duration = Duration::from_millis(250);
/// etcd rounds a lease's time down, and looks for lapsed ones twice a second.
const TIME_TO_LAPSE: Duration = Duration::from_millis(2500);
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);
const TIME_FOR_RIVAL: Duration = Duration::from_secs(1);

pub(super) struct Presence {
    broker: Arc<Broker>,
    /// 0 until it has one.
    lease: i64,
    pub has_arrived: bool,
}

impl Presence {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { broker, lease: 0, has_arrived: false }
    }

    /// Returns only if another broker has the name.
    pub async fn keep(&mut self) -> Error {
        let (core, etcd) = (self.broker.service.0.clone(), self.broker.etcd.clone());
        let (mut mirror, mut renew_at, mut complaint) = (etcd.mirror.clone(), Instant::now(), None);
        let mut is_draining = false;
        loop {
            let view = tokio::select! {
                view = mirror.next(renew_at.saturating_duration_since(Instant::now())) => view,
                () = core.closing.cancelled(), if !is_draining => {
                    is_draining = true;
                    None
                }
            };
            let is_as_it_should_be = view.as_ref().is_some_and(|view| self.is_shown_in(view));
            let started = Instant::now();
            let outcome = match is_as_it_should_be {
                true if started < renew_at => continue,
                true => self.renew().await,
                false => self.assert().await,
            };
            renew_at = started + if outcome.is_ok() { etcd.options.lease / 3 } else { RETRY_EVERY };
            match outcome {
                Err(error) if error.code() == Code::Conflict => return error,
                // The mirror reports that.
                Err(error) if error.code() == Code::Unreachable => {}
                Err(error) if complaint.replace(error.to_string()) != Some(error.to_string()) => {
                    tracing::warn!("cannot stay alive: {error}");
                }
                Err(_) => {}
                Ok(()) => complaint = None,
            }
        }
    }

    /// Makes etcd show the broker as it is now.
    pub async fn assert(&mut self) -> Result<()> {
        let [claim_key, member_key] = [CLAIMS, MEMBERS].map(|folder| self.key_in(folder));
        loop {
            self.renew().await?;
            let known = self.broker.etcd.mirror.revision();
            let seen = self.gateway().read(&[&claim_key, &member_key]).await?;
            // An empty etcd is to show nobody as alive before the layouts have been put back.
            if seen.revision < known {
                return Err(Error::new(Code::Unreachable, "etcd has lost data"));
            }
            if self.is_shown_in(&seen) {
                return Ok(());
            }
            // A twin that came later has the same stamp, but not the same lease.
            let is_own = |held: &Entry| {
                held.lease == self.lease || (!self.has_arrived && self.broker.holds(held))
            };
            if let Some(rival) = seen.entries.get(&claim_key).filter(|held| !is_own(held)) {
                self.outlast(rival).await?;
                continue;
            }
            let claim = Write::put(claim_key.clone(), encode(&self.claim()));
            let member =
                Write::put(member_key.clone(), encode(&Member { url: self.broker.url.clone() }));
            let writes = [Write { lease: self.lease, ..claim }, member];
            if self.gateway().write_if(&seen, &claim_key, &writes).await? {
                return Ok(());
            }
        }
    }

    /// Frees the name at once, if etcd is there.
    pub async fn leave(&self) {
        if self.lease != 0 {
            drop(timeout(TIME_TO_LEAVE, self.gateway().leases().revoke(self.lease)).await);
        }
    }

    async fn renew(&mut self) -> Result<()> {
        if self.lease == 0 || !self.gateway().leases().renew(self.lease).await? {
            let lease = self.gateway().leases().grant(self.broker.etcd.options.lease).await?;
            if std::mem::replace(&mut self.lease, lease) != 0 && self.has_arrived {
                tracing::warn!("this broker's lease in etcd had lapsed; it registers again");
            }
        }
        Ok(())
    }

    fn claim(&self) -> Claim {
        let ready = self.has_arrived && self.broker.service.0.check_takes_work().is_ok();
        Claim { url: self.broker.url.clone(), store: self.broker.store.clone(), ready }
    }

    fn is_shown_in(&self, view: &View) -> bool {
        let name = &self.broker.name;
        view.entries.get(&self.key_in(CLAIMS)).is_some_and(|held| held.lease == self.lease)
            && view.get(CLAIMS, name) == Some(self.claim())
            && view.get(MEMBERS, name) == Some(Member { url: self.broker.url.clone() })
    }

    /// Returns once the rival's claim has lapsed or changed hands, and fails if it proves alive.
    async fn outlast(&self, rival: &Entry) -> Result<()> {
        let (name, key) = (self.broker.name.parse()?, self.key_in(CLAIMS));
        let url = decode(&rival.value).map(|Claim { url, .. }| url).unwrap_or_default();
        let options = self.broker.etcd.options.brokers.clone().timeout(TIME_FOR_RIVAL);
        let client = Client::of_member(name, options);
        self.broker.etcd.clients.point(&client, &url, is_https(&self.broker.url));
        if url == self.broker.url || blocking(move || client.health()).await.is_err() {
            tracing::info!(
                "waiting for the lease of the last broker {name:?}, at {url:?}, to lapse"
            );
            let mut lease = self.gateway().leases().look_at(rival.lease).await?;
            let mut started = Instant::now();
            loop {
                sleep(RETRY_EVERY).await;
                let is_overdue =
                    started.elapsed() > lease.time_left().saturating_add(TIME_TO_LAPSE);
                let seen = self.gateway().read(&[&key]).await?;
                if seen.entries.get(&key).is_none_or(|held| held.lease != rival.lease) {
                    return Ok(());
                }
                if is_overdue {
                    let now = self.gateway().leases().look_at(rival.lease).await?;
                    // A new leader of etcd renews every lease.
                    if now.term() == lease.term() {
                        break;
                    }
                    (lease, started) = (now, Instant::now());
                }
            }
        }
        let refusal = format!("the name {name:?} is taken by a live broker, at {url:?}");
        Err(Error::new(Code::Conflict, refusal))
    }

    fn key_in(&self, folder: &str) -> String {
        format!("{folder}{}", self.broker.name)
    }

    fn gateway(&self) -> &Gateway {
        &self.broker.etcd.gateway
    }
}

/// A copy is made at another time. Where that is not known, no earlier process has the same stamp.
pub(super) fn stamp_of(directory: &Path) -> String {
    let known = fs::metadata(directory).ok().and_then(|found| {
        let made = found.created().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        #[cfg(unix)]
        let number = std::os::unix::fs::MetadataExt::ino(&found);
        #[cfg(not(unix))]
        let number = 0;
        Some(format!("{:x}-{number:x}", made.as_nanos()))
    });
    known.unwrap_or_else(|| format!("{:x}", RandomState::new().hash_one(())))
}

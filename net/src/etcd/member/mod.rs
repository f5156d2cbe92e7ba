//! A broker's side. Two tasks keep etcd and the broker in step, so that slow work on the disk cannot
//! cost the broker its lease.

mod presence;
mod settings;
mod stock;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Etcd;
use super::gateway::Entry;
use super::view::{Claim, View, decode};
use crate::runtime::blocking;
use crate::{Client, Code, Error, Result, Service, runtime};
use presence::Presence;
use settings::Settings;

/// For an etcd that is starting, or electing a leader.
const PATIENCE: Duration = Duration::from_secs(10);
/// How soon a topic that the broker has made or deleted by itself is told of.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Keeps a broker alive in etcd, with every topic and with its groups' settings. Dropping it frees
/// the name, and waits up to 2 s for that. The broker stays a member, and keeps its keys.
#[must_use = "dropping it ends the broker's lease"]
pub struct Membership {
    stop: CancellationToken,
    presence: Option<JoinHandle<()>>,
    ousted: Arc<Mutex<Option<Error>>>,
}

/// What the tasks share.
struct Broker {
    etcd: Etcd,
    service: Service,
    name: String,
    url: String,
    /// As in a [`Claim`].
    store: String,
}

impl Broker {
    /// Whether a claim is for its store and its URL. An earlier process that made such a claim is
    /// dead, since only one can own a store.
    fn holds(&self, claim: &Entry) -> bool {
        decode(&claim.value)
            .is_ok_and(|Claim { url, store, .. }| (&url, &store) == (&self.url, &self.store))
    }
}

impl Etcd {
    /// Registers a service under its [name](crate::ServiceOptions::name), as listening at `url`. It
    /// gets every topic and its groups' settings first, and producers come as soon as this returns.
    ///
    /// # Errors
    ///
    /// [`Code::Conflict`] if a live broker has the name. If that one has just died, this waits for its
    /// lease to lapse, unless it had this same store and URL. [`Code::Unreachable`] if etcd has not
    /// answered in 10 s.
    pub fn join(&self, service: &Service, url: &str) -> Result<Membership> {
        let unnamed = || Error::new(Code::Invalid, "a service needs a name in order to join");
        let name = service.0.name.clone().ok_or_else(unnamed)?;
        Client::new(url)?;
        service.0.store.check_owned()?;
        let (etcd, store) = (self.clone(), presence::stamp_of(service.0.store.path()));
        let broker = Broker { etcd, service: service.clone(), name, url: url.into(), store };
        let broker = Arc::new(broker);
        let (mut presence, mut chores) = (Presence::new(broker.clone()), Chores::new(broker));
        if let Err(error) = runtime::block_on(arrive(&mut presence, &mut chores))? {
            runtime::block_on(presence.leave())?;
            return Err(error);
        }

        let (stop, ousted) = (CancellationToken::new(), Arc::<Mutex<_>>::default());
        let (runtime, stopped, verdict) = (runtime::handle()?, stop.clone(), ousted.clone());
        runtime.spawn(stop.clone().run_until_cancelled_owned(chores.keep_doing()));
        let presence = runtime.spawn(async move {
            *verdict.lock() = stopped.run_until_cancelled(presence.keep()).await;
            stopped.cancel();
            presence.leave().await;
        });
        Ok(Membership { stop, presence: Some(presence), ousted })
    }
}

async fn arrive(presence: &mut Presence, chores: &mut Chores) -> Result<()> {
    let (etcd, give_up) = (chores.broker.etcd.clone(), tokio::time::Instant::now() + PATIENCE);
    while let Err(error) = presence.assert().await {
        if error.code() != Code::Unreachable || tokio::time::Instant::now() >= give_up {
            return Err(error);
        }
        tokio::time::sleep(presence::RETRY_EVERY).await;
    }
    let prepare = async { chores.do_once(Arc::new(etcd.0.gateway.snapshot().await?)).await };
    tokio::select! {
        prepared = prepare => prepared?,
        ousted = presence.keep() => return Err(ousted),
    }
    presence.has_arrived = true;
    presence.assert().await
}

/// All but holding the name.
struct Chores {
    broker: Arc<Broker>,
    settings: Arc<Mutex<Settings>>,
    /// What was wrong last time, so that each fault is reported once.
    complaints: BTreeSet<String>,
}

impl Chores {
    fn new(broker: Arc<Broker>) -> Self {
        Self { broker, settings: Arc::default(), complaints: BTreeSet::new() }
    }

    async fn keep_doing(mut self) {
        let (mut mirror, mut done) = (self.broker.etcd.0.mirror.clone(), None);
        loop {
            let Some(view) = mirror.next(LOOK_EVERY).await else { continue };
            let Ok(topics) = stock::on_hand(&self.broker) else { return };
            mirror.set_own_topics(topics.keys().cloned().collect());
            if done.as_ref().is_some_and(|(old, had)| Arc::ptr_eq(old, &view) && *had == topics) {
                continue;
            }
            match self.do_once(view.clone()).await {
                Ok(()) => done = self.complaints.is_empty().then_some((view, topics)),
                // The mirror reports that.
                Err(error) if error.code() == Code::Unreachable => {}
                Err(error) => self.complain([format!("cannot register topics: {error}")].into()),
            }
        }
    }

    async fn do_once(&mut self, view: Arc<View>) -> Result<()> {
        let (broker, settings) = (self.broker.clone(), self.settings.clone());
        let work = move || {
            settings.lock().follow(&broker, &view);
            stock::take(&broker, &view)
        };
        blocking(work).await.map(|complaints| self.complain(complaints))
    }

    fn complain(&mut self, complaints: BTreeSet<String>) {
        complaints.difference(&self.complaints).for_each(|fault| tracing::warn!("{fault}"));
        self.complaints = complaints;
    }
}

impl Membership {
    /// Passes unless another broker has taken the name while this one was cut off from etcd. This
    /// one is then no member any more, and should stop.
    pub fn check(&self) -> Result<()> {
        self.ousted.lock().clone().map_or(Ok(()), Err)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.stop.cancel();
        drop(self.presence.take().map(runtime::block_on));
    }
}

impl fmt::Debug for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Membership").finish_non_exhaustive()
    }
}

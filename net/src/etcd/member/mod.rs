//! A broker's side. Two tasks keep etcd and the broker in step, so that slow work on the disk cannot
//! cost the broker its lease.

mod broker;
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

use super::cluster::Cluster;
use super::view::View;
use crate::runtime::blocking;
use crate::{Client, Code, Error, Result, Service, runtime};
use broker::Broker;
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

impl Membership {
    pub(super) fn start(etcd: Arc<Cluster>, service: &Service, url: &str) -> Result<Self> {
        let unnamed = || Error::new(Code::Invalid, "a service needs a name in order to join");
        let name = service.0.name.clone().ok_or_else(unnamed)?;
        Client::new(url)?;
        service.0.store.check_owned()?;
        let store = presence::stamp_of(service.0.store.path());
        let broker = Broker { etcd, service: service.clone(), name, url: url.into(), store };
        let broker = Arc::new(broker);
        let (mut presence, mut reconciler) =
            (Presence::new(broker.clone()), Reconciler::new(broker));
        if let Err(error) = runtime::block_on(arrive(&mut presence, &mut reconciler))? {
            runtime::block_on(presence.leave())?;
            return Err(error);
        }

        let (stop, ousted) = (CancellationToken::new(), Arc::<Mutex<_>>::default());
        let (runtime, stopped, verdict) = (runtime::handle()?, stop.clone(), ousted.clone());
        runtime.spawn(stop.clone().run_until_cancelled_owned(reconciler.run()));
        let presence = runtime.spawn(async move {
            *verdict.lock() = stopped.run_until_cancelled(presence.keep()).await;
            stopped.cancel();
            presence.leave().await;
        });
        Ok(Self { stop, presence: Some(presence), ousted })
    }

    /// Passes unless another broker has taken the name while this one was cut off from etcd. This
    /// one is then no member any more, and should stop.
    pub fn check(&self) -> Result<()> {
        self.ousted.lock().clone().map_or(Ok(()), Err)
    }
}

async fn arrive(presence: &mut Presence, reconciler: &mut Reconciler) -> Result<()> {
    let (etcd, give_up) = (reconciler.broker.etcd.clone(), tokio::time::Instant::now() + PATIENCE);
    while let Err(error) = presence.assert().await {
        if error.code() != Code::Unreachable || tokio::time::Instant::now() >= give_up {
            return Err(error);
        }
        tokio::time::sleep(presence::RETRY_EVERY).await;
    }
    let prepare = async { reconciler.reconcile(Arc::new(etcd.gateway.snapshot().await?)).await };
    tokio::select! {
        prepared = prepare => prepared?,
        ousted = presence.keep() => return Err(ousted),
    }
    presence.has_arrived = true;
    presence.assert().await
}

/// Keeps the broker's topics and its groups' settings in step with etcd.
struct Reconciler {
    broker: Arc<Broker>,
    settings: Arc<Mutex<Settings>>,
    /// What was wrong last time, so that each fault is reported once.
    complaints: BTreeSet<String>,
}

impl Reconciler {
    fn new(broker: Arc<Broker>) -> Self {
        Self { broker, settings: Arc::default(), complaints: BTreeSet::new() }
    }

    async fn run(mut self) {
        let (mut mirror, mut done) = (self.broker.etcd.mirror.clone(), None);
        loop {
            let Some(view) = mirror.next(LOOK_EVERY).await else { continue };
            let Ok(topics) = stock::on_hand(&self.broker) else { return };
            mirror.set_own_topics(topics.keys().cloned().collect());
            if done.as_ref().is_some_and(|(old, had)| Arc::ptr_eq(old, &view) && *had == topics) {
                continue;
            }
            match self.reconcile(view.clone()).await {
                Ok(()) => done = self.complaints.is_empty().then_some((view, topics)),
                // The mirror reports that.
                Err(error) if error.code() == Code::Unreachable => {}
                Err(error) => self.complain([format!("cannot register topics: {error}")].into()),
            }
        }
    }

    async fn reconcile(&mut self, view: Arc<View>) -> Result<()> {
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

//! A copy of all that is under the prefix, which a task keeps current. It outlasts any outage of
//! etcd.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog::broker::RouteChanges;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::gateway::{Change, Gateway};
use super::recovery;
use super::view::{HOLDINGS, LAYOUTS, SETTINGS, View};
use crate::{Code, Error, Result, runtime};

/// A connection that has died unnoticed is as silent as one with no news, so none is kept for long.
const RENEW_WATCH_EVERY: Duration = Duration::from_secs(10);
const RETRY_EVERY: Duration = Duration::from_millis(250);

/// The task ends with the last clone.
#[derive(Clone)]
pub(super) struct Mirror {
    /// An error only until there has been a view.
    latest: watch::Receiver<Option<Result<Arc<View>>>>,
    followers: Arc<Mutex<Vec<RouteChanges>>>,
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    own_topics: Arc<Mutex<BTreeSet<String>>>,
}

struct Keeper {
    gateway: Arc<Gateway>,
    latest: watch::Sender<Option<Result<Arc<View>>>>,
    followers: Arc<Mutex<Vec<RouteChanges>>>,
    own_topics: Arc<Mutex<BTreeSet<String>>>,
}

impl Mirror {
    pub fn start(gateway: Arc<Gateway>) -> ferrylog::Result<Self> {
        let ((sender, latest), followers) = (watch::channel(None), Arc::<Mutex<_>>::default());
        let own_topics = Arc::<Mutex<_>>::default();
        let keeper = Keeper {
            gateway,
            latest: sender,
            followers: followers.clone(),
            own_topics: own_topics.clone(),
        };
        runtime::handle()?.spawn(async move {
            tokio::select! {
                () = keeper.latest.closed() => {}
                () = keeper.run() => {}
            }
        });
        Ok(Self { latest, followers, own_topics })
    }

    pub fn add_follower(&self, follower: RouteChanges) {
        let mut followers = self.followers.lock();
        followers.retain(|other| !other.is_closed());
        followers.push(follower);
    }

    /// The latest view, as soon as it `is_enough` or the time is up.
    pub async fn view(
        &self,
        patience: Duration,
        is_enough: impl Fn(&View) -> bool,
    ) -> Result<Arc<View>> {
        let mut latest = self.latest.clone();
        let will_do = |view: &Result<Arc<View>>| view.as_ref().is_ok_and(|view| is_enough(view));
        drop(timeout(patience, latest.wait_for(|now| now.as_ref().is_some_and(will_do))).await);
        let unanswered = || Err(Error::unanswered(Code::Unreachable, "etcd has not answered yet"));
        latest.borrow().clone().unwrap_or_else(unanswered)
    }

    /// Those that a broker in this process has on its disk.
    #[cfg(feature = "server")]
    pub fn set_own_topics(&self, topics: BTreeSet<String>) {
        *self.own_topics.lock() = topics;
    }

    /// That of the latest view.
    #[cfg(feature = "server")]
    pub fn revision(&self) -> i64 {
        self.latest.borrow().iter().flatten().next().map_or(0, |view| view.revision)
    }

    /// The next view that this clone has not had, or the same again after some time.
    #[cfg(feature = "server")]
    pub async fn next(&mut self, patience: Duration) -> Option<Arc<View>> {
        drop(timeout(patience, self.latest.changed()).await);
        self.latest.borrow_and_update().clone()?.ok()
    }
}

impl Keeper {
    async fn run(&self) {
        let (mut is_lost, mut owes_data) = (false, false);
        loop {
            match self.read_all(&mut owes_data).await {
                Ok(view) => {
                    if std::mem::take(&mut is_lost) {
                        tracing::info!("{} is back", self.gateway);
                    }
                    self.follow_from(view).await;
                }
                Err(error) if !matches!(*self.latest.borrow(), Some(Ok(_))) => {
                    self.latest.send_replace(Some(Err(error)));
                }
                Err(error) if !std::mem::replace(&mut is_lost, true) => {
                    tracing::warn!("{error}; going on with what it last said");
                }
                Err(_) => {}
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Nobody here is shown an etcd that has lost data before that has been put back.
    async fn read_all(&self, owes_data: &mut bool) -> Result<View> {
        let (found, remembered) = (self.gateway.snapshot().await?, self.latest.borrow().clone());
        let Some(Ok(remembered)) = remembered else { return Ok(found) };
        let own_topics = self.own_topics.lock().clone();
        *owes_data = *owes_data
            || recovery::is_needed(&self.gateway, &remembered, &found, &own_topics).await?;
        if !*owes_data {
            return Ok(found);
        }
        match recovery::put_back(&self.gateway, &remembered, &found, &own_topics).await {
            Err(outage) if outage.code() == Code::Unreachable => return Err(outage),
            Err(refusal) => tracing::warn!("cannot put it back: {refusal}"),
            Ok(()) => {}
        }
        *owes_data = false;
        self.gateway.snapshot().await
    }

    /// Returns once a change may have been missed.
    async fn follow_from(&self, view: View) {
        let mut revision = view.revision;
        self.latest.send_replace(Some(Ok(Arc::new(view))));
        self.tell(RouteChanges::announce_all);
        loop {
            let (from, until) = (revision, Instant::now() + RENEW_WATCH_EVERY);
            let apply = |changes: Vec<Change>| {
                revision = changes.last().map_or(revision, |change| change.revision);
                self.apply(changes);
            };
            if !self.gateway.watch(from, until, apply).await || !self.has_same_history().await {
                return;
            }
        }
    }

    /// A watch that has been silent may have been of an etcd that is gone, and the next would go on
    /// in a restored one as if nothing had happened.
    async fn has_same_history(&self) -> bool {
        let Some(Ok(view)) = self.latest.borrow().clone() else { return false };
        let Some((key, latest)) = view.latest() else { return true };
        self.gateway.read(&[key]).await.is_ok_and(|found| found.entries.get(key) == Some(latest))
    }

    fn apply(&self, changes: Vec<Change>) {
        // `None` stands for all of them.
        let topics: BTreeSet<Option<String>> = (changes.iter().map(|change| &change.key))
            .filter(|key| !key.starts_with(SETTINGS))
            .map(|key| key.strip_prefix(LAYOUTS).or(key.strip_prefix(HOLDINGS)))
            .map(|rest| rest.and_then(|rest| rest.split('/').next()).map(str::to_owned))
            .collect();
        self.latest.send_if_modified(|latest| {
            let (Some(Ok(view)), [_, ..]) = (latest, &changes[..]) else { return false };
            let view = Arc::make_mut(view);
            for Change { key, revision, entry } in changes {
                view.revision = revision;
                match entry {
                    Some(entry) => view.entries.insert(key, entry),
                    None => view.entries.remove(&key),
                };
            }
            true
        });
        self.tell(|follower| match topics.contains(&None) {
            true => follower.announce_all(),
            false => topics.iter().flatten().for_each(|topic| follower.announce(topic)),
        });
    }

    fn tell(&self, news: impl Fn(&RouteChanges)) {
        let followers = self.followers.lock().clone();
        followers.iter().for_each(news);
    }
}

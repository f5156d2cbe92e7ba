//! A webhook that is subscribed under a clock that the test moves.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{Dispatcher, StoreOptions, Subscription, SubscriptionHandle};
use ferrylog_net::{Endpoint, Webhook};
use ferrylog_tests::loopback::{Packet, Peer};
use ferrylog_tests::{Fixture, GROUP, PATIENCE, unsynced};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy)]
pub struct Way {
    pub is_by_key: bool,
    pub is_async: bool,
}

pub fn ways() -> impl Iterator<Item = Way> {
    (0..4).map(|bits| Way { is_by_key: bits & 1 > 0, is_async: bits & 2 > 0 })
}

/// It may post to the test's own servers.
pub fn by_key(url_of: impl Fn(&str) -> String + Send + Sync + 'static) -> Webhook {
    Webhook::by_key(move |key| Ok(Endpoint::new(&url_of(key))?))
        .allow_addresses(|address| address == Ipv4Addr::LOCALHOST)
}

pub struct Rig {
    pub fixture: Fixture,
    pub peer: Peer,
    way: Way,
    clock: Arc<ManualClock>,
    dispatcher: Dispatcher,
    is_mended: Arc<AtomicBool>,
}

impl Rig {
    /// By key, the key `other` has an endpoint of its own, which works. All others share one.
    pub fn new(way: Way, answer: impl Fn(&Packet) -> String + Send + Sync + 'static) -> Self {
        let (clock, is_mended) = (ManualClock::new(), Arc::<AtomicBool>::default());
        let fixture = Fixture::with(StoreOptions::new().clock(clock.clone()), unsynced());
        let works = is_mended.clone();
        let peer = Peer::answering(move |request| {
            let works = works.load(SeqCst) || request.line.contains("/other");
            if works { "200 OK".into() } else { answer(request) }
        });
        Self { dispatcher: Dispatcher::new(&fixture.store), fixture, peer, way, clock, is_mended }
    }

    pub fn subscribe(&self, subscription: Subscription) -> SubscriptionHandle {
        let url = self.peer.url.clone();
        let webhook = match self.way.is_by_key {
            true => by_key(move |key| format!("{url}/{}", if key == "other" { key } else { "" })),
            false => Webhook::to(Endpoint::new(&url).unwrap()),
        };
        if !self.way.is_async {
            return self.dispatcher.subscribe(subscription, webhook.handler()).unwrap();
        }
        let (handle, calls) =
            self.dispatcher.subscribe_async(subscription, webhook.async_handler()).unwrap();
        std::thread::spawn(|| futures_executor::block_on(calls));
        handle
    }

    pub fn mend(&self) {
        self.is_mended.store(true, SeqCst);
    }

    /// Lets time pass, and returns the posts since the last call as `body#attempt`, sorted.
    pub fn posts_after(&self, time: Duration) -> Vec<String> {
        self.clock.advance(time);
        self.dispatcher.wait_idle(PATIENCE).unwrap();
        let describe =
            |post: &Packet| format!("{}#{}", post.text(), post.headers["ferrylog-attempt"]);
        let mut posts = Vec::from_iter(self.peer.requests.drain().iter().map(describe));
        posts.sort();
        posts
    }

    pub fn posts_over(&self, hours: usize) -> Vec<String> {
        (0..hours).flat_map(|_| self.posts_after(HOUR)).collect()
    }

    pub fn pending_and_dead(&self) -> (u64, u64) {
        let stats = self.fixture.stats(GROUP);
        (stats.pending, stats.dead)
    }
}

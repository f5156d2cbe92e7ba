//! A listener's places for connections. When all are taken, an idle one gives way to a new one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// A connection keeps its place for so long before its first request.
const GRACE_AT_FIRST: Duration = Duration::from_secs(1);
/// And for so long between two. Clients reuse one for up to about then, and could cross its end.
const GRACE_LATER: Duration = Duration::from_secs(5);
/// One that is still writing its last reply takes longer, and its place goes to a later caller.
const TIME_TO_LEAVE: Duration = Duration::from_millis(20);
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// The end of a connection's grace, and its number.
type Rank = (Instant, u64);

pub(super) struct Places {
    free: Arc<Semaphore>,
    idle: Mutex<BTreeMap<Rank, CancellationToken>>,
    next_number: AtomicU64,
    stop: CancellationToken,
}

/// One connection's, until it is dropped.
pub(super) struct Place {
    /// The connection is to end, once it has answered any request that it has read.
    pub stop: CancellationToken,
    places: Arc<Places>,
    number: u64,
    state: Mutex<State>,
    _permit: OwnedSemaphorePermit,
}

#[derive(Default)]
struct State {
    idle_as: Option<Rank>,
    has_had_request: bool,
}

impl Places {
    pub fn new(count: usize, stop: CancellationToken) -> Arc<Self> {
        let (free, next_number) = (Semaphore::new(count).into(), AtomicU64::new(0));
        Arc::new(Self { free, idle: Mutex::default(), next_number, stop })
    }

    /// One of these, or else one of `others`. With neither, it waits.
    pub async fn take_or_else(
        self: &Arc<Self>,
        others: &Arc<Self>,
    ) -> Result<Arc<Place>, Arc<Place>> {
        loop {
            if let Some(place) = self.take().await {
                return Ok(place);
            }
            if let Some(place) = others.take().await {
                return Err(place);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn take(self: &Arc<Self>) -> Option<Arc<Place>> {
        let _permit = match self.free.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                self.take_longest_idle()?.cancel();
                timeout(TIME_TO_LEAVE, self.free.clone().acquire_owned()).await.ok()?.ok()?
            }
        };
        let (stop, number) = (self.stop.child_token(), self.next_number.fetch_add(1, Relaxed));
        let place = Place { stop, places: self.clone(), number, state: Mutex::default(), _permit };
        place.set_idle(Some(GRACE_AT_FIRST));
        Some(Arc::new(place))
    }

    fn take_longest_idle(&self) -> Option<CancellationToken> {
        let mut idle = self.idle.lock();
        let first = idle.first_entry().filter(|first| first.key().0 <= Instant::now())?;
        Some(first.remove())
    }
}

impl Place {
    /// The connection is not idle until `answer` is ready.
    pub fn busy_with<F: Future>(
        self: &Arc<Self>,
        answer: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        self.state.lock().has_had_request = true;
        self.set_idle(None);
        let place = self.clone();
        async move {
            let reply = answer.await;
            place.set_idle(Some(GRACE_LATER));
            reply
        }
    }

    pub fn has_had_request(&self) -> bool {
        self.state.lock().has_had_request
    }

    fn set_idle(&self, grace: Option<Duration>) {
        let rank = grace.map(|grace| (Instant::now() + grace, self.number));
        let earlier = std::mem::replace(&mut self.state.lock().idle_as, rank);
        let mut idle = self.places.idle.lock();
        earlier.and_then(|earlier| idle.remove(&earlier));
        idle.extend(rank.map(|rank| (rank, self.stop.clone())));
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.set_idle(None);
    }
}

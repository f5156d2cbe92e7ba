//! How a name server tells a producer that a route has changed.

use std::fmt;
use std::sync::Weak;

use crate::producer::Courier;

/// Has one producer fetch its routes again, in the background. It does not keep the producer alive.
///
/// Its methods do not block, but may drop the name server: hold none of that one's locks.
#[derive(Clone)]
pub struct RouteChanges(pub(crate) Weak<Courier>);

impl RouteChanges {
    /// This topic's route may have changed.
    pub fn announce(&self, topic: &str) {
        self.outdate(Some(topic));
    }

    /// Any route may have.
    pub fn announce_all(&self) {
        self.outdate(None);
    }

    /// Whether the producer is gone, so that this can be dropped.
    pub fn is_closed(&self) -> bool {
        self.0.strong_count() == 0
    }

    fn outdate(&self, only: Option<&str>) {
        self.0.upgrade().iter().for_each(|courier| courier.act(|transit, _| transit.outdate(only)));
    }
}

impl fmt::Debug for RouteChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RouteChanges").finish_non_exhaustive()
    }
}

//! A group that consumers receive from.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrylog::Receiver;
use parking_lot::Mutex;

use super::leases::Leases;
use crate::api::{Loss, Order, Receive};

/// A consumer that is running asks more often.
const IDLE_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Pulled {
    pub receiver: Receiver,
    pub leases: Arc<Leases>,
    pub untold_losses: Arc<Mutex<Vec<Loss>>>,
    order: Order,
    tags: Option<String>,
    attendance: Mutex<Attendance>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Attendance {
    /// The requests for messages that are under way.
    pub visits: u64,
    /// By its settings.
    pub is_paused: bool,
    /// When the latest began.
    last_visit: Option<Instant>,
    is_resting: bool,
}

/// One request for messages.
pub(super) struct Visit(Arc<Pulled>);

impl Pulled {
    pub fn new(
        receiver: Receiver,
        request: &Receive,
        leases: Arc<Leases>,
        untold_losses: Arc<Mutex<Vec<Loss>>>,
    ) -> Arc<Self> {
        let (order, tags, attendance) = (request.order, request.tags.clone(), Mutex::default());
        Arc::new(Self { receiver, leases, untold_losses, order, tags, attendance })
    }

    pub fn suits(&self, request: &Receive) -> bool {
        (self.order, &self.tags) == (request.order, &request.tags)
    }

    pub fn visit(self: &Arc<Self>) -> Visit {
        self.change(|attendance| {
            (attendance.visits, attendance.last_visit) =
                (attendance.visits + 1, Some(Instant::now()));
        });
        Visit(self.clone())
    }

    pub fn attendance(&self) -> Attendance {
        *self.attendance.lock()
    }

    /// When its last request began, if that was a while ago and it has nothing left to tell.
    pub fn idle_since(&self) -> Option<Instant> {
        let last_visit = self.attendance().last_visit.filter(|at| at.elapsed() >= IDLE_AFTER);
        last_visit.filter(|_| self.untold_losses.lock().is_empty())
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.change(|attendance| attendance.is_paused = is_paused);
    }

    /// A filter marks what it passes over as done, so it runs only while somebody asks for it.
    fn change(&self, change: impl FnOnce(&mut Attendance)) {
        let mut attendance = self.attendance.lock();
        change(&mut attendance);
        let must_rest = attendance.is_paused || (self.tags.is_some() && attendance.visits == 0);
        if std::mem::replace(&mut attendance.is_resting, must_rest) != must_rest {
            let handle = self.receiver.handle();
            // It fails only once it has stopped, which the next receive reports.
            let _ = if must_rest { handle.pause() } else { handle.resume() };
        }
    }
}

impl Deref for Visit {
    type Target = Pulled;

    fn deref(&self) -> &Pulled {
        &self.0
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.change(|attendance| attendance.visits -= 1);
    }
}

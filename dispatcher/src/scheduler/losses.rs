//! Losses are reported one list at a time, which keeps them in order and a slow hook to one thread.

use super::backlog::Place;

pub(super) struct LossReports<L> {
    /// Where the losses start that wait for the report before theirs, and what they are.
    waiting: Option<(Place, Vec<L>)>,
    reporting: Option<Place>,
}

impl<L> LossReports<L> {
    pub fn new() -> Self {
        Self { waiting: None, reporting: None }
    }

    /// Where the losses start whose report is with a worker.
    pub fn reporting(&self) -> Option<Place> {
        self.reporting
    }

    /// Adds losses, and returns a report to make unless one is being made.
    pub fn add(&mut self, start: Place, losses: Vec<L>) -> Option<Vec<L>> {
        self.waiting.get_or_insert((start, Vec::new())).1.extend(losses);
        self.reporting.is_none().then(|| self.finish())?
    }

    /// Ends the report that is being made, and returns the next.
    pub fn finish(&mut self) -> Option<Vec<L>> {
        let (start, losses) = self.waiting.take().unzip();
        self.reporting = start;
        losses
    }
}

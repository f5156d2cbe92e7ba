//! What a store needs to find the lines of a request that it has not answered.

use std::time::{Duration, Instant};

use ferrylog_net::api::{Marks, QueueStats, Receipt};

/// A search reads all that anyone has sent since the ends were taken, so they are kept this fresh.
const MAX_AGE: Duration = Duration::from_secs(1);

pub struct Checkpoint {
    /// That of the first line which is not confirmed. A line keeps its mark in every attempt, so
    /// one that is held up finds what the others have stored.
    next_mark: u64,
    /// Whatever is stored from now on lies at or after its queue's end.
    ends: Vec<u64>,
    taken: Option<Instant>,
    /// Where a search must start. It is there from a lost answer until the batch is confirmed.
    resent_since: Option<Vec<u64>>,
}

impl Checkpoint {
    pub fn new() -> Self {
        // Low enough for any JSON parser to keep it exact.
        let next_mark = fastrand::u64(..1 << 52);
        Self { next_mark, ends: Vec::new(), taken: None, resent_since: None }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.resent_since.is_some()
    }

    /// A request has had no answer.
    pub fn doubt(&mut self) {
        self.resent_since.get_or_insert_with(|| self.ends.clone());
    }

    /// The store has none of the lines that are not confirmed. The next search need not read what
    /// this one did, which a full topic is about to remove.
    pub fn note_none_found(&mut self) {
        if let Some(since) = &mut self.resent_since {
            since.clone_from(&self.ends);
        }
    }

    /// The whole batch is confirmed.
    pub fn settle(&mut self) {
        self.resent_since = None;
    }

    pub fn is_due_for_refresh(&self) -> bool {
        self.is_in_doubt() || self.taken.is_none_or(|taken| taken.elapsed() > MAX_AGE)
    }

    pub fn refresh(&mut self, queues: &[QueueStats]) {
        self.ends = queues.iter().map(|queue| queue.end.0).collect();
        self.taken = Some(Instant::now());
    }

    /// Moves past the lines that these receipts confirm.
    pub fn advance(&mut self, receipts: &[Receipt]) {
        self.next_mark += receipts.len() as u64;
        for receipt in receipts {
            if let Some(end) = self.ends.get_mut(receipt.queue.index()) {
                *end = receipt.offset.0.saturating_add(1).max(*end);
            }
        }
    }

    pub fn marks(&self) -> Marks {
        let mut marks = Marks::default();
        (marks.first, marks.resent_since) = (self.next_mark, self.resent_since.clone());
        marks
    }
}

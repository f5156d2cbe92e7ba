//! What a store needs to find the lines of a request that it has not answered.

use std::time::{Duration, Instant};

use ferrylog_net::api::{Marks, QueueStats, Receipt};

/// A search reads all that anyone has sent since the ends were taken, so they are kept this fresh.
const MAX_AGE: Duration = Duration::from_secs(1);

pub struct Checkpoint {
    /// That of the first line which is not confirmed.
    next_mark: u64,
    /// No line that is not confirmed lies before its queue's end.
    ends: Vec<u64>,
    taken: Option<Instant>,
    /// Whether lines that are not confirmed may be stored.
    is_in_doubt: bool,
}

impl Checkpoint {
    pub fn new() -> Self {
        // Low enough for any JSON parser to keep it exact.
        let next_mark = fastrand::u64(..1 << 52);
        Self { next_mark, ends: Vec::new(), taken: None, is_in_doubt: false }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// A request has had no answer.
    pub fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    /// A request has been answered, and this many of its lines are not stored. They get new marks,
    /// since the store refuses a first attempt with marks that it has searched for.
    pub fn settle(&mut self, refused: usize) {
        self.next_mark += refused as u64;
        self.is_in_doubt = false;
    }

    pub fn is_due_for_refresh(&self) -> bool {
        !self.is_in_doubt && self.taken.is_none_or(|taken| taken.elapsed() > MAX_AGE)
    }

    pub fn refresh(&mut self, queues: &[QueueStats]) {
        self.ends = queues.iter().map(|queue| queue.end.0).collect();
        self.taken = Some(Instant::now());
    }

    /// Moves past the lines that these receipts confirm.
    pub fn advance(&mut self, receipts: &[Receipt]) {
        self.next_mark += receipts.len() as u64;
        for receipt in receipts.iter().filter(|receipt| !receipt.duplicate) {
            if let Some(end) = self.ends.get_mut(receipt.queue.index()) {
                *end = (receipt.offset + 1).0;
            }
        }
    }

    pub fn marks(&self) -> Marks {
        let mut marks = Marks::default();
        marks.first = self.next_mark;
        marks.resent_since = self.is_in_doubt.then(|| self.ends.clone());
        marks
    }
}

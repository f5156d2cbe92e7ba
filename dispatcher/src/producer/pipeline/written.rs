//! The books on the sends that the direct path has written, and that wait for their commit.
//!
//! Their futures hear of the commit by themselves. The books are for the timeout, the buffer,
//! `wait_idle` and dropped futures. So the next event is soon enough to take an entry out, unless
//! something waits for that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::internals::Commit;

use super::actions::Job;
use super::context::{Context, SEND_BYTES};
use crate::producer::shared_commit::SharedCommit;

/// The sends of an entry time out with the last of them, so they start at most this far apart.
const MAX_SPREAD: Duration = Duration::from_millis(1);

/// The oldest entry comes first. One store ends its commits in order, and all timeouts are equal.
#[derive(Default)]
pub(super) struct WrittenSends(VecDeque<Entry>);

struct Entry {
    shared: Arc<SharedCommit>,
    opened: Duration,
    deadline: Duration,
    sends: usize,
    dropped_futures: u64,
    is_watched: bool,
}

impl WrittenSends {
    /// Adds a send to the last entry, if it belongs there. That calls for no action.
    #[inline]
    pub fn join(&mut self, commit: &Commit, cx: &mut Context) -> Option<Arc<SharedCommit>> {
        let last = self.0.back_mut()?;
        if !last.shared.commit.is(commit) || cx.now > last.opened + MAX_SPREAD {
            return None;
        }
        (last.sends, last.deadline) = (last.sends + 1, cx.now + cx.options.timeout);
        cx.held_bytes += SEND_BYTES;
        Some(last.shared.clone())
    }

    /// Enters a send in a new entry.
    pub fn add(&mut self, number: u64, commit: Commit, cx: &mut Context) -> Arc<SharedCommit> {
        cx.held_bytes += SEND_BYTES;
        let shared = SharedCommit::new(number, commit);
        self.0.push_back(Entry {
            shared: shared.clone(),
            opened: cx.now,
            deadline: cx.now + cx.options.timeout,
            sends: 1,
            dropped_futures: 0,
            is_watched: false,
        });
        shared
    }

    /// Notes a future that was dropped before it had reported its outcome.
    pub fn abandon(&mut self, shared: &SharedCommit, cx: &mut Context) {
        match self.0.binary_search_by_key(&shared.number, |entry| entry.shared.number) {
            Ok(index) => self.0[index].dropped_futures += 1,
            Err(_) => count_if_failed(shared, 1, cx),
        }
    }

    /// Takes out the entries whose commit has ended, or whose time is up.
    pub fn settle(&mut self, cx: &mut Context) {
        while let Some(first) = self.0.front() {
            if first.shared.outcome().is_none() {
                if cx.now < first.deadline {
                    return;
                }
                first.shared.time_out(cx.options.timeout);
                cx.actions.timed_out.push(first.shared.clone());
            }
            cx.held_bytes -= first.sends * SEND_BYTES;
            count_if_failed(&first.shared, first.dropped_futures, cx);
            self.0.pop_front();
        }
    }

    /// Asks for an event at the next deadline, and at the next commit if that `is_awaited`.
    pub fn plan(&mut self, is_awaited: bool, cx: &mut Context) {
        let Some(first) = self.0.front_mut() else { return };
        cx.actions.expire_by(Some(first.deadline));
        if (is_awaited || first.dropped_futures > 0) && !first.is_watched {
            first.is_watched = true;
            cx.actions.after_commits.push((first.shared.commit.clone(), Job::Committed(None)));
        }
    }

    pub fn oldest(&self) -> Option<u64> {
        self.0.front().map(|entry| entry.shared.number)
    }

    pub fn waiting(&self) -> usize {
        self.0.iter().map(|entry| entry.sends).sum()
    }
}

fn count_if_failed(shared: &SharedCommit, dropped_futures: u64, cx: &mut Context) {
    if let (1.., Some(Err(error))) = (dropped_futures, shared.outcome()) {
        cx.completions.add_dropped(dropped_futures, error.clone());
        cx.actions.unheard.push(error.clone());
    }
}

//! Lets a message that may be crashing the process run with no other call of its dispatcher beside
//! it, so that the next crash tells.
//!
//! It is a readers-writer lock over subscriptions that wakes instead of blocking. A busy
//! subscription keeps its share from one call to the next, and pays one load for each.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Gate {
    /// Whether `queue` has any. Whoever misses a change starts one more call, which is waited for.
    is_wanted: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sharing: usize,
    /// Who wants it alone. The first has it once nobody shares it.
    queue: VecDeque<u64>,
    last_number: u64,
    refused: Vec<Waker>,
}

/// What a subscription would start now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    Nothing,
    Share,
    Alone,
}

/// One subscription's standing at the gate.
pub(crate) struct Pass {
    gate: Arc<Gate>,
    waker: Waker,
    shares: bool,
    number: Option<u64>,
}

impl Pass {
    /// `waker` is woken when it is worth asking again after a refusal.
    pub fn new(gate: Arc<Gate>, waker: Waker) -> Self {
        Self { gate, waker, shares: false, number: None }
    }

    /// Whether the call may start. Call this too whenever the last running call may have ended.
    #[inline]
    pub fn ask(&mut self, want: Want, is_running: bool) -> bool {
        match (want, self.number) {
            (Want::Share, None) if self.shares && !self.gate.is_wanted.load(Ordering::Relaxed) => {
                true
            }
            (Want::Nothing, None) if is_running || !self.shares => false,
            _ => self.ask_under_lock(want, is_running),
        }
    }

    fn ask_under_lock(&mut self, want: Want, is_running: bool) -> bool {
        let mut state = self.gate.state.lock();
        let (is_running_alone, mut has_opened) = (is_running && !self.shares, false);
        if self.shares && !is_running {
            (self.shares, state.sharing) = (false, state.sharing - 1);
            has_opened = state.sharing == 0;
        }
        if want == Want::Alone && self.number.is_none() {
            state.last_number += 1;
            self.number = Some(state.last_number);
            state.queue.extend(self.number);
        } else if let Some(number) =
            self.number.take_if(|_| want != Want::Alone && !is_running_alone)
        {
            state.queue.retain(|&other| other != number);
            has_opened = true;
        }
        self.gate.is_wanted.store(!state.queue.is_empty(), Ordering::Relaxed);
        let woken = if has_opened { mem::take(&mut state.refused) } else { Vec::new() };
        let is_admitted = match want {
            Want::Nothing => false,
            Want::Share => state.queue.is_empty(),
            Want::Alone => {
                !is_running && state.sharing == 0 && state.queue.front() == self.number.as_ref()
            }
        };
        if is_admitted && want == Want::Share && !self.shares {
            (self.shares, state.sharing) = (true, state.sharing + 1);
        }
        let is_refused = !is_admitted && want != Want::Nothing;
        if is_refused && !state.refused.iter().any(|known| known.will_wake(&self.waker)) {
            state.refused.push(self.waker.clone());
        }
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        is_admitted
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.ask(Want::Nothing, false);
    }
}

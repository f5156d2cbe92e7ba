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
    /// Whether `queue` has any, or it is closed. Whoever misses a change starts one more call, which
    /// is waited for.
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
    is_closed: bool,
}

impl Gate {
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.is_wanted.load(Ordering::Relaxed)
    }

    /// Admits no more calls. Unlike stopping the subscriptions, this never waits.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.is_wanted.store(true, Ordering::Relaxed);
    }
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

    pub fn wants_alone(&self) -> bool {
        self.number.is_some()
    }

    /// Whether a call that is no suspect may start without asking.
    #[inline]
    pub fn has_share(&self) -> bool {
        self.shares && self.number.is_none() && !self.gate.is_wanted()
    }

    /// Whether the call may start. Call this too whenever the last running call may have ended.
    #[inline]
    pub fn ask(&mut self, want: Want, is_running: bool) -> bool {
        match (want, self.number) {
            (Want::Share, _) if self.has_share() => true,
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
        self.gate.is_wanted.store(!state.queue.is_empty() || state.is_closed, Ordering::Relaxed);
        let woken = if has_opened { mem::take(&mut state.refused) } else { Vec::new() };
        let is_admitted = match want {
            _ if state.is_closed => false,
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

#[cfg(test)]
mod tests {
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    struct Party {
        pass: Pass,
        woken: Arc<Flag>,
        want: Want,
        running: Vec<Want>,
    }

    impl Party {
        /// As a subscription does: it asks after each change of its own, until it is refused.
        fn start_if_admitted(&mut self) {
            while self.pass.ask(self.want, !self.running.is_empty()) {
                self.running.push(mem::replace(&mut self.want, Want::Nothing));
            }
        }
    }

    proptest::proptest! {
        #[test]
        fn a_call_that_is_alone_has_no_company_and_nobody_is_left_waiting(seed: u64) {
            let (gate, mut random) = (Arc::new(Gate::default()), fastrand::Rng::with_seed(seed));
            let mut parties = [(); 3].map(|()| {
                let woken = Arc::new(Flag::default());
                Party { pass: Pass::new(gate.clone(), woken.clone().into()), woken, want: Want::Nothing, running: Vec::new() }
            });
            for _ in 0..200 {
                let party = &mut parties[random.usize(..3)];
                match random.u8(..8) {
                    0 => party.want = Want::Alone,
                    1 | 2 => party.want = Want::Share,
                    3 => party.want = Want::Nothing,
                    _ => drop(party.running.pop()),
                }
                party.start_if_admitted();
                while let Some(woken) = parties.iter_mut().find(|party| party.woken.0.swap(false, Ordering::Relaxed)) {
                    woken.start_if_admitted();
                }
                let running: Vec<Want> = parties.iter().flat_map(|party| party.running.clone()).collect();
                assert!(running.len() <= 1 || !running.contains(&Want::Alone));
                assert!(!running.is_empty() || parties.iter().all(|party| party.want == Want::Nothing));
            }
        }
    }
}

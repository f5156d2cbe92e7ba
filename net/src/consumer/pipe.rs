//! A run of a consumer that writes to a pipe, whose reader never says that a message is done.
//!
//! A message is done once the reader has taken the next, so two leases are out at a time. One that
//! has no successor is done if the pipe is still open [a while](LINGER) after it was taken, or if it
//! is the last that the run is to deliver. Any other is released, at no cost in attempts.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::link::Link;
use super::settings::{POLL, Settings, Timeout};
use super::{Attempt, Ending};
use crate::api::{Fail, FailureKind, Leased, Receive, Received};
use crate::{Code, Result};

const LINGER: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Where [`Consumer::run_into`] puts messages.
#[doc(hidden)]
pub trait Pipe {
    /// Returns false if that has failed.
    fn write(&mut self, attempt: &Attempt<'_>) -> bool;

    /// Returns whether the reader has taken all that was written. It may return early.
    fn wait_until_taken(&mut self, timeout: Duration) -> bool;

    /// Takes back what was written last, if the reader has had none of it.
    fn retract(&mut self);

    /// Whether the reader is still there.
    fn is_open(&mut self) -> bool;
}

struct Run<'a> {
    link: &'a Link<'a>,
    pipe: &'a mut dyn Pipe,
    /// The message that the reader is working on, and since when that has had no successor.
    taken: Option<(Leased, Instant)>,
    /// Since when its successor has been held back, as by a pause. It is not done meanwhile.
    held_back_since: Option<Instant>,
    /// The messages that are yet to be acknowledged.
    done: Vec<Leased>,
}

pub(super) fn run(link: &Link<'_>, pipe: &mut dyn Pipe) -> Result<Ending> {
    let mut run = Run { link, pipe, taken: None, held_back_since: None, done: Vec::new() };
    let ending = run.deliver();
    link.begin_ending();
    let settled = run.settle(ending.is_ok() && run.held_back_since.is_none());
    match (ending, settled) {
        (Err(outage), _) if outage.is_outage() && link.consumer.is_stopped() => Ok(Ending::Stopped),
        (Ok(_), Err(refusal)) if !refusal.is_outage() => Err(refusal),
        (ending, _) => ending,
    }
}

impl Run<'_> {
    fn deliver(&mut self) -> Result<Ending> {
        let consumer @ Settings { limit, shared, request, .. } = self.link.consumer;
        loop {
            let begun = self.done.len() + usize::from(self.taken.is_some());
            if shared.finished.load(SeqCst) + begun as u64 >= *limit {
                self.finish_taken();
                return Ok(Ending::LimitReached);
            } else if consumer.is_stopped() {
                return Ok(Ending::Stopped);
            }
            let (mut received, timeout) = self.ask(Receive {
                wait_ms: POLL.as_millis() as u64,
                drain: request.drain && self.taken.is_none(),
                behind: self.taken.as_ref().map(|(message, _)| message.lease),
                ..request.clone()
            })?;
            self.held_back_since.take_if(|_| !received.more || !received.messages.is_empty());
            let goes_on = match (received.messages.pop(), received.drained) {
                (Some(message), _) => self.hand_over(message, timeout)?,
                (None, Some(drained)) => return Ok(Ending::Drained { held: drained.held }),
                (None, None) if received.more => self.wait_for_successor(),
                (None, None) if self.has_taken_last_of_drain() => {
                    // The broker still has the last word, since it may have a loss to report first.
                    self.finish_taken();
                    true
                }
                (None, None) => self.check_reader(),
            };
            if !goes_on {
                return Ok(Ending::Stopped);
            }
        }
    }

    /// Returns whether the reader has taken it. If not, neither it nor the one before is done.
    fn hand_over(&mut self, message: Leased, timeout: Timeout) -> Result<bool> {
        let with_reader = &self.link.consumer.shared.with_reader;
        if *with_reader.lock() == Some(message.record.id()) {
            self.taken = Some((message, Instant::now()));
            return Ok(true);
        }
        let is_taken =
            self.pipe.write(&self.link.attempt(&message, timeout)) && self.wait_until_taken();
        if is_taken {
            self.finish_taken();
            *with_reader.lock() = Some(message.record.id());
            self.taken = Some((message, Instant::now()));
        } else {
            self.link.begin_ending();
            self.release(Some(message))?;
        }
        Ok(is_taken)
    }

    /// A run that is stopped waits only a little longer.
    fn wait_until_taken(&mut self) -> bool {
        let mut stopped: Option<Instant> = None;
        while !self.pipe.wait_until_taken(LOOK_EVERY) {
            if !self.pipe.is_open() {
                // It may have taken the message just before it left.
                return self.pipe.wait_until_taken(Duration::ZERO);
            } else if self.link.consumer.is_stopped()
                && stopped.get_or_insert_with(Instant::now).elapsed() >= LINGER
            {
                self.pipe.retract();
                return false;
            }
        }
        true
    }

    /// Returns whether the reader is still there. The longer it has waited, the less often it asks.
    fn wait_for_successor(&mut self) -> bool {
        let waited = self.held_back_since.get_or_insert_with(Instant::now).elapsed();
        thread::sleep((waited / 20).min(POLL));
        self.taken.iter_mut().for_each(|(_, since)| *since = Instant::now());
        self.pipe.is_open()
    }

    fn has_taken_last_of_drain(&self) -> bool {
        let Settings { topic, group, request, .. } = self.link.consumer;
        (request.drain && self.taken.is_some())
            && self.link.broker.group_stats(topic, group).is_ok_and(|stats| stats.pending == 1)
    }

    /// Returns whether the reader is still there, and finishes a message that it has outlived.
    fn check_reader(&mut self) -> bool {
        let has_lingered = self.taken.as_ref().is_some_and(|(_, at)| at.elapsed() >= LINGER);
        let is_open = self.pipe.is_open();
        if is_open && has_lingered {
            self.finish_taken();
        }
        is_open
    }

    fn finish_taken(&mut self) {
        self.done.extend(self.taken.take().map(|(message, _)| message));
    }

    /// Answers for every lease that is still out.
    fn settle(&mut self, may_linger: bool) -> Result<()> {
        while may_linger && self.taken.is_some() && self.check_reader() {
            thread::sleep(LOOK_EVERY);
        }
        if !self.done.is_empty() {
            self.ask(Receive { limit: Some(0), ..self.link.consumer.request.clone() })?;
        }
        self.release(None)
    }

    /// Releases the message that was taken, and its successor. The last released is the first to go.
    fn release(&mut self, successor: Option<Leased>) -> Result<()> {
        let messages = successor.into_iter().chain(self.taken.take().map(|(message, _)| message));
        let leases = Vec::from_iter(messages.map(|message| message.lease));
        if leases.is_empty() {
            return Ok(());
        }
        let release = Fail { kind: FailureKind::Release, ..Fail::new(leases, &"".into()) };
        self.link.fail(&release).map(drop)
    }

    fn ask(&mut self, mut request: Receive) -> Result<(Received, Timeout)> {
        if self.done.is_empty() && request.behind.is_some() {
            match self.link.receive_once(request.clone()) {
                // A broker that drains would wait for the lease, and gives it no successor.
                Err(error) if error.code() == Code::Closed => {
                    let _ = self.release(None);
                    request.behind = None;
                }
                Err(error) if error.is_outage() => {}
                received => return received,
            }
        }
        let done = mem::take(&mut self.done);
        let (received, confirmed) = self.link.receive(&done, request);
        self.link.keeper.held.remove(&Vec::from_iter(done.iter().map(|message| message.lease)));
        let shared = &self.link.consumer.shared;
        shared.finished.fetch_add(confirmed as u64, SeqCst);
        // If it is not confirmed it may come again, and the reader has had it.
        let is_confirmed =
            |id: &mut _| confirmed > 0 && done.iter().any(|it| it.record.id() == *id);
        shared.with_reader.lock().take_if(is_confirmed);
        received
    }
}

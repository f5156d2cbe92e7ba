//! The step that a healthy subscription repeats: a call succeeds, and a new message starts.
//!
//! It has the effect of [`Scheduler::returned`], [`Scheduler::gather`] and [`Scheduler::start`], and
//! takes half their time. Wherever the case is not a plain one, it leaves the rest to them.

use std::time::Instant;

use ferrylog_storage::{QueueId, Result, Status};

use super::backlog::{Backlog, Envelope, Place};
use super::calls::{LeaseId, Token};
use super::gather::Source;
use super::staging::Offer;
use super::{Scheduler, Turn};

impl<B: Backlog> Scheduler<B> {
    /// Takes the success of a call of one message. If the next call is of a message that has never
    /// been tried, it starts that, puts it in `offer`, and returns its token, which has
    /// the same slot, and its deadline.
    #[inline(always)]
    pub fn carry_on(
        &mut self,
        token: Token,
        offer: &mut Offer<B::Message>,
    ) -> Result<Option<(Token, Instant)>> {
        let Some((call, last)) = self.calls.plain(token) else {
            return self.returned(token, |_| Ok(())).map(|_| None);
        };
        let started = call.started;
        self.pace.count_end(call);
        self.note_success(started);
        self.finished += 1;
        match self.replace_if_plain(token, last, offer) {
            Ok(Some(deadline)) => Ok(Some((token.next(), deadline))),
            other => {
                self.calls.end_lease(LeaseId(token, 0));
                other.map(|_| None)
            }
        }
    }

    /// Finishes `last`. If another message takes its place, it returns that one's deadline.
    #[inline(always)]
    fn replace_if_plain(
        &mut self,
        token: Token,
        last: Turn,
        offer: &mut Offer<B::Message>,
    ) -> Result<Option<Instant>> {
        // The last message is marked done only below, so that one lock serves both messages.
        let queue = match self.retire(last).and_then(|()| self.read_if_plain(&mut offer.message)) {
            Ok(Some(queue)) => queue,
            unread => {
                return self.backlog.set_status(last.place, Status::Done).and(unread.map(|_| None));
            }
        };
        let message = &offer.message;
        let turn =
            Turn::new(Place::new(queue, message.offset()), self.keys.of(queue, message.key()));
        let is_free = message.due().is_none()
            && self.backlog.surely_accepts(message)
            && turn.key.is_none_or(|key| self.keys.lines.occupy(key));
        if !is_free {
            self.backlog.set_status(last.place, Status::Done)?;
        } else if self.backlog.finish_and_start(last.place, turn.place)? {
            (offer.queue, offer.attempt) = (queue, 1);
            self.read_on_unless_blocked(queue);
            let call = self.begin_call(1, 0, false);
            self.calls.renew(token, call, turn);
            return Ok(Some(call.deadline));
        } else if let Some(key) = turn.key {
            self.keys.lines.free(key);
        }
        self.take_read(queue, Some(message.clone())).map(|()| None)
    }

    /// Reads the next message, if nothing else comes first, and says from which queue.
    #[inline(always)]
    fn read_if_plain(&mut self, message: &mut B::Message) -> Result<Option<QueueId>> {
        let is_plain = self.has_room()
            && self.policy.rate.is_infinite()
            && self.pace.not_before.is_none()
            && !(self.staging.takes_many() || self.staging.len() > 0)
            && !(self.has_effect()
                || self.backlog.may_have_changes()
                || self.has_letters_to_read())
            && !(self.delays.has_due() || self.has_delay_to_end())
            && self.source_in_turn() == Some(Source::Unread as usize);
        if !is_plain {
            return Ok(None);
        }
        self.next_source = Source::Unread as usize + 1;
        let Some(queue) = self.backlog.next_queue() else { return Ok(None) };
        if self.backlog.read_into(queue, message)? {
            return Ok(Some(queue));
        }
        self.take_read(queue, None).map(|()| None)
    }
}

//! Most sends to a local store are finished on their caller's thread, with no copy and no lock of
//! the producer's.

use std::borrow::Borrow;
use std::iter::once;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrylog_storage::internals::AppendOptions;
use ferrylog_storage::{Appended, Error, Message, Result};

use super::Inner;
use super::errors::{Remedy, is_unknown};
use super::form::Form;
use super::options::ProducerOptions;
use super::receipt::Receipts;
use super::transit::Fetched;
use crate::broker::{Lookup, NameServer, Sole};
use crate::routing::{Link, Member, Table, Target};

/// Why a send did not take the shortcut. It is small, which keeps the results of those that do in
/// registers.
pub(super) enum Miss {
    /// It is left to the courier, with nothing stored.
    Detour,
    Failed(Box<Error>),
}

impl Miss {
    /// Passes if the send is still to be made.
    pub fn check(self) -> Result<()> {
        match self {
            Self::Detour => Ok(()),
            Self::Failed(error) => Err(*error),
        }
    }
}

impl From<Error> for Miss {
    #[cold]
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

impl Inner {
    #[inline(always)]
    pub(super) fn shortcut<'a, M: Borrow<Message<'a>>, T: Receipts>(
        &self,
        target: &mut Target<'_>,
        messages: &[M],
        form: Form,
    ) -> Result<T, Miss> {
        let mut tables;
        let table = match self.first_routes.get(target.topic) {
            Some(table) => table,
            None => loop {
                tables = self.courier.tables.load();
                match tables.get(target.topic) {
                    Some(table) => break self.pin(table),
                    None => self.route_sole(target.topic, messages, form)?,
                }
            },
        };
        // With one store there is nothing to refresh or to steer round, so the clock is not read.
        let started = self.sole.is_none().then(|| self.refresh_if_due(table));
        let pick = table.pick(&mut target.choice, messages, &[], started.unwrap_or_default())?;
        let (member, queue) = pick.ok_or(Miss::Detour)?;
        let Link::Local(topic) = &*member.link else { return Err(Miss::Detour) };
        let queue = topic.queue(queue)?;

        // Where another broker could take over, no thread of the caller's may hang on this one.
        let options = match form.blocks() && started.is_none() {
            true => {
                let ProducerOptions { timeout, max_wait_for_room, .. } =
                    self.courier.common.options;
                AppendOptions::new().max_wait_for_room(timeout.min(max_wait_for_room))
            }
            false => AppendOptions::new().at_once(),
        };
        let options = if form == Form::Deferred { options.deferred() } else { options };
        let error = match messages {
            _ if !member.is_clear.load(Ordering::Acquire) => {
                Error::WouldWait { what: "earlier sends" }
            }
            [message] => match queue.append_with(message.borrow(), &options) {
                Ok(place) => return self.stored(member, started, once(place)),
                Err(error) => error,
            },
            _ => match queue.append_batch_with(messages, &options) {
                Ok(places) => return self.stored(member, started, places),
                Err(error) => error,
            },
        };
        // Its limits are not those of the topic that has its name now.
        if topic.is_deleted() && !is_unknown(&error) {
            return Err(Miss::Detour);
        }
        let is_stuck = form == Form::Try
            && !table.has_other_than(&target.choice, &[member.holder.name])
            && queue.is_full_for(messages)
            // A repeat needs no room.
            && messages.iter().all(|message| message.borrow().get_dedup_id().is_none());
        if started.is_some() && is_unknown(&error) {
            member.health.note_failure(&error, self.courier.now());
        }
        Err(self.miss(error, is_stuck))
    }

    #[inline(always)]
    fn stored<T: Receipts>(
        &self,
        member: &Member,
        started: Option<Duration>,
        places: impl Iterator<Item = Appended>,
    ) -> Result<T, Miss> {
        if let Some(started) = started {
            let now = self.courier.now();
            member.health.note_latency(now.saturating_sub(started), now);
        }
        Ok(T::of(member.holder.name, places)?)
    }

    #[inline]
    fn pin<'t>(&self, table: &'t Arc<Table>) -> &'t Table {
        if self.sole.is_some() {
            self.first_routes.offer(table);
        }
        table
    }

    /// `is_stuck` is for a try-send whose topic is full, and which can go nowhere else.
    #[cold]
    fn miss(&self, error: Error, is_stuck: bool) -> Miss {
        match (Remedy::of(&error), error) {
            (_, Error::WouldWait { .. }) if is_stuck => {
                Error::WouldWait { what: "room in the topic" }.into()
            }
            (Remedy::Nowhere, error) | (_, error @ Error::OutcomeUnknown { .. }) => error.into(),
            (Remedy::Elsewhere, error) if self.sole.is_some() => error.into(),
            _ => Miss::Detour,
        }
    }

    /// Returns the time.
    pub(super) fn refresh_if_due(&self, table: &Table) -> Duration {
        let now = self.courier.now();
        if table.marks.take_refresh(now) {
            // There are threads, since they have fetched this table.
            self.courier
                .act(|transit, _| transit.with_outlet(&table.topic, |outlet| outlet.want_fetch()));
        }
        now
    }

    /// Finds a topic of the one store, which takes no I/O, or creates it for a caller who can
    /// block.
    #[cold]
    fn route_sole<'a, M: Borrow<Message<'a>>>(
        &self,
        topic: &str,
        messages: &[M],
        form: Form,
    ) -> Result<(), Miss> {
        let (sole, options): (&Sole, _) =
            (self.sole.as_deref().ok_or(Miss::Detour)?, &self.courier.common.options);
        let mut lookup = Lookup { topic: topic.to_owned(), create: None, timeout: options.timeout };
        let route = match (sole.route(&lookup), options.new_topics) {
            (Err(Error::TopicNotFound { .. }), Some(new_topics)) => {
                lookup.create = Some(new_topics);
                // A send that would be refused must not leave a topic behind.
                match new_topics.check_batch(messages) {
                    Ok(()) if !form.blocks() => return Err(Miss::Detour),
                    checked => checked.and_then(|()| sole.route(&lookup)),
                }
            }
            (route, _) => route,
        };
        let route = Fetched::of(route?, topic)?;
        self.courier
            .act(|transit, now| transit.take_route(&Arc::from(topic), Ok(route), false, now));
        Ok(())
    }
}

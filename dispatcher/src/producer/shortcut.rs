//! Most sends to a local store are finished on their caller's thread, with no copy and no lock of the
//! producer's.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Inner;
use super::broker::local::Sole;
use super::errors::{Remedy, is_unknown};
use super::form::Form;
use super::receipt::Receipts;
use super::routing::{Link, Table};
use super::transit::Fetched;
use crate::{AppendOptions, Error, Lookup, Message, NameServer, Result, Target};

impl Inner {
    /// `None` if the send is left to the courier, with nothing stored.
    #[inline]
    pub(super) fn shortcut<'a, M: Borrow<Message<'a>>, T: Receipts>(
        &self,
        target: &mut Target<'_>,
        messages: &[M],
        form: Form,
    ) -> Option<Result<T>> {
        let mut tables = self.courier.tables.load();
        loop {
            if let Some(table) = tables.get(target.topic) {
                return self.append(table, target, messages, form).transpose();
            }
            if let Err(error) = self.route_sole(target.topic, messages, form)? {
                return Some(Err(error));
            }
            tables = self.courier.tables.load();
        }
    }

    #[inline]
    fn append<'a, M: Borrow<Message<'a>>, T: Receipts>(
        &self,
        table: &Table,
        target: &mut Target<'_>,
        messages: &[M],
        form: Form,
    ) -> Result<Option<T>> {
        // With one store there is nothing to refresh or to steer round, so the clock is not read.
        let started = self.sole.is_none().then(|| self.refresh_if_due(table));
        let pick = table.pick(&mut target.choice, messages, &[], started.unwrap_or_default())?;
        let Some((member, queue)) = pick else { return Ok(None) };
        let Link::Local(topic) = &*member.link else { return Ok(None) };
        let queue = topic.queue(queue)?;
        let can_move = || table.has_other_than(&target.choice, &[member.holder.name]);

        // Where another broker could take over, no thread of the caller's may hang on this one.
        let options = match form.blocks() && started.is_none() {
            true => AppendOptions::new().max_wait_for_room(self.courier.common.options.timeout),
            false => AppendOptions::new().at_once(),
        };
        let options = if form == Form::Deferred { options.deferred() } else { options };
        let appended = match member.is_clear.load(Ordering::Acquire) {
            true => queue.append_with(messages, options),
            false => Err(Error::WouldWait { what: "earlier sends" }),
        };
        match appended {
            Ok(places) => {
                if let Some(started) = started {
                    let now = self.courier.now();
                    member.health.note_latency(now.saturating_sub(started), now);
                }
                T::of(member.holder.name, places).map(Some)
            }
            Err(Error::WouldWait { .. })
                if form == Form::Try && !can_move() && queue.is_full_for(messages) =>
            {
                Err(Error::WouldWait { what: "room in the topic" })
            }
            Err(error) if is_unknown(&error) => Err(error),
            Err(error) => match Remedy::of(&error) {
                Remedy::Nowhere => Err(error),
                Remedy::Elsewhere if started.is_none() => Err(error),
                _ => Ok(None),
            },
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

    /// Finds a topic of the one store, which takes no I/O, or creates it for a caller who can block.
    /// `None` if that is left to the courier.
    #[cold]
    fn route_sole<'a, M: Borrow<Message<'a>>>(
        &self,
        topic: &str,
        messages: &[M],
        form: Form,
    ) -> Option<Result<()>> {
        let (sole, options): (&Sole, _) = (self.sole.as_deref()?, &self.courier.common.options);
        let mut lookup = Lookup { topic: topic.to_owned(), create: None, timeout: options.timeout };
        let route = match (sole.route(&lookup), options.new_topics) {
            (Err(Error::TopicNotFound { .. }), Some(new_topics)) => {
                lookup.create = Some(new_topics);
                // A send that would be refused must not leave a topic behind.
                match new_topics.check_batch(messages) {
                    Ok(()) if !form.blocks() => return None,
                    checked => checked.and_then(|()| sole.route(&lookup)),
                }
            }
            (route, _) => route,
        };
        Some(route.and_then(|route| Fetched::of(route, topic)).map(|route| {
            self.courier
                .act(|transit, now| transit.take_route(&Arc::from(topic), Ok(route), false, now));
        }))
    }
}

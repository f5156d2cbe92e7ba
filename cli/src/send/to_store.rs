//! Sending to one store: as its owner, through its owner, or through a broker.

use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, Result, anyhow};
use ferrylog::{Error, TopicOptions, WhenFull};
use ferrylog_net::api::{Growth, Receipt, SendBatch};
use ferrylog_net::{Access, Code, ServiceOptions};

use super::Args;
use super::checkpoint::Checkpoint;
use super::destination::{Destination, WAIT_FOR_BROKER};
use super::gathered::{Gathered, Receipts, Sent, not_sent};
use crate::dropped::Starts;
use crate::input::Position;
use crate::session::Session;

/// One request waits for no longer, so that the receipts of what it has stored come promptly.
const WAIT_FOR_ROOM_MS: u64 = 500;
const WAIT_WHILE_BUSY: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct ToStore {
    /// There once the store exists.
    session: Option<Session>,
    /// There once the topic does.
    starts: Option<Starts>,
    /// As last heard, since an owner that has said that it is full may be gone a moment later.
    when_full: WhenFull,
    checkpoint: Checkpoint,
}

impl Destination for ToStore {
    fn has_topic(&mut self, args: &Args) -> Result<bool> {
        let Some(session) = &self.session else { return Ok(false) };
        let find = |store: &dyn Access| match store.topic(&args.topic) {
            Err(error) if error.code() == Code::TopicNotFound => Ok(false),
            found => found.map(|_| true),
        };
        // A URL at which nothing listens is more likely wrong than restarting.
        let is_wrong = |code| code == Code::Unreachable && session.is_remote();
        match find(session.access()) {
            Err(error) if error.is_outage() && !is_wrong(error.code()) => self.persist(args, find),
            found => Ok(found?),
        }
    }

    fn open_topic(&mut self, args: &Args) -> Result<TopicOptions> {
        let open = || Session::shared(&args.location, true, ServiceOptions::new());
        let session = self.session.take().map_or_else(open, Ok)?;
        self.session = Some(session);
        let (options, starts) = self.persist(args, |store| {
            let topic = store.topic_or_create(&args.topic, &args.new_topic())?;
            Ok((topic.options, Starts::of(store, &topic)))
        })?;
        (self.starts, self.when_full) = (Some(starts), options.get_when_full());
        Ok(options)
    }

    fn send(&mut self, args: &Args, lines: &mut Gathered, receipts: &mut Receipts) -> Result<()> {
        // A broker can lose power while this runs on, and a later sync would not tell.
        (lines.batch.sync, lines.batch.must_exist) = (args.sync || self.is_remote(), true);
        let (mut stalled_since, mut unanswered, mut is_unknown) = (Instant::now(), 0, false);
        let mut is_away = false;
        let Some(&last) = lines.positions.last() else { return Ok(()) };
        // After a search the store refuses the first attempt, but any other may still arrive.
        let outcome = |first, is_unknown, unanswered| match is_unknown || unanswered > 1 {
            true => format!("{first} to {last} may or may not be stored (those before are)"),
            false => not_sent(first),
        };
        while let Some(&first) = lines.positions.first() {
            (self.prepare(args, &mut lines.batch))
                .with_context(|| outcome(first, is_unknown, unanswered))?;
            let error = match self.access()?.send(&args.topic, &lines.batch) {
                Ok(stored) => {
                    self.checkpoint.settle();
                    return self.confirm(&stored, lines, receipts);
                }
                Err(error) => error,
            };
            self.confirm(error.receipts(), lines, receipts)?;
            let Some(&first) = lines.positions.first() else { break };
            let was_unknown = is_unknown;
            match error.code() {
                Code::OutcomeUnknown => {
                    self.checkpoint.doubt();
                    (unanswered, is_unknown) = (unanswered + 1, true);
                }
                Code::TopicFull => {
                    self.checkpoint.note_none_found();
                    is_unknown = false;
                }
                _ => {}
            }
            // The wait for a broker that has gone begins then, however long it was full or busy.
            let was_away =
                mem::replace(&mut is_away, error.is_outage() && error.code() != Code::Busy);
            if !error.receipts().is_empty() || is_unknown != was_unknown || (is_away && !was_away) {
                stalled_since = Instant::now();
            }
            let outcome = || outcome(first, is_unknown, unanswered);
            if !self.may_try_again(args, &error, stalled_since.elapsed()).with_context(outcome)? {
                return Err(naming_store(args, error)).with_context(outcome);
            }
        }
        Ok(())
    }

    fn finish(&mut self, args: &Args) -> Result<()> {
        let Some(session) = &self.session else { return Ok(()) };
        let mut synced = Ok(());
        if let Some(starts) = &self.starts {
            starts.report_drops_since(session.access(), &args.topic);
            // An owner syncs as it closes, and a broker has synced each batch.
            if !session.is_owner() && !session.is_remote() && !args.sync {
                synced = self.persist(args, |store| store.sync(&args.topic));
            }
        }
        let closed = self.session.as_mut().map_or(Ok(()), Session::close);
        closed.and(synced).context("some of the lines may not be on the disk")
    }
}

/// A full topic may suggest a command, but cannot know what the user calls its store.
fn naming_store(args: &Args, error: ferrylog_net::Error) -> anyhow::Error {
    if error.code() != Code::TopicFull {
        return error.into();
    }
    let command = format!("topic truncate {} ", args.location.quoted());
    anyhow!(error.to_string().replacen("topic truncate STORE ", &command, 1))
}

impl ToStore {
    pub fn new(args: &Args) -> Result<Self> {
        let session = match Session::shared(&args.location, false, ServiceOptions::new()) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::StoreNotFound { .. })) => None,
            session => Some(session?),
        };
        Ok(Self {
            session,
            starts: None,
            when_full: WhenFull::Reject,
            checkpoint: Checkpoint::new(),
        })
    }

    fn access(&self) -> Result<&dyn Access> {
        self.session.as_ref().map(Session::access).context("the store is not open")
    }

    fn is_remote(&self) -> bool {
        self.session.as_ref().is_some_and(Session::is_remote)
    }

    /// Makes the batch safe to send again, unless this process owns the store and so cannot miss an
    /// answer.
    fn prepare(&mut self, args: &Args, batch: &mut SendBatch) -> Result<()> {
        let is_in_doubt = self.checkpoint.is_in_doubt();
        let is_marked = is_in_doubt || !self.session.as_ref().is_some_and(Session::is_owner);
        if is_marked && self.checkpoint.is_due_for_refresh() {
            let is_remote = self.is_remote();
            let queues = self.persist(args, |store| {
                let queues = store.queues(&args.topic, &Growth::default())?;
                // Otherwise a power cut could move the ends back, and lines would land before them.
                if is_remote {
                    store.sync(&args.topic)?;
                }
                Ok(queues)
            })?;
            self.checkpoint.refresh(&queues);
        }
        batch.marks = is_marked.then(|| self.checkpoint.marks());
        // Making room could remove the messages that the store is to look for.
        batch.wait_ms = Some(if is_in_doubt { 0 } else { WAIT_FOR_ROOM_MS });
        Ok(())
    }

    /// Takes the first messages out of the batch.
    fn confirm(
        &mut self,
        stored: &[Receipt],
        lines: &mut Gathered,
        receipts: &mut Receipts,
    ) -> Result<()> {
        let stored = &stored[..stored.len().min(lines.positions.len())];
        self.checkpoint.advance(stored);
        lines.batch.messages.drain(..stored.len());
        let sent = |(at, &receipt): (Position, _)| Sent { line: at.line, receipt, broker: None };
        receipts.take(&Vec::from_iter(lines.positions.drain(..stored.len()).zip(stored).map(sent)))
    }

    /// Makes a request that can be repeated, whatever became of the last.
    fn persist<T>(
        &mut self,
        args: &Args,
        request: impl Fn(&dyn Access) -> ferrylog_net::Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            match request(self.access()?) {
                Err(error) if self.may_try_again(args, &error, started.elapsed())? => {}
                result => return Ok(result?),
            }
        }
    }

    fn may_try_again(
        &mut self,
        args: &Args,
        error: &ferrylog_net::Error,
        stalled_for: Duration,
    ) -> Result<bool> {
        let Some(session) = &mut self.session else { return Ok(false) };
        if error.code() == Code::TopicFull
            && let Ok(topic) = session.access().topic(&args.topic)
        {
            self.when_full = topic.options.get_when_full();
        }
        // Each try uploads the batch again, and many senders may be waiting.
        let pause = (stalled_for / 4).clamp(PAUSE, LONGEST_PAUSE);
        Ok(match (error.code(), self.when_full) {
            _ if session.succeed_if_left(error)? => true,
            (Code::TopicFull, WhenFull::Block(limit)) => {
                thread::sleep(pause.min(limit.saturating_sub(stalled_for)));
                stalled_for < limit
            }
            // Sends that wait for room may be what keeps it busy.
            (Code::Busy, when_full) => {
                let blocks_for = if let WhenFull::Block(limit) = when_full { limit } else { PAUSE };
                thread::sleep(pause);
                stalled_for < blocks_for.max(WAIT_WHILE_BUSY)
            }
            // The store has itself said that it cannot tell.
            (Code::OutcomeUnknown, _) if !error.is_unanswered() => false,
            _ if error.is_outage() && stalled_for < WAIT_FOR_BROKER => {
                thread::sleep(PAUSE);
                true
            }
            _ => false,
        })
    }
}

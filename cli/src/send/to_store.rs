//! Sending to one store: as its owner, through its owner, or through a broker.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ferrylog::{Error, TopicOptions, WhenFull};
use ferrylog_net::api::Receipt;
use ferrylog_net::{Access, Code, ServiceOptions};

use super::gathered::{Gathered, Receipts, Sent, not_sent};
use super::sender::Destination;
use super::{Args, WAIT_FOR_BROKER};
use crate::dropped::Starts;
use crate::exit;
use crate::session::Session;

/// One request waits for no longer, so that the receipts of what it has stored come promptly.
const WAIT_FOR_ROOM_MS: u64 = 500;
const PAUSE: Duration = Duration::from_millis(100);

pub struct ToStore {
    /// There once the store exists.
    session: Option<Session>,
    /// There once the topic does.
    starts: Option<Starts>,
    /// As last heard, since an owner that has said that it is full may be gone a moment later.
    when_full: WhenFull,
}

impl Destination for ToStore {
    fn has_topic(&mut self, args: &Args) -> Result<bool> {
        let Some(session) = &mut self.session else { return Ok(false) };
        session.call(|store| match store.topic(&args.topic) {
            Err(error) if error.code() == Code::TopicNotFound => Ok(false),
            found => found.map(|_| true),
        })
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
        let (batch, mut stalled_since) = (&mut lines.batch, Instant::now());
        (batch.sync, batch.must_exist, batch.wait_ms) = (args.sync, true, Some(WAIT_FOR_ROOM_MS));
        while let (Some(session), [_, ..]) = (&self.session, &lines.numbers[..]) {
            let error = match session.access().send(&args.topic, &lines.batch) {
                Ok(stored) => return confirm(&stored, lines, receipts),
                Err(error) => error,
            };
            if !error.receipts().is_empty() {
                confirm(error.receipts(), lines, receipts)?;
                stalled_since = Instant::now();
            }
            let (Some(&first), Some(&last)) = (lines.numbers.first(), lines.numbers.last()) else {
                break;
            };
            let is_unknown = error.code() == Code::OutcomeUnknown;
            let outcome = || match is_unknown {
                true => {
                    format!("lines {first} to {last} may or may not be stored (those before are)")
                }
                false => not_sent(first),
            };
            if !self.may_try_again(args, &error, stalled_since.elapsed()).with_context(outcome)? {
                return Err(error).with_context(outcome);
            }
            if is_unknown {
                exit::report(format_args!(
                    "the store's owner ended unanswered: lines {first} to {last} may be stored twice"
                ));
            }
        }
        Ok(())
    }

    fn finish(&mut self, args: &Args) -> Result<()> {
        let Some(session) = &self.session else { return Ok(()) };
        let mut synced = Ok(());
        if let Some(starts) = &self.starts {
            starts.report_drops_since(session.access(), &args.topic);
            // An owner syncs as it closes.
            if !session.is_owner() && !args.sync {
                synced = self.persist(args, |store| store.sync(&args.topic));
            }
        }
        let closed = self.session.as_mut().map_or(Ok(()), Session::close);
        closed.and(synced).context("some of the lines may not be on the disk")
    }
}

impl ToStore {
    pub fn new(args: &Args) -> Result<Self> {
        let session = match Session::shared(&args.location, false, ServiceOptions::new()) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::StoreNotFound { .. })) => None,
            session => Some(session?),
        };
        Ok(Self { session, starts: None, when_full: WhenFull::Reject })
    }

    /// Makes a request that can be repeated, whatever became of the last.
    fn persist<T>(
        &mut self,
        args: &Args,
        request: impl Fn(&dyn Access) -> ferrylog_net::Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            let session = self.session.as_ref().context("the store is not open")?;
            match request(session.access()) {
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
        Ok(match (error.code(), self.when_full) {
            _ if session.succeed_if_left(error)? => true,
            (Code::TopicFull, WhenFull::Block(limit)) => {
                thread::sleep(PAUSE.min(limit.saturating_sub(stalled_for)));
                stalled_for < limit
            }
            (Code::Unreachable | Code::Closed | Code::Busy, _) if stalled_for < WAIT_FOR_BROKER => {
                thread::sleep(PAUSE);
                true
            }
            _ => false,
        })
    }
}

/// Takes the first messages out of the batch.
fn confirm(stored: &[Receipt], lines: &mut Gathered, receipts: &mut Receipts) -> Result<()> {
    let count = stored.len().min(lines.numbers.len());
    lines.batch.messages.drain(..count);
    let sent = |(line, &receipt)| Sent { line, receipt, broker: None };
    receipts.take(&Vec::from_iter(lines.numbers.drain(..count).zip(stored).map(sent)))
}

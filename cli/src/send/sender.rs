//! Gathers the lines that arrive together, and sends them as a batch.

use std::io::{self, BufWriter, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ferrylog::{Error, TopicOptions, WhenFull};
use ferrylog_net::api::{Batch, MessageFields, Receipt};
use ferrylog_net::{Access, Code, ServiceOptions};
use serde::Serialize;

use super::Args;
use crate::dropped::Starts;
use crate::exit;
use crate::output::{Format, print_json};
use crate::session::Session;
use crate::units::counted;

const FULL_BATCH_BYTES: usize = 1 << 20;
/// For a broker that is restarting, or busy.
const WAIT_FOR_BROKER: Duration = Duration::from_secs(10);
/// One request waits for no longer, so that the receipts of what it has stored come promptly.
const WAIT_FOR_ROOM_MS: u64 = 500;
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize)]
struct ReceiptLine<'a> {
    line: u64,
    #[serde(flatten)]
    receipt: &'a Receipt,
}

/// The store and the topic are created only for a line that can be sent, so that bad input leaves
/// nothing behind.
pub struct Sender {
    args: Args,
    session: Option<Session>,
    /// The topic's, or until it exists those that it will get.
    options: TopicOptions,
    /// There once the topic exists.
    starts: Option<Starts>,
    batch: Batch,
    batch_bytes: usize,
    /// The line of each of the batch's messages.
    numbers: Vec<u64>,
    /// The lines that have been read, empty ones included.
    pub lines: u64,
    duplicates: u64,
}

pub fn not_sent(line: u64) -> String {
    format!("line {line} was not sent (the lines before it are stored)")
}

impl Sender {
    pub fn new(args: Args, options: TopicOptions) -> Result<Self> {
        let mut session = match Session::shared(&args.location, false, ServiceOptions::new()) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::StoreNotFound { .. })) => None,
            session => Some(session?),
        };
        let found = session.as_mut().map(|session| {
            session.call(|store| match store.topic(&args.topic) {
                Err(error) if error.code() == Code::TopicNotFound => Ok(false),
                found => found.map(|_| true),
            })
        });
        let mut batch = Batch::default();
        (batch.sync, batch.must_exist, batch.wait_ms) = (args.sync, true, Some(WAIT_FOR_ROOM_MS));
        let mut sender = Self {
            args,
            session,
            options,
            starts: None,
            batch,
            batch_bytes: 0,
            numbers: Vec::new(),
            lines: 0,
            duplicates: 0,
        };
        if found.transpose()? == Some(true) {
            sender.open_topic()?;
        }
        Ok(sender)
    }

    pub fn max_line_bytes(&self) -> usize {
        let body = self.options.get_max_body_bytes();
        if self.args.format == Format::Json { MessageFields::max_line_bytes(body) } else { body }
    }

    /// Creates whatever is missing.
    pub fn open_topic(&mut self) -> Result<()> {
        if self.starts.is_some() {
            return Ok(());
        }
        let args = &self.args;
        let open = || Session::shared(&args.location, true, ServiceOptions::new());
        let session = self.session.take().map_or_else(open, Ok)?;
        self.session = Some(session);
        let (topic, starts) = self.persist(|store, args| {
            let topic = store.topic_or_create(&args.topic, &args.new_topic())?;
            let starts = Starts::of(store, &topic);
            Ok((topic, starts))
        })?;
        let queues = topic.options.get_queues();
        if self.args.queues.is_some_and(|wanted| wanted != queues) {
            let name = &topic.name;
            exit::report(format_args!("--queues is ignored: topic {name:?} exists, with {queues}"));
        }
        (self.options, self.starts) = (topic.options, Some(starts));
        Ok(())
    }

    pub fn gather(&mut self, line: &[u8]) -> Result<()> {
        if let Some(message) = self.args.message(line)? {
            self.options.check_batch(&[&message])?;
            self.open_topic()?;
            self.batch_bytes += message.stored_bytes();
            self.batch.messages.push(message);
            self.numbers.push(self.lines + 1);
        }
        self.lines += 1;
        Ok(())
    }

    pub fn has_full_batch(&self) -> bool {
        self.batch_bytes >= FULL_BATCH_BYTES
    }

    /// Sends what has been gathered, and prints the receipts. After an error the rest is dropped.
    pub fn send_gathered(&mut self) -> Result<()> {
        let sent = self.send_batch();
        self.batch.messages.clear();
        self.numbers.clear();
        self.batch_bytes = 0;
        sent
    }

    fn send_batch(&mut self) -> Result<()> {
        let mut stalled_since = Instant::now();
        while let (Some(session), [_, ..]) = (&self.session, &self.numbers[..]) {
            let error = match session.access().send(&self.args.topic, &self.batch) {
                Ok(receipts) => return self.confirm(&receipts),
                Err(error) => error,
            };
            if !error.receipts().is_empty() {
                self.confirm(error.receipts())?;
                stalled_since = Instant::now();
            }
            let (Some(&first), Some(&last)) = (self.numbers.first(), self.numbers.last()) else {
                break;
            };
            let is_unknown = error.code() == Code::OutcomeUnknown;
            let outcome = || match is_unknown {
                true => {
                    format!("lines {first} to {last} may or may not be stored (those before are)")
                }
                false => not_sent(first),
            };
            if !self.may_try_again(&error, stalled_since.elapsed()).with_context(outcome)? {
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

    /// Makes a request that can be repeated, whatever became of the last.
    fn persist<T>(
        &mut self,
        request: impl Fn(&dyn Access, &Args) -> ferrylog_net::Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            let session = self.session.as_ref().context("the store is not open")?;
            match request(session.access(), &self.args) {
                Err(error) if self.may_try_again(&error, started.elapsed())? => {}
                result => return Ok(result?),
            }
        }
    }

    fn may_try_again(
        &mut self,
        error: &ferrylog_net::Error,
        stalled_for: Duration,
    ) -> Result<bool> {
        let Some(session) = &mut self.session else { return Ok(false) };
        if error.code() == Code::TopicFull
            && let Ok(topic) = session.access().topic(&self.args.topic)
        {
            self.options = topic.options;
        }
        Ok(match (error.code(), self.options.get_when_full()) {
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

    /// Takes the first messages out of the batch.
    fn confirm(&mut self, receipts: &[Receipt]) -> Result<()> {
        let count = receipts.len().min(self.numbers.len());
        self.batch.messages.drain(..count);
        self.duplicates += receipts.iter().filter(|receipt| receipt.duplicate).count() as u64;
        let lines: Vec<u64> = self.numbers.drain(..count).collect();
        let (true, Some(last)) = (self.args.receipts, lines.last()) else { return Ok(()) };
        let mut out = BufWriter::new(io::stdout().lock());
        (lines.iter().zip(receipts))
            .try_for_each(|(&line, receipt)| print_json(&mut out, &ReceiptLine { line, receipt }))
            .and_then(|()| out.flush())
            .with_context(|| format!("stopped after line {last}: cannot print receipts"))
    }

    /// Puts all that has been sent on the disk.
    pub fn finish(&mut self) -> Result<()> {
        if self.duplicates > 0 {
            let duplicates = counted(self.duplicates, "duplicate");
            exit::report(format_args!("skipped {duplicates}, by \"dedup_id\""));
        }
        let Some(session) = &self.session else { return Ok(()) };
        let mut synced = Ok(());
        if let Some(starts) = &self.starts {
            starts.report_drops_since(session.access(), &self.args.topic);
            // An owner syncs as it closes.
            if !session.is_owner() && !self.args.sync {
                synced = self.persist(|store, args| store.sync(&args.topic));
            }
        }
        let closed = self.session.as_mut().map_or(Ok(()), Session::close);
        closed.and(synced).context("some of the lines may not be on the disk")
    }
}

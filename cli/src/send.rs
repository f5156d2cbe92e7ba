//! `ferrylog send`.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;
use std::process;

use anyhow::{Context, Result, ensure};
use ferrylog::{Appended, Durability, Message, Producer, Store, TopicOptions, check_topic_name};
use regex::bytes::Regex;
use serde::Serialize;

use crate::input::{Lines, json};
use crate::location::Location;
use crate::output::{Format, print_json};
use crate::{exit, signals};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// The topic. It and the store are created if need be
    topic: String,
    /// The lines to send; standard input if absent or `-`
    file: Option<PathBuf>,
    /// How a line stands for a message
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The key of each message that has none of its own
    #[arg(long, value_name = "K", conflicts_with = "key_regex")]
    key: Option<String>,
    /// Take the key from the body: the first group, else the whole match. No match, no key
    #[arg(long, value_name = "RE")]
    key_regex: Option<Regex>,
    /// The tag of each message that has none of its own
    #[arg(long, value_name = "T")]
    tag: Option<String>,
    /// The number of queues, if this creates the topic [default: 1]
    #[arg(long, value_name = "N")]
    queues: Option<u32>,
    /// Count a message as sent only once it is on the disk
    #[arg(long)]
    sync: bool,
    /// Print a JSON receipt for each message once it is sent
    #[arg(long)]
    receipts: bool,
}

#[derive(Serialize)]
struct Receipt {
    line: u64,
    id: String,
    queue: u32,
    offset: u64,
    duplicate: bool,
}

pub fn run(args: &Args) -> Result<()> {
    // Whatever can be refused is, before anything is created.
    let options = TopicOptions::new().queues(args.queues.unwrap_or(1));
    check_topic_name(&args.topic)?;
    options.check()?;
    options.check_batch(&[args.label(Message::new(""), None, None)?])?;
    let input = args.open_input()?;

    let store = args.location.own(true)?;
    let topic = store.topic_or_create(&args.topic, options)?;
    let queues = topic.queues().len();
    if args.queues.is_some_and(|wanted| wanted as usize != queues) {
        exit::report(format_args!(
            "--queues is ignored: topic {:?} exists, with {queues}",
            args.topic
        ));
    }
    close_on_interrupt(store.clone())?;

    let max_line_bytes = match args.format {
        Format::Lines => topic.max_body_bytes(),
        Format::Json => json::max_line_bytes(topic.max_body_bytes()),
    };
    let mut sender = Sender {
        args,
        store: &store,
        producer: Producer::new(&store),
        must_sync: args.sync || topic.durability() == Durability::Sync,
        unconfirmed: Vec::new(),
        line: 0,
    };
    let sent = sender.send_all(Lines::new(input, max_line_bytes)?);
    let confirmed = sender.confirm();
    store.close().context("some of the lines may not be on the disk")?;
    sent.and(confirmed)
}

fn close_on_interrupt(store: Store) -> Result<()> {
    signals::on_interrupt(move || {
        match store.close() {
            Ok(()) => exit::report("interrupted; the lines sent so far are stored"),
            Err(error) => exit::report(error),
        }
        process::exit(exit::FAILURE.into());
    })
}

impl Args {
    fn open_input(&self) -> Result<Box<dyn Read>> {
        let Some(path) = self.file.as_ref().filter(|path| path.as_os_str() != "-") else {
            return Ok(Box::new(io::stdin()));
        };
        ensure!(!path.is_dir(), "cannot read {}: it is a directory", path.display());
        Ok(Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?))
    }

    /// Gives the message its own key and tag, or else those that the flags call for.
    fn label<'a>(
        &'a self,
        message: Message<'a>,
        key: Option<String>,
        tag: Option<String>,
    ) -> Result<Message<'a>> {
        let key = match (key, &self.key_regex) {
            (None, Some(regex)) => key_in(message.get_body(), regex)?,
            (key, _) => key,
        };
        let message = message.key(key.map_or(self.key.as_deref().unwrap_or("").into(), Cow::Owned));
        Ok(message.tag(tag.map_or(self.tag.as_deref().unwrap_or("").into(), Cow::Owned)))
    }

    /// The line's message, or `None` if the line is empty.
    fn message<'a>(&'a self, line: &'a [u8]) -> Result<Option<Message<'a>>> {
        match self.format {
            Format::Lines if !line.is_empty() => {
                self.label(Message::new(line), None, None).map(Some)
            }
            Format::Json if !line.trim_ascii().is_empty() => {
                let json::Parsed { body, key, tag, headers } = json::parse(line)?;
                let message = headers
                    .iter()
                    .fold(Message::new(body), |message, (name, value)| message.header(name, value));
                self.label(message, key, tag).map(Some)
            }
            _ => Ok(None),
        }
    }
}

fn key_in(body: &[u8], regex: &Regex) -> Result<Option<String>> {
    let found = regex.captures(body).and_then(|groups| groups.get(1).or(groups.get(0)));
    let key = found.map(|found| str::from_utf8(found.as_bytes())).transpose();
    Ok(key.context("the key that --key-regex found is not UTF-8")?.map(str::to_owned))
}

struct Sender<'a> {
    args: &'a Args,
    store: &'a Store,
    producer: Producer,
    must_sync: bool,
    /// Stored, by line, but not yet counted as sent.
    unconfirmed: Vec<(u64, Appended)>,
    line: u64,
}

impl Sender<'_> {
    fn send_all(&mut self, mut lines: Lines) -> Result<()> {
        loop {
            if lines.may_block() {
                self.confirm().with_context(|| format!("stopped after line {}", self.line))?;
            }
            self.line += 1;
            match lines.next().and_then(|line| line.map(|line| self.send(line)).transpose()) {
                Ok(Some(())) => {}
                Ok(None) => return Ok(()),
                Err(error) => {
                    return Err(error.context(format!(
                        "line {} was not sent (the lines before it are stored)",
                        self.line
                    )));
                }
            }
        }
    }

    fn send(&mut self, line: &[u8]) -> Result<()> {
        if let Some(message) = self.args.message(line)? {
            self.unconfirmed
                .push((self.line, self.producer.send_deferred(&self.args.topic, message)?));
        }
        Ok(())
    }

    /// Syncs if need be, and prints the receipts.
    fn confirm(&mut self) -> Result<()> {
        let messages = std::mem::take(&mut self.unconfirmed);
        if self.must_sync {
            self.store.flush()?;
        }
        if !self.args.receipts {
            return Ok(());
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let printed =
            messages.into_iter().try_for_each(|(line, Appended { id, queue, offset, .. })| {
                // Only a deduplication id could make a message a duplicate.
                print_json(
                    &mut out,
                    &Receipt {
                        line,
                        id: id.to_string(),
                        queue: queue.0,
                        offset: offset.0,
                        duplicate: false,
                    },
                )
            });
        printed.and_then(|()| out.flush()).context("cannot print receipts")
    }
}

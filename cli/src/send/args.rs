//! The flags of `ferrylog send`, and the message that they make of a line.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferrylog::{Message, TopicOptions, check_topic_name};
use regex::bytes::Regex;

use crate::input::json;
use crate::location::Location;
use crate::output::Format;
use crate::units::parse_duration;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub location: Location,
    /// The topic. It and the store are created if need be
    pub topic: String,
    /// The lines to send; standard input if absent or `-`
    file: Option<PathBuf>,
    /// How a line stands for a message
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// The key of each message that has none of its own
    #[arg(long, value_name = "K", conflicts_with = "key_regex")]
    key: Option<String>,
    /// Take the key from the body: the first group, else the whole match. No match, no key
    #[arg(long, value_name = "RE")]
    key_regex: Option<Regex>,
    /// The tag of each message that has none of its own
    #[arg(long, value_name = "T")]
    tag: Option<String>,
    /// Have each message delivered this long after it is sent, unless it has a delay of its own
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// The number of queues, if this creates the topic [default: 1]
    #[arg(long, value_name = "N")]
    pub queues: Option<u32>,
    /// Count a message as sent only once it is on the disk
    #[arg(long)]
    pub sync: bool,
    /// Print a JSON receipt for each message once it is sent
    #[arg(long)]
    pub receipts: bool,
}

impl Args {
    /// The settings of the topic, should it have to be created.
    pub fn new_topic(&self) -> TopicOptions {
        TopicOptions::new().queues(self.queues.unwrap_or(1))
    }

    pub fn check(&self) -> Result<()> {
        check_topic_name(&self.topic)?;
        self.new_topic().check()?;
        Ok(self.new_topic().check_batch(&[self.label(Message::new(""), None, None, None)?])?)
    }

    pub fn open_input(&self) -> Result<Box<dyn Read>> {
        let Some(path) = self.file.as_ref().filter(|path| path.as_os_str() != "-") else {
            return Ok(Box::new(io::stdin()));
        };
        ensure!(!path.is_dir(), "cannot read {}: it is a directory", path.display());
        Ok(Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?))
    }

    /// Gives the message its own key, tag and delay, or else those that the flags call for.
    fn label<'a>(
        &'a self,
        message: Message<'a>,
        key: Option<String>,
        tag: Option<String>,
        delay: Option<Duration>,
    ) -> Result<Message<'a>> {
        let delay = delay.or(self.delay).filter(|delay| !delay.is_zero());
        let message = delay.into_iter().fold(message, Message::delay);
        let key = match (key, &self.key_regex) {
            (None, Some(regex)) => key_in(message.get_body(), regex)?,
            (key, _) => key,
        };
        let message = message.key(key.map_or(self.key.as_deref().unwrap_or("").into(), Cow::Owned));
        Ok(message.tag(tag.map_or(self.tag.as_deref().unwrap_or("").into(), Cow::Owned)))
    }

    /// The line's message, or `None` if the line is empty.
    pub fn message<'a>(&'a self, line: &'a [u8]) -> Result<Option<Message<'a>>> {
        match self.format {
            Format::Lines if !line.is_empty() => {
                self.label(Message::new(line), None, None, None).map(Some)
            }
            Format::Json if !line.trim_ascii().is_empty() => {
                let json::Parsed { body, key, tag, headers, delay, dedup_id } = json::parse(line)?;
                let message = Message::new(body).dedup_id(dedup_id.unwrap_or_default());
                let message = headers
                    .iter()
                    .fold(message, |message, (name, value)| message.header(name, value));
                self.label(message, key, tag, delay).map(Some)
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

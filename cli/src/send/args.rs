//! The flags of `ferrylog send`, and the message that they make of a line.

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferrylog::{Message, TopicOptions, check_topic_name};
use ferrylog_net::api::text::parse_duration;
use ferrylog_net::api::{MessageFields, TopicSettings};
use regex::bytes::Regex;

use crate::input::text;
use crate::location::Location;
use crate::output::Format;
use crate::progress::Bar;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub location: Location,
    /// The topic. It and the store are created if need be
    pub topic: String,
    /// The messages to send; standard input if absent or `-`
    file: Option<PathBuf>,
    /// How the messages are written. JSON objects may be indented, or in an array
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// The key of each message that has none of its own
    #[arg(long, value_name = "K", conflicts_with = "key_regex")]
    key: Option<String>,
    /// Take the key from the body: the first group, else the whole match. No match, no key. A JSON
    /// body that spans lines has lost its white space by then, so write `"id":\s*(\d+)`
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
    /// Count a message as sent only once it is on the disk, even on a --no-sync topic. By URL it
    /// always is
    #[arg(long)]
    pub sync: bool,
    /// Print a JSON receipt for each message once it is sent
    #[arg(long)]
    pub receipts: bool,
}

impl Args {
    /// The settings of the topic, should it have to be created.
    pub fn new_topic(&self) -> TopicSettings {
        let mut settings = TopicSettings::default();
        settings.queues = self.queues;
        settings
    }

    /// Returns the options of a new topic.
    pub fn check(&self) -> Result<TopicOptions> {
        check_topic_name(&self.topic)?;
        let options = self.new_topic().apply_to(TopicOptions::new())?;
        options.check_batch(&[self.label(MessageFields::default())?])?;
        Ok(options)
    }

    /// With a bar for its progress.
    pub fn open_input(&self) -> Result<(Box<dyn Read>, Bar)> {
        let file = match self.file.as_ref().filter(|path| path.as_os_str() != "-") {
            None => {
                io::stdin().as_fd().try_clone_to_owned().context("cannot read the input")?.into()
            }
            Some(path) => {
                ensure!(!path.is_dir(), "cannot read {}: it is a directory", path.display());
                File::open(path).with_context(|| format!("cannot read {}", path.display()))?
            }
        };
        let size = file.metadata().ok().filter(Metadata::is_file).map(|file| file.len());
        let prints = self.receipts && io::stdout().is_terminal();
        let bar = Bar::of_bytes("sending", || size.filter(|_| !prints));
        Ok((Box::new(bar.wrap_read(file)), bar))
    }

    /// Gives the message its own key, tag and delay, or else those that the flags call for.
    pub fn label(&self, mut fields: MessageFields) -> Result<Message<'static>> {
        // In any other encoding, the regex would find the wrong key or none.
        if self.key_regex.is_some() && self.format == Format::Lines {
            text::check(&fields.body)?;
        }
        fields.key = match (fields.key, &self.key_regex) {
            (None, Some(regex)) => key_in(&fields.body, regex)?,
            (key, _) => key.or_else(|| self.key.clone()),
        };
        fields.tag = fields.tag.or_else(|| self.tag.clone());
        fields.delay = fields.delay.or(self.delay.filter(|_| fields.due.is_none()));
        Ok(fields.into())
    }
}

fn key_in(body: &[u8], regex: &Regex) -> Result<Option<String>> {
    let found = regex.captures(body).and_then(|groups| groups.get(1).or(groups.get(0)));
    let key = found.map(|found| str::from_utf8(found.as_bytes())).transpose();
    Ok(key.context("the key that --key-regex found is not UTF-8")?.map(str::to_owned))
}

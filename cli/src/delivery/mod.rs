//! How a group's messages are delivered. `consume` has this as flags, and `serve`'s file as keys.

mod call;
mod exec;
mod handler;

use std::ffi::OsString;
use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ferrylog::{Position, Subscription, check_topic_name};
use ferrylog_net::api::text::{millis, parse_duration, parse_position};
use ferrylog_net::api::{self, GroupSettings};
use ferrylog_net::{Consumer, Endpoint, Relay, Webhook};
use serde::{Deserialize, Deserializer};

use crate::environment::{self, WEBHOOK_SECRET_VARIABLE, secret_in};
use exec::Exec;
pub use handler::Handler;

const PUBLISHES_UNDER_WAY: usize = 1024;
/// The most there can be. Only a lease that ends with its relay costs one, and that is no fault of
/// the message's.
const RELAY_ATTEMPTS: u32 = 16_383;

#[derive(Clone, PartialEq, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Delivery {
    /// The topic
    pub topic: String,
    /// The consumer group. Each group gets every message
    #[arg(long, value_name = "G")]
    pub group: String,
    /// Run this by `sh -c` for each message instead of printing it
    ///
    /// The body is on standard input. FERRYLOG_ID, _TOPIC, _QUEUE, _OFFSET, _KEY, _TAG, _ATTEMPT,
    /// _HEADERS and _HEADER_NAME are in the environment. Exit status 0 is success, 65 rejects the
    /// message, 69 pauses the group at no cost in attempts, and any other is retried.
    #[arg(long, value_name = "CMD")]
    #[serde(default, deserialize_with = "command")]
    exec: Option<OsString>,
    /// Let the command have this secret variable, such as FERRYLOG_TOKEN. It may be repeated
    #[arg(long, value_name = "NAME", requires = "exec")]
    #[serde(default)]
    pass_env: Vec<String>,
    /// Send the command's standard output, if any, to this topic with the message's key
    ///
    /// That and the message's completion are one commit, so each is forwarded exactly once. A missing
    /// topic is created. A full one pauses the group at no cost in attempts.
    #[arg(long, value_name = "TOPIC", requires = "exec")]
    forward: Option<String>,
    /// Post each message to this URL instead, signed if FERRYLOG_WEBHOOK_SECRET is set
    ///
    /// 2xx is success, and 400, 413, 415 and 422 reject the message. 410 rejects it too, and stops
    /// the posts until that dead letter is redriven or purged. No connection pauses the group at no
    /// cost in attempts. So do 429, 502, 503 and 504, unless other messages succeed or it lasts a
    /// day. Anything else is retried. A wait is no shorter than any Retry-After, up to an hour.
    #[arg(long, value_name = "URL|env:NAME", conflicts_with = "exec")]
    pub webhook: Option<String>,
    /// No flag, since other users can see a command's arguments.
    #[arg(skip)]
    secret: Option<String>,
    /// Publish each message to NATS JetStream instead. Several URLs have commas between them
    ///
    /// A message is done once a stream has acknowledged it, and is rejected if it is too large. No
    /// connection or no stream pauses the group at no cost in attempts. FERRYLOG_NATS_USER and
    /// _PASSWORD, or _TOKEN, say who connects; _CA, _CERT and _KEY name the files for TLS.
    /// _MAX_BYTES, a size or `unlimited`, states the stream's limit if that cannot be looked up.
    #[arg(long, value_name = "URL|env:NAME", conflicts_with_all = ["exec", "webhook"], requires = "subject")]
    nats: Option<String>,
    /// The subject to publish to
    #[arg(long, value_name = "S", requires = "nats")]
    subject: Option<String>,
    /// Which messages are handled one at a time, in order
    #[arg(long, value_enum, default_value_t)]
    #[serde(default)]
    order: Order,
    /// Take only the messages with these tags, as in 'paid || refunded'; the others count as done
    #[arg(long, value_name = "TAGS")]
    tags: Option<String>,
    /// Where the group starts, if it is new [default: earliest]
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = parse_position)]
    #[serde(default, deserialize_with = "position")]
    from: Option<Position>,
    /// Start at most this many attempts a second
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// How many messages are handled at once [default: one a core, at least 4; 1024 with --nats]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// Give up on a command, a post or a publish after this long [default: 60s; 30s with --webhook]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    #[serde(default, deserialize_with = "duration")]
    pub timeout: Option<Duration>,
    /// How many attempts a message gets before it is a dead letter [default: 16; 16383 with --nats]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// The first wait between attempts, which then doubles up to 5 minutes [default: 100ms]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    #[serde(default, deserialize_with = "duration")]
    backoff: Option<Duration>,
    /// What the messages ordered after a dead letter do
    #[arg(long, value_enum, default_value_t)]
    #[serde(default)]
    on_dead: OnDead,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Order {
    #[default]
    Key,
    Queue,
    None,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum OnDead {
    #[default]
    Hold,
    Continue,
}

impl Delivery {
    /// With what it asks of the group. Its workers and its timeout are its own affair.
    pub fn consumer(&self) -> Consumer {
        let consumer = Consumer::new(&self.topic, &self.group)
            .order(self.order())
            .start_at(self.from.unwrap_or_default())
            .group_settings(self.group_settings());
        self.tags.iter().fold(consumer, Consumer::tags)
    }

    fn order(&self) -> ferrylog::Order {
        match self.order {
            Order::Key => ferrylog::Order::Key,
            Order::Queue => ferrylog::Order::Queue,
            Order::None => ferrylog::Order::None,
        }
    }

    pub fn group_settings(&self) -> GroupSettings {
        let mut settings = GroupSettings::default();
        settings.on_dead = Some(match self.on_dead {
            OnDead::Hold => api::OnDead::Hold,
            OnDead::Continue => api::OnDead::Continue,
        });
        settings.rate = self.rate;
        settings.max_attempts = self.max_attempts.or(self.nats.as_ref().map(|_| RELAY_ATTEMPTS));
        settings.backoff_ms = self.backoff.map(millis);
        settings
    }

    pub fn check(&self) -> ferrylog::Result<()> {
        // As from a variable that is not set. It would succeed for every message.
        if self
            .exec
            .as_ref()
            .is_some_and(|command| command.as_encoded_bytes().trim_ascii().is_empty())
        {
            let rule = "it is empty; to discard messages, use `true`".into();
            return Err(ferrylog::Error::InvalidSetting { setting: "command", rule });
        }
        self.forward.as_deref().map_or(Ok(()), check_topic_name)?;
        self.subscription().check()
    }

    pub fn subscription(&self) -> Subscription {
        let settings = self.group_settings();
        // A call that times out is ended, so nothing need stand in for it.
        let mut subscription = (settings.apply_to(Subscription::new(&self.topic, &self.group)))
            .order(self.order())
            .start_at(self.from.unwrap_or_default())
            .stand_ins(0)
            .out_of_process(self.is_remote());
        subscription = self.tags.iter().fold(subscription, Subscription::tags);
        subscription = self.workers().into_iter().fold(subscription, Subscription::workers);
        // A webhook would go by its default anyway, but the group would report another.
        let timeout = self.timeout.or(self.webhook.as_ref().map(|_| Webhook::DEFAULT_TIMEOUT));
        timeout.into_iter().fold(subscription, Subscription::timeout)
    }

    pub fn workers(&self) -> Option<usize> {
        self.workers.or(self.nats.as_ref().map(|_| PUBLISHES_UNDER_WAY))
    }

    pub fn has_command(&self) -> bool {
        self.exec.is_some()
    }

    /// Whether the messages are handled on another machine.
    pub fn is_remote(&self) -> bool {
        self.webhook.is_some() || self.nats.is_some()
    }

    pub fn handler(&self) -> Result<Option<Handler>> {
        let Self { exec, pass_env, forward, webhook, secret, nats, subject, .. } = self;
        ensure!(secret.is_none() || webhook.is_some(), "`secret` is for a `webhook`");
        ensure!(pass_env.is_empty() || exec.is_some(), "`pass_env` is for an `exec`");
        ensure!(forward.is_none() || exec.is_some(), "`forward` is for an `exec`");
        ensure!(nats.is_some() == subject.is_some(), "`nats` and `subject` go together");
        Ok(Some(match (exec, webhook, nats.as_ref().zip(subject.as_ref())) {
            (None, None, None) => return Ok(None),
            (Some(script), None, None) => {
                let (script, passed, forward) = (script.clone(), pass_env.clone(), forward.clone());
                Handler::Exec(Exec { script, passed, forward })
            }
            (None, Some(url), None) => {
                let secret = match secret {
                    Some(secret) => Some(secret.parse()?),
                    None => secret_in(WEBHOOK_SECRET_VARIABLE)?,
                };
                let endpoint = Endpoint::new(&environment::url(url)?)?;
                Handler::Webhook(Webhook::to(secret.into_iter().fold(endpoint, Endpoint::signed)))
            }
            (None, None, Some((servers, subject))) => {
                let servers = environment::url(servers)?;
                Handler::Relay(Relay::with_options(&servers, subject, environment::for_nats()?)?)
            }
            _ => bail!("it has more than one of `exec`, `webhook` and `nats`"),
        }))
    }
}

fn command<'de, D: Deserializer<'de>>(from: D) -> Result<Option<OsString>, D::Error> {
    parsed(from, |text| if text.contains('\0') { Err("it has a NUL") } else { Ok(text.into()) })
}

fn position<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Position>, D::Error> {
    parsed(from, parse_position)
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    parsed(from, parse_duration)
}

fn parsed<'de, D: Deserializer<'de>, T, E: Display>(
    from: D,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, D::Error> {
    parse(&String::deserialize(from)?).map(Some).map_err(serde::de::Error::custom)
}

//! The flags of `ferrylog consume`, and the subscription that they ask for.

use std::ffi::OsString;
use std::time::Duration;

use ferrylog::{Backoff, Position, Subscription};

use crate::location::Location;
use crate::output::Format;
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub location: Location,
    /// The topic
    pub topic: String,
    /// The consumer group. Each group gets every message
    #[arg(long, value_name = "G")]
    pub group: String,
    /// Run this by `sh -c` for each message instead of printing it
    ///
    /// The body is on standard input. FERRYLOG_ID, _TOPIC, _QUEUE, _OFFSET, _KEY, _TAG and _ATTEMPT
    /// are in the environment. Exit status 0 is success, 65 rejects the message, 69 pauses the
    /// group at no cost in attempts, and any other is retried.
    #[arg(long, value_name = "CMD")]
    pub exec: Option<OsString>,
    /// How to print a message
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Which messages are handled one at a time, in order
    #[arg(long, value_enum, default_value_t = Order::Key)]
    order: Order,
    /// Take only the messages with these tags, as in 'paid || refunded'; the others count as done
    #[arg(long, value_name = "TAGS")]
    tags: Option<String>,
    /// Where the group starts, if it is new [default: earliest]
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = units::parse_position)]
    from: Option<Position>,
    /// Start at most this many attempts a second
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// How many commands run at once [default: one a core, at least 4]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// Kill a command after this long [default: 5s]
    #[arg(long, value_name = "D", value_parser = units::parse_duration)]
    timeout: Option<Duration>,
    /// How many attempts a message gets before it is a dead letter [default: 16]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// The first wait between attempts, which then doubles up to 5 minutes [default: 100ms]
    #[arg(long, value_name = "D", value_parser = units::parse_duration)]
    backoff: Option<Duration>,
    /// What the messages ordered after a dead letter do
    #[arg(long, value_enum, default_value_t = OnDead::Hold)]
    on_dead: OnDead,
    /// Exit once this many messages are done or dead
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Exit once every message is done or dead; with status 1 if some are held behind dead letters
    #[arg(long)]
    pub drain: bool,
    /// Create the store and the topic if need be
    #[arg(long)]
    pub create: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Key,
    Queue,
    None,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OnDead {
    Hold,
    Continue,
}

impl Args {
    pub fn subscription(&self) -> ferrylog::Result<Subscription> {
        let order = match self.order {
            Order::Key => ferrylog::Order::Key,
            Order::Queue => ferrylog::Order::Queue,
            Order::None => ferrylog::Order::None,
        };
        let on_dead = match self.on_dead {
            OnDead::Hold => ferrylog::OnDead::Hold,
            OnDead::Continue => ferrylog::OnDead::Continue,
        };
        let backoff = self
            .backoff
            .map(|first| Backoff::exponential(first, first.max(Backoff::DEFAULT_LONGEST)));
        // A command that times out is killed, so nothing need stand in for it.
        let mut subscription =
            Subscription::new(&self.topic, &self.group).order(order).on_dead(on_dead).stand_ins(0);
        subscription = self.workers.into_iter().fold(subscription, Subscription::workers);
        subscription = self.timeout.into_iter().fold(subscription, Subscription::timeout);
        subscription = self.max_attempts.into_iter().fold(subscription, Subscription::max_attempts);
        subscription = self.limit.into_iter().fold(subscription, Subscription::limit);
        subscription = backoff.into_iter().fold(subscription, Subscription::backoff);
        subscription = self.tags.iter().fold(subscription, Subscription::tags);
        subscription = self.from.into_iter().fold(subscription, Subscription::start_at);
        subscription = self.rate.into_iter().fold(subscription, Subscription::rate);
        subscription.check()?;
        Ok(subscription)
    }
}

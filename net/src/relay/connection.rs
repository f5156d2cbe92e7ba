//! A connection to NATS, with an inbox for the acknowledgements.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, Event, HeaderMap, PublishErrorKind, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::task::unconstrained;

use super::options::Servers;
use super::reply::Reply;
use super::size_limit::{self, LOOKUP};

pub(super) const RECONNECT_EVERY: Duration = Duration::from_millis(500);
/// A server that is silent for three of these is left for another.
const PING_EVERY: Duration = Duration::from_secs(3);
/// As good as never. A client that is reconnecting does not notice that it has been dropped.
const NEVER: Duration = Duration::from_secs(1 << 30);
/// The first few attempts come at once, since a cluster has other servers.
const PROMPT_RECONNECTS: usize = 4;
const MAX_UNWRITTEN: usize = 1 << 16;
const LOST: &str = "the connection was lost";

pub(super) struct Connection {
    client: Client,
    inbox: String,
    replies: Subscriber,
    events: mpsc::UnboundedReceiver<Event>,
    /// Why it is not connected, whenever it is not.
    trouble: String,
}

pub(super) enum News {
    /// To the publish with this number.
    Reply(u64, Bytes),
    /// Nothing listens to the subject of the publish with this number.
    NoResponders(u64),
    /// The publishes that are under way may get no reply.
    Trouble(String),
    /// The connection is of no more use.
    End(String),
}

impl Connection {
    /// From then on the client reconnects by itself, since it knows the whole cluster. A ping waits
    /// behind the publishes, and so is given the `patience` that they are.
    pub async fn open(servers: &Servers, patience: Duration) -> Result<Self, String> {
        let (tell, events) = mpsc::unbounded_channel();
        let listener = tell.clone();
        let pause = move |attempt: usize| match listener.is_closed() {
            true => NEVER,
            false => RECONNECT_EVERY * u32::from(attempt > PROMPT_RECONNECTS),
        };
        let client = (servers.connect_options()?)
            .name(concat!("ferrylog ", env!("CARGO_PKG_VERSION")))
            .ping_interval(PING_EVERY.max(patience / 2))
            .max_reconnects(None)
            .reconnect_delay_callback(pause)
            .client_capacity(MAX_UNWRITTEN)
            .event_callback(move |event| {
                let _ = tell.send(event);
                std::future::ready(())
            })
            .connect(&servers.addresses[..])
            .await
            .map_err(|cause| cause.to_string())?;
        let inbox = client.new_inbox() + ".";
        let replies = client.subscribe(format!("{inbox}*")).await.map_err(|_| LOST)?;
        Ok(Self { client, inbox, replies, events, trouble: LOST.into() })
    }

    /// The error stands for the reply that a publish would get.
    pub fn check(&self) -> Result<(), Reply> {
        match self.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(Reply::Outage(self.trouble.clone())),
        }
    }

    /// Never waits. The error stands for the reply.
    pub fn publish(
        &self,
        subject: Subject,
        number: u64,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<(), Reply> {
        let inbox = format!("{}{number}", self.inbox);
        let publish = self.client.publish_with_reply_and_headers(subject, inbox, headers, body);
        match unconstrained(publish).now_or_never() {
            Some(Ok(())) => Ok(()),
            Some(Err(error)) if error.kind() == PublishErrorKind::MaxPayloadExceeded => {
                Err(Reply::TooLarge(error.to_string()))
            }
            Some(Err(error)) => Err(Reply::Outage(error.to_string())),
            None => Err(Reply::Outage("the server is not reading".into())),
        }
    }

    /// It can be cancelled at no loss.
    pub async fn news(&mut self) -> News {
        loop {
            let reply = tokio::select! {
                biased;
                reply = self.replies.next() => reply,
                event = self.events.recv() => match event {
                    Some(Event::Disconnected) => {
                        self.trouble = LOST.into();
                        return News::Trouble(LOST.into());
                    }
                    Some(Event::ClientError(cause)) => {
                        self.trouble = format!("{LOST}, and then: {cause}");
                        continue;
                    }
                    Some(Event::ServerError(cause)) => return complaint(&cause.to_string()),
                    Some(_) => continue,
                    None => None,
                },
            };
            let Some(reply) = reply else { return News::End("the client has ended".into()) };
            if let Some(Ok(number)) = reply.subject.strip_prefix(&self.inbox).map(str::parse) {
                return match reply.status {
                    Some(StatusCode::NO_RESPONDERS) => News::NoResponders(number),
                    _ => News::Reply(number, reply.payload),
                };
            }
        }
    }
}

/// The server's errors have no codes, and are not addressed to a publish.
fn complaint(words: &str) -> News {
    if words.contains(LOOKUP) {
        News::Trouble(size_limit::unknown(&format!("{words:?}")))
    } else if words.contains("Permissions Violation for Subscription") {
        // With no inbox, the stream would store every attempt and none would be known to be done.
        News::End(format!("{words:?}"))
    } else {
        News::Trouble(format!("{words:?}"))
    }
}

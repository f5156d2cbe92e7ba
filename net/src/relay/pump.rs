//! The task that makes a relay's publishes, and answers each by its deadline. A request of the
//! client's own would cost a timer each, and be kept for good if no reply came.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use async_nats::{HeaderMap, Subject};
use bytes::Bytes;
use ferrylog::Failure;
use futures_channel::oneshot;
use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Sleep, sleep};

use super::connection::{Connection, News, RECONNECT_EVERY};
use super::options::Servers;
use super::reply::Reply;
use super::size_limit::{LOOKUP, SizeLimit};
use super::window::Window;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// Far below a stream's window for duplicates, which a backoff of minutes would overshoot.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// What a stream's file adds to a message. The protocol adds about as much.
const FRAME_BYTES: usize = 34;
const AT_ONCE: usize = 256;
const IDLE: Duration = Duration::from_secs(86_400);
const CROWDED: &str = "too much of its time passed before it could be sent";

pub(super) struct Publish {
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Of its subject, its headers and its body.
    pub bytes: usize,
    /// When it was made.
    pub since: Instant,
    pub deadline: Instant,
    /// How long the link may take over it.
    pub patience: Duration,
    pub answer: oneshot::Sender<Result<(), Failure>>,
}

struct Pump<'a> {
    servers: &'a Servers,
    subject: Subject,
    line: Line,
    unsent: VecDeque<Publish>,
    /// By the number that its reply bears, and with when it was sent.
    sent: HashMap<u64, (Publish, Instant)>,
    next_number: u64,
    window: Window,
    size_limit: SizeLimit,
    /// No later than the first deadline.
    timer: Pin<Box<Sleep>>,
    outage_since: Option<Instant>,
}

enum Line {
    /// Publishes wait for the first attempt to connect.
    Untried,
    Up(Box<Connection>),
    Down(String),
}

/// Connects at the first publish, and ends with the relay.
pub(super) async fn run(servers: Servers, subject: Subject, mut from: UnboundedReceiver<Publish>) {
    let Some(first) = from.recv().await else { return };
    let (patience, mut arrivals) = (first.patience, vec![first]);
    let connect = async |pause: Duration| {
        sleep(pause).await;
        Connection::open(&servers, patience).await
    };
    let (mut pump, mut connecting) = (Pump::new(&servers, subject), pin!(connect(Duration::ZERO)));
    let mut is_wanted = true;
    while is_wanted || !pump.sent.is_empty() || !pump.unsent.is_empty() {
        arrivals.drain(..).for_each(|publish| pump.take(publish));
        pump.send();
        let news = async {
            match &mut pump.line {
                Line::Up(connection) => Ok(connection.news().await),
                _ => Err(connecting.as_mut().await),
            }
        };
        let mut ending = None;
        tokio::select! {
            biased;
            () = &mut pump.timer => pump.expire(),
            count = from.recv_many(&mut arrivals, AT_ONCE), if is_wanted => is_wanted = count > 0,
            news = news => match news {
                Ok(News::Reply(number, payload)) => pump.hear(number, Some(&payload)),
                Ok(News::NoResponders(number)) => pump.hear(number, None),
                Ok(News::Trouble(cause)) => pump.fail_all(&cause),
                Ok(News::End(cause)) => ending = Some(cause),
                Err(Ok(connection)) => pump.line = Line::Up(connection.into()),
                Err(Err(cause)) => ending = Some(format!("cannot connect: {cause}")),
            },
        }
        if let Some(cause) = ending {
            pump.fail_all(&cause);
            pump.line = Line::Down(cause);
            connecting.set(connect(RECONNECT_EVERY));
        }
    }
}

impl Publish {
    fn framed_bytes(&self) -> usize {
        self.bytes + FRAME_BYTES
    }
}

impl<'a> Pump<'a> {
    fn new(servers: &'a Servers, subject: Subject) -> Self {
        Self {
            servers,
            subject,
            line: Line::Untried,
            unsent: VecDeque::new(),
            sent: HashMap::new(),
            next_number: 0,
            window: Window::new(),
            size_limit: SizeLimit::new(servers.options.max_bytes),
            timer: Box::pin(sleep(IDLE)),
            outage_since: None,
        }
    }

    fn take(&mut self, publish: Publish) {
        self.wake_by(publish.deadline);
        self.unsent.push_back(publish);
    }

    fn wake_by(&mut self, deadline: Instant) {
        if deadline < self.timer.deadline().into_std() {
            self.timer.as_mut().reset(deadline.into());
        }
    }

    fn send(&mut self) {
        while self.window.has_room()
            && let Some(mut publish) = self.unsent.pop_front()
        {
            let now = Instant::now();
            match self.try_send(&mut publish, now) {
                Ok(true) => {
                    self.window.open(publish.framed_bytes());
                    self.sent.insert(self.next_number, (publish, now));
                    self.next_number += 1;
                }
                Ok(false) => {
                    self.unsent.push_front(publish);
                    break;
                }
                Err(reply) => self.answer(publish, reply),
            }
        }
        self.look_up_size_limit(Instant::now());
    }

    /// Returns false if it has to wait. The error stands for the reply.
    fn try_send(&mut self, publish: &mut Publish, now: Instant) -> Result<bool, Reply> {
        let line = match &self.line {
            Line::Untried => return Ok(false),
            Line::Down(cause) => return Err(Reply::Outage(cause.clone())),
            Line::Up(line) => line.check().map(|()| line)?,
        };
        if now + publish.patience / 2 > publish.deadline {
            return Err(Reply::Outage(CROWDED.into()));
        }
        match self.size_limit.check(publish.framed_bytes(), publish.since, publish.patience, now)? {
            Some(until) => {
                self.wake_by(until);
                Ok(false)
            }
            None => {
                let (headers, body) =
                    (mem::take(&mut publish.headers), mem::take(&mut publish.body));
                line.publish(self.subject.clone(), self.next_number, headers, body).map(|()| true)
            }
        }
    }

    fn look_up_size_limit(&mut self, now: Instant) {
        if let Line::Up(line) = &self.line
            && self.size_limit.starts_lookup(self.next_number, now)
        {
            let body = json!({"subject": &*self.subject}).to_string();
            // A lookup that cannot be sent is one that gets no answer.
            drop(line.publish(LOOKUP.into(), self.next_number, HeaderMap::new(), body.into()));
            self.next_number += 1;
        }
    }

    /// There is no payload if nothing listens to the subject.
    fn hear(&mut self, number: u64, payload: Option<&[u8]>) {
        if !self.sent.contains_key(&number) {
            self.size_limit.hear(
                number,
                payload.unwrap_or_default(),
                &self.subject,
                Instant::now(),
            );
        } else if let Some(reply) = payload.map_or(Some(Reply::NoStream), Reply::read) {
            self.settle(number, reply);
        }
    }

    fn settle(&mut self, number: u64, reply: Reply) {
        let Some((publish, sent_at)) = self.sent.remove(&number) else { return };
        let was_prompt = reply == Reply::Stored && sent_at.elapsed() < publish.patience / 4;
        self.window.close(publish.framed_bytes(), was_prompt);
        self.answer(publish, reply);
    }

    fn expire(&mut self) {
        let now = Instant::now();
        self.fail_if(|publish| publish.deadline <= now, "no acknowledgement came in time");
        let all = self.sent.values().map(|(publish, _)| publish).chain(&self.unsent);
        let first = all.map(|publish| publish.deadline).min();
        self.timer.as_mut().reset(first.unwrap_or(now + IDLE).into());
    }

    fn fail_all(&mut self, cause: &str) {
        self.size_limit.doubt();
        self.fail_if(|_| true, cause);
    }

    fn fail_if(&mut self, is_over: impl Fn(&Publish) -> bool, cause: &str) {
        let sent = self.sent.iter().filter(|(_, (publish, _))| is_over(publish));
        for number in Vec::from_iter(sent.map(|(&number, _)| number)) {
            self.settle(number, Reply::Outage(cause.into()));
        }
        for publish in mem::take(&mut self.unsent) {
            match is_over(&publish) {
                true => self.answer(publish, Reply::Outage(cause.into())),
                false => self.unsent.push_back(publish),
            }
        }
    }

    fn answer(&mut self, publish: Publish, reply: Reply) {
        let (servers, subject) = (self.servers, &self.subject);
        let mut outage = |cause: &str| {
            // As long again as it has lasted.
            let pause = self.outage_since.get_or_insert_with(Instant::now).elapsed();
            Failure::unavailable(format_args!("{servers}: {cause}"))
                .retry_after(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
        };
        let outcome = match reply {
            Reply::Stored => {
                self.outage_since = None;
                Ok(())
            }
            Reply::TooLarge(cause) => {
                Err(Failure::reject(format_args!("it is too large for {servers}: {cause}")))
            }
            Reply::InDoubt => Err(Failure::key_unavailable(format_args!(
                "{servers} knows its id from an attempt that is undecided, or found the stream full"
            ))),
            Reply::NoStream => Err(outage(&format!(
                "no stream takes subject \"{subject}\", or its stream has no leader"
            ))),
            Reply::Outage(cause) => Err(outage(&cause)),
        };
        // Its call may have been dropped.
        let _ = publish.answer.send(outcome);
    }
}

//! The task that makes a relay's publishes, and answers each by its deadline. A request of the
//! client's own would cost a timer each, and be kept for good if no reply came.

use std::collections::HashMap;
use std::mem;
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use async_nats::Subject;
use ferrylog::{Failure, Record};
use futures_channel::oneshot;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Sleep, sleep};

use super::connection::{Connection, News, RECONNECT_EVERY};
use super::options::Servers;
use super::reply::Reply;

/// For a cluster to commit or to drop what has been proposed to it.
const SETTLING_TIME: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// Far below a stream's window for duplicates, which a backoff of minutes would overshoot.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 256;
const IDLE: Duration = Duration::from_secs(86_400);

pub(super) struct Publish {
    pub record: Record,
    pub deadline: Instant,
    pub answer: oneshot::Sender<Result<(), Failure>>,
}

struct Pump<'a> {
    servers: &'a Servers,
    subject: Subject,
    line: Line,
    /// By the number that its reply bears.
    waiting: HashMap<u64, Publish>,
    next_number: u64,
    /// No later than the first deadline.
    alarm: Pin<Box<Sleep>>,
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
    let mut arrivals = Vec::new();
    if from.recv_many(&mut arrivals, AT_ONCE).await == 0 {
        return;
    }
    let (line, waiting, alarm) = (Line::Untried, HashMap::new(), Box::pin(sleep(IDLE)));
    let mut pump = Pump {
        servers: &servers,
        subject,
        line,
        waiting,
        next_number: 0,
        alarm,
        outage_since: None,
    };
    let connect = async |pause: Duration| {
        sleep(pause).await;
        Connection::open(&servers).await
    };
    let (mut connecting, mut is_wanted) = (pin!(connect(Duration::ZERO)), true);
    while is_wanted || !pump.waiting.is_empty() {
        arrivals.drain(..).for_each(|publish| pump.take(publish));
        let news = async {
            match &mut pump.line {
                Line::Up(connection) => Ok(connection.news().await),
                _ => Err(connecting.as_mut().await),
            }
        };
        let ending = tokio::select! {
            biased;
            () = &mut pump.alarm => {
                pump.expire();
                None
            }
            count = from.recv_many(&mut arrivals, AT_ONCE), if is_wanted => {
                is_wanted = count > 0;
                None
            }
            news = news => match news {
                Ok(news) => pump.hear(news),
                Err(Ok(connection)) => {
                    pump.begin(connection);
                    None
                }
                Err(Err(cause)) => Some(format!("cannot connect: {cause}")),
            },
        };
        if let Some(cause) = ending {
            pump.fail_all(&cause);
            pump.line = Line::Down(cause);
            connecting.set(connect(RECONNECT_EVERY));
        }
    }
}

impl Pump<'_> {
    fn take(&mut self, publish: Publish) {
        self.next_number += 1;
        let sent = match &self.line {
            Line::Untried => Ok(()),
            Line::Up(line) => line.publish(&self.subject, self.next_number, &publish.record),
            Line::Down(cause) => Err(Reply::Outage(cause.clone())),
        };
        if let Err(reply) = sent {
            return self.answer(publish, reply);
        }
        if publish.deadline < self.alarm.deadline().into_std() {
            self.alarm.as_mut().reset(publish.deadline.into());
        }
        self.waiting.insert(self.next_number, publish);
    }

    fn begin(&mut self, connection: Connection) {
        self.line = Line::Up(connection.into());
        let mut early = Vec::from_iter(mem::take(&mut self.waiting));
        early.sort_by_key(|(number, _)| *number);
        early.into_iter().for_each(|(_, publish)| self.take(publish));
    }

    /// Returns why the connection has ended, if it has.
    fn hear(&mut self, news: News) -> Option<String> {
        match news {
            News::Reply(number, reply) => {
                let publish = self.waiting.remove(&number)?;
                self.answer(publish, reply);
            }
            News::Trouble(cause) => self.fail_all(&cause),
            News::End => return Some("no server could be reconnected to".into()),
        }
        None
    }

    fn expire(&mut self) {
        let now = Instant::now();
        let late = Vec::from_iter(self.waiting.extract_if(|_, publish| publish.deadline <= now));
        for (_, publish) in late {
            self.answer(publish, Reply::Outage("no acknowledgement came in time".into()));
        }
        let first = self.waiting.values().map(|publish| publish.deadline).min();
        self.alarm.as_mut().reset(first.unwrap_or(now + IDLE).into());
    }

    fn fail_all(&mut self, cause: &str) {
        for publish in mem::take(&mut self.waiting).into_values() {
            self.answer(publish, Reply::Outage(cause.into()));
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
            Reply::InDoubt => {
                let reason = format!("{servers} has not yet decided on an earlier attempt");
                Err(Failure::key_unavailable(reason).retry_after(SETTLING_TIME))
            }
            Reply::NoStream => Err(outage(&format!(
                "no stream takes subject \"{subject}\", or its stream has no leader"
            ))),
            Reply::Outage(cause) => Err(outage(&cause)),
        };
        // Its call may have been dropped.
        let _ = publish.answer.send(outcome);
    }
}

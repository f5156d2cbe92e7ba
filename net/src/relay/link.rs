//! A relay's connection, which a task keeps up for as long as the relay lives.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{Client, Event};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::options::Servers;

/// For a cluster to commit or to drop what has been proposed to it.
pub(super) const SETTLING_TIME: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// Far below a stream's window for duplicates, which a backoff of minutes would overshoot.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A server that is silent for three of these is left for another.
const PING_EVERY: Duration = Duration::from_secs(3);
/// The client knows the whole cluster, and so reconnects by itself. But while it does, it does not
/// notice that it has been dropped.
const MAX_RECONNECTS: usize = 64;
const RECONNECT_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Link {
    servers: Servers,
    condition: OnceLock<watch::Receiver<Condition>>,
    outage_since: Mutex<Option<Instant>>,
}

/// Each change of it is bad news for the publishes that are under way.
#[derive(Default)]
struct Condition {
    client: Option<Arc<Client>>,
    trouble: Option<String>,
}

impl Link {
    pub fn new(servers: Servers) -> Self {
        Self { servers, condition: OnceLock::new(), outage_since: Mutex::default() }
    }

    /// Does `work` unless there is no connection, or until that has trouble. It needs the runtime.
    pub async fn while_up<T>(&self, work: impl AsyncFnOnce(&Client) -> T) -> Result<T, String> {
        let start = || {
            let (report, condition) = watch::channel(Condition::default());
            tokio::spawn(keep_up(self.servers.clone(), report));
            condition
        };
        let mut condition = self.condition.get_or_init(start).clone();
        let is_known = |now: &Condition| now.client.is_some() || now.trouble.is_some();
        let client = condition.wait_for(is_known).await.ok().and_then(|now| now.client.clone());
        if let Some(client) = client.filter(|client| client.connection_state() == State::Connected)
        {
            tokio::select! {
                biased;
                done = work(&client) => return Ok(done),
                _ = condition.changed() => {}
            }
        }
        Err(condition.borrow().trouble.clone().unwrap_or_else(|| "there is no connection".into()))
    }

    /// Before the next probe: as long again as the outage has lasted.
    pub fn pause(&self) -> Duration {
        let since = *self.outage_since.lock().get_or_insert_with(Instant::now);
        since.elapsed().clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    pub fn end_outage(&self) {
        *self.outage_since.lock() = None;
    }
}

async fn keep_up(servers: Servers, report: watch::Sender<Condition>) {
    let again_and_again = async {
        loop {
            let ending = connect(&servers, &report).await.err();
            report.send_modify(|now| {
                now.trouble = ending.map(|cause| format!("cannot connect: {cause}"));
                now.trouble.get_or_insert_with(|| "the connection was lost".into());
                now.client = None;
            });
            tokio::time::sleep(RECONNECT_EVERY).await;
        }
    };
    tokio::select! {
        () = report.closed() => {}
        () = again_and_again => {}
    }
}

/// Returns once the client has given up.
async fn connect(servers: &Servers, report: &watch::Sender<Condition>) -> Result<(), String> {
    let (tell, mut events) = mpsc::unbounded_channel();
    let client = (servers.connect_options()?)
        .name(concat!("ferrylog ", env!("CARGO_PKG_VERSION")))
        .ping_interval(PING_EVERY)
        .max_reconnects(MAX_RECONNECTS.max(servers.addresses.len()))
        .reconnect_delay_callback(|attempt| RECONNECT_EVERY * u32::from(attempt > 4))
        .event_callback(move |event| {
            let _ = tell.send(event);
            std::future::ready(())
        })
        .connect(&servers.addresses[..])
        .await
        .map_err(|cause| cause.to_string())?;
    report.send_replace(Condition { client: Some(Arc::new(client)), trouble: None });
    while let Some(event) = events.recv().await {
        let trouble = match event {
            Event::Disconnected => "the connection was lost".into(),
            Event::ServerError(cause) => format!("{:?}", cause.to_string()),
            _ => continue,
        };
        report.send_modify(|now| now.trouble = Some(trouble));
    }
    Ok(())
}

/// With no secret of a URL.
impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("NATS at")?;
        (self.servers.addresses.iter().zip([" "].into_iter().chain(std::iter::repeat(","))))
            .try_for_each(|(server, gap)| write!(f, "{gap}{}:{}", server.host(), server.port()))
    }
}

//! Webhooks go to 500 endpoints from one thread. One endpoint is dead, one hangs and one asks for
//! patience, and the others never notice. The endpoints are simulated.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferrylog::{Backoff, Delivery, Dispatcher, Failure, Message, Producer, Store, Subscription};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

const HEALTHY: usize = 497;
const EVENTS: [&str; 3] = ["created", "updated", "deleted"];
const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(dir.path())?;
    let producer = Producer::new(&store);
    let healthy = (0..HEALTHY).map(|number| format!("shop-{number}"));
    for endpoint in ["dead", "hanging", "busy"].map(String::from).into_iter().chain(healthy) {
        for event in EVENTS {
            // The key keeps an endpoint's events in order, and its troubles to itself.
            producer.send("webhooks", Message::new(event).key(&endpoint))?;
        }
    }
    println!("queued {} events for each of {} endpoints", EVENTS.len(), HEALTHY + 3);

    let subscription = Subscription::new("webhooks", "sender")
        .timeout(Duration::from_millis(300))
        .backoff(Backoff::exponential(Duration::from_secs(1), Duration::from_secs(3600)))
        .on_failure(|failed| {
            let endpoint = failed.record.key().unwrap_or_default();
            println!("{endpoint:>8}: {}; {:.0?}", failed.reason, failed.next);
        });
    let (accepted, mut arrivals) = unbounded_channel();
    let dispatcher = Dispatcher::new(&store);
    let (handle, calls) =
        dispatcher.subscribe_async(subscription, move |event| post(event, accepted.clone()))?;
    let calls = tokio::spawn(calls);

    let mut received: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for _ in 0..(HEALTHY + 1) * EVENTS.len() {
        let (endpoint, event) = timeout(PATIENCE, arrivals.recv()).await?.context("it stopped")?;
        received.entry(endpoint).or_default().push(event);
    }
    timeout(PATIENCE, handle.wait_idle_async()).await??;
    let stats = handle.stats()?;
    dispatcher.shutdown_async(Duration::from_secs(1)).await?;
    calls.await??;

    println!("\n{} endpoints have all their events", received.len());
    println!("{} events are kept for later", stats.group.pending);
    for blocked in &stats.most_blocked {
        println!("{:>8}: {} events in line behind its first", blocked.key, blocked.waiting);
    }
    let mut blocked: Vec<&str> = stats.most_blocked.iter().map(|it| it.key.as_str()).collect();
    blocked.sort();
    ensure!(received.values().all(|events| *events == EVENTS), "an endpoint's events are awry");
    ensure!(blocked == ["dead", "hanging"], "the blocked endpoints are {blocked:?}");
    ensure!(stats.group.pending == 2 * EVENTS.len() as u64, "an event was given up on");
    println!("\nall checks passed");
    Ok(store.close()?)
}

/// Stands in for an HTTP request, and for making sense of the response.
async fn post(event: Delivery, accepted: UnboundedSender<(String, String)>) -> Result<(), Failure> {
    let (endpoint, body) = (event.key().unwrap_or_default(), str::from_utf8(event.body())?);
    sleep(Duration::from_millis(10)).await;
    match (endpoint, body, event.attempt()) {
        // Not the event's fault, so it spends no attempt. Only this endpoint pauses.
        ("dead", ..) => Err(Failure::key_unavailable("connection refused")),
        // The timeout drops this future, as it would drop a connection.
        ("hanging", ..) => pending().await,
        ("busy", "created", 1) => {
            Err(Failure::new("429 Too Many Requests").retry_after(Duration::from_millis(100)))
        }
        _ => Ok(accepted.send((endpoint.into(), body.into()))?),
    }
}

#[test]
fn the_story_comes_true() -> Result<()> {
    main()
}

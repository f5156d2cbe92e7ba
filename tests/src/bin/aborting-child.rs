//! A process that one message takes down: `aborting-child DIR RUN`.
//!
//! Its dispatcher consumes the topic that has the message `poison`, and a second topic that it
//! feeds itself. It prints `began BODY` and `returned BODY` around each call. In runs 1 and 2 no
//! call returns, so that every worker has one in flight at the abort. From then on it does what it
//! can to have a call run beside the poison.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::{env, process};

use anyhow::{Result, bail};
use ferrylog::{
    Delivery, Dispatcher, Failure, Message, Producer, Store, Subscription, SubscriptionHandle,
};
use ferrylog_tests::{GROUP, Inbox, PATIENCE, TOPIC};

const WORKERS: usize = 4;
const SECOND_TOPIC: &str = "mail";
const SECOND_WORKERS: usize = 2;

struct Scene {
    producer: Producer,
    is_crowded: bool,
    /// While this is set, a call says that it is `waiting`, and returns only once it is `released`.
    holds_calls: AtomicBool,
    waiting: Inbox<()>,
    released: Inbox<()>,
    second: OnceLock<Observed>,
}

/// A subscription, and a way to know that it has started a call or decided not to.
struct Observed {
    handle: SubscriptionHandle,
    read: Inbox<()>,
}

impl Observed {
    fn new(dispatcher: &Dispatcher, settings: Subscription, scene: &Arc<Scene>) -> Result<Self> {
        let (read, scene) = (Inbox::default(), scene.clone());
        let noted = read.clone();
        let settings = settings.timeout(PATIENCE).filter(move |_| {
            noted.put(());
            true
        });
        Ok(Self { handle: dispatcher.subscribe(settings, move |call| scene.handle(call))?, read })
    }

    /// Waits until it has read a message, and returns how many are then in flight. The filter and
    /// the decision share one hold of a lock, which the stats need too.
    fn decision(&self) -> Result<u64> {
        self.read.take();
        Ok(self.handle.stats()?.group.in_flight)
    }
}

fn main() -> Result<()> {
    let [_, dir, run] = &Vec::from_iter(env::args())[..] else { bail!("expected DIR and RUN") };
    let (store, is_crowded) = (Store::open(dir)?, run.parse::<u32>()? <= 2);
    let dispatcher = Dispatcher::new(&store);
    let scene = Arc::new(Scene {
        producer: Producer::new(&store),
        is_crowded,
        holds_calls: is_crowded.into(),
        waiting: Inbox::default(),
        released: Inbox::default(),
        second: OnceLock::new(),
    });

    let settings = Subscription::new(SECOND_TOPIC, GROUP).workers(SECOND_WORKERS);
    let second = Observed::new(&dispatcher, settings, &scene)?;
    if !is_crowded {
        second.handle.wait_idle(PATIENCE)?;
        scene.holds_calls.store(true, SeqCst);
    }
    scene.second.get_or_init(|| second);
    for number in 0..SECOND_WORKERS {
        scene.producer.send(SECOND_TOPIC, Message::new(format!("mail-{run}-{number}")))?;
        scene.waiting.take();
    }
    scene.holds_calls.store(is_crowded, SeqCst);

    let first =
        Observed::new(&dispatcher, Subscription::new(TOPIC, GROUP).workers(WORKERS), &scene)?;
    if !is_crowded {
        first.decision()?;
        (0..SECOND_WORKERS).for_each(|_| scene.released.put(()));
    }
    dispatcher.wait_drained(PATIENCE)?;
    dispatcher.shutdown(PATIENCE)?;
    Ok(store.close()?)
}

impl Scene {
    fn handle(&self, delivery: &Delivery) -> Result<(), Failure> {
        let body = str::from_utf8(delivery.body())?;
        println!("began {body}");
        if body == "poison" {
            self.await_company()?;
            process::abort();
        }
        if self.holds_calls.load(SeqCst) {
            self.waiting.put(());
            self.released.take();
        }
        println!("returned {body}");
        Ok(())
    }

    fn await_company(&self) -> Result<()> {
        if self.is_crowded {
            (1..WORKERS).for_each(|_| self.waiting.take());
            return Ok(());
        }
        let second = self.second.wait();
        second.read.drain();
        self.holds_calls.store(true, SeqCst);
        self.producer.send(SECOND_TOPIC, Message::new("latecomer"))?;
        if second.decision()? > 0 {
            self.waiting.take();
        }
        Ok(())
    }
}

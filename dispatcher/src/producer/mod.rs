//! Sending: finds the topic's brokers, picks a queue, and tries again.
//!
//! A send takes the [`shortcut`] if it can. Otherwise it goes into the [`transit`], which the
//! [`courier`] runs, and holds a [`ticket`] if there is no room there yet.

mod courier;
mod errors;
mod form;
mod options;
mod receipt;
mod sending;
mod shortcut;
mod stats;
mod throttle;
mod ticket;
mod transit;

use std::borrow::{Borrow, Cow};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, slice};

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Clock, Error, Message, Result, Store, SystemClock};
use futures_channel::oneshot;

use crate::broker::{NameServer, RouteChanges, Sole};
use crate::routing::{FirstRoutes, Target};
pub(crate) use courier::Courier;
pub(crate) use errors::{guarded, is_unknown, unavailable};
use form::Form;
pub use options::ProducerOptions;
pub use receipt::Receipt;
use receipt::Receipts;
pub use sending::Sending;
use shortcut::Miss;
pub use stats::{BrokerStats, ProducerStats};
use transit::{Common, Outcome, Reply};

/// Sends messages to the topics of one store, or of several brokers.
///
/// A message with a key always goes to the same queue, and others take the queues in turn; a
/// [`Target`] has other ways to pick. A topic that does not exist is created by the first send.
///
/// The sends that one thread makes to one queue, through a producer and its clones, are stored in
/// the order of the calls, whatever their form; only a send that could go to any queue may pass or
/// be passed. Those under way go on when the producer is dropped.
///
/// ```
/// use ferrylog::{Message, Producer};
///
/// # let dir = tempfile::tempdir()?;
/// # let store = ferrylog::Store::open(dir.path())?;
/// let producer = Producer::new(&store);
/// let paid = Message::new("paid").key("order-17").dedup_id("order-17/paid");
/// let first = producer.send("orders", &paid)?;
/// let again = producer.send("orders", &paid)?;
/// assert!(again.duplicate && again.id == first.id);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// After [`Error::OutcomeUnknown`] a message may or may not be stored. After any other error it is
/// not.
#[derive(Clone)]
pub struct Producer(Arc<Inner>);

struct Inner {
    courier: Arc<Courier>,
    sole: Option<Arc<Sole>>,
    first_routes: FirstRoutes,
}

impl Producer {
    /// A producer for one store, with the default options.
    pub fn new(store: &Store) -> Self {
        Self::with_options(store, ProducerOptions::new())
    }

    /// A producer for one store.
    pub fn with_options(store: &Store, options: ProducerOptions) -> Self {
        let sole = Arc::new(Sole(store.clone()));
        Self::build(sole.clone(), Some(sole), options)
    }

    /// A producer for the brokers that a name server knows, such as a list of [`Brokers`].
    pub fn with_name_server(
        name_server: impl NameServer + 'static,
        options: ProducerOptions,
    ) -> Self {
        Self::build(Arc::new(name_server), None, options)
    }

    fn build(
        name_server: Arc<dyn NameServer>,
        sole: Option<Arc<Sole>>,
        options: ProducerOptions,
    ) -> Self {
        // At random, so that short-lived producers do not all begin with the same queue.
        let (clock, first_turn): (Arc<dyn Clock>, u32) = match sole.as_deref() {
            Some(Sole(store)) => (store.clock(), store.random() as u32),
            None => (Arc::new(SystemClock), fastrand::u32(..)),
        };
        let clock = options.clock.clone().unwrap_or(clock);
        let common = Common::new(options, sole.is_some(), first_turn);
        let courier = Courier::new(name_server.clone(), common, clock);
        name_server.follow(RouteChanges(Arc::downgrade(&courier)));
        Self(Arc::new(Inner { courier, sole, first_routes: FirstRoutes::default() }))
    }

    /// Sends a message. On return it is as safe as its topic's [`Durability`](crate::Durability)
    /// says, or its own if that is more.
    ///
    /// With one store, the calling thread writes and syncs by itself where it can, and the timeout
    /// does not interrupt those system calls.
    ///
    /// # Errors
    ///
    /// | Error | Sending again |
    /// |---|---|
    /// | [`Error::InvalidName`], [`Error::TooLarge`], [`Error::ContainsNul`] | cannot help |
    /// | [`Error::TopicFull`], [`Error::DiskFull`], [`Error::TimedOut`], [`Error::Unavailable`] | may work later |
    /// | [`Error::SyncFailed`], [`Error::Closed`] | needs the store to be opened again |
    /// | [`Error::OutcomeUnknown`] | may store a second copy, unless the message has a dedup id |
    #[inline]
    pub fn send<'a, 't>(
        &self,
        target: impl Into<Target<'t>>,
        message: impl Borrow<Message<'a>>,
    ) -> Result<Receipt> {
        self.block(target.into(), slice::from_ref(message.borrow()), Form::Blocking)
    }

    /// Sends a message without waiting for the disk, even on a `Sync` topic.
    ///
    /// On return it survives the death of the process; after [`Store::flush`] or the store's next
    /// background sync, power loss too.
    pub fn send_deferred<'a, 't>(
        &self,
        target: impl Into<Target<'t>>,
        message: impl Borrow<Message<'a>>,
    ) -> Result<Receipt> {
        self.block(target.into(), slice::from_ref(message.borrow()), Form::Deferred)
    }

    /// As [`Self::send`], without blocking on a sync, a full topic or a broker. It starts at the
    /// call, and sends that are under way together share their syncs.
    #[inline]
    pub fn send_async<'t>(&self, target: impl Into<Target<'t>>, message: Message<'_>) -> Sending {
        self.start(target.into(), [message])
    }

    /// As [`Self::send_async`], for a caller who would rather lose a message than hold it.
    ///
    /// # Errors
    ///
    /// [`Error::WouldWait`] if the producer's buffer is full, or the message's local topic.
    /// Whatever takes time to find out is the result of the future. That may wait behind earlier
    /// sends, but never for room of its own.
    pub fn try_send<'a, 't>(
        &self,
        target: impl Into<Target<'t>>,
        message: impl Borrow<Message<'a>>,
    ) -> Result<Sending> {
        let (mut target, message) = (target.into(), message.borrow());
        match self.0.shortcut(&mut target, slice::from_ref(message), Form::Try) {
            Ok(receipt) => Ok(Sending::done(receipt)),
            Err(miss) => self.detour(miss, target, [Cow::Borrowed(message)], Form::Try),
        }
    }

    /// Sends a message, and has `callback` called once with the result. It blocks only while the
    /// producer's buffer is full.
    ///
    /// Callbacks run one at a time on a thread of the producer's, never within this call. One that
    /// sends should use [`Self::try_send`], since it could otherwise wait for room that later
    /// callbacks hold.
    ///
    /// # Errors
    ///
    /// If the send is refused at once, or finds no room in time. `callback` is then not called.
    pub fn send_then<'a, 't>(
        &self,
        target: impl Into<Target<'t>>,
        message: impl Borrow<Message<'a>>,
        callback: impl FnOnce(Result<Receipt>) + Send + 'static,
    ) -> Result<()> {
        let (target, messages) = (target.into(), [Cow::Borrowed(message.borrow())]);
        if let (None, Some(table)) = (&self.0.sole, self.0.courier.tables.load().get(target.topic))
        {
            self.0.refresh_if_due(table);
        }
        let callback = |outcome: Outcome| {
            callback(outcome.and_then(|(broker, places)| Receipt::of(broker, places.into_iter())));
        };
        let reply = Reply::Callback(Box::new(callback));
        self.0.courier.post(target, messages, Form::Async, reply)?.wait_for_room()?.redeem(Ok(()))
    }

    /// Sends messages to one queue as an atomic batch: readers, and any crash, leave all of them or
    /// none. Duplicates are left out.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`] if the messages have different keys or dedup ids, unless the topic
    /// has one queue or `target` picks one.
    pub fn send_batch<'a, 't, M: Borrow<Message<'a>>>(
        &self,
        target: impl Into<Target<'t>>,
        messages: &[M],
    ) -> Result<Vec<Receipt>> {
        if messages.is_empty() {
            return Ok(Vec::new());
        }
        self.block(target.into(), messages, Form::Blocking)
    }

    /// [`Self::send_batch`] as [`Self::send_async`] would do it.
    pub fn send_batch_async<'t>(
        &self,
        target: impl Into<Target<'t>>,
        messages: Vec<Message<'_>>,
    ) -> Sending<Vec<Receipt>> {
        if messages.is_empty() {
            return Sending::done(Vec::new());
        }
        self.start(target.into(), messages)
    }

    /// Sends each message to its own queue, and returns each one's result. They share syncs and
    /// calls to brokers, but any of them may fail, or be lost in a crash before the call returns.
    /// Each has its own timeout, which starts when the one before it is in the buffer.
    #[must_use = "any of the sends may have failed"]
    pub fn send_each<'a, M: Borrow<Message<'a>>>(
        &self,
        topic: &str,
        messages: impl IntoIterator<Item = M>,
    ) -> Vec<Result<Receipt>> {
        let post = |message: M| {
            let (mut target, message) = (Target::from(topic), message.borrow());
            match self.0.shortcut(&mut target, slice::from_ref(message), Form::Async) {
                Ok(receipt) => Ok(Sending::done(receipt)),
                // It waits for room in the buffer, as a blocking send does.
                Err(miss) => self.detour(miss, target, [Cow::Borrowed(message)], Form::Blocking),
            }
        };
        let sendings: Vec<Result<Sending>> = messages.into_iter().map(post).collect();
        sendings.into_iter().map(|sending| sending?.wait()).collect()
    }

    /// Returns once every send that was made before has ended, and its callback has returned.
    ///
    /// # Errors
    ///
    /// [`Error::DroppedSends`] if sends have failed whose futures were dropped; each is told of
    /// once. [`Error::TimedOut`], in real time whatever the producer's clock.
    pub fn wait_idle(&self, timeout: Duration) -> Result<()> {
        let timed_out = Error::TimedOut { what: "sends to end", after: timeout };
        block_on(self.wait_idle_async(), timeout).unwrap_or(Err(timed_out))
    }

    /// As [`Self::wait_idle`], without blocking.
    pub async fn wait_idle_async(&self) -> Result<()> {
        let (waiter, idle) = oneshot::channel();
        self.0.courier.act(|transit, _| transit.watch_idle(waiter));
        // The waiter is answered before it is dropped.
        let _ = idle.await;
        self.0.courier.act(|transit, _| transit.unseen.report())
    }

    /// What it is holding, and which brokers are benched.
    pub fn stats(&self) -> ProducerStats {
        self.0.courier.act(|transit, now| transit.stats(now))
    }

    #[inline]
    fn block<'a, M: Borrow<Message<'a>>, T: Receipts>(
        &self,
        mut target: Target<'_>,
        messages: &[M],
        form: Form,
    ) -> Result<T> {
        match self.0.shortcut(&mut target, messages, form) {
            Ok(receipts) => Ok(receipts),
            Err(miss) => {
                let messages = messages.iter().map(|message| Cow::Borrowed(message.borrow()));
                self.detour(miss, target, messages, form)?.wait()
            }
        }
    }

    #[inline]
    fn start<'a, T: Receipts>(
        &self,
        mut target: Target<'_>,
        messages: impl AsRef<[Message<'a>]> + IntoIterator<Item = Message<'a>>,
    ) -> Sending<T> {
        match self.0.shortcut(&mut target, messages.as_ref(), Form::Async) {
            Ok(receipts) => Sending::done(receipts),
            Err(miss) => {
                (self.detour(miss, target, messages.into_iter().map(Cow::Owned), Form::Async))
                    .unwrap_or_else(|error| {
                        Sending::failed(self.0.courier.refuse(error.clone()), error)
                    })
            }
        }
    }

    /// Leaves a send to the courier. One that may block returns only once it is in the buffer.
    #[inline(never)]
    fn detour<'m, 'a: 'm, T: Receipts>(
        &self,
        miss: Miss,
        target: Target<'_>,
        messages: impl IntoIterator<Item = Cow<'m, Message<'a>>>,
        form: Form,
    ) -> Result<Sending<T>> {
        miss.check()?;
        let (reply, outcome) = oneshot::channel();
        let mut ticket = self.0.courier.post(target, messages, form, Reply::Future(reply))?;
        if form.blocks() {
            ticket = ticket.wait_for_room()?;
        }
        Ok(Sending::later(ticket, outcome))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.courier.act(|transit, _| transit.abandon());
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("store", &self.0.sole.as_ref().map(|sole| &sole.0))
            .field("options", &self.0.courier.common.options)
            .finish_non_exhaustive()
    }
}

//! The public handle for sending.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, slice};

use ferrylog_storage::internals::block_on;
use ferrylog_storage::{Error, Message, Result, Store};

use super::transaction::Transaction;
use crate::broker::{NameServer, SingleStore};
use crate::producer::{Mode, ProducerOptions, ProducerStats, Receipt, SendPaths, Sending};
use crate::routing::Target;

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
/// After [`Error::OutcomeUnknown`] a message may or may not be stored. After any other, it is not.
#[derive(Clone)]
pub struct Producer(Arc<SendPaths>);

impl Producer {
    /// A producer for one store, with the default options.
    pub fn new(store: &Store) -> Self {
        Self::with_options(store, ProducerOptions::new())
    }

    /// A producer for one store.
    pub fn with_options(store: &Store, options: ProducerOptions) -> Self {
        let store = SingleStore(store.clone());
        Self(Arc::new(SendPaths::new(Arc::new(store.clone()), Some(store), options)))
    }

    /// A producer for the brokers that a name server knows, such as [`Brokers`](crate::Brokers).
    pub fn with_name_server(
        name_server: impl NameServer + 'static,
        options: ProducerOptions,
    ) -> Self {
        Self(Arc::new(SendPaths::new(Arc::new(name_server), None, options)))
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
        self.0.send_blocking(target.into(), slice::from_ref(message.borrow()), Mode::Blocking)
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
        self.0.send_blocking(target.into(), slice::from_ref(message.borrow()), Mode::Deferred)
    }

    /// As [`Self::send`], without blocking on a sync, a full topic or a broker. It starts at the
    /// call, and sends that are under way together share their syncs.
    #[inline]
    pub fn send_async<'t>(&self, target: impl Into<Target<'t>>, message: Message<'_>) -> Sending {
        self.0.send_async(target.into(), [message])
    }

    /// As [`Self::send_async`], for a caller who would rather lose a message than hold it.
    ///
    /// # Errors
    ///
    /// [`Error::WouldWait`] if the producer's buffer or the message's local topic is full. The
    /// future tells the rest. It may wait behind earlier sends, but never for room of its own.
    pub fn try_send<'a, 't>(
        &self,
        target: impl Into<Target<'t>>,
        message: impl Borrow<Message<'a>>,
    ) -> Result<Sending> {
        self.0.start(target.into(), message.borrow(), Mode::Try)
    }

    /// Sends a message, and calls `callback` once with the result. It blocks only on a full buffer.
    ///
    /// Callbacks run one at a time on a producer's thread, never within this call. One that sends
    /// should use [`Self::try_send`], or it could wait for room that later callbacks hold.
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
        self.0.send_then(target.into(), message.borrow(), callback)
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
        self.0.send_blocking(target.into(), messages, Mode::Blocking)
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
        self.0.send_async(target.into(), messages)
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
        let start = |message: M| self.0.start(topic.into(), message.borrow(), Mode::Blocking);
        let sendings: Vec<Result<Sending>> = messages.into_iter().map(start).collect();
        sendings.into_iter().map(|sending| sending?.wait()).collect()
    }

    /// Begins a transaction: messages for any topics of one store, of which all are stored or none.
    pub fn transaction<'a>(&self) -> Transaction<'a> {
        Transaction::new(self.0.clone())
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
        self.0.wait_idle().await
    }

    /// What the producer is holding, and which brokers it avoids.
    pub fn stats(&self) -> ProducerStats {
        self.0.stats()
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

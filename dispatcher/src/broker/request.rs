//! What a producer hands to a broker.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ferrylog_storage::{Message, QueueId, TopicOptions};

/// A question about a topic.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Lookup {
    /// The topic.
    pub topic: String,
    /// If it is missing, the settings to create it with.
    pub create: Option<TopicOptions>,
    /// How soon the answer is wanted.
    pub timeout: Duration,
}

/// The waiting sends to one topic: up to 1,024, and up to 4 MiB unless the first is larger.
#[derive(Debug)]
pub struct Request {
    pub(crate) topic: Arc<str>,
    pub(crate) queues: u32,
    pub(crate) parcels: Vec<Parcel>,
    pub(crate) origin: Origin,
}

/// What a broker in another process needs to tell a retry from a new send, and a call that has been
/// given up on from the one that replaced it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// A random number that stands for the producer.
    pub producer: u64,
    /// It rises with each call of that producer. Only its latest to a topic is still waited for.
    pub call: u64,
    /// No parcel of this topic with a lower [number](Parcel::number) will come again.
    pub settled_below: u64,
}

impl Request {
    /// Lets a server pass on to its own broker what a producer has sent to it.
    #[doc(hidden)]
    pub fn new(topic: &str, queues: u32, parcels: Vec<Parcel>) -> Self {
        Self { topic: topic.into(), queues, parcels, origin: Origin::default() }
    }

    /// Which call of which producer it is.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// How many queues the producer believes the topic to have on this broker. If it has been made
    /// again with another number, the keys have been sent to the wrong ones.
    pub fn queues(&self) -> u32 {
        self.queues
    }

    /// The sends, oldest first.
    pub fn parcels(&self) -> &[Parcel] {
        &self.parcels
    }

    /// How long from the call somebody is still waiting for an answer.
    pub fn timeout(&self) -> Duration {
        self.parcels.iter().map(|parcel| parcel.time_left).max().unwrap_or_default()
    }
}

/// One attempt at one send: a message, or an atomic batch.
#[derive(Debug)]
pub struct Parcel {
    pub(crate) number: u64,
    pub(crate) attempt: u32,
    pub(crate) payload: Arc<Payload>,
    pub(crate) queue: QueueId,
    pub(crate) time_left: Duration,
    pub(crate) max_wait_for_room: Duration,
    pub(crate) in_doubt_since: Option<u64>,
}

impl Parcel {
    /// Makes a parcel for [`Request::new`].
    #[doc(hidden)]
    pub fn new(
        queue: QueueId,
        messages: Vec<Message<'static>>,
        is_deferred: bool,
        max_wait_for_room: Duration,
    ) -> Self {
        let (payload, time_left) = (Payload::new(messages, is_deferred), max_wait_for_room);
        let in_doubt_since = None;
        Self { number: 0, attempt: 0, payload, queue, time_left, max_wait_for_room, in_doubt_since }
    }

    /// Names the send among its producer's, in every attempt.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The first [call](Origin::call) to this broker that may have stored it, if there was one.
    pub fn in_doubt_since(&self) -> Option<u64> {
        self.in_doubt_since
    }

    /// The queue that it is for.
    pub fn queue(&self) -> QueueId {
        self.queue
    }

    /// Its messages; at least one.
    pub fn messages(&self) -> &[Message<'static>] {
        &self.payload.messages
    }

    /// Whether it is from [`send_deferred`](crate::Producer::send_deferred), and so wants no sync.
    pub fn is_deferred(&self) -> bool {
        self.payload.is_deferred
    }

    /// How long it may wait on a full topic. That is no time if another broker could take it.
    pub fn max_wait_for_room(&self) -> Duration {
        self.max_wait_for_room
    }

    /// Passes the point of no return, unless the attempt has been cancelled.
    pub(crate) fn begin(&self) -> bool {
        self.payload.begin(self.attempt)
    }
}

/// The messages of a send, shared by its attempts.
#[derive(Debug)]
pub(crate) struct Payload {
    pub messages: Vec<Message<'static>>,
    pub is_deferred: bool,
    /// The number of the attempt that may store the messages. The lowest bit says that it has begun.
    state: AtomicU32,
}

impl Payload {
    pub fn new(messages: Vec<Message<'static>>, is_deferred: bool) -> Arc<Self> {
        Arc::new(Self { messages, is_deferred, state: AtomicU32::new(0) })
    }

    /// Passes the point of no return, unless this attempt has been cancelled.
    pub fn begin(&self, attempt: u32) -> bool {
        let (open, begun) = (attempt << 1, attempt << 1 | 1);
        let found = self.state.compare_exchange(open, begun, SeqCst, SeqCst);
        found.is_ok() || found == Err(begun)
    }

    /// Lets only this attempt begin from now on. Returns whether the previous attempt has begun.
    pub fn allow_attempt(&self, attempt: u32) -> bool {
        self.state.swap(attempt << 1, SeqCst) & 1 == 1
    }
}

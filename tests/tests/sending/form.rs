//! The ways to send, behind one signature.

use std::future::ready;
use std::pin::Pin;

use ferrylog::{Message, Producer, Receipt, Result};
use ferrylog_tests::{Inbox, TOPIC};
use futures_util::TryFutureExt;
use tokio::sync::oneshot;

use crate::{ended, in_background};

pub type Started = Pin<Box<dyn Future<Output = Result<Vec<Receipt>>> + Send>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Send,
    Deferred,
    Batch,
    Each,
    Async,
    BatchAsync,
    Try,
    Then,
}

impl Form {
    pub const ALL: [Self; 8] = [
        Self::Send,
        Self::Deferred,
        Self::Batch,
        Self::Each,
        Self::Async,
        Self::BatchAsync,
        Self::Try,
        Self::Then,
    ];
    /// Those that return before the send has ended.
    pub const UNBLOCKING: [Self; 4] = [Self::Async, Self::BatchAsync, Self::Try, Self::Then];

    pub fn all_but(self) -> impl Iterator<Item = Self> + Clone {
        Self::ALL.into_iter().filter(move |&form| form != self)
    }

    pub fn is_batch(self) -> bool {
        matches!(self, Self::Batch | Self::BatchAsync)
    }

    /// Makes the call. Only a batch can have several messages.
    pub fn start_all(self, producer: &Producer, messages: Vec<Message<'static>>) -> Started {
        assert!(self.is_batch() || messages.len() == 1);
        let message = &messages[0];
        match self {
            Self::Send => single(ready(producer.send(TOPIC, message))),
            Self::Deferred => single(ready(producer.send_deferred(TOPIC, message))),
            Self::Batch => Box::pin(ready(producer.send_batch(TOPIC, &messages))),
            Self::Each => single(ready(producer.send_each(TOPIC, [message]).remove(0))),
            Self::Async => single(producer.send_async(TOPIC, message.clone())),
            Self::BatchAsync => Box::pin(producer.send_batch_async(TOPIC, messages)),
            Self::Try => single(ready(producer.try_send(TOPIC, message)).try_flatten()),
            Self::Then => {
                let (reply, answer) = oneshot::channel();
                let taken = producer.send_then(TOPIC, message, |result| drop(reply.send(result)));
                single(ready(taken).and_then(|()| async { answer.await.unwrap() }))
            }
        }
    }

    pub fn start(self, producer: &Producer, message: Message<'static>) -> Started {
        self.start_all(producer, vec![message])
    }

    /// Makes the call, and waits for its result.
    #[track_caller]
    pub fn send(self, producer: &Producer, message: Message<'static>) -> Result<Receipt> {
        ended(self.start(producer, message)).map(|receipts| receipts[0])
    }

    /// The same on a thread of its own.
    pub fn spawn(self, producer: &Producer, message: Message<'static>) -> Inbox<Result<Receipt>> {
        let producer = producer.clone();
        in_background(move || self.send(&producer, message))
    }
}

fn single(receipt: impl Future<Output = Result<Receipt>> + Send + 'static) -> Started {
    Box::pin(receipt.map_ok(|receipt| vec![receipt]))
}

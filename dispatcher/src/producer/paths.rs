//! What a producer's clones share. It offers each send to the direct path, then to the pipeline.

use std::borrow::{Borrow, Cow};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, slice};

use ferrylog_storage::internals::{Commit, block_on};
use ferrylog_storage::{
    Clock, Error, Message, Result, SystemClock, TopicOptions, check_topic_name,
};
use futures_channel::oneshot;

use super::direct::{DirectPath, Miss};
use super::driver::Driver;
use super::options::ProducerOptions;
use super::pipeline::{
    BUFFER_ROOM, Destination, Mode, PendingSend, Pipeline, ProducerStats, Reply, SendOutcome,
};
use super::receipt::{Receipt, Receipts};
use super::sending::Sending;
use super::transaction;
use crate::broker::{NameServer, Payload, SingleStore};
use crate::routing::{Choice, Target, Targets};

pub(crate) struct SendPaths {
    direct: DirectPath,
    driver: Arc<Driver>,
}

impl SendPaths {
    /// `store` is given if it is the name server.
    pub fn new(
        name_server: Arc<dyn NameServer>,
        store: Option<SingleStore>,
        options: ProducerOptions,
    ) -> Self {
        // The round robin starts at random, so that short-lived producers do not all use one queue.
        let (clock, first_position): (Arc<dyn Clock>, u32) = match &store {
            Some(SingleStore(store)) => (store.clock(), store.random() as u32),
            None => (Arc::new(SystemClock), fastrand::u32(..)),
        };
        let pipeline = Pipeline::new(options.clone(), store.is_some(), first_position);
        let clock = options.clock.clone().unwrap_or(clock);
        let driver = Driver::new(pipeline, name_server, options, clock);
        Self { direct: DirectPath::new(driver.clone(), store), driver }
    }

    #[inline]
    pub fn send_blocking<'a, M: Borrow<Message<'a>>, T: Receipts>(
        &self,
        mut target: Target<'_>,
        messages: &[M],
        mode: Mode,
    ) -> Result<T> {
        match self.direct.send(&mut target, messages, mode, false) {
            Ok((receipts, _)) => Ok(receipts),
            Err(miss) => {
                let messages = messages.iter().map(|message| Cow::Borrowed(message.borrow()));
                self.after_miss(miss, target, messages, mode)?.wait()
            }
        }
    }

    #[inline]
    pub fn send_async<'a, T: Receipts>(
        &self,
        mut target: Target<'_>,
        messages: impl AsRef<[Message<'a>]> + IntoIterator<Item = Message<'a>>,
    ) -> Sending<T> {
        match self.direct.send(&mut target, messages.as_ref(), Mode::Async, self.driver.has_room())
        {
            Ok((receipts, commit)) => self.written(receipts, commit),
            Err(miss) => self
                .after_miss(miss, target, messages.into_iter().map(Cow::Owned), Mode::Async)
                .unwrap_or_else(|error| self.rejected(error)),
        }
    }

    /// Starts a send. This thread waits only for room in the buffer, and only if `mode` blocks.
    #[inline]
    pub fn start(
        &self,
        mut target: Target<'_>,
        message: &Message<'_>,
        mode: Mode,
    ) -> Result<Sending> {
        let direct_mode = if mode.blocks() { Mode::Async } else { mode };
        let messages = slice::from_ref(message);
        match self.direct.send(&mut target, messages, direct_mode, self.driver.has_room()) {
            Ok((receipt, commit)) => Ok(self.written(receipt, commit)),
            Err(miss) => self.after_miss(miss, target, [Cow::Borrowed(message)], mode),
        }
    }

    /// A callback must not run within the call, so its send never takes the direct path.
    pub fn send_then(
        &self,
        target: Target<'_>,
        message: &Message<'_>,
        callback: impl FnOnce(Result<Receipt>) + Send + 'static,
    ) -> Result<()> {
        if self.direct.store().is_none()
            && let Some(table) = self.driver.routes.load().get(target.topic)
        {
            self.driver.refresh_if_due(table);
        }
        let reply = Reply::Callback(Box::new(|outcome: SendOutcome| {
            callback(outcome.and_then(|(broker, places)| Receipt::of(broker, places.into_iter())));
        }));
        self.submit(target, [Cow::Borrowed(message)], Mode::Blocking, reply).map(drop)
    }

    /// Starts a transaction that has messages. If `mode` blocks, it may have ended on return.
    pub fn commit(
        &self,
        mut targets: Targets,
        messages: Vec<Message<'_>>,
        mode: Mode,
    ) -> Result<Sending<Vec<Receipt>>> {
        if mode.blocks() || self.driver.has_room() {
            match self.direct.commit(&mut targets, &messages, mode) {
                Ok((receipts, commit)) => return Ok(self.written(receipts, commit)),
                Err(Miss::Failed(error)) => return Err(*error),
                Err(Miss::UsePipeline) => {}
            }
        }
        transaction::check(&targets, &messages)?;
        let (reply, outcome) = oneshot::channel();
        let destination = (Destination::Transaction(targets), Choice::Auto);
        let number = self.enter(destination, messages.into_iter(), mode, Reply::Future(reply))?;
        Ok(Sending::pending(self.driver.clone(), number, outcome))
    }

    pub async fn wait_idle(&self) -> Result<()> {
        let (waiter, idle) = oneshot::channel();
        self.driver.apply(|pipeline| pipeline.notify_when_idle(waiter));
        // The waiter is answered before it is dropped.
        let _ = idle.await;
        self.driver.apply(|pipeline| pipeline.completions().report_dropped())
    }

    pub fn stats(&self) -> ProducerStats {
        self.driver.apply(|pipeline| pipeline.stats())
    }

    /// The future of a send that the direct path has written.
    #[inline(always)]
    fn written<T: Receipts>(&self, receipts: T, commit: Option<Commit>) -> Sending<T> {
        match commit {
            None => Sending::done(receipts),
            Some(commit) => self.awaiting(receipts, commit),
        }
    }

    #[inline(never)]
    fn awaiting<T: Receipts>(&self, receipts: T, commit: Commit) -> Sending<T> {
        match self.driver.add_written(commit) {
            Ok(shared) => Sending::written(self.driver.clone(), shared, receipts),
            Err(error) => self.rejected(error.into_unknown()),
        }
    }

    #[inline(never)]
    fn after_miss<'m, 'a: 'm, T: Receipts>(
        &self,
        miss: Miss,
        target: Target<'_>,
        messages: impl IntoIterator<Item = Cow<'m, Message<'a>>>,
        mode: Mode,
    ) -> Result<Sending<T>> {
        if let Miss::Failed(error) = miss {
            return Err(*error);
        }
        let (reply, outcome) = oneshot::channel();
        let number = self.submit(target, messages, mode, Reply::Future(reply))?;
        Ok(Sending::pending(self.driver.clone(), number, outcome))
    }

    /// The failure goes through the pipeline, so that it is reported if the future is dropped.
    #[cold]
    pub fn rejected<T: Receipts>(&self, error: Error) -> Sending<T> {
        let (reply, outcome) = oneshot::channel();
        let number = self.driver.apply(|pipeline| pipeline.reject(Reply::Future(reply), error));
        Sending::pending(self.driver.clone(), number, outcome)
    }

    /// Checks a send, and has it [enter](Self::enter) the pipeline.
    fn submit<'m, 'a: 'm>(
        &self,
        Target { topic, choice }: Target<'_>,
        messages: impl IntoIterator<Item = Cow<'m, Message<'a>>>,
        mode: Mode,
        reply: Reply,
    ) -> Result<u64> {
        check_topic_name(topic)?;
        let messages = Vec::from_iter(messages);
        // What no topic would take is not worth a wait or a copy.
        TopicOptions::new().max_body_bytes(usize::MAX).check_batch(&messages)?;
        let messages = messages.into_iter().map(Cow::into_owned);
        self.enter((Destination::Topic(topic.into()), choice), messages, mode, reply)
    }

    /// Returns the send's number in the pipeline. A mode that blocks waits for room in the buffer.
    fn enter<'a>(
        &self,
        (destination, choice): (Destination, Choice),
        messages: impl Iterator<Item = Message<'a>>,
        mode: Mode,
        reply: Reply,
    ) -> Result<u64> {
        self.driver.start_threads()?;
        let messages = messages.map(Message::into_owned).collect();
        let payload = Payload::new(messages, mode == Mode::Deferred);
        let send = Box::new(PendingSend::new(payload, choice, reply, mode));
        let (number, admitted) = self.driver.apply(|it| it.submit(destination, send))?;
        // The producer's timer ends this wait.
        if admitted.is_some_and(|admitted| block_on(admitted, Duration::MAX) != Some(Ok(()))) {
            return Err(Error::TimedOut { what: BUFFER_ROOM, after: self.driver.options.timeout });
        }
        Ok(number)
    }
}

impl Drop for SendPaths {
    fn drop(&mut self) {
        self.driver.apply(Pipeline::close);
    }
}

impl fmt::Debug for SendPaths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("store", &self.direct.store())
            .field("options", &self.driver.options)
            .finish_non_exhaustive()
    }
}

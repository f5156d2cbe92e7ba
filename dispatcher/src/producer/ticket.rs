//! How a send gets into the transit.

use std::borrow::Cow;
use std::sync::Arc;

use ferrylog_storage::{Error, Message, Result, TopicOptions, check_topic_name};
use futures_channel::oneshot::Receiver;

use super::courier::Courier;
use super::form::Form;
use super::sending::wait;
use super::transit::{Pending, Reply};
use crate::broker::Load;
use crate::routing::Target;

/// A caller's hold on a send. If it is dropped before it is redeemed, a send that is still in line
/// is withdrawn, and any failure is left for [`Producer::wait_idle`](crate::Producer::wait_idle).
pub(crate) struct Ticket {
    courier: Arc<Courier>,
    number: u64,
    /// `None` once the send is in the buffer.
    let_in: Option<Receiver<()>>,
    is_redeemed: bool,
}

impl Courier {
    /// Gives a send its place in the order.
    pub fn post<'m, 'a: 'm>(
        self: &Arc<Self>,
        Target { topic, choice }: Target<'_>,
        messages: impl IntoIterator<Item = Cow<'m, Message<'a>>>,
        form: Form,
        reply: Reply,
    ) -> Result<Ticket> {
        check_topic_name(topic)?;
        let messages = Vec::from_iter(messages);
        // What no topic would take is not worth a wait or a copy.
        TopicOptions::new().max_body_bytes(usize::MAX).check_batch(&messages)?;
        self.start_threads()?;
        let messages = messages.into_iter().map(|message| message.into_owned().into_owned());
        let load = Load::new(messages.collect(), form == Form::Deferred);
        let (number, let_in) = self.act(|transit, now| {
            let deadline = now + self.common.options.timeout;
            transit.post(topic, Pending::new(load, choice, reply, form != Form::Try, deadline), now)
        })?;
        Ok(Ticket { courier: self.clone(), number, let_in, is_redeemed: false })
    }

    /// The ticket of a send that has failed at once.
    pub fn refuse(self: &Arc<Self>, error: Error) -> Ticket {
        let number = self.act(|transit, _| transit.refuse(error));
        Ticket { courier: self.clone(), number, let_in: None, is_redeemed: false }
    }
}

impl Ticket {
    /// Ends once the send is in the buffer. It gets there whether this is polled or not.
    pub async fn room(&mut self) -> Result<()> {
        let Some(let_in) = self.let_in.take() else { return Ok(()) };
        let_in.await.map_err(|_| self.courier.common.no_room_in_time())
    }

    /// As [`Self::room`], blocking. The ticket is redeemed by a failure.
    pub fn wait_for_room(mut self) -> Result<Self> {
        match self.let_in.is_some().then(|| wait(self.room())) {
            Some(Err(error)) => self.redeem(Err(error)),
            _ => Ok(self),
        }
    }

    /// Says that the caller is being told how the send went.
    pub fn redeem<T>(&mut self, result: Result<T>) -> Result<T> {
        self.is_redeemed = true;
        if result.is_err() {
            self.courier.act(|transit, _| transit.unseen.remove(self.number));
        }
        result
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.is_redeemed
            && let Some(error) = self.courier.act(|transit, _| transit.forsake(self.number))
        {
            tracing::warn!(%error, "a send failed, and its future has been dropped");
        }
    }
}

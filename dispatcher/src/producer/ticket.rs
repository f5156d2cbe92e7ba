//! How a send gets into the transit.

use std::borrow::Cow;
use std::sync::Arc;

use futures_channel::oneshot::Receiver;

use super::broker::Load;
use super::courier::Courier;
use super::form::Form;
use super::transit::{Pending, ROOM, Reply};
use crate::{Error, Message, Result, Target, TopicOptions, check_topic_name};

/// A send's place in the line for the buffer. Dropping it withdraws the send, unless that is in.
pub(super) struct Ticket {
    courier: Arc<Courier>,
    number: u64,
    let_in: Receiver<()>,
}

impl Courier {
    /// Gives a send its place in the order. Returns a ticket if it has to wait for room.
    pub fn post<'m, 'a: 'm>(
        self: &Arc<Self>,
        Target { topic, choice }: Target<'_>,
        messages: impl IntoIterator<Item = Cow<'m, Message<'a>>>,
        form: Form,
        reply: Reply,
    ) -> Result<Option<Ticket>> {
        check_topic_name(topic)?;
        let messages = Vec::from_iter(messages);
        // What no topic would take is not worth a wait or a copy.
        TopicOptions::new().max_body_bytes(usize::MAX).check_batch(&messages)?;
        self.start_threads()?;
        let messages = messages.into_iter().map(|message| message.into_owned().into_owned());
        let load = Load::new(messages.collect(), form == Form::Deferred);
        let in_line = self.act(|transit, now| {
            let deadline = now + self.common.options.timeout;
            transit.post(topic, Pending::new(load, choice, reply, form != Form::Try, deadline), now)
        })?;
        Ok(in_line.map(|(number, let_in)| Ticket { courier: self.clone(), number, let_in }))
    }
}

impl Ticket {
    /// Ends once the send is in the buffer. It gets there whether this is polled or not.
    pub async fn room(ticket: Option<Self>) -> Result<()> {
        let Some(mut ticket) = ticket else { return Ok(()) };
        let after = ticket.courier.common.options.timeout;
        (&mut ticket.let_in).await.map_err(|_| Error::TimedOut { what: ROOM, after })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.courier.act(|transit, _| transit.withdraw(self.number)) {
            tracing::warn!("a send was dropped with its future, while it waited for {ROOM}");
        }
    }
}

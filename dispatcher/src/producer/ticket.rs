//! How a send gets into the transit.

use std::borrow::Borrow;
use std::future::poll_fn;
use std::sync::Arc;

use futures_channel::oneshot;

use super::broker::Load;
use super::courier::{Courier, GONE};
use super::form::Form;
use super::receipt::Receipts;
use super::routing::Choice;
use super::transit::{Admission, Pending, Reply};
use crate::{Message, Result, Sending, Target, TopicOptions, check_topic_name};

/// A send that has its place in the order, and whose messages are yet to be copied. Dropping it gives
/// up that place.
pub(super) struct Ticket {
    courier: Arc<Courier>,
    form: Form,
    unposted: Option<(Admission, Choice)>,
}

impl Ticket {
    pub fn take<'a, M: Borrow<Message<'a>>>(
        courier: &Arc<Courier>,
        Target { topic, choice }: Target<'_>,
        messages: &[M],
        form: Form,
    ) -> Result<Self> {
        check_topic_name(topic)?;
        // What no topic would take is not worth a wait or a copy.
        TopicOptions::new().max_body_bytes(usize::MAX).check_batch(messages)?;
        courier.start_threads()?;
        let bytes = |message: &M| message.borrow().stored_bytes() + size_of::<Message<'_>>();
        let (bytes, may_wait) = (messages.iter().map(bytes).sum(), form != Form::Try);
        let admission = courier.act(|transit, now| transit.admit(topic, bytes, may_wait, now))?;
        Ok(Self { courier: courier.clone(), form, unposted: Some((admission, choice)) })
    }

    pub fn has_room(&self) -> bool {
        self.unposted.as_ref().is_some_and(|(admission, _)| !admission.is_in_line)
    }

    /// Ends once it is worth calling [`Self::post`].
    pub async fn room(mut self) -> Self {
        let Self { courier, unposted, .. } = &mut self;
        if let Some((admission, _)) =
            unposted.as_mut().filter(|(admission, _)| admission.is_in_line)
        {
            poll_fn(|context| {
                courier.act(|transit, _| transit.poll_room(admission, context.waker()))
            })
            .await;
        }
        self
    }

    pub fn post<'a, M: Borrow<Message<'a>>>(mut self, messages: &[M], reply: Reply) -> Result<()> {
        let load = Load::copy_of(messages, self.form == Form::Deferred);
        let (admission, choice) = self.unposted.take().ok_or(GONE)?;
        let send = Pending::new(&admission, load, choice, reply, self.form != Form::Try);
        self.courier.act(|transit, now| transit.post(admission, send, now))
    }

    /// Posts it at once, and gives the future of its receipts.
    pub fn post_for_future<'a, M: Borrow<Message<'a>>, T: Receipts>(
        self,
        messages: &[M],
    ) -> Sending<'static, T> {
        let (sender, receiver) = oneshot::channel();
        if let Err(error) = self.post(messages, Reply::Future(sender)) {
            return Sending::done(Err(error));
        }
        Sending::later(async move {
            let (broker, places) = receiver.await.unwrap_or(Err(GONE))?;
            T::of(broker, places.into_iter())
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some((admission, _)) = self.unposted.take() {
            self.courier.act(|transit, _| transit.withdraw(admission));
        }
    }
}

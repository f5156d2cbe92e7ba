//! The async front. Handlers are polled only by the program's task, so they may use its runtime.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ferrylog_storage::Result;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::instance::Consumer;
use super::lifecycle::Lifecycle;
use super::taker::{Responder, Subscribed, Taker};
use crate::delivery::{Control, Delivery};
use crate::types::Failure;

/// The future yields to other tasks after this many calls have started, or have ended.
const MAX_AT_ONCE: usize = 64;

/// Runs the subscription's calls until it has ended. Dropping the future unsubscribes.
pub(crate) fn drive<H: FnMut(Delivery) -> F, F: Future<Output = Result<(), Failure>>>(
    consumer: Arc<Consumer>,
    mut handler: H,
) -> impl Future<Output = Result<()>> + use<H, F> {
    let subscribed = Subscribed(consumer.clone());
    async move {
        let mut calls = FuturesUnordered::new();
        // The subscription stops before the calls are dropped, so that they cost no attempt.
        let _subscribed = subscribed;
        let mut taker = Taker::new(&consumer, MAX_AT_ONCE, usize::MAX);
        poll_fn(|context| {
            let taken = taker.poll(context);
            let has_stopped = matches!(taken, Poll::Ready(Err(_)));
            let mut may_go_on = false;
            if let Poll::Ready(Ok(deliveries)) = taken {
                may_go_on = true;
                calls.extend(deliveries.into_iter().map(|delivery| {
                    let answer = Responder::new(&consumer, &delivery);
                    run(delivery.control.clone(), Failure::catch(|| handler(delivery)), answer)
                }));
            }
            may_go_on |=
                (0..MAX_AT_ONCE).all(|_| calls.poll_next_unpin(context) == Poll::Ready(Some(())));
            if may_go_on {
                context.waker().wake_by_ref();
            }
            if has_stopped && calls.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        consumer.ended().await;
        consumer.lifecycle(Lifecycle::result)
    }
}

/// The call is dropped before it is answered for, so that the next of its key cannot overlap it.
async fn run(
    control: Arc<Control>,
    call: Result<impl Future<Output = Result<(), Failure>>, Failure>,
    answer: Responder,
) {
    let outcome = async {
        let (mut call, mut cancelled) = (pin!(Some(call?)), pin!(control.cancelled().wait()));
        let poll = |context: &mut Context<'_>| match Failure::catch(|| {
            call.as_mut().as_pin_mut().map(|call| call.poll(context))
        })? {
            Some(Poll::Ready(outcome)) => Poll::Ready(outcome),
            _ => cancelled.as_mut().poll(context).map(|()| Err("cancelled".into())),
        };
        let outcome = poll_fn(poll).await;
        outcome.and(Failure::catch(|| call.set(None)))
    };
    let outcome = outcome.await;
    // The handler owns its delivery, and may have passed it on to another task.
    control.close();
    answer.post(outcome.map(|()| control.take_sends()));
}

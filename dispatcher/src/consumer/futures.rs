//! Async handlers. They are polled only by the future that the program spawns, so they may use
//! whatever its runtime offers.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ferrylog_storage::Result;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::Consumer;
use super::pull::{Responder, Taker};
use super::receiver::Subscribed;
use crate::delivery::{Control, Delivery};
use crate::runtime::caught;
use crate::types::Failure;

/// Other tasks get a turn after this many calls have started, or have ended.
const MAX_AT_ONCE: usize = 64;

/// Runs the subscription's calls until it has ended. Dropping the future unsubscribes.
pub(crate) fn drive<H, F>(
    consumer: Arc<Consumer>,
    mut handler: H,
) -> impl Future<Output = Result<()>> + use<H, F>
where
    H: FnMut(Delivery) -> F,
    F: Future<Output = Result<(), Failure>>,
{
    let subscribed = Subscribed(consumer.clone());
    async move {
        let mut calls = FuturesUnordered::new();
        // Dropped before the calls, so that they cost no attempt.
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
                    run(delivery.control.clone(), caught(|| handler(delivery)), answer)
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
        consumer.result()
    }
}

/// The call is dropped before it is answered for, so that the next of its key cannot overlap it.
async fn run(
    control: Arc<Control>,
    call: Result<impl Future<Output = Result<(), Failure>>, Failure>,
    answer: Responder,
) {
    let outcome = async {
        let mut call = pin!(Some(call?));
        let poll = |context: &mut Context<'_>| match caught(|| {
            call.as_mut().as_pin_mut().map(|call| call.poll(context))
        }) {
            Ok(Some(Poll::Ready(outcome))) => Poll::Ready(outcome),
            Ok(_) => control.poll_cancelled(context).map(|()| Err("cancelled".into())),
            Err(panic) => Poll::Ready(Err(panic)),
        };
        let outcome = poll_fn(poll).await;
        outcome.and(caught(|| call.set(None)))
    };
    answer.post(outcome.await);
}

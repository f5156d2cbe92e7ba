//! Each wait is written once. These make a form that blocks of a future, and the other way round.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use futures_channel::oneshot;

use crate::{Error, Result, pool};

struct Signal(Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.0.try_send(());
    }
}

/// `None` if the time runs out. That is real time, whatever the store's clock.
pub(crate) fn block_on<T>(future: impl Future<Output = T>, timeout: Duration) -> Option<T> {
    let (started, (signal, woken)) = (Instant::now(), crossbeam_channel::bounded(1));
    let (waker, mut future) = (Waker::from(Arc::new(Signal(signal))), pin!(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        woken.recv_timeout(timeout.checked_sub(started.elapsed())?).ok()?;
    }
}

/// Runs `work` on a thread of its own, where it goes on even if the future is dropped. What it has
/// captured is let go of before the answer, so that the caller can then close the store.
pub(crate) async fn off_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (reply, answer) = oneshot::channel();
    pool::spawn(name, move || drop(reply.send(work())))?;
    answer.await.unwrap_or(Err(Error::Closed { what: "dispatcher" }))
}

//! Every wait is written once, as a future. This gives the forms that block.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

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

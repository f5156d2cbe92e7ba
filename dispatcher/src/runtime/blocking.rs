//! Runs blocking work for a future.

use ferrylog_storage::{Error, Result};
use futures_channel::oneshot;

use super::pool;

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

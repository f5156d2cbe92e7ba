//! Flushes for async callers. Those that wait together share one, on one thread.

use std::future::Future;
use std::sync::Arc;
use std::thread;

use futures_channel::oneshot::{self, Sender};
use parking_lot::Mutex;

use crate::{Error, Result, Store};

/// Who waits for the next flush; `None` while there is no thread.
#[derive(Default)]
pub(super) struct Requests(Mutex<Option<Vec<Sender<Result<()>>>>>);

impl Store {
    /// As [`Self::flush`], without blocking. It works on any async runtime, and starts at the call.
    pub fn flush_async(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (reply, answer) = oneshot::channel();
        let requested = self.request_flush(reply);
        async move {
            requested?;
            answer.await.unwrap_or(Err(Error::STORE_CLOSED))
        }
    }

    fn request_flush(&self, reply: Sender<Result<()>>) -> Result<()> {
        let mut requests = self.0.flush_requests.0.lock();
        if requests.is_none() {
            let store = self.clone();
            let spawned = thread::Builder::new()
                .name("ferrylog-sync".into())
                .spawn(move || store.serve_flushes());
            spawned.map_err(|cause| Error::Thread { cause: Arc::new(cause) })?;
        }
        requests.get_or_insert_default().push(reply);
        Ok(())
    }

    fn serve_flushes(self) {
        let next = |store: &Self| {
            let mut requests = store.0.flush_requests.0.lock();
            requests
                .take()
                .filter(|waiting| !waiting.is_empty())
                .inspect(|_| *requests = Some(Vec::new()))
        };
        let (mut waiting, mut store) = (next(&self), Some(self));
        while let (Some(flushing), Some(replies)) = (&store, waiting) {
            let flushed = flushing.flush();
            waiting = next(flushing);
            // Let go of first, so that a caller who has its answer can drop the last handle.
            store.take_if(|_| waiting.is_none());
            replies.into_iter().for_each(|reply| drop(reply.send(flushed.clone())));
        }
    }
}

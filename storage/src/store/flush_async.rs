//! Flushes for async callers. Those that wait together share one, on one thread.

use std::future::Future;
use std::sync::Arc;
use std::{mem, thread};

use futures_channel::oneshot::{self, Sender};

use crate::{Error, Result, Store};

type Reply = Sender<Result<()>>;

#[derive(Default)]
pub(super) struct Requests {
    /// Those who wait for a flush that has not begun.
    waiting: Vec<Reply>,
    has_thread: bool,
}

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

    fn request_flush(&self, reply: Reply) -> Result<()> {
        let mut requests = self.0.flush_requests.lock();
        if !requests.has_thread {
            let store = self.clone();
            thread::Builder::new()
                .name("ferrylog-sync".into())
                .spawn(move || store.serve_flushes())
                .map_err(|cause| Error::Thread { cause: Arc::new(cause) })?;
            requests.has_thread = true;
        }
        requests.waiting.push(reply);
        Ok(())
    }

    fn serve_flushes(self) {
        loop {
            let replies = mem::take(&mut self.0.flush_requests.lock().waiting);
            let flushed = self.flush();
            let mut requests = self.0.flush_requests.lock();
            if requests.waiting.is_empty() {
                requests.has_thread = false;
                drop(requests);
                // First, so that a caller who has its answer can drop the last handle.
                drop(self);
                return answer(replies, &flushed);
            }
            drop(requests);
            answer(replies, &flushed);
        }
    }
}

fn answer(replies: Vec<Reply>, flushed: &Result<()>) {
    // A caller may have stopped waiting.
    replies.into_iter().for_each(|reply| drop(reply.send(flushed.clone())));
}

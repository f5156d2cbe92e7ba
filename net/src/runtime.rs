//! The runtime that carries this crate's connections and timers, so that its callers need none.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::thread::available_parallelism;

use tokio::runtime::{Builder, Handle, Runtime};

/// Whatever may wait for the disk has threads of its own.
const MAX_THREADS: usize = 8;

pub(crate) fn handle() -> ferrylog::Result<&'static Handle> {
    static RUNTIME: OnceLock<Result<Runtime, Arc<io::Error>>> = OnceLock::new();
    let start = || {
        let threads = available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(threads).thread_name("ferrylog-net").enable_all();
        builder.build().map_err(Arc::new)
    };
    let runtime = RUNTIME.get_or_init(start).as_ref();
    runtime.map(Runtime::handle).map_err(|cause| ferrylog::Error::Thread { cause: cause.clone() })
}

/// Lets any executor poll a future that needs tokio.
pub(crate) async fn within<T>(work: impl Future<Output = T>) -> ferrylog::Result<T> {
    let (runtime, mut work) = (handle()?, pin!(work));
    let entered = poll_fn(|context| {
        let _entered = runtime.enter();
        work.as_mut().poll(context)
    });
    Ok(entered.await)
}

/// Unlike tokio's own, it may be called from a task: that then has no budget to run out of.
#[allow(dead_code, reason = "a relay alone has no use for it")]
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> ferrylog::Result<T> {
    pollster::block_on(tokio::task::unconstrained(within(work)))
}

/// Does work that may block on a thread of its own.
#[cfg(feature = "server")]
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> crate::Result<T> + Send + 'static,
) -> crate::Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|cause| {
        crate::Error::new(crate::Code::OutcomeUnknown, format!("it was cut short: {cause}"))
    })?
}

//! The service over HTTP.

mod body;
mod guard;
mod listener;
mod metrics;
mod openapi;
mod options;
mod reply;
mod routes;
#[cfg(unix)]
mod share;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::{Router, middleware};
use tokio::sync::Semaphore;

use crate::{Access, Code, Error, Result, Service};
use guard::Guard;
pub use listener::Listener;
pub(crate) use metrics::Metrics;
pub use options::HttpOptions;
#[cfg(feature = "tls")]
pub use tls::Identity;

/// Half of tokio's threads for blocking work. Sends that wait for room must leave some to the
/// acknowledgements that make it.
const MAX_SENDS_AT_ONCE: usize = 256;

/// What each route is given.
#[derive(Clone)]
struct Context {
    service: Service,
    sends: Arc<Semaphore>,
}

impl Context {
    /// Does a request on a thread that may block.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Access) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.service.clone();
        blocking(move || work(&service)).await
    }

    async fn run_send<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (service, turn) = (self.service.clone(), self.sends.clone().acquire_owned().await);
        blocking(move || (work(&service), turn).0).await
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|cause| Error::new(Code::OutcomeUnknown, format!("it was cut short: {cause}")))?
}

impl Service {
    /// The API as an axum router, to merge into or nest in your own.
    ///
    /// It checks the token, the origin, the host and the size and pace of bodies. The address, TLS
    /// and the limits on connections are then for your server to see to.
    pub fn router(&self, options: &HttpOptions) -> Router {
        let sends = Arc::new(Semaphore::new(MAX_SENDS_AT_ONCE));
        let guard = Arc::new(Guard::new(self.clone(), options.clone()));
        openapi::describe(routes::all())
            .layer(middleware::from_fn_with_state(guard, guard::admit))
            .layer(DefaultBodyLimit::disable())
            .with_state(Context { service: self.clone(), sends })
    }
}

//! The service over HTTP.

mod body;
mod guard;
mod listener;
mod memory;
mod metrics;
mod openapi;
mod options;
mod reply;
mod routes;
#[cfg(unix)]
mod share;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, middleware};
use serde::Serialize;

use crate::service::{Core, RoomWait, Step};
use crate::{Access, Code, Error, Result, Service};
use guard::Guard;
pub use listener::Listener;
pub(crate) use memory::Memory;
pub(crate) use metrics::Metrics;
pub use options::HttpOptions;

/// What each route is given.
#[derive(Clone)]
struct Context {
    service: Service,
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

    /// The same for a reply with messages, which is encoded there too.
    async fn run_for_page<T: Serialize>(
        &self,
        work: impl FnOnce(&dyn Access) -> Result<T> + Send + 'static,
    ) -> Result<Response> {
        let _turn = self.service.0.memory.turn_for_page().await?;
        self.run(|access| Ok(Json(work(access)?).into_response())).await
    }

    /// The same for a send, which has no thread between its tries.
    async fn run_send(
        &self,
        mut try_once: impl FnMut(&Core, &mut RoomWait) -> Result<Step<Response>> + Send + 'static,
    ) -> Result<Response> {
        let mut wait = RoomWait::new();
        loop {
            let core = self.service.0.clone();
            let step;
            (step, try_once, wait) =
                blocking(move || Ok((try_once(&core, &mut wait)?, try_once, wait))).await?;
            match step {
                Step::Done(response) => return Ok(response),
                Step::AgainAfter(pause) => tokio::time::sleep(pause).await,
            }
        }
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
        let guard = Arc::new(Guard::new(self.clone(), options.clone()));
        openapi::describe(routes::all())
            .layer(middleware::from_fn_with_state(guard, guard::admit))
            .layer(DefaultBodyLimit::disable())
            .with_state(Context { service: self.clone() })
    }
}

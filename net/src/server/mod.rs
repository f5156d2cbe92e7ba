//! The service over HTTP.

mod body;
#[cfg(target_os = "linux")]
mod caller;
mod guard;
mod leased;
mod listener;
mod openapi;
mod options;
mod places;
mod posted;
mod reply;
mod routes;
#[cfg(unix)]
mod share;

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::response::Response;
use axum::{BoxError, Router, middleware};
use bytes::Bytes;
use hyper::Request;
use hyper::body::Body;
use serde::Serialize;

use crate::runtime::blocking;
use crate::service::{Core, RoomWait, Step};
use crate::{Access, Result, Service};
use guard::Guard;
pub use listener::Listener;
pub use options::HttpOptions;
use posted::Posted;
use reply::Reply;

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
    ) -> Reply<T> {
        let service = self.service.clone();
        Ok(blocking(move || work(&service)).await?)
    }

    /// The same for one that changes nothing, and may have a long reply, which is encoded there too.
    async fn run_for_page<T: Serialize>(
        &self,
        work: impl FnOnce(&dyn Access) -> Result<T> + Send + 'static,
    ) -> Reply<Response> {
        self.make_page(|service| reply::json(&service.0.memory.replies, &work(service)?)).await
    }

    async fn make_page(
        &self,
        make: impl FnOnce(&Service) -> Result<Response> + Send + 'static,
    ) -> Reply<Response> {
        let (service, turn) = (self.service.clone(), self.service.0.memory.turn_for_page().await);
        Ok(blocking(move || (make(&service), turn).0).await?)
    }

    /// The same for a send, which has no thread and no turn between its tries.
    async fn run_send(
        &self,
        mut body: Posted,
        mut try_once: impl FnMut(&Core, &mut Posted, &mut RoomWait) -> Result<Step<Response>>
        + Send
        + 'static,
    ) -> Reply<Response> {
        let mut wait = RoomWait::new(body.size());
        loop {
            let core = self.service.0.clone();
            let work = move || Ok((try_once(&core, &mut body, &mut wait)?, try_once, body, wait));
            let step;
            (step, try_once, body, wait) = blocking(work).await?;
            let pause = match step {
                Step::Done(response) => return Ok(response),
                Step::AgainAfter(pause) => pause,
            };
            body.end_turn();
            tokio::time::sleep(pause).await;
            body.take_turn().await?;
        }
    }
}

impl Service {
    /// The API as a `tower` service, to mount in a server of your own. With axum, that is
    /// `Router::nest_service`.
    ///
    /// It checks the token, the origin, the host and the size and pace of bodies. The address, TLS
    /// and the limits on connections are then for your server to see to. It needs a tokio runtime.
    ///
    /// It cannot tell who is calling. So unless the options have a token or are
    /// [guarded elsewhere](HttpOptions::guarded_elsewhere), it serves only health and metrics.
    pub fn router<B>(
        &self,
        options: &HttpOptions,
    ) -> impl tower_service::Service<
        Request<B>,
        Response = Response<impl Body<Data = Bytes, Error: Into<BoxError>> + Send + use<B>>,
        Error = Infallible,
        Future: Send,
    > + Clone
    + Send
    + Sync
    + use<B>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.routes(options, false)
    }

    /// With `is_trusted` it is for callers who are known to be the store's user, or root.
    fn routes(&self, options: &HttpOptions, is_trusted: bool) -> Router {
        let guard = Arc::new(Guard::new(self.clone(), options.clone(), is_trusted));
        openapi::describe(routes::all())
            .layer(middleware::from_fn_with_state(guard, guard::admit))
            .layer(DefaultBodyLimit::disable())
            .with_state(Context { service: self.clone() })
    }
}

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
mod serving;
#[cfg(unix)]
mod share;

use axum::response::Response;
use serde::Serialize;

use crate::runtime::blocking;
use crate::{Access, Result, Service};
pub use listener::Listener;
pub use options::HttpOptions;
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
        let (service, permit) =
            (self.service.clone(), self.service.0.memory.permit_for_page().await);
        Ok(blocking(move || (make(&service), permit).0).await?)
    }
}

//! ferrylog across a network. Each part is behind a feature, and none is on by default.
//!
//! | Feature | Gives |
//! |---|---|
//! | `server` | `Service`: a store's HTTP API, to mount, to listen with, or to offer to the command |
//! | `client` | `Client`: that API from Rust, as a producer's broker or a `Consumer`'s source |
//! | `webhook` | `Webhook`: a handler that posts each message, signed as Standard Webhooks specifies |
//! | `tls` | HTTPS for those |
//!
//! No caller needs an async runtime. The crate starts one of its own when it first needs it.

#[cfg(feature = "api")]
mod access;
#[cfg(feature = "api")]
pub mod api;
#[cfg(feature = "client")]
mod client;
#[cfg(feature = "api")]
mod consumer;
#[cfg(all(feature = "tls", any(feature = "server", feature = "client", feature = "webhook")))]
mod crypto;
#[cfg(any(feature = "client", feature = "webhook"))]
mod outbound;
#[cfg(any(feature = "server", feature = "client", feature = "webhook"))]
mod runtime;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod service;
#[cfg(all(unix, any(feature = "server", feature = "client")))]
mod socket;
#[cfg(any(feature = "server", feature = "client"))]
mod token;
#[cfg(feature = "webhook")]
mod webhook;

#[cfg(feature = "client")]
pub use client::{Client, ClientOptions};
#[cfg(all(feature = "server", feature = "tls"))]
pub use server::Identity;
#[cfg(any(feature = "server", feature = "client"))]
pub use token::Token;
#[cfg(feature = "webhook")]
pub use webhook::{Endpoint, Secret, Webhook};
#[cfg(feature = "api")]
pub use {
    access::Access,
    api::error::{Code, Error, Result},
    consumer::{Attempt, Consumer, Ending, Event},
};
#[cfg(feature = "server")]
pub use {
    server::{HttpOptions, Listener},
    service::{Managed, Service, ServiceOptions},
};

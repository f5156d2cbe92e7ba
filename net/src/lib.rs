//! ferrylog across a network. Each part is behind a feature, and none is on by default.
//!
//! | Feature | Gives |
//! |---|---|
//! | `server` | `Service`: a store's HTTP API, to mount, to listen with, or to offer to the command |
//! | `client` | `Client`: that API from Rust, as a producer's broker or a `Consumer`'s source |
//! | `webhook` | `Webhook`: a handler that posts each message, signed as Standard Webhooks specifies |
//! | `etcd` | `Etcd`: a name server that brokers join, and that holds their groups' settings |
//! | `nats` | `Relay`: a handler that publishes each message to NATS JetStream |
//! | `tls` | TLS for those |
//! | `api` | the requests and replies, `Access` and `Consumer`; `server` and `client` turn it on |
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
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(any(feature = "webhook", feature = "nats"))]
mod handler;
#[cfg(any(feature = "client", feature = "webhook"))]
mod outbound;
#[cfg(feature = "nats")]
mod relay;
#[cfg(any(feature = "server", feature = "client", feature = "webhook", feature = "nats"))]
mod runtime;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod service;
#[cfg(all(unix, any(feature = "server", feature = "client")))]
mod socket;
#[cfg(feature = "tls")]
mod tls;
#[cfg(any(feature = "server", feature = "client"))]
mod token;
#[cfg(feature = "webhook")]
mod webhook;

#[cfg(feature = "client")]
pub use client::{Client, ClientOptions};
#[cfg(all(feature = "etcd", feature = "server"))]
pub use etcd::Membership;
#[cfg(feature = "etcd")]
pub use etcd::{BrokerHosts, BrokerInfo, Etcd, EtcdOptions};
#[cfg(feature = "nats")]
pub use relay::{Relay, RelayOptions};
#[cfg(feature = "tls")]
pub use tls::{Identity, Tls};
#[cfg(any(feature = "server", feature = "client"))]
pub use token::Token;
#[cfg(feature = "webhook")]
pub use webhook::{Endpoint, Secret, Webhook};
#[cfg(feature = "api")]
pub use {
    access::Access,
    api::error::{Code, Error, Result},
    consumer::{Attempt, Consumer, Ending, Event, Pipe},
};
#[cfg(feature = "server")]
pub use {
    server::{HttpOptions, Listener},
    service::{Managed, Service, ServiceOptions},
};

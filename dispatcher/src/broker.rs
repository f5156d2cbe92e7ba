//! For a [`Broker`] or a [`NameServer`] of your own.
//!
//! A broker holds queues, and a name server says which brokers hold a topic. A
//! [`Store`](crate::Store) is a broker, and [`Brokers`](crate::Brokers) is a name server, so most
//! programs need nothing from here.

pub use crate::producer::{
    Answer, Broker, Holder, Lookup, NameServer, Origin, Parcel, Request, Route, RouteChanges,
};

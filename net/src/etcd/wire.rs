//! The gateway's JSON. It has bytes in base64 and numbers as strings, and leaves out what is zero.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_with::{As, DisplayFromStr};

/// Codes of gRPC.
const CANCELLED: u32 = 1;
const DEADLINE_EXCEEDED: u32 = 4;
const PERMISSION_DENIED: u32 = 7;
const RESOURCE_EXHAUSTED: u32 = 8;
const UNAUTHENTICATED: u32 = 16;

/// A key with its value.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    #[serde(deserialize_with = "bytes")]
    pub(super) key: Bytes,
    #[serde(deserialize_with = "bytes")]
    pub value: Bytes,
    /// When it was last written.
    #[serde(with = "As::<DisplayFromStr>", rename = "mod_revision")]
    pub revision: i64,
    #[serde(with = "As::<DisplayFromStr>")]
    pub lease: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Header {
    #[serde(with = "As::<DisplayFromStr>")]
    pub revision: i64,
    #[cfg(feature = "server")]
    #[serde(with = "As::<DisplayFromStr>")]
    pub raft_term: u64,
}

/// A line of a reply that may have several.
#[derive(Deserialize)]
pub(super) struct Streamed<T> {
    pub result: T,
}

/// An error, which a streamed reply puts one level down.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Failure {
    Plain(Status),
    Streamed { error: Status },
}

#[derive(Deserialize)]
pub(super) struct Status {
    #[serde(default, alias = "grpc_code")]
    code: u32,
    pub message: String,
}

impl From<Failure> for Status {
    fn from((Failure::Plain(status) | Failure::Streamed { error: status }): Failure) -> Self {
        status
    }
}

impl Status {
    pub fn is_passing(&self) -> bool {
        matches!(self.code, CANCELLED | DEADLINE_EXCEEDED)
            || (self.code == RESOURCE_EXHAUSTED && self.message.contains("too many requests"))
    }

    /// A caller with a certificate and no token is denied. The other two have the code of any bad
    /// argument, and so only their words tell.
    pub fn wants_login(&self) -> bool {
        matches!(self.code, UNAUTHENTICATED | PERMISSION_DENIED)
            || self.message.ends_with("user name is empty")
            || self.message.ends_with("revision of auth store is old")
    }

    pub fn says_no_login_is_needed(&self) -> bool {
        self.message.ends_with("authentication is not enabled")
    }
}

pub(super) fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(from)?).map(Bytes::from).map_err(D::Error::custom)
}

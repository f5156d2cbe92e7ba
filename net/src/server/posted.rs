//! A body of JSON, and the permit to parse it and act on it.

use axum::extract::{FromRequest, Request};
use bytes::Bytes;
use memchr::memchr_iter;
use serde::de::DeserializeOwned;

use super::reply::{Refusal, Reply};
use super::{Context, body};
use crate::api::bounded::MAX_ITEMS;
use crate::service::memory::{Charge, Permit, Pool};
use crate::{Code, Error, Result};

/// Its text is unescaped in a buffer that doubles, is copied from there, and is encoded to be stored.
const WORK_A_BYTE: usize = 4;
/// A message or a parcel, with its receipt and its part of the reply.
const WORK_AN_OBJECT: usize = 512;
/// A lease, a key, an id or a header.
const WORK_AN_ITEM: usize = 128;

/// Move it to the thread that does the work, so that a caller who hangs up frees nothing early.
pub(super) struct Posted {
    bytes: Bytes,
    pool: Pool,
    work_bytes: usize,
    permit: Permit,
    parsed: Charge,
}

impl FromRequest<Context> for Posted {
    type Rejection = Refusal;

    async fn from_request(request: Request, context: &Context) -> Reply<Self> {
        let memory = &context.service.0.memory;
        let pool = body::pool_for(request.uri().path(), request.body(), memory).clone();
        // The producer and the store each list a transaction's messages once more.
        let lists = if request.uri().path().ends_with("/v1/transactions") { 2 } else { 1 };
        // The guard has read it, so this neither waits nor copies.
        let bytes = axum::body::to_bytes(request.into_body(), usize::MAX).await;
        let bytes = bytes.map_err(|cause| Error::new(Code::Failed, cause))?;
        // Those in strings are counted too, which only makes it wait for more room than it needs.
        let count = |mark, most: usize| memchr_iter(mark, &bytes).count().min(most);
        let work_bytes = WORK_A_BYTE * bytes.len()
            + lists * WORK_AN_OBJECT * count(b'{', 2 * MAX_ITEMS)
            + WORK_AN_ITEM * count(b',', MAX_ITEMS);
        let mut posted = Self { bytes, work_bytes, permit: None, parsed: pool.held.charge(), pool };
        posted.acquire_permit().await?;
        Ok(posted)
    }
}

impl Posted {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    /// Whatever its content type, since `curl -d` sends another. No body is `{}`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let json = self.bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.bytes);
        let json = json.trim_ascii_start();
        let parsed = match json.first() {
            None => serde_json::from_str("{}"),
            Some(b'{') => serde_json::from_slice(json),
            // Serde would take a list for the fields in their order.
            Some(_) => return Err(Error::new(Code::Invalid, "the body must be a JSON object")),
        };
        parsed.map_err(|cause| Error::new(Code::Invalid, format_args!("bad request: {cause}")))
    }

    /// Comes before any wait that another caller can prolong.
    pub fn release_permit(&mut self) {
        self.permit = None;
    }

    pub async fn acquire_permit(&mut self) -> Result<()> {
        self.permit = self.pool.permit(self.work_bytes, self.bytes.len()).await?;
        Ok(())
    }

    /// Gives up the text, for a request that keeps what it has parsed. It needs no more permits.
    pub fn exchange_for(&mut self, parsed_bytes: usize) -> Result<()> {
        (self.bytes, self.work_bytes) = (Bytes::new(), 0);
        self.parsed.set(parsed_bytes)
    }
}

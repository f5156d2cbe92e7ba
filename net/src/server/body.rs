//! Reading a request's body, within limits on its size, its pace and the memory of all together.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};

use super::HttpOptions;
use crate::service::memory::Memory;
use crate::{Code, Error, Result};

const LEAST_BYTES_A_SECOND: usize = 64 << 10;
const DISCARD_FOR: Duration = Duration::from_secs(2);

pub(super) struct Intake {
    max_bytes: usize,
    patience: Duration,
}

impl Intake {
    pub fn new(&HttpOptions { max_request_bytes, client_timeout, .. }: &HttpOptions) -> Self {
        Self { max_bytes: max_request_bytes, patience: client_timeout }
    }

    /// Room is taken as the bytes come, so that announcing a size costs the others nothing.
    pub async fn read<'a>(
        &self,
        body: &mut Body,
        memory: &'a Memory,
    ) -> Result<(Bytes, Option<SemaphorePermit<'a>>)> {
        let (started, mut bytes, mut room) = (Instant::now(), Vec::new(), None);
        loop {
            self.check_size(bytes.len() as u64 + body.size_hint().lower())?;
            let earned = Duration::from_secs((bytes.len() / LEAST_BYTES_A_SECOND) as u64);
            let frame = timeout_at(started + self.patience + earned, body.frame()).await;
            let frame = frame.map_err(|_| Error::new(Code::TooSlow, "the body came too slowly"))?;
            let Some(frame) = frame else { return Ok((bytes.into(), room)) };
            let frame = frame.map_err(|cause| {
                Error::new(Code::Invalid, format!("cannot read the body: {cause}"))
            })?;
            let data = frame.into_data().unwrap_or_default();
            self.check_size((bytes.len() + data.len()) as u64)?;
            let mut taken = memory.take_for_request(bytes.len(), data.len())?;
            room.into_iter().for_each(|earlier| taken.merge(earlier));
            room = Some(taken);
            bytes.extend_from_slice(&data);
        }
    }

    fn check_size(&self, bytes: u64) -> ferrylog::Result<()> {
        let (bytes, limit) = (bytes.try_into().unwrap_or(usize::MAX), self.max_bytes);
        if bytes > limit {
            return Err(ferrylog::Error::TooLarge { what: "request", bytes, limit });
        }
        Ok(())
    }
}

/// Reads on for a moment. Closing with bytes unread would reset the connection, and the client
/// might never see why it was refused.
pub(super) fn discard(mut body: Body) {
    if !body.is_end_stream() {
        let drain = async move { while let Some(Ok(_)) = body.frame().await {} };
        tokio::spawn(timeout(DISCARD_FOR, drain));
    }
}

/// Whatever its content type, since `curl -d` sends another. No body is `{}`.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let json = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body).trim_ascii_start();
    let parsed = match json.first() {
        None => serde_json::from_str("{}"),
        Some(b'{') => serde_json::from_slice(json),
        // Serde would take a list for the fields in their order.
        Some(_) => return Err(Error::new(Code::Invalid, "the body must be a JSON object")),
    };
    parsed.map_err(|cause| Error::new(Code::Invalid, format!("bad request: {cause}")))
}

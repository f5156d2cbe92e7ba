//! Reading a request's body, within limits on its size, its pace and the memory of all together.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::HttpOptions;
use crate::service::LEAST_BYTES_A_SECOND;
use crate::service::memory::{Buffer, Memory, Pool};
use crate::{Code, Error, Result};

/// An answer for all the leases of a group fits.
const MAX_CONSUMERS_BYTES: u64 = 256 << 10;
const DISCARD_FOR: Duration = Duration::from_secs(2);

/// The memory that a request and its reply are charged to.
pub(super) fn pool_for<'a>(path: &str, body: &Body, memory: &'a Memory) -> &'a Pool {
    let is_consumers =
        ["/receive", "/ack", "/fail", "/extend"].iter().any(|end| path.ends_with(end))
            && body.size_hint().upper().is_some_and(|bytes| bytes <= MAX_CONSUMERS_BYTES);
    if is_consumers { &memory.consumers } else { &memory.requests }
}

pub(super) struct Intake {
    max_bytes: usize,
    patience: Duration,
}

impl Intake {
    pub fn new(&HttpOptions { max_request_bytes, client_timeout, .. }: &HttpOptions) -> Self {
        Self { max_bytes: max_request_bytes, patience: client_timeout }
    }

    /// Room is taken as the bytes come, so that announcing a size costs the others nothing.
    pub async fn read(&self, body: &mut Body, pool: &Pool) -> Result<Bytes> {
        let announced = body.size_hint().upper().and_then(|bytes| bytes.try_into().ok());
        let mut bytes = Buffer::new(&pool.held, announced.unwrap_or(self.max_bytes));
        let mut deadline = Instant::now() + self.patience;
        loop {
            self.check_size((bytes.len() as u64).saturating_add(body.size_hint().lower()))?;
            let frame = timeout_at(deadline, body.frame()).await;
            let frame = frame.map_err(|_| Error::new(Code::TooSlow, "the body came too slowly"))?;
            let Some(frame) = frame else { return Ok(bytes.freeze()) };
            let frame = frame.map_err(|cause| {
                Error::new(Code::Invalid, format!("cannot read the body: {cause}"))
            })?;
            let data = frame.into_data().unwrap_or_default();
            self.check_size((bytes.len() + data.len()) as u64)?;
            bytes.push(&data)?;
            // No time is saved up, or a large body could stall for minutes with its room.
            let earned = Duration::from_secs_f64(data.len() as f64 / LEAST_BYTES_A_SECOND as f64);
            deadline = (deadline + earned).min(Instant::now() + self.patience);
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

//! Where a message is posted.

use std::fmt;

use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Uri};

use super::Secret;
use crate::outbound;

/// These frame a request, or are the webhook's own. So are all that begin with one.
const RESERVED_HEADERS: [&str; 6] =
    ["connection", "content-length", "transfer-encoding", "upgrade", "webhook-", "ferrylog-"];

/// A URL to post to, and what to sign with.
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    pub(super) url: Uri,
    pub(super) secret: Option<Secret>,
    pub(super) headers: HeaderMap,
}

impl Endpoint {
    /// An endpoint that gets no signature.
    ///
    /// # Errors
    ///
    /// [`InvalidSetting`](ferrylog::Error::InvalidSetting) unless it is an `http` or `https` URL with
    /// no user name.
    pub fn new(url: &str) -> ferrylog::Result<Self> {
        Ok(Self { url: outbound::parse_url(url)?, secret: None, headers: HeaderMap::new() })
    }

    /// Signs each message with this.
    pub fn signed(self, secret: Secret) -> Self {
        Self { secret: Some(secret), ..self }
    }

    /// Sends this header with each message, such as `Authorization`. It replaces any of that name.
    ///
    /// # Errors
    ///
    /// [`InvalidSetting`](ferrylog::Error::InvalidSetting) if HTTP does not allow it, if it frames the
    /// request, or if its name begins with `webhook-` or `ferrylog-`.
    pub fn header(mut self, name: &str, value: &str) -> ferrylog::Result<Self> {
        // The value may be a secret, so no error repeats it, even if it was given with the name.
        let shown = name.split(':').next().unwrap_or_default();
        let invalid = |rule: &str| ferrylog::Error::InvalidSetting {
            setting: "header",
            rule: format!("{shown:?} {rule}"),
        };
        let name = HeaderName::try_from(name).map_err(|_| invalid("is no name of one"))?;
        if RESERVED_HEADERS.iter().any(|reserved| name.as_str().starts_with(reserved)) {
            return Err(invalid("is set by the webhook itself"));
        }
        let value = HeaderValue::try_from(value).map_err(|_| invalid("has a control character"))?;
        self.headers.try_insert(name, value).map_err(|_| invalid("is one too many"))?;
        Ok(self)
    }

    /// The rest of a URL is often a secret, and so is kept out of errors.
    pub(super) fn host(&self) -> &str {
        self.url.authority().map_or("", |authority| authority.as_str())
    }

    /// The path, the query and the headers' values, as they are sent and with their escapes undone.
    pub(super) fn secret_text(&self) -> String {
        let path = self.url.path_and_query().map_or("", |path| path.as_str());
        let values = self.headers.values().map(HeaderValue::as_bytes);
        let sent = Vec::from_iter(values.chain([path.as_bytes()])).join(&b' ');
        let decoded = percent_encoding::percent_decode(&sent).decode_utf8_lossy();
        format!("{} {decoded}", String::from_utf8_lossy(&sent))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("host", &self.host()).finish_non_exhaustive()
    }
}

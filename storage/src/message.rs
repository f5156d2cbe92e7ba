//! A message on its way in.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::record::{Delay, Draft, Field};
use crate::{Error, Result};

/// The bytes of a [`Message`], borrowed or owned.
#[derive(Debug, Clone)]
pub struct Body<'a>(Holder<'a>);

#[derive(Debug, Clone)]
enum Holder<'a> {
    Borrowed(&'a [u8]),
    Owned(Bytes),
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Body<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self(Holder::Borrowed(bytes.as_ref()))
    }
}

impl From<Bytes> for Body<'_> {
    fn from(bytes: Bytes) -> Self {
        Self(Holder::Owned(bytes))
    }
}

impl From<Vec<u8>> for Body<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<String> for Body<'_> {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

/// A message to send: a body, and optionally a key, a tag, headers and a delay.
///
/// ```
/// # use ferrylog_storage::Message;
/// let message = Message::new("paid").key("order-17").tag("payment").header("currency", "EUR");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Message<'a> {
    body: Body<'a>,
    key: Cow<'a, str>,
    tag: Cow<'a, str>,
    /// Names and values as they are stored, each ended by a NUL.
    headers: String,
    header_has_nul: bool,
    delay: Option<Delay>,
}

impl<'a> Message<'a> {
    /// The limit on a key, and on a tag.
    pub const MAX_KEY_BYTES: usize = 1024;
    /// The limit on all header names and values together, counting two more bytes for each header.
    pub const MAX_HEADER_BYTES: usize = 64 * 1024;

    /// A message with this body, which may be empty.
    #[inline]
    pub fn new(body: impl Into<Body<'a>>) -> Self {
        Self {
            body: body.into(),
            key: Cow::Borrowed(""),
            tag: Cow::Borrowed(""),
            headers: String::new(),
            header_has_nul: false,
            delay: None,
        }
    }

    /// Sets the key. Messages with the same key share a queue and are delivered in order.
    /// An empty key is no key.
    pub fn key(mut self, key: impl Into<Cow<'a, str>>) -> Self {
        self.key = key.into();
        self
    }

    /// Sets the tag, a short label for the kind of message. An empty tag is no tag.
    pub fn tag(mut self, tag: impl Into<Cow<'a, str>>) -> Self {
        self.tag = tag.into();
        self
    }

    /// Adds a header. Headers keep their order, and a name may repeat.
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        for text in [name.as_ref(), value.as_ref()] {
            self.header_has_nul |= text.contains('\0');
            self.headers.push_str(text);
            self.headers.push('\0');
        }
        self
    }

    /// Has the message delivered this long after it is appended. Until then it holds back nothing;
    /// then it joins its key's order.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = Some(Delay::of(delay));
        self
    }

    /// As [`Self::delay`], until a time of day. One that has passed is no delay.
    pub fn delay_until(mut self, time: SystemTime) -> Self {
        self.delay = Some(Delay::until(time));
        self
    }

    /// The body.
    #[inline]
    pub fn get_body(&self) -> &[u8] {
        match &self.body.0 {
            Holder::Borrowed(bytes) => bytes,
            Holder::Owned(bytes) => bytes,
        }
    }

    /// The key, if there is one.
    pub fn get_key(&self) -> Option<&str> {
        Some(&*self.key).filter(|key| !key.is_empty())
    }

    #[inline]
    pub(crate) fn check(&self, max_body_bytes: usize) -> Result<()> {
        check_size("message body", self.get_body().len(), max_body_bytes)?;
        for (what, text) in [("key", &self.key), ("tag", &self.tag)] {
            check_size(what, text.len(), Self::MAX_KEY_BYTES)?;
            if !text.is_empty() && text.contains('\0') {
                return Err(Error::ContainsNul { what });
            }
        }
        if self.header_has_nul {
            return Err(Error::ContainsNul { what: "header" });
        }
        check_size("set of headers", self.headers.len(), Self::MAX_HEADER_BYTES)
    }

    #[inline]
    pub(crate) fn draft(&self) -> Draft<'_> {
        Draft::new(self.get_body())
            .with(Field::Key, self.key.as_bytes())
            .with(Field::Tag, self.tag.as_bytes())
            .with(Field::Headers, self.headers.as_bytes())
            .with(Field::Due, self.delay.as_ref().map_or(&[], |delay| &delay.0))
    }
}

#[inline]
pub(crate) fn check_size(what: &'static str, bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit { Ok(()) } else { Err(Error::TooLarge { what, bytes, limit }) }
}

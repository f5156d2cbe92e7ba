//! A [`Message`] is what a sender builds, before it is stored as a record.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::draft::{Draft, Fields, check_size};
use super::fields::{Delay, Field, Mark, split_headers};
use crate::types::{Durability, Error, Result};

/// A body holds the bytes of a [`Message`], borrowed or owned.
#[derive(Debug, Clone)]
pub struct Body<'a>(BodyBytes<'a>);

#[derive(Debug, Clone)]
enum BodyBytes<'a> {
    Borrowed(&'a [u8]),
    Owned(Bytes),
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Body<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self(BodyBytes::Borrowed(bytes.as_ref()))
    }
}

impl From<Bytes> for Body<'_> {
    fn from(bytes: Bytes) -> Self {
        Self(BodyBytes::Owned(bytes))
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

/// A message to send has a body, and optionally a key, a tag, headers, a delay and a dedup id.
///
/// ```
/// # use ferrylog_storage::Message;
/// let message = Message::new("paid").key("order-17").tag("payment").header("currency", "EUR");
/// ```
///
/// It borrows what it is given by reference. [`Self::into_owned`] makes it `'static`, to be kept.
#[derive(Debug, Clone)]
#[must_use]
pub struct Message<'a> {
    body: Body<'a>,
    key: Cow<'a, str>,
    tag: Cow<'a, str>,
    /// The names and values are kept as they are stored, each ended by a NUL.
    headers: String,
    header_has_nul: bool,
    delay: Option<Delay>,
    dedup_id: Cow<'a, str>,
    mark: Option<Mark>,
    durability: Durability,
}

impl<'a> Message<'a> {
    /// A key, a tag and a dedup id may each have this many bytes.
    pub const MAX_KEY_BYTES: usize = 1024;
    /// All header names and values together may have this many bytes, counting two more per header.
    pub const MAX_HEADER_BYTES: usize = 64 * 1024;
    /// There are this many different marks.
    #[doc(hidden)]
    pub const MARKS: u64 = 1 << Mark::BITS;

    /// Makes a message with this body, which may be empty.
    #[inline]
    pub fn new(body: impl Into<Body<'a>>) -> Self {
        Self {
            body: body.into(),
            key: Cow::Borrowed(""),
            tag: Cow::Borrowed(""),
            headers: String::new(),
            header_has_nul: false,
            delay: None,
            dedup_id: Cow::Borrowed(""),
            mark: None,
            durability: Durability::Interval,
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

    /// Delays the message until a time of day, like [`Self::delay`]. A past time is no delay.
    pub fn delay_until(mut self, time: SystemTime) -> Self {
        self.delay = Some(Delay::until(time));
        self
    }

    /// Makes the message safe to send again. If its queue took a message with this id within the
    /// topic's [window](crate::TopicOptions::dedup_for), nothing is stored, and the receipt is that
    /// first message's. An empty id is no id.
    pub fn dedup_id(mut self, id: impl Into<Cow<'a, str>>) -> Self {
        self.dedup_id = id.into();
        self
    }

    /// Stores a number by which the sender can find the message again, unless it has a dedup id.
    #[doc(hidden)]
    pub fn mark(self, number: u64) -> Self {
        Self { mark: Some(Mark::of(number)), ..self }
    }

    /// Makes the send wait for this durability, if that is more than the topic's.
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Copies what the message borrows.
    pub fn into_owned(self) -> Message<'static> {
        let owned = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        Message {
            body: match self.body.0 {
                BodyBytes::Borrowed(bytes) => Bytes::copy_from_slice(bytes).into(),
                BodyBytes::Owned(bytes) => bytes.into(),
            },
            key: owned(self.key),
            tag: owned(self.tag),
            headers: self.headers,
            header_has_nul: self.header_has_nul,
            delay: self.delay,
            dedup_id: owned(self.dedup_id),
            mark: self.mark,
            durability: self.durability,
        }
    }

    /// Returns the bytes that the message takes in a log.
    pub fn stored_bytes(&self) -> usize {
        self.draft().encoded_len()
    }

    /// Returns the body.
    #[inline]
    pub fn get_body(&self) -> &[u8] {
        match &self.body.0 {
            BodyBytes::Borrowed(bytes) => bytes,
            BodyBytes::Owned(bytes) => bytes,
        }
    }

    /// Returns the key, if there is one.
    #[inline]
    pub fn get_key(&self) -> Option<&str> {
        unless_empty(&self.key)
    }

    /// Returns the tag, if there is one.
    pub fn get_tag(&self) -> Option<&str> {
        unless_empty(&self.tag)
    }

    /// Returns the names and values of the headers, in the order they were added.
    pub fn get_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        split_headers(&self.headers)
    }

    /// Returns what [`Self::delay`] was given.
    pub fn get_delay(&self) -> Option<Duration> {
        self.delay?.duration()
    }

    /// Returns what [`Self::delay_until`] was given.
    pub fn get_delay_until(&self) -> Option<SystemTime> {
        self.delay?.time_of_day().map(SystemTime::from)
    }

    /// Returns the dedup id, if there is one.
    #[inline]
    pub fn get_dedup_id(&self) -> Option<&str> {
        unless_empty(&self.dedup_id)
    }

    /// Returns the least durability that the message asks for.
    #[inline]
    pub fn get_durability(&self) -> Durability {
        self.durability
    }

    #[inline(always)]
    pub(crate) fn check(&self, max_body_bytes: usize) -> Result<()> {
        check_size("message body", self.get_body().len(), max_body_bytes)?;
        for (what, text) in [("key", &self.key), ("tag", &self.tag), ("dedup id", &self.dedup_id)] {
            if !text.is_empty() {
                check_label(what, text)?;
            }
        }
        if self.header_has_nul {
            return Err(Error::ContainsNul { what: "header" });
        }
        check_size("set of headers", self.headers.len(), Self::MAX_HEADER_BYTES)
    }

    #[inline(always)]
    pub(crate) fn draft(&self) -> Draft<'_> {
        Draft::new(self.get_body(), self)
    }
}

impl Fields for Message<'_> {
    #[inline(always)]
    fn value(&self, field: Field) -> &[u8] {
        match field {
            Field::Key => self.key.as_bytes(),
            Field::Tag => self.tag.as_bytes(),
            Field::Headers => self.headers.as_bytes(),
            Field::Due => self.delay.as_ref().map_or(&[], |delay| &delay.0),
            Field::DedupId => match &self.mark {
                Some(mark) if self.dedup_id.is_empty() => &mark.0,
                _ => self.dedup_id.as_bytes(),
            },
            Field::OriginalId | Field::Verdict => &[],
        }
    }
}

#[inline]
fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn check_label(what: &'static str, text: &str) -> Result<()> {
    check_size(what, text.len(), Message::MAX_KEY_BYTES)?;
    if text.contains('\0') { Err(Error::ContainsNul { what }) } else { Ok(()) }
}

//! A [`Record`] gives a reader the parts of a stored message.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::draft::MAX_BATCH_BYTES;
use super::fields::{self, Delay, Field, Mark, split_headers};
use super::frame::{HEAD_BYTES, Outline};
use super::message::Message;
use crate::types::{Error, MessageId, Offset, Result, SegmentId, Timestamp};

/// A record is a stored message, with its checksum verified.
///
/// It points into the mapped log, so neither reading nor cloning copies it. It stays valid after
/// the store is closed, and after its segment is removed. Only if a sync fails before it is on the
/// disk can the kernel forget its bytes.
#[derive(Clone)]
pub struct Record {
    /// The window is a range of the segment, which the record shares with its neighbours.
    window: Arc<Bytes>,
    pub(crate) outline: Outline,
}

impl Record {
    #[inline]
    pub(crate) fn new(window: &Arc<Bytes>, outline: Outline) -> Self {
        Self { window: window.clone(), outline }
    }

    /// Turns this record into another. If both share a window, no reference count changes.
    #[inline(always)]
    pub(crate) fn replace(&mut self, window: &Arc<Bytes>, outline: Outline) {
        self.outline = outline;
        if !Arc::ptr_eq(&self.window, window) {
            self.window = window.clone();
        }
    }

    /// Builds the record of a message that another process has stored with this id and time.
    ///
    /// # Errors
    ///
    /// It fails if no store would take the message.
    #[doc(hidden)]
    pub fn copy_of(message: &Message<'_>, id: MessageId, sent: SystemTime) -> Result<Self, Error> {
        message.check(MAX_BATCH_BYTES)?;
        let (draft, timestamp) = (message.draft(), sent.into());
        let mut bytes = Vec::with_capacity(draft.encoded_len());
        draft.encode_front(0, timestamp, true, &mut bytes);
        let body_start = bytes.len() as u32;
        bytes.extend(draft.body);
        let (segment, flags) = (id.segment_if_stamped(timestamp), draft.flags);
        let (offset, end) = (id.offset(), bytes.len() as u32);
        let outline = Outline { segment, offset, timestamp, flags, start: 0, body_start, end };
        Ok(Self { window: Arc::new(bytes.into()), outline })
    }

    /// Returns the id that sending the message returned.
    pub fn id(&self) -> MessageId {
        let Outline { segment, timestamp, offset, .. } = self.outline;
        match self.field(Field::OriginalId).first_chunk() {
            Some(original) => MessageId::from_bits(u128::from_le_bytes(*original)),
            None => MessageId::new(segment, timestamp, offset),
        }
    }

    /// Returns the record's place in its log.
    #[inline]
    pub fn offset(&self) -> Offset {
        self.outline.offset
    }

    /// Returns when the record was appended.
    pub fn timestamp(&self) -> SystemTime {
        self.outline.timestamp.into()
    }

    pub(crate) fn stamp(&self) -> Timestamp {
        self.outline.timestamp
    }

    /// Returns when the message is to be delivered, if that is later than it was appended.
    #[inline]
    pub fn due(&self) -> Option<SystemTime> {
        let due = Delay(*self.field(Field::Due).first_chunk()?).due(self.outline.timestamp);
        (due > self.outline.timestamp).then(|| due.into())
    }

    /// Returns what [`Message::delay`] was given; `None` with no delay, or one until a time of day.
    pub fn delay(&self) -> Option<Duration> {
        Delay(*self.field(Field::Due).first_chunk()?).duration()
    }

    /// Returns the body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.window[self.outline.body_start as usize..self.outline.end as usize]
    }

    /// Returns all of the record, as it is stored.
    pub(crate) fn stored_bytes(&self) -> &[u8] {
        &self.window[self.outline.start as usize..self.outline.end as usize]
    }

    /// Returns the body as a handle of its own, without a copy.
    pub fn body_bytes(&self) -> Bytes {
        self.window.slice_ref(self.body())
    }

    /// Returns the key, if there is one.
    #[inline]
    pub fn key(&self) -> Option<&str> {
        self.text(Field::Key)
    }

    /// Returns the key's bytes, which are quicker to get than its text.
    #[doc(hidden)]
    #[inline]
    pub fn key_bytes(&self) -> Option<&[u8]> {
        Some(self.field(Field::Key)).filter(|key| !key.is_empty())
    }

    /// Returns the tag, if there is one.
    pub fn tag(&self) -> Option<&str> {
        self.text(Field::Tag)
    }

    /// Returns the id by which a repeat of the message is known, if it was given one.
    pub fn dedup_id(&self) -> Option<&str> {
        self.text(Field::DedupId).filter(|_| self.mark().is_none())
    }

    /// Returns what [`Message::mark`] was given, modulo [`Message::MARKS`].
    #[doc(hidden)]
    pub fn mark(&self) -> Option<u64> {
        Mark::number_in(self.field(Field::DedupId))
    }

    /// Returns the names and values of the headers, in the order they were added.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        split_headers(self.text(Field::Headers).unwrap_or_default())
    }

    /// Returns the value of the first header with this name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().find_map(|(candidate, value)| (candidate == name).then_some(value))
    }

    /// Returns the bytes of the body, key, tag and headers. Even an empty header counts for two.
    #[doc(hidden)]
    pub fn content_bytes(&self) -> usize {
        let labels = [Field::Key, Field::Tag, Field::Headers].map(|field| self.field(field).len());
        self.body().len() + labels.iter().sum::<usize>()
    }

    #[inline]
    fn text(&self, field: Field) -> Option<&str> {
        let value = self.field(field);
        if value.is_empty() { None } else { str::from_utf8(value).ok() }
    }

    /// Returns the field's value, which is empty if the record has none.
    #[inline]
    pub(crate) fn field(&self, field: Field) -> &[u8] {
        if self.outline.flags & field.flag() == 0 {
            return &[];
        }
        let earlier = (self.outline.flags & Field::FLAGS & (field.flag() - 1)).count_ones();
        let first = fields::split(&self.window[self.outline.start as usize + HEAD_BYTES..]);
        let found = (0..earlier).fold(first, |found, _| fields::split(found?.1));
        found.map_or(&[], |(value, _)| value)
    }

    /// Makes a dead letter's copy stand for the message that was sent at this time.
    pub(crate) fn into_original(self, sent: Timestamp) -> Self {
        let outline = Outline { offset: self.id().offset(), timestamp: sent, ..self.outline };
        Self { outline, ..self }
    }
}

/// Builds a record in no store, for testing code that takes one. It is at offset 0, stamped now.
impl TryFrom<Message<'_>> for Record {
    type Error = Error;

    fn try_from(message: Message<'_>) -> Result<Self, Error> {
        let id = MessageId::new(SegmentId(fastrand::u64(..)), Timestamp(0), Offset(0));
        Self::copy_of(&message, id, SystemTime::now())
    }
}

/// Takes a stored message's body, key, tag and headers, to send it on. With its dedup id it might
/// be taken for a repeat and not stored, so that is left out, as is any delay.
impl<'a> From<&'a Record> for Message<'a> {
    fn from(record: &'a Record) -> Self {
        let (key, tag) = (record.key().unwrap_or(""), record.tag().unwrap_or(""));
        let message = Self::new(record.body()).key(key).tag(tag);
        record.headers().fold(message, |message, (name, value)| message.header(name, value))
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("id", &self.id())
            .field("offset", &self.outline.offset)
            .field("key", &self.key())
            .field("tag", &self.tag())
            .field("body_len", &self.body().len())
            .finish_non_exhaustive()
    }
}

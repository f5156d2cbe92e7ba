//! A record is a message as it is stored: a head (`frame`), optional fields (`fields`) and a body.
//! `draft` encodes one, and [`Outline`] decodes one. A new field needs a variant of [`Field`], a
//! value in `Message`'s [`Fields`], and a getter on [`Record`].

mod delay;
mod draft;
mod fields;
mod frame;
mod mark;
mod message;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::types::{Error, MessageId, Offset, Result, SegmentId, Timestamp};
use delay::Delay;
pub(crate) use draft::{Draft, batch_len};
pub(crate) use fields::Field;
use fields::split_headers;
pub use frame::HEAD_BYTES;
pub(crate) use frame::{Checksum, Head};
pub(crate) use mark::Mark;
pub(crate) use message::check_size;
pub use message::{Body, Message};

/// The records of one append may take this many bytes together, which also limits any one record.
pub(crate) const MAX_BATCH_BYTES: usize = 64 << 20;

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

/// An outline holds a record's decoded head and its place in a window, but not its bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outline {
    segment: SegmentId,
    offset: Offset,
    timestamp: Timestamp,
    flags: u32,
    start: u32,
    body_start: u32,
    end: u32,
}

/// A record with a good checksum can still be unreadable for these reasons.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    UnknownFlag { bit: u32 },
    MalformedField,
}

impl Outline {
    /// Checks a record's flags and fields. `head` is at `start` in `window`, which holds the whole
    /// record.
    #[inline(always)]
    pub fn decode(
        window: &[u8],
        start: usize,
        head: Head,
        segment: SegmentId,
        offset: Offset,
    ) -> Result<Self, Unreadable> {
        let (Head { flags, timestamp, .. }, end) = (head, start + head.len as usize);
        let unknown = flags & !(Field::FLAGS | frame::BATCH_CONTINUES);
        if unknown != 0 {
            return Err(Unreadable::UnknownFlag { bit: unknown.trailing_zeros() });
        }
        let mut body = window.get(start + HEAD_BYTES..end).ok_or(Unreadable::MalformedField)?;
        for field in Field::flagged(flags) {
            (_, body) = fields::split(body)
                .filter(|(value, _)| field.is_well_formed(value))
                .ok_or(Unreadable::MalformedField)?;
        }
        let [start, body_start, end] = [start, end - body.len(), end].map(|at| at as u32);
        Ok(Self { segment, offset, timestamp, flags, start, body_start, end })
    }

    #[inline]
    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }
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

    /// Builds the record of a message that another process has stored, under this id and at this
    /// time.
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
        match self.field(Field::OriginalId).first_chunk() {
            Some(original) => MessageId::from_bits(u128::from_le_bytes(*original)),
            None => {
                MessageId::new(self.outline.segment, self.outline.timestamp, self.outline.offset)
            }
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

    /// Returns what [`Message::delay`] was given, or `None` if the message has no delay or is due
    /// at a time of day.
    pub fn delay(&self) -> Option<Duration> {
        Delay(*self.field(Field::Due).first_chunk()?).duration()
    }

    /// Returns the body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.window[self.outline.body_start as usize..self.outline.end as usize]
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
        Some(self.field(field))
            .filter(|value| !value.is_empty())
            .and_then(|value| str::from_utf8(value).ok())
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
        Self {
            outline: Outline { offset: self.id().offset(), timestamp: sent, ..self.outline },
            ..self
        }
    }
}

/// Builds a record that is in no store, for testing code that takes one. It has offset 0, and is
/// stamped now.
impl TryFrom<Message<'_>> for Record {
    type Error = Error;

    fn try_from(message: Message<'_>) -> Result<Self, Error> {
        let id = MessageId::new(SegmentId(fastrand::u64(..)), Timestamp(0), Offset(0));
        Self::copy_of(&message, id, SystemTime::now())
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::frame::Checksum;
    use super::*;

    fn decode(bytes: Vec<u8>) -> Result<Record, Unreadable> {
        let head = Head::decode(bytes.first_chunk().unwrap());
        let outline = Outline::decode(&bytes, 0, head, SegmentId(1), Offset(0))?;
        Ok(Record::new(&Arc::new(bytes.into()), outline))
    }

    fn encode(message: &Message) -> Vec<u8> {
        let mut bytes = Vec::new();
        message.draft().encode_front(0, Timestamp(5), true, &mut bytes);
        bytes.extend(message.get_body());
        Checksum::at(SegmentId(1), 4096).seal(&mut bytes, &[]);
        bytes
    }

    proptest! {
        #[test]
        fn every_part_of_a_message_comes_back(
            body: Vec<u8>,
            key in "[^\0]{0,100}",
            tag in "[^\0]{0,3}",
            dedup_id in "[^\0]{0,3}",
            headers in prop::collection::vec(("[^\0]{0,9}", "[^\0]{0,3000}"), 0..4),
        ) {
            let bare = Message::new(&body).key(&key).tag(&tag).dedup_id(&dedup_id);
            let message =
                headers.iter().fold(bare, |message, (name, value)| message.header(name, value));
            let bytes = encode(&message.clone().into_owned());
            assert_eq!(bytes.len(), message.stored_bytes());

            let record = decode(bytes).unwrap();
            assert_eq!(encode(&Message::from(&record)), encode(&message.clone().dedup_id("")));
            assert_eq!((record.body(), record.dedup_id()), (&*body, message.get_dedup_id()));
            assert!(record.headers().eq(message.get_headers()));
            assert_eq!((record.key().unwrap_or(""), record.tag().unwrap_or("")), (&*key, &*tag));
            assert!(record.headers().eq(headers.iter().map(|(name, value)| (&**name, &**value))));
        }
    }

    #[test]
    fn a_checksum_holds_only_at_its_own_place() {
        let bytes = encode(&Message::new("body"));
        assert!(Checksum::at(SegmentId(1), 4096).matches(&bytes));
        assert!(!Checksum::at(SegmentId(2), 4096).matches(&bytes));
        assert!(!Checksum::at(SegmentId(1), 4124).matches(&bytes));
    }

    #[test]
    fn an_unknown_flag_is_refused_by_its_number() {
        let mut bytes = encode(&Message::new("body"));
        bytes[13] = 0b10;
        assert_eq!(decode(bytes).unwrap_err(), Unreadable::UnknownFlag { bit: 9 });
    }

    #[test]
    fn a_field_longer_than_its_record_is_refused() {
        let mut bytes = encode(&Message::new("").key("k"));
        bytes[HEAD_BYTES] = 2;
        assert_eq!(decode(bytes).unwrap_err(), Unreadable::MalformedField);
    }
}

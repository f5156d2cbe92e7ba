//! A record is a message as it is stored: a head (`frame`), optional `fields` and a body. A sender
//! builds a `message`, which a `draft` encodes, and a reader gets it back `stored`.

mod draft;
mod fields;
mod frame;
mod message;
mod stored;

pub(crate) use draft::{Draft, MAX_BATCH_BYTES, batch_len, check_size};
pub(crate) use fields::{Field, FieldSet, Mark};
pub use frame::HEAD_BYTES;
pub(crate) use frame::{Checksum, Head, Outline, Unreadable};
pub use message::{Body, Message};
pub use stored::Record;

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::types::{Offset, SegmentId, Timestamp};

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

//! Keeps `docs/format.md` true: its example is written out as a segment, and read back.

use std::fs;
use std::time::{Duration, SystemTime};

use ferrylog::{Error, Message, Store, TopicOptions};
use ferrylog_tests::{Fixture, SetClock, files, read_all, unsynced};

const FORMAT: &str = include_str!("../../../docs/format.md");
const RECORD: usize = files::FIRST_POSITION;

/// Each line of the example is a position, the bytes there, and a comment.
fn example() -> Vec<u8> {
    let dump = FORMAT.split("```hex\n").nth(1).unwrap().split("```").next().unwrap();
    let mut file = Vec::new();
    for line in dump.lines().filter(|line| !line.is_empty()) {
        let mut columns = line.split("  ");
        file.resize(usize::from_str_radix(columns.next().unwrap(), 16).unwrap(), 0);
        file.extend(
            columns.next().unwrap().split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()),
        );
    }
    file
}

fn store_with(segment: &[u8]) -> Fixture {
    Fixture::without_flusher().after_crash(|dir| {
        let queue = dir.join("topics/orders/queues/0");
        fs::write(queue.join("00000000004294967295-0123456789abcdef.log"), segment).unwrap();
        fs::write(queue.join("00000000004294967295-00000000004294967296.extent"), "").unwrap();
    })
}

#[test]
fn the_example_reads_as_described_and_offsets_go_on_past_32_bits() {
    let fixture = store_with(&example());
    fixture.send(["next"]);
    let records = read_all(fixture.reopen().queue());
    assert_eq!(
        records.iter().map(|record| record.offset().0).collect::<Vec<_>>(),
        [(1 << 32) - 1, 1 << 32]
    );
    assert_eq!((records[0].key(), records[0].body()), (Some("order-17"), &b"paid"[..]));
    assert_eq!(records[0].timestamp(), SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    assert!(FORMAT.contains(&records[0].id().to_string()));
}

#[test]
fn the_example_is_what_is_written_but_for_the_checksum_of_another_segment() {
    let (clock, options) = SetClock::with_options();
    let fixture = Fixture::with(options, unsynced());
    clock.set(1_800_000_000);
    fixture.queue().append(Message::new("paid").key("order-17")).unwrap();
    fixture.store.close().unwrap();
    assert_eq!(
        fs::read(&files::segments(&fixture.path())[0]).unwrap()[RECORD + 4..],
        example()[RECORD + 4..]
    );
}

#[test]
fn a_dedup_id_is_the_field_of_flag_7() {
    let fixture = Fixture::default();
    fixture.queue().append(Message::new("paid").dedup_id("id").key("k")).unwrap();
    fixture.store.close().unwrap();
    let record = fs::read(&files::segments(&fixture.path())[0]).unwrap().split_off(RECORD);
    assert_eq!(record[12..16], [0b1000_0010, 0, 0, 0]);
    assert_eq!(record[files::RECORD_HEAD..], *b"\x01k\x02idpaid");
}

#[test]
fn the_dedup_window_has_the_tags_10_and_11_in_the_settings() {
    let fixture = Fixture::new(unsynced().dedup_for(Duration::from_secs(2)).dedup_ids(7));
    let settings = fs::read(fixture.path().join("topics/orders/settings")).unwrap();
    let words = settings[16..].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    assert_eq!(Vec::from_iter(words.skip(18).take(4)), [10, 2_000_000_000, 11, 7]);
}

#[test]
fn a_record_with_an_unknown_flag_is_refused_by_name() {
    let mut segment = example();
    segment[RECORD + 13] = 1;
    let id = u32::from_le_bytes(*segment[16..].first_chunk().unwrap());
    let mut crc = crc32fast::Hasher::new_with_initial(id ^ RECORD as u32);
    crc.update(&segment[RECORD + 4..]);
    segment[RECORD..][..4].copy_from_slice(&crc.finalize().to_le_bytes());

    let fixture = store_with(&segment);
    let error = fixture.queue().reader(fixture.queue().first()).read().unwrap_err();
    assert!(
        matches!(error, Error::NewerFormat { .. }) && error.to_string().contains("flag 8"),
        "{error}"
    );
}

#[test]
fn settings_may_lack_a_field_or_have_an_unknown_one_unless_that_is_required() {
    let with_fields = |fields: &[u64]| {
        let fixture = Fixture::default();
        fixture.store.close().unwrap();
        let mut block =
            [&b"ferrytop"[..], &2_u32.to_le_bytes(), &(fields.len() as u32).to_le_bytes()].concat();
        block.extend(fields.iter().flat_map(|word| word.to_le_bytes()));
        block.extend(crc32fast::hash(&block).to_le_bytes());
        fs::write(fixture.path().join("topics/orders/settings"), block).unwrap();
        Store::open(fixture.path()).map(|store| store.topic("orders").unwrap().options())
    };
    assert_eq!(with_fields(&[99, 1, 11, 7]).unwrap(), TopicOptions::new().dedup_ids(7));
    assert!(matches!(with_fields(&[99 | 1 << 63, 1]), Err(Error::NewerFormat { .. })));
}

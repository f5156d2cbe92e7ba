//! Sends messages, and remembers the ones that were confirmed.

use std::collections::BTreeMap;
use std::path::Path;

use ferrylog::{Error, Message, Offset, Producer, QueueId, Record, Store, StoreOptions};
use ferrylog_tests::{TOPIC, read_all};

const KEYS: usize = 50;

/// Opens a store without recovering it.
pub fn read_only(dir: &Path) -> Store {
    StoreOptions::new().read_only(true).open(dir).unwrap()
}

/// Bodies, by their place in the topic.
#[derive(Default)]
pub struct Backlog(BTreeMap<(QueueId, Offset), Vec<u8>>);

impl Backlog {
    /// All that the store in `dir` holds.
    pub fn stored_in(dir: &Path) -> Self {
        let mut backlog = Self::default();
        for queue in read_only(dir).topic(TOPIC).unwrap().queues() {
            read_all(queue).iter().for_each(|record| backlog.add(queue.id(), record));
        }
        backlog
    }

    pub fn add(&mut self, queue: QueueId, record: &Record) {
        self.insert((queue, record.offset()), record.body().to_vec());
    }

    pub fn extend(&mut self, other: Self) {
        other.0.into_iter().for_each(|(place, body)| self.insert(place, body));
    }

    fn insert(&mut self, place: (QueueId, Offset), body: Vec<u8>) {
        assert!(self.0.insert(place, body).is_none(), "{place:?} came twice");
    }

    /// Sends a random body. False if the disk is full; it may fail for no other reason.
    #[must_use]
    pub fn send(&mut self, store: &Store, len: usize) -> bool {
        let mut body = vec![0; len];
        fastrand::fill(&mut body);
        let message = Message::new(&body).key((self.0.len() % KEYS).to_string());
        match Producer::new(store).send(TOPIC, message) {
            Ok(sent) => self.insert((sent.queue, sent.offset), body),
            Err(Error::DiskFull { .. }) => return false,
            Err(error) => panic!("{error}"),
        }
        true
    }

    /// Sends messages for which there must be room.
    #[track_caller]
    pub fn send_all(&mut self, store: &Store, messages: usize, len: usize) {
        for sent in 0..messages {
            assert!(self.send(store, len), "the disk is full after {sent} of {messages} sends");
        }
    }

    pub fn send_until_full(store: &Store, len: usize) -> Self {
        let mut backlog = Self::default();
        while backlog.send(store, len) {}
        backlog
    }

    pub fn body_bytes(&self) -> u64 {
        self.0.values().map(|body| body.len() as u64).sum()
    }

    /// Names the first difference, where `assert_eq!` would print megabytes.
    #[track_caller]
    pub fn assert_is(&self, expected: &Self) {
        let lacking_from = |all: &Self, some: &Self| {
            all.0.iter().find(|&(place, body)| some.0.get(place) != Some(body)).map(|(&at, _)| at)
        };
        assert_eq!(lacking_from(expected, self), None, "a message is missing or changed");
        assert_eq!(lacking_from(self, expected), None, "a message is there that should not be");
    }
}

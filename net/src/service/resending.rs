//! Stores a batch once, though its sender had no answer and has sent it again.
//!
//! Each message of a marked batch is stored with a number of its own, unless it has a dedup id. A
//! batch that is sent again says where each queue ended before its first attempt, and the log from
//! there on shows which of its messages are stored. So nothing has to outlive a killed process but
//! the messages themselves, and the dedup window plays no part.
//!
//! The first attempt may also still be running, or on its way. So a search keeps marked batches out
//! of its topic until its own messages are stored, and from then on that first attempt is refused.
//! A later attempt that is held up makes a search of its own, since the marks never change.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use ferrylog::{Appended, Message, Offset, Queue, Record, Store, Topic};
use parking_lot::{Mutex, RwLock};

use crate::api::{Marks, Receipt, SendBatch};
use crate::{Code, Error, Result};

/// Beyond this many in a topic, the oldest replaced attempt is forgotten.
const MAX_REPLACED: usize = 1024;

/// The first mark of each batch that has been sent to one topic again.
type Replaced = RwLock<VecDeque<u64>>;

/// By the topic's name, since an attempt may be the one that creates it.
#[derive(Default)]
pub(super) struct Resends(Mutex<HashMap<String, Arc<Replaced>>>);

/// The receipts of a batch's messages that are stored already, by their index.
pub(super) type Found = HashMap<usize, Receipt>;

impl Resends {
    /// Has `append` store the messages that an earlier attempt has not, and extend `stored` with the
    /// receipts of both.
    pub fn store(
        &self,
        (store, topic): (&Store, &str),
        batch: &SendBatch,
        marks: &Marks,
        stored: &mut Vec<Receipt>,
        append: impl FnOnce(&Found, &mut Vec<Receipt>) -> Result<()>,
    ) -> Result<()> {
        let replaced = self.of(store, topic);
        let Some(ends) = &marks.resent_since else {
            let replaced = replaced.read();
            if replaced.contains(&marks.first) {
                return Err(Error::new(Code::Conflict, "a later attempt has taken its place"));
            }
            return append(&Found::new(), stored);
        };
        let mut replaced = replaced.write();
        replaced.retain(|&first| first != marks.first);
        replaced.truncate(MAX_REPLACED - 1);
        replaced.push_front(marks.first);

        let found = match store.topic(topic) {
            Ok(topic) => {
                Search::new(&batch.messages, marks).run(&topic, ends, batch.queue.is_some())?
            }
            Err(_) => Found::new(),
        };
        append(&found, stored).map_err(|refusal| {
            // A power cut takes the end of each queue, which need not be the end of the batch.
            if found.iter().any(|(&index, receipt)| index > stored.len() && !receipt.duplicate) {
                let cause = format!("{refusal}; an earlier attempt has stored later messages");
                return Error::new(Code::OutcomeUnknown, cause);
            }
            refusal
        })
    }

    fn of(&self, store: &Store, topic: &str) -> Arc<Replaced> {
        let mut topics = self.0.lock();
        if !topics.contains_key(topic) {
            topics.retain(|name, one| Arc::strong_count(one) > 1 || store.topic(name).is_ok());
        }
        topics.entry(topic.into()).or_default().clone()
    }
}

struct Search<'a> {
    messages: &'a [Message<'a>],
    first_mark: u64,
    /// The indexes of the messages with each dedup id that are yet to be found, in order.
    by_dedup_id: HashMap<&'a str, VecDeque<usize>>,
    found: Found,
    /// Why a message that is not found may have been stored all the same.
    doubt: Option<ferrylog::Error>,
}

impl<'a> Search<'a> {
    fn new(messages: &'a [Message<'a>], marks: &Marks) -> Self {
        let mut by_dedup_id: HashMap<&str, VecDeque<usize>> = HashMap::new();
        for (index, message) in messages.iter().enumerate() {
            if let Some(id) = message.get_dedup_id() {
                by_dedup_id.entry(id).or_default().push_back(index);
            }
        }
        Self { messages, first_mark: marks.first, by_dedup_id, found: Found::new(), doubt: None }
    }

    fn run(mut self, topic: &Topic, ends: &[u64], names_queue: bool) -> Result<Found> {
        let (queues, options) = (topic.queues(), topic.options());
        if ends.len() != queues.len() {
            let cause = format!(
                "resent_since needs an offset for each queue, and the topic has {}; give 0 if it \
                did not exist yet",
                queues.len()
            );
            return Err(Error::new(Code::Invalid, cause));
        }
        let cannot_tell = |cause| {
            let cause = format!("cannot tell what the last attempt stored: {cause}");
            Error::new(Code::OutcomeUnknown, cause)
        };
        for (queue, &end) in queues.iter().zip(ends) {
            self.read(queue, Offset(end)).map_err(cannot_tell)?;
        }
        if options.get_dedup_ids() > 0 && !options.get_dedup_for().is_zero() {
            self.add_repeats(names_queue || queues.len() == 1);
        }
        match self.doubt {
            Some(cause) if self.found.len() < self.messages.len() => Err(cannot_tell(cause)),
            _ => Ok(self.found),
        }
    }

    /// A repeat of an id within the batch has left no record, and the window may have forgotten
    /// that id by now. Each queue has its own window, so the key counts if it picks the queue.
    fn add_repeats(&mut self, share_queue: bool) {
        let mut originals = HashMap::new();
        for (index, message) in self.messages.iter().enumerate() {
            let Some(id) = message.get_dedup_id() else { continue };
            let id = (id, message.get_key().filter(|_| !share_queue));
            if let Some(&receipt) = self.found.get(&index) {
                originals.insert(id, receipt);
            } else if let Some(&original) = originals.get(&id) {
                self.found.insert(index, Receipt { duplicate: true, ..original });
            }
        }
    }

    fn read(&mut self, queue: &Queue, from: Offset) -> ferrylog::Result<()> {
        // On a `Sync` topic, only then can the latest records be read.
        queue.sync()?;
        let (mut reader, end) = (queue.reader(from), queue.end());
        while reader.offset() < end {
            match reader.read_ref() {
                Ok(None) => break,
                Ok(Some(record)) => {
                    let receipt = Appended::new(record.id(), queue.id(), false).into();
                    let index = self.index_of(record);
                    self.found.extend(index.map(|index| (index, receipt)));
                }
                // What cannot be delivered is better sent again.
                Err(ferrylog::Error::DamagedRecords { offsets, .. }) => reader.seek(offsets.end),
                // Unfinished messages outlast their neighbours, so the batch may still be there.
                Err(removed @ ferrylog::Error::Removed { .. }) => self.doubt = Some(removed),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn index_of(&mut self, record: &Record) -> Option<usize> {
        // Other callers may have chosen the same marks or ids.
        let is_same = |&index: &usize| {
            (self.messages.get(index))
                .is_some_and(|one| one.get_body() == record.body() && one.get_key() == record.key())
        };
        if let Some(mark) = record.mark() {
            let index = mark.wrapping_sub(self.first_mark) % Message::MARKS;
            return usize::try_from(index).ok().filter(is_same);
        }
        let indexes = self.by_dedup_id.get_mut(record.dedup_id()?)?;
        if is_same(indexes.front()?) { indexes.pop_front() } else { None }
    }
}

//! Stores a batch once, though its sender had no answer and has sent it again.
//!
//! Each message of a marked batch is stored with a number of its own, unless it has a dedup id. A
//! batch that is sent again says where each queue ended before its first attempt, and the log from
//! there on shows which of its messages are stored. So nothing has to outlive a killed process but
//! the messages themselves, and the dedup window plays no part.
//!
//! The first attempt may also still be running, or on its way. So a search keeps marked batches out
//! until its own messages are stored, and from then on that first attempt is refused.

use std::collections::{HashMap, VecDeque};
use std::iter;

use ferrylog::{Appended, Message, Offset, Queue, Record, Topic};
use parking_lot::RwLock;

use crate::api::{Marks, Receipt};
use crate::{Code, Error, Result};

/// Beyond this many, the oldest replaced attempt is forgotten.
const MAX_REPLACED: usize = 1024;

/// The first mark of each batch that has been sent again.
#[derive(Default)]
pub(super) struct Resends(RwLock<VecDeque<u64>>);

/// The receipts of a batch's messages that are stored already, by their index.
pub(super) type Found = HashMap<usize, Receipt>;

impl Resends {
    /// Has `append` store the messages that an earlier attempt has not. A topic that is yet to be
    /// created has none.
    pub fn store(
        &self,
        topic: Option<Topic>,
        messages: &[Message<'_>],
        marks: &Marks,
        append: impl FnOnce(&Found) -> Result<()>,
    ) -> Result<()> {
        let Some(ends) = &marks.resent_since else {
            let replaced = self.0.read();
            if replaced.contains(&marks.first) {
                return Err(Error::new(Code::Conflict, "a later attempt has taken its place"));
            }
            return append(&Found::new());
        };
        let queues = topic.as_ref().map_or(&[][..], Topic::queues);
        let mut replaced = self.0.write();
        replaced.retain(|&first| first != marks.first);
        replaced.truncate(MAX_REPLACED - 1);
        replaced.push_front(marks.first);

        let mut search = Search::new(messages, marks);
        for (queue, &end) in queues.iter().zip(ends.iter().chain(iter::repeat(&0))) {
            search.read(queue, Offset(end)).map_err(|cause| {
                let cause = format!("cannot tell what the last attempt stored: {cause}");
                Error::new(Code::OutcomeUnknown, cause)
            })?;
        }
        append(&search.found)
    }
}

struct Search<'a> {
    messages: &'a [Message<'a>],
    first_mark: u64,
    /// The indexes of the messages with each dedup id that are yet to be found, in order.
    by_dedup_id: HashMap<&'a str, VecDeque<usize>>,
    found: Found,
}

impl<'a> Search<'a> {
    fn new(messages: &'a [Message<'a>], marks: &Marks) -> Self {
        let mut by_dedup_id: HashMap<&str, VecDeque<usize>> = HashMap::new();
        for (index, message) in messages.iter().enumerate() {
            if let Some(id) = message.get_dedup_id() {
                by_dedup_id.entry(id).or_default().push_back(index);
            }
        }
        Self { messages, first_mark: marks.first, by_dedup_id, found: Found::new() }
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
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn index_of(&mut self, record: &Record) -> Option<usize> {
        if let Some(mark) = record.mark() {
            let index = mark.wrapping_sub(self.first_mark) % Message::MARKS;
            return usize::try_from(index).ok().filter(|&index| index < self.messages.len());
        }
        let indexes = self.by_dedup_id.get_mut(record.dedup_id()?)?;
        let message = &self.messages[*indexes.front()?];
        let is_same = message.get_body() == record.body() && message.get_key() == record.key();
        if is_same { indexes.pop_front() } else { None }
    }
}

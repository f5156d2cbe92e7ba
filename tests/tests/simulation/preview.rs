//! What a reader sees of a store that has not been recovered, which its owner must then find too.

use ferrylog::{Error, MessageId, Offset, Result, Store};

use crate::run::Run;

/// The audit reads every record that the owner finds, so the latest few will do here.
const LATEST: u64 = 4;

#[derive(Debug, PartialEq, Eq)]
pub struct Preview {
    was_closed: bool,
    /// Each queue's topic, its first offset, and the ids of its latest records.
    queues: Vec<(String, Offset, Vec<MessageId>)>,
    /// How many messages each group has pending, dead and lost.
    groups: Vec<[u64; 3]>,
}

impl Run {
    /// Looks at a copy of the disk, since even a reader syncs the journal.
    pub fn preview(&self) -> Option<Preview> {
        let options = self.disk.snapshot().options().clock(self.clock.clone());
        // Until it has been opened once, there may be no store.
        (self.model.serials > 0).then(|| {
            assert_eq!(options.verify(&self.path).unwrap().damage, [], "a crash passes for damage");
            self.view(&options.read_only(true).open(&self.path).unwrap()).unwrap()
        })
    }

    pub fn view(&self, store: &Store) -> Result<Preview> {
        let (mut queues, mut groups) = (Vec::new(), Vec::new());
        for topic in store.topics()? {
            for queue in topic.queues() {
                let start = Offset(queue.end().0.saturating_sub(LATEST)).max(queue.first());
                let mut reader = queue.reader(start);
                let reads = std::iter::from_fn(|| reader.read().transpose());
                let kept = reads.filter(|read| !matches!(read, Err(Error::Removed { .. })));
                let ids = kept.map(|record| Ok(record?.id()));
                queues.push((topic.name().into(), queue.first(), ids.collect::<Result<_>>()?));
            }
            // An owner at once recovers the groups of a capped topic, which can undo completions.
            if topic.options().get_max_bytes().is_none() {
                groups
                    .extend(topic.stats()?.groups.iter().map(|it| [it.pending, it.dead, it.lost]));
            }
        }
        Ok(Preview { was_closed: store.recovery().was_closed, queues, groups })
    }
}

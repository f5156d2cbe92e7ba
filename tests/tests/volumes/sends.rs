//! Checks what each power cut left of the messages that were sent.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use ferrylog::MessageId;
use ferrylog_tests::report::Report;
use ferrylog_tests::stored;
use ferrylog_tests::workload::Name;

#[derive(Default)]
pub struct Sends {
    /// What each queue held after the last cut.
    queues: Vec<Vec<(Name, MessageId)>>,
    /// Every id that anyone saw, even if its message was lost.
    ids: HashMap<MessageId, Name>,
    /// Confirmed sends that were lost, as they may be if they were not yet durable.
    pub lost: usize,
}

impl Sends {
    /// Checks the store after a run, whose first `durable` reports told of durable messages.
    pub fn check(&mut self, dir: &Path, run: u32, reports: &[Report], durable: usize) {
        let queues = stored::by_queue(dir);
        for (before, now) in self.queues.iter().zip(&queues) {
            assert!(now.starts_with(before), "a message that survived an earlier cut is lost");
            let returned = now[before.len()..].iter().find(|(name, _)| name.run != run);
            assert_eq!(returned, None, "a message that was lost is back");
        }
        self.queues = queues;

        let survivors: BTreeSet<Name> = self.survivors().collect();
        let mut seen: Vec<(Name, MessageId)> = self.queues.concat();
        for (index, report) in reports.iter().enumerate() {
            let (Report::Sent { name, id, .. } | Report::Called { name, id, .. }) = *report else {
                continue;
            };
            seen.push((name, id));
            assert!(index >= durable || survivors.contains(&name), "lost though durable: {report}");
            if let Report::Sent { queue, offset, .. } = *report {
                // A queue is a prefix of what was sent: it ends before a message, or holds it.
                match self.queues[queue.index()].get(offset.0 as usize) {
                    Some(&found) => assert_eq!(found, (name, id), "in the place of: {report}"),
                    None => {
                        assert!(!survivors.contains(&name), "moved: {report}");
                        self.lost += 1;
                    }
                }
            }
        }
        for (name, id) in seen {
            assert_eq!(*self.ids.entry(id).or_insert(name), name, "two messages have the id {id}");
        }
    }

    /// The messages in the store, each key's in order.
    pub fn survivors(&self) -> impl Iterator<Item = Name> {
        self.queues.iter().flatten().map(|&(name, _)| name)
    }
}

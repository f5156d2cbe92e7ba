//! Checks the order in which each key's messages are handled, through power cuts.

use std::collections::{BTreeMap, BTreeSet};

use ferrylog_tests::report::Report;
use ferrylog_tests::workload::Name;

#[derive(Default)]
pub struct Calls {
    keys: BTreeMap<String, Key>,
}

/// The numbers are places in `messages`.
#[derive(Default)]
struct Key {
    messages: Vec<Name>,
    /// Where its calls have got to. A cut may move that back, but nothing moves it on but a call.
    next: usize,
    /// Those before this were finished before a flush, and must not come again.
    flushed: usize,
}

impl Calls {
    /// Checks a run, whose first `flushed` reports came before a flush that returned.
    pub fn check(&mut self, reports: &[Report], flushed: usize, survivors: &BTreeSet<Name>) {
        // A message can be handled before its send returns, and be lost afterwards.
        let reported = reports.iter().filter_map(|report| match *report {
            Report::Sent { name, .. } | Report::Called { name, .. } => Some(name),
            Report::Flushing | Report::Flushed => None,
        });
        for name in reported.chain(survivors.iter().copied()).collect::<BTreeSet<Name>>() {
            let messages = &mut self.keys.entry(name.key()).or_default().messages;
            if messages.last() < Some(&name) {
                messages.push(name);
            }
        }

        let mut resumed = BTreeSet::new();
        for (index, report) in reports.iter().enumerate() {
            let Report::Called { name, attempt, .. } = *report else { continue };
            let key = self.keys.get_mut(&name.key()).unwrap();
            let Ok(place) = key.messages.binary_search(&name) else { panic!("was lost: {report}") };
            let due = if resumed.insert(name.key()) { key.flushed } else { key.next }..=key.next;
            assert!(due.contains(&place), "{report} is at {place} in its key, not in {due:?}");
            assert!(attempt <= name.failures() + 1, "more attempts than failures: {report}");
            key.next = place + usize::from(attempt > name.failures());
            if index < flushed {
                // This call may have outlasted the flush, but the key's earlier ones had ended.
                key.flushed = place;
            }
        }

        for key in self.keys.values_mut() {
            key.messages.retain(|name| survivors.contains(name));
            key.next = key.next.min(key.messages.len());
        }
    }

    pub fn check_all_were_handled(&self) {
        for key in self.keys.values() {
            assert_eq!(key.messages.get(key.next), None, "never handled");
        }
    }
}

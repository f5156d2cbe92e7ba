//! For a process that follows a store which another owns: a cheap sign that a topic may have grown.
//!
//! It is only a hint. A write through a mapping need not move a file's time until the owner's next
//! flush, and never does if the owner is killed first.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::format::TopicDir;
use crate::fs::TOPICS_DIR;
use crate::types::QueueId;

type Stamp = Option<(SystemTime, u64)>;

/// What some files of a topic looked like.
#[derive(Debug)]
pub struct ChangeHint(Vec<(Stamp, PathBuf)>);

impl ChangeHint {
    /// Of each queue's directory, which a new segment changes, and of its newest segment.
    pub fn take(store: &Path, topic: &str, queues: impl Iterator<Item = QueueId>) -> Self {
        let topic = TopicDir::new(&store.join(TOPICS_DIR), topic);
        let mut stamps = Vec::new();
        for directory in queues.map(|queue| topic.queue(queue)) {
            stamps.push((stamp(&directory), directory.clone()));
            stamps.extend(newest_segment(&directory).map(|segment| (stamp(&segment), segment)));
        }
        Self(stamps)
    }

    /// Whether any of them looks different now.
    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(taken, path)| stamp(path) != *taken)
    }
}

fn stamp(path: &Path) -> Stamp {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

fn newest_segment(directory: &Path) -> Option<PathBuf> {
    let paths = fs::read_dir(directory).ok()?.flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|kind| kind == "log" || kind == "new")).max()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Store;
    use crate::format::Message;
    use crate::types::TopicOptions;

    #[test]
    fn they_change_with_their_own_topic_and_no_other() {
        let directory = tempfile::tempdir().unwrap();
        let send = |topic: &str| {
            let store = Store::open(directory.path()).unwrap();
            let topic = store.ensure_topic(topic, TopicOptions::new()).unwrap();
            topic.queues()[0].append(Message::new("a")).unwrap();
        };
        send("Orders.");
        let stamps = ChangeHint::take(directory.path(), "Orders.", [QueueId(0)].into_iter());
        assert_eq!(stamps.0.iter().filter(|(stamp, _)| stamp.is_some()).count(), 2);
        send("orders");
        assert!(!stamps.have_changed());
        send("Orders.");
        assert!(stamps.have_changed());
    }
}

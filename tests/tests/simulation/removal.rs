//! Which messages a run may find removed, and the steps that remove some on purpose.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ferrylog::{Clock, Offset, TopicOptions, WhenFull};
use ferrylog_tests::TOPIC;

use crate::model::{Handling, Sure};
use crate::run::{Open, Run};

impl Run {
    pub fn now(&self) -> Duration {
        self.clock.wall().duration_since(SystemTime::UNIX_EPOCH).unwrap()
    }

    /// Truncates a queue before `offset`, or anywhere.
    pub fn truncate(&mut self, open: &Open, index: usize, offset: Option<u64>) {
        let queue = open.queue(index);
        let (first, end) = (queue.first().0, queue.end().0);
        let anywhere = match self.random.u8(..4) {
            0 => end.saturating_sub(self.random.u64(..3)),
            1 => self.random.u64(first..=end),
            _ => first + self.random.u64(..4),
        };
        let offset = offset.unwrap_or(anywhere).min(end);
        let model = &mut self.model.queues[index];
        model.truncated = model.truncated.max(offset as usize);
        self.model.was_truncated = true;
        if self.expect(queue.truncate_before(Offset(offset))).is_some() {
            assert_eq!(queue.first().0, offset.max(first));
            self.coverage.note_truncation(index, first..offset, end);
        }
    }

    pub fn switch_compression(&mut self, open: &Open) {
        self.plan.topic = self.plan.topic.compress(!self.plan.topic.get_compress());
        self.expect(open.store.ensure_topic(TOPIC, self.plan.topic));
    }

    /// The queue now starts at `first`.
    pub fn follow_start(&mut self, index: usize, first: Offset) {
        let (model, first) = (&self.model.queues[index], first.0 as usize);
        if self.plan.topic.get_when_full() != WhenFull::DropOldest {
            let offsets = model.first.max(model.truncated)..first;
            let kept = offsets.filter(|&offset| model.messages[offset].removed == Sure::No);
            kept.for_each(|offset| self.check_removal(index, offset));
        }
        self.model.removed_before(index, first, self.has_been_sound);
    }

    /// Finds out what any new packs lack. It reads a copy of the disk, which no fault strikes.
    pub fn follow_rewrites(&mut self, files: &[(PathBuf, u64)]) {
        if !self.coverage.look(files, &self.path) {
            return;
        }
        let options = self.disk.snapshot().options().clock(self.clock.clone()).read_only(true);
        let topic = options.open(&self.path).unwrap().topic(TOPIC).unwrap();
        let is_synced = !self.is_faulty && !self.is_disk_limited;
        for (index, queue) in topic.queues().iter().enumerate() {
            let sure = if is_synced { Sure::Durably } else { Sure::UnlessPowerFails };
            self.audit_records(index, queue, sure).unwrap();
        }
    }

    /// The log has no record at this offset, although that lies after its start.
    pub fn note_missing(&mut self, index: usize, offset: usize, sure: Sure) {
        if self.model.queues[index].messages[offset].removed == Sure::No {
            self.check_removal(index, offset);
        }
        let sent = &mut self.model.queues[index].messages[offset];
        sent.removed = sent.removed.max(sure);
        for (handling, group) in sent.groups.iter_mut().zip(&self.model.groups) {
            if !group.exists {
                *handling = Handling::passed_over();
            }
        }
    }

    /// Holds a removal that is no drop and no truncation to the rules of retention.
    fn check_removal(&self, index: usize, offset: usize) {
        let (sent, groups) = (&self.model.queues[index].messages[offset], &self.model.groups);
        assert!(index < self.model.sources, "a topic with no group has lost offset {offset}");
        assert!(
            groups.iter().any(|group| group.starts.get(index).is_none_or(|&start| start <= offset)),
            "offset {offset} is removed, and lies before every group's start"
        );
        assert!(
            sent.groups
                .iter()
                .zip(groups)
                .all(|(it, group)| !group.exists || it.finished > Sure::No),
            "offset {offset} is removed, and was not finished"
        );
        let topic = self.plan.topic;
        let may_need_room = !self.has_been_sound
            || topic.get_max_bytes().is_some()
            || topic.get_keep_bytes() < TopicOptions::new().get_keep_bytes();
        assert!(
            may_need_room || sent.last_unfinished + topic.get_keep_for() <= self.now(),
            "offset {offset} is removed before its time for replay is up"
        );
    }
}

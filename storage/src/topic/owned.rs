//! A topic as the store's owner has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::finishes::Finishes;
use super::groups::Groups;
use super::view::TopicView;
use crate::commit::Part;
use crate::dedup::DedupFilter;
use crate::format::{PartName, StoredTopic, TopicDir, remove_staging};
use crate::log::{Log, StoreContext};
use crate::runtime::Pool;
use crate::space::{Priority, Quota};
use crate::types::{Error, LogKind, QueueId, Result, TopicOptions, best_effort};

pub(crate) struct OwnedTopic {
    pub view: Arc<TopicView>,
    pub context: Arc<StoreContext>,
    /// It holds the current settings, since each of its decisions needs them.
    pub quota: Arc<Quota>,
    pub groups: Groups,
    /// Each queue has a log and a filter.
    pub logs: Vec<Arc<Log>>,
    pub dedup: Vec<Arc<DedupFilter>>,
    /// It is used only under the maintenance.
    pub finishes: Mutex<Finishes>,
    /// See [`Maintenance`](super::Maintenance).
    pub(super) maintenance: Mutex<()>,
    /// Appends read this copy of the setting without a lock.
    max_body_bytes: AtomicUsize,
    /// It is false if they are a guess, or if saving others failed and may have taken effect.
    settings_are_stored: AtomicBool,
}

impl OwnedTopic {
    /// Opens the topic's logs and recovers them. Its groups are opened when they are needed.
    pub(super) fn open(
        context: &Arc<StoreContext>,
        (name, dir, stored): (&str, TopicDir, &StoredTopic),
    ) -> Result<Self> {
        let StoreContext { disk, clock, reserve, .. } = &**context;
        for &queue in &stored.missing_queues {
            reserve.draw(Priority::Progress, || disk.create_dirs(&dir.queue(queue)))?;
        }
        let quota = Quota::new(
            name,
            (stored.options, stored.settings_damage.is_some()),
            context.reclaimer.clone(),
        );
        let groups = Groups::new(dir.group_names(&**disk)?, quota.clone());
        let shared = (context.clone(), quota.clone(), dir.clone());
        let (topic, kind) = (name.into(), LogKind::Messages);
        let first = PartName { topic, group: Arc::default(), queue: QueueId(0), kind };
        let logs = context.pool.try_map(stored.options.queue_ids(), move |queue| {
            let (context, quota, dir) = &shared;
            Log::open(context, quota, &dir.queue(queue), PartName { queue, ..first.clone() })
        })?;
        remove_staging(&**disk, &dir.groups());
        let views = logs.iter().map(|log| Arc::clone(&***log)).collect();
        Ok(Self {
            finishes: Finishes::load(disk, dir.finish_times()).into(),
            view: TopicView::new((name, dir, stored), disk, clock, views),
            context: context.clone(),
            groups,
            dedup: logs.iter().map(|log| DedupFilter::new(log, &quota, context)).collect(),
            logs,
            quota,
            maintenance: Mutex::default(),
            max_body_bytes: stored.options.max_body_bytes.into(),
            settings_are_stored: stored.settings_damage.is_none().into(),
        })
    }

    #[inline]
    pub fn max_body_bytes(&self) -> usize {
        self.max_body_bytes.load(Ordering::Relaxed)
    }

    /// Stores `wanted` and then takes it up. Returns false if there was nothing to do.
    pub(super) fn set_options(&self, wanted: TopicOptions) -> Result<bool> {
        let TopicView { name, dir, disk, .. } = &*self.view;
        let current = self.quota.options();
        if wanted.queues != current.queues {
            let (actual, requested) = (current.queues, wanted.queues);
            return Err(Error::QueueCountFixed { topic: name.clone(), actual, requested });
        }
        wanted.check()?;
        // Giving the number of dedup ids that a topic shows keeps it from following the window.
        let is_same = wanted == current && wanted.dedup_ids == current.dedup_ids;
        if is_same && self.settings_are_stored.load(Ordering::Relaxed) {
            return Ok(false);
        }
        self.quota.check_room_for(wanted, self.groups.count())?;
        if wanted.compress {
            self.context.committer.require_format_2()?;
        }
        self.settings_are_stored.store(false, Ordering::Relaxed);
        let format = self.context.committer.format();
        self.context
            .reserve
            .draw(Priority::Progress, || dir.save_settings(&**disk, wanted, format))?;
        self.settings_are_stored.store(true, Ordering::Relaxed);
        self.quota.configure(wanted);
        self.max_body_bytes.store(wanted.max_body_bytes, Ordering::Relaxed);
        Ok(true)
    }

    /// Whether finishing messages can free their room. With no group, they are kept for the first.
    pub fn removes_finished(&self) -> bool {
        !self.quota.options().keeps_every_message() && self.groups.count() > 0
    }

    /// The logs of the queues, and those of the open groups' dead letters.
    pub fn all_logs(&self) -> Vec<Arc<Log>> {
        let letters = self.groups.ledgers().into_iter().filter_map(|it| it.letters.if_open());
        self.logs.iter().cloned().chain(letters.map(|index| index.log.clone())).collect()
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        let logs = self.all_logs().into_iter().map(|log| log as Part);
        let indexes = self.groups.ledgers().into_iter().flat_map(|ledger| ledger.indexes());
        logs.chain(indexes.map(|index| index as _))
    }

    /// Syncs the topics for the last time, and has them refuse all that follows with `reason`.
    pub fn close_all(pool: &Pool, topics: &[Arc<Self>], reason: &Error) -> Result<()> {
        let _maintenance = Vec::from_iter(topics.iter().map(|topic| topic.maintenance.lock()));
        for topic in topics.iter().filter(|topic| topic.view.check_open().is_ok()) {
            best_effort(topic.finishes.lock().save());
        }
        let logs = topics.iter().flat_map(|topic| topic.logs.clone());
        let ledgers = topics.iter().flat_map(|topic| topic.groups.ledgers());
        let (for_logs, for_ledgers) = (reason.clone(), reason.clone());
        // The logs go first, since a status index records progress only through what is durable.
        let logs_closed = pool.try_map(logs, move |log| log.close(&for_logs));
        topics.iter().flat_map(|topic| &topic.dedup).for_each(|filter| filter.close());
        logs_closed.and(pool.try_map(ledgers, move |ledger| ledger.close(&for_ledgers))).map(drop)
    }
}

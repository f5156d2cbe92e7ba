//! An open topic: its logs, its settings, and its groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};

use super::{GivingWay, STAGING_DIR, TopicDir};
use crate::context::Context;
use crate::damage::MISSING_QUEUE;
use crate::disk::TRASH_DIR;
use crate::error::best_effort;
use crate::flusher::Flush;
use crate::group::Ledger;
use crate::log::{Home, Log};
use crate::space::{Need, Quota, Tenant};
use crate::{Error, QueueId, Result, TopicOptions};

/// Every group, with its ledgers by queue once it has been opened.
pub(super) type Groups = BTreeMap<String, Option<Vec<Arc<Ledger>>>>;

pub(crate) struct TopicState {
    pub name: String,
    pub logs: Vec<Arc<Log>>,
    pub dir: TopicDir,
    /// What was wrong with its directory when it was opened.
    pub damage: Vec<Error>,
    pub(super) context: Arc<Context>,
    pub(super) quota: Arc<Quota>,
    /// A copy that appends can read without a lock.
    max_body_bytes: AtomicUsize,
    settings_are_stored: AtomicBool,
    /// Held to open or delete a group, change the settings, remove a segment or close. So no
    /// segment goes without every group's knowledge.
    upkeep: Mutex<()>,
    pub is_deleted: AtomicBool,
    pub(super) groups: Mutex<Groups>,
    /// The queues whose oldest segment was found to be worth less than its dead letters, and at
    /// which change of the quota.
    pub(super) refused_trades: Mutex<BTreeMap<QueueId, u64>>,
    pub(super) giving_way: GivingWay,
}

impl TopicState {
    /// `None` if `dir` holds no topic.
    pub fn open(context: &Arc<Context>, dir: TopicDir, name: &str) -> Result<Option<Arc<Self>>> {
        let disk = &*context.disk;
        let Some(described) = dir.describe(disk)? else { return Ok(None) };
        let (options, settings_are_stored) =
            (described.options, described.settings_damage.is_none());
        let mut damage = Vec::from_iter(described.settings_damage);
        for path in described.missing_queues.into_iter().map(|queue| dir.queue(queue)) {
            damage.push(Error::damaged(&path, MISSING_QUEUE));
            if !context.read_only {
                context.reserve.draw(Need::Progress, || disk.create_dirs(&path))?;
            }
        }
        let (quota, groups) = (Quota::new(context, name, options), dir.group_names(disk)?);
        quota.set_groups(groups.len());
        let queues: Vec<QueueId> = options.queue_ids().collect();
        let logs = context.parallel.try_map(&queues, |&queue| {
            Log::open(
                Home { quota: quota.clone(), queue, tenant: Tenant::Messages },
                &dir.queue(queue),
            )
        })?;
        let topic = Self {
            name: name.to_owned(),
            logs,
            dir,
            damage,
            context: context.clone(),
            quota,
            max_body_bytes: AtomicUsize::new(options.max_body_bytes),
            settings_are_stored: AtomicBool::new(settings_are_stored),
            upkeep: Mutex::default(),
            is_deleted: AtomicBool::new(false),
            refused_trades: Mutex::default(),
            giving_way: GivingWay::default(),
            groups: Mutex::new(groups.into_iter().map(|group| (group, None)).collect()),
        };
        if !context.read_only {
            for leftover in [STAGING_DIR, TRASH_DIR] {
                best_effort(disk.remove(&topic.dir.groups().join(leftover)));
            }
            topic.count_dead_letters_if_capped();
        }
        Ok(Some(Arc::new(topic)))
    }

    /// A group's dead letters count toward the cap from when it is opened.
    fn count_dead_letters_if_capped(&self) {
        if self.options().max_bytes.is_some() {
            best_effort(self.open_all_groups());
        }
    }

    pub fn options(&self) -> TopicOptions {
        self.quota.options()
    }

    #[inline]
    pub fn max_body_bytes(&self) -> usize {
        self.max_body_bytes.load(Ordering::Relaxed)
    }

    pub fn check_open(&self) -> Result<()> {
        self.logs.first().map_or(Ok(()), |log| log.check_open())
    }

    /// Fails once the topic is closed, for its files may then be another owner's.
    pub(super) fn upkeep(&self) -> Result<MutexGuard<'_, ()>> {
        let upkeep = self.upkeep.lock();
        self.check_open().map(|()| upkeep)
    }

    pub fn configure(
        &self,
        change: impl FnOnce(TopicOptions) -> Result<TopicOptions>,
    ) -> Result<()> {
        let (_upkeep, options) = (self.upkeep()?, self.options());
        let wanted = change(options)?;
        if wanted.queues != options.queues {
            let (topic, actual, requested) = (self.name.clone(), options.queues, wanted.queues);
            return Err(Error::QueueCountFixed { topic, actual, requested });
        }
        wanted.check()?;
        if wanted == options && self.settings_are_stored.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.quota.check_room_for(wanted, self.groups.lock().len())?;
        // A save that fails may have taken effect or not.
        self.settings_are_stored.store(false, Ordering::Relaxed);
        self.context
            .reserve
            .draw(Need::Progress, || self.dir.save_settings(&*self.context.disk, wanted))?;
        self.settings_are_stored.store(true, Ordering::Relaxed);
        self.quota.configure(wanted);
        self.max_body_bytes.store(wanted.max_body_bytes, Ordering::Relaxed);
        self.count_dead_letters_if_capped();
        self.all_logs().iter().for_each(|log| log.configure());
        self.quota.announce_change();
        self.context.wake_reclaimer();
        Ok(())
    }

    /// Those of the queues, and those of the open groups' dead letters.
    pub fn all_logs(&self) -> Vec<Arc<Log>> {
        let letters = self
            .ledgers()
            .into_iter()
            .filter_map(|ledger| Some(ledger.letters_if_any()?.log.clone()));
        self.logs.iter().cloned().chain(letters).collect()
    }

    /// All that can have something to sync.
    pub fn parts(&self) -> Vec<Arc<dyn Flush>> {
        let logs = self.all_logs().into_iter().map(|log| log as Arc<dyn Flush>);
        let indexes = self.ledgers().into_iter().flat_map(|ledger| ledger.indexes());
        logs.chain(indexes.map(|index| index as Arc<dyn Flush>)).collect()
    }

    /// Syncs the topics for the last time, and has them refuse all that follows with `reason`.
    pub fn close_all(context: &Context, topics: &[Arc<Self>], reason: &Error) -> Result<()> {
        let _upkeep: Vec<_> = topics.iter().map(|topic| topic.upkeep.lock()).collect();
        let logs: Vec<&Arc<Log>> = topics.iter().flat_map(|topic| &topic.logs).collect();
        let ledgers: Vec<Arc<Ledger>> = topics.iter().flat_map(|topic| topic.ledgers()).collect();
        // Logs first: a status index records progress only through what is durable.
        let logs_closed = context.parallel.try_map(&logs, |log| log.close(reason));
        let ledgers_closed = context.parallel.try_map(&ledgers, |ledger| ledger.close(reason));
        logs_closed.and(ledgers_closed).map(drop)
    }

    /// Tells all who wait that the topic is closed. Call this with no lock held.
    pub fn dismiss_waiters(&self) {
        self.quota.announce_change();
        self.logs.iter().for_each(|log| log.dismiss_watchers());
    }
}

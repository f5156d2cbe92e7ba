//! Copies a store that may be in use, also by another process. It takes no lock and holds back no
//! removal, so the owner never waits for it.
//!
//! What a handler sends is in its log before the handler's message is finished. So a round copies
//! the progress of every group first, and only then the messages of every topic.
//!
//! A transaction must be whole in the copy or absent. So the round follows the journal while it
//! copies the progress, and the last commit that it has read by then is its *cut*:
//!
//! - The progress has no completion of a later transaction, since one is stored only after its commit.
//! - It is given those up to the cut from the journal. A key's order needs the plain completions
//!   before them too. The commit says how many there were, and they are read from the files again.
//!   If the group has passed a file and removed it, the copy and the journal must have them all.
//! - Each log ends before its first transaction after the cut. A plain send behind that one returns
//!   only after its commit, so nothing that is finished in the copy has made it.
//!
//! Retention may meanwhile remove a message that the copied progress has not finished, its topic may
//! be deleted, or a checkpoint may take commits that the round has not read. Then another round
//! follows, which takes the progress anew and adds the messages that have come since. A topic that
//! has forced another round has its progress copied last and its messages first from then on, so
//! that the other topics do not widen the time between the two.
//!
//! Small files are synced only at the end, so that later rounds are short. They are closed by then,
//! so the file system is asked for failed writes. Where it cannot tell, each is synced as written.

mod ids;
mod ledger;
mod log;
mod round;
mod status;
mod topic;

use std::collections::BTreeMap;
use std::mem;
use std::path::Path;

use crate::engine::{OPEN_FLAG, StoreDir};
use crate::format::{Format, Generation, JOURNAL_FILES, Slots, TopicDir, read_marker};
use crate::fs::{Access, Disk, TOPICS_DIR};
use crate::types::{Error, Result, if_found, until_steady};
use round::Round;
use topic::TopicCopy;

type TopicCopies = BTreeMap<String, TopicCopy>;

pub(crate) fn back_up(store: &StoreDir, copy: &Path) -> Result<()> {
    let (disk, dir) = (&*store.disk, &store.path);
    if !is_vacant_and_outside(disk, copy, dir)? {
        return Err(Error::InvalidDestination { path: copy.to_owned() });
    }
    let (from, to, mut topics) = (store.topics(), copy.join(TOPICS_DIR), TopicCopies::new());
    disk.create_dirs(&to)?;
    let check_writes = disk.watch_writes(&to)?;
    for (name, groups) in TopicDir::all_awaited(disk, &from)? {
        groups.iter().try_for_each(|group| TopicDir::new(&to, &name).await_with(disk, group))?;
    }
    let mut format = Format::One;
    until_steady(dir, || {
        let mut round = Round::begin(store)?;
        format = round.journal.format;
        // A new owner may have upgraded the store, and made transactions.
        Ok(copy_round(&mut round, &to, &mut topics)? && read_marker(disk, dir)?.1 == format)
    })?;
    topics.values().try_for_each(|topic| topic.finish(disk, format))?;
    sync_tree(disk, &to)?;
    check_writes()?;
    if format == Format::Two {
        let empty = Slots::first_write(Generation::ended(0, 0));
        JOURNAL_FILES.iter().try_for_each(|name| disk.swap_in(&copy.join(name), &empty))?;
    }
    disk.create(&copy.join(OPEN_FLAG))?;

    disk.sync_dir(copy)?;
    // The marker comes last, so that a copy that was cut short is not taken for a store.
    format.write_marker(disk, copy)
}

/// Returns false if another round must follow.
fn copy_round(round: &mut Round, to: &Path, topics: &mut TopicCopies) -> Result<bool> {
    topics.values_mut().for_each(TopicCopy::outdate_progress);
    // What was finished or committed meanwhile may have sent to a topic that the last listing lacked.
    until_steady(&round.journal.store.path.clone(), || {
        let has_changed = copy_new_progress(round, to, topics)?;
        if has_changed {
            round.follow()?;
        }
        Ok(!has_changed)
    })?;
    if round.journal.was_outrun {
        return Ok(false);
    }
    let (mut in_order, mut is_whole) = (Vec::from_iter(topics.values_mut()), true);
    in_order.sort_by_key(|topic| !topic.was_outrun());
    for topic in &mut in_order {
        is_whole &= topic.catch_up_progress(round)?;
    }
    in_order.into_iter().try_fold(is_whole, |whole, topic| Ok(topic.copy_messages(round)? && whole))
}

/// Copies the progress of the topics that lack it in this round, and removes those that are
/// deleted. Returns whether there were any.
fn copy_new_progress(round: &mut Round, to: &Path, topics: &mut TopicCopies) -> Result<bool> {
    let store = round.journal.store.clone();
    let (disk, mut known, mut has_copied) = (&*store.disk, mem::take(topics), false);
    let mut names = store.topic_names()?;
    names.sort_by_key(|name| known.get(name).is_some_and(TopicCopy::was_outrun));
    for name in names {
        let Some(stored) = store.topic(&name).describe(disk)? else { continue };
        let begun = known.remove(&name).filter(|topic| topic.has_queues_of(&stored));
        let mut topic = begun.map_or_else(|| TopicCopy::new(&store, &name, to, &stored), Ok)?;
        has_copied |= topic.copy_progress(round, &stored)?;
        topics.insert(name, topic);
    }
    known.keys().try_for_each(|deleted| disk.remove(&TopicDir::new(to, deleted).0))?;
    Ok(has_copied || !known.is_empty())
}

fn sync_tree(disk: &dyn Disk, path: &Path) -> Result<()> {
    if disk.size(path)?.is_some() {
        return disk.open(path, Access::Write)?.sync();
    }
    disk.list(path)?.iter().try_for_each(|entry| sync_tree(disk, &path.join(entry)))?;
    disk.sync_dir(path)
}

fn is_vacant_and_outside(disk: &dyn Disk, copy: &Path, store: &Path) -> Result<bool> {
    let is_vacant = match if_found(disk.size(copy))? {
        None => true,
        Some(None) => disk.list(copy)?.iter().all(|entry| entry == "lost+found"),
        Some(Some(_)) => false,
    };
    let nearest = copy.ancestors().find_map(|dir| disk.canonical(&dir.join(".")).ok());
    Ok(is_vacant && nearest.is_none_or(|nearest| !nearest.starts_with(store)))
}

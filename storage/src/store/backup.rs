//! Copies a store that may be in use.

use std::path::Path;

use super::directory::{self, OPEN_FLAG_FILE, TOPICS_DIR};
use crate::context::Context;
use crate::disk::{Disk, parent};
use crate::error::if_found;
use crate::group::DEAD_DIR;
use crate::log::Log;
use crate::name::names_in;
use crate::space::Tenant;
use crate::topic::TopicDir;
use crate::{Error, Result, status};

/// `dir` is canonical.
pub(super) fn back_up(context: &Context, dir: &Path, copy: &Path) -> Result<()> {
    let disk = &*context.disk;
    if !is_vacant_and_outside(disk, copy, dir)? {
        return Err(Error::InvalidDestination { path: copy.to_owned() });
    }
    let (topics, topics_copy) = (dir.join(TOPICS_DIR), copy.join(TOPICS_DIR));
    disk.create_dirs(&topics_copy)?;
    for (name, groups) in TopicDir::all_awaited(disk, &topics)? {
        let topic_copy = TopicDir::new(&topics_copy, &name);
        groups.iter().try_for_each(|group| topic_copy.await_with(disk, group))?;
    }
    for name in names_in(disk, &topics)? {
        let (topic, topic_copy) =
            (TopicDir::new(&topics, &name), TopicDir::new(&topics_copy, &name));
        let copied = back_up_topic(context, &topic, &topic_copy);
        if !discard_if_deleted(disk, &topic.0, &topic_copy.0)? {
            copied?;
        }
    }
    disk.create(&copy.join(OPEN_FLAG_FILE))?;

    disk.sync_dir(copy)?;
    // Last, so that a copy that was cut short is not taken for a store.
    directory::write_marker(disk, copy)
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

/// The order is such that no part relies on something that a later part lacks: status speaks only
/// of records that the log has, and a message is gone from its log only once its dead letter exists.
fn back_up_topic(context: &Context, topic: &TopicDir, copy: &TopicDir) -> Result<()> {
    let disk = &*context.disk;
    let Some(described) = topic.describe(disk)? else { return Ok(()) };
    let groups = topic.group_names(disk)?;
    disk.create_dirs(&copy.groups())?;
    for queue in described.options.queue_ids() {
        let ledgers =
            groups.iter().map(|group| (topic.ledger(group, queue), copy.ledger(group, queue)));
        for (ledger, ledger_copy) in ledgers.clone() {
            status::back_up(disk, &ledger, &ledger_copy)?;
        }
        if !described.missing_queues.contains(&queue) {
            Log::snapshot(context, &topic.queue(queue), queue, Tenant::Messages)?
                .back_up(&copy.queue(queue))?;
        }
        for (letters, letters_copy) in
            ledgers.map(|(ledger, copy)| (ledger.join(DEAD_DIR), copy.join(DEAD_DIR)))
        {
            if if_found(disk.size(&letters))?.is_some() {
                status::back_up(disk, &letters, &letters_copy)?;
                Log::snapshot(context, &letters, queue, Tenant::DeadLetters)?
                    .back_up(&letters_copy)?;
            }
        }
    }
    for group in &groups {
        discard_if_deleted(disk, &topic.group(group), &copy.group(group))?;
    }
    // A guess must not pass for the real settings.
    if described.settings_damage.is_none() {
        copy.save_settings(disk, described.options)
    } else {
        Ok(())
    }
}

/// What was deleted while it was being copied has been copied in part. Returns whether it was.
fn discard_if_deleted(disk: &dyn Disk, original: &Path, copy: &Path) -> Result<bool> {
    let is_deleted = if_found(disk.size(original))?.is_none();
    if is_deleted {
        disk.remove(copy)?;
        disk.sync_dir(parent(copy))?;
    }
    Ok(is_deleted)
}

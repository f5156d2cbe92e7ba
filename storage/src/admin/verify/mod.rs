//! Checks every byte of a store, and changes none.

mod log;
mod status;

use std::collections::BTreeSet;
use std::path::Path;

use crate::engine::{MARKER_FILE, Marker, StoreDir, read_marker};
use crate::format::{DEAD_DIR, StoredTopic, TopicDir};
use crate::fs::{Access, Disk};
use crate::log::LogView;
use crate::types::{
    Damage, LogKind, MISSING_QUEUE, Remedy, Result, UNREADABLE, Verification, if_found,
};
use log::verify_log;
use status::verify_status;

pub(crate) const PAGE_BYTES: usize = 4 << 10;

pub(crate) fn verify_store(store: &StoreDir) -> Result<Verification> {
    let (disk, mut found) = (&*store.disk, Verification::default());
    let is_marked = matches!(read_marker(disk, &store.path)?, Marker::Intact);
    let (marker, what) = (store.path.join(MARKER_FILE), "the store's marker is missing or damaged");
    found.note_file(&marker, disk.tree_bytes(&marker)?, (!is_marked).then_some(what));
    for name in store.topic_names()? {
        verify_topic(store, &store.topic(&name), &mut found)?;
    }
    Ok(found)
}

fn verify_topic(store: &StoreDir, topic: &TopicDir, found: &mut Verification) -> Result<()> {
    let disk = &*store.disk;
    let stored = match topic.describe(disk) {
        Err(error) if error.is_failure_to_read() && probe(disk, &topic.0, found)? => return Ok(()),
        stored => stored?,
    };
    let Some(StoredTopic { options, settings_damage, missing_queues }) = stored else {
        return Ok(());
    };
    let what = "the topic's settings are missing or damaged, and cautious ones stand in";
    let settings = topic.settings();
    found.note_file(&settings, disk.tree_bytes(&settings)?, settings_damage.map(|_| what));
    let missing = |queue| Damage::of_file(&topic.queue(queue), 0, MISSING_QUEUE);
    found.damage.extend(missing_queues.into_iter().map(missing));
    let groups = topic.group_names(disk)?;
    for queue in options.queue_ids() {
        let check_log = |dir: &Path, kind, found: &mut Verification| {
            verify_log(&*LogView::snapshot(&store.disk, dir, queue, kind)?, store, found)
        };
        let messages = topic.queue(queue);
        confirmed(disk, &messages, found, |found| check_log(&messages, LogKind::Messages, found))?;
        for ledger in groups.iter().map(|group| topic.ledger(group, queue)) {
            confirmed(disk, &ledger, found, |found| verify_status(disk, &ledger, found))?;
            // Dead letters keep their status beside them.
            let letters = ledger.join(DEAD_DIR);
            confirmed(disk, &letters, found, |found| {
                check_log(&letters, LogKind::DeadLetters, found)?;
                verify_status(disk, &letters, found)
            })?;
        }
    }
    Ok(())
}

/// Inspects the files in `dir`. Bytes that an owner is writing can look damaged, but not twice.
fn confirmed(
    disk: &dyn Disk,
    dir: &Path,
    found: &mut Verification,
    inspect: impl Fn(&mut Verification) -> Result<()>,
) -> Result<()> {
    let look = || {
        let mut part = Verification::default();
        match inspect(&mut part) {
            Err(error) if error.is_failure_to_read() => {
                part = Verification::default();
                if probe(disk, dir, &mut part)? { Ok(part) } else { Err(error) }
            }
            inspected => inspected.map(|()| part),
        }
    };
    let mut part = look()?;
    if !part.damage.is_empty() {
        let place = |damage: &Damage| (damage.path.clone(), damage.bytes.start);
        let first: BTreeSet<_> = part.damage.iter().map(place).collect();
        part = look()?;
        part.damage.retain(|damage| first.contains(&place(damage)));
    }
    found.absorb(part);
    Ok(())
}

/// Finds the pages that cannot be read in the files of `dir`, and returns whether there are any.
/// What they cost is known only once a repair has replaced them.
fn probe(disk: &dyn Disk, dir: &Path, found: &mut Verification) -> Result<bool> {
    let before = found.damage.len();
    for path in disk.list(dir)?.iter().map(|name| dir.join(name)) {
        let Some(Some(size)) = if_found(disk.size(&path))? else { continue };
        let (file, size) = (disk.open(&path, Access::Read)?, size as usize);
        found.count_file(size);
        let is_unreadable = |start: &usize| file.read(*start, PAGE_BYTES).is_err();
        let pages = (0..size).step_by(PAGE_BYTES).filter(is_unreadable);
        let pages = pages.map(|start| start..size.min(start + PAGE_BYTES));
        found.damage.extend(pages.map(|page| Damage::new(&path, page, UNREADABLE, Remedy::Zero)));
    }
    Ok(found.damage.len() > before)
}

//! Checks every byte of a store, and changes none.

mod log;
mod pack;
mod status;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::engine::{Follower, StoreDir};
use crate::format::{
    DEAD_DIR, FinishTimes, Format, JOURNAL_FILES, MARKER_FILE, Marker, StoredTopic, TopicDir,
    read_marker,
};
use crate::fs::{Access, Disk};
use crate::log::LogView;
use crate::types::{
    Damage, Error, LogKind, MISSING_QUEUE, Remedy, Result, UNREADABLE, Verification, if_found,
};
use log::{verify_file, verify_log};
use status::verify_status;

pub(crate) const PAGE_BYTES: usize = 4 << 10;

type Findings = Result<Verification>;

pub(crate) fn verify_store(store: &StoreDir) -> Findings {
    let (marker, format) = read_marker(&*store.disk, &store.path)?;
    let replayed = Follower::start(store, format).map(|journal| (journal.store, journal.found));
    let mut found = match &replayed {
        Ok((_, found)) if found.damage.is_empty() => found.clone(),
        _ => verify_journal(store, format)?,
    };
    let (path, what) = (store.path.join(MARKER_FILE), "the store's marker is missing or damaged");
    let fault = (!matches!(marker, Marker::Intact)).then_some(what);
    found.note_file(&path, store.disk.tree_bytes(&path)?, fault);
    let seen = replayed.as_ref().map_or(store, |(replayed, _)| replayed);
    for name in seen.topic_names()? {
        verify_topic(seen, &seen.topic(&name), &mut found)?;
    }
    if let Err(error) = replayed {
        // A bad sector has stopped the replay, which may mend all else that was found.
        found.damage.retain(Damage::is_unreadable);
        if found.damage.is_empty() {
            return Err(error);
        }
    }
    Ok(found)
}

pub(super) fn verify_journal(store: &StoreDir, format: Format) -> Findings {
    let files = || Ok(JOURNAL_FILES.map(|name| store.path.join(name)).into());
    confirmed_among(&*store.disk, files, || Ok(store.read_journal(format)?.found))
}

fn verify_topic(store: &StoreDir, topic: &TopicDir, found: &mut Verification) -> Result<()> {
    let disk = &*store.disk;
    let StoredTopic { options, settings_damage, missing_queues } = match topic.describe(disk) {
        Ok(Some(stored)) => stored,
        Ok(None) => return Ok(()),
        Err(error) => {
            return probe(disk, || files_in(disk, &topic.0), error).map(|part| found.absorb(part));
        }
    };
    let what = "the topic's settings are missing or damaged, and cautious ones stand in";
    let settings = topic.settings();
    found.note_file(&settings, disk.tree_bytes(&settings)?, settings_damage.map(|_| what));
    let (path, what) =
        (topic.finish_times(), "the times at which segments were finished fail their checksum");
    found.absorb(verify_file(disk, &path, FinishTimes::load(disk, &path), what)?);
    let missing = |queue| Damage::of_file(&topic.queue(queue), 0, MISSING_QUEUE);
    found.damage.extend(missing_queues.into_iter().map(missing));
    let groups = topic.group_names(disk)?;
    for queue in options.queue_ids() {
        let snapshot = |dir: &Path, kind| LogView::snapshot(&store.disk, dir, queue, kind);
        let check_log = |dir: &Path, kind| verify_log(&*snapshot(dir, kind)?, store);
        let messages = topic.queue(queue);
        found.absorb(confirmed(disk, &messages, || check_log(&messages, LogKind::Messages))?);
        for ledger in groups.iter().map(|group| topic.ledger(group, queue)) {
            found.absorb(confirmed(disk, &ledger, || verify_status(disk, &ledger))?);
            // Dead letters keep their status beside them.
            let letters = ledger.join(DEAD_DIR);
            found.absorb(confirmed(disk, &letters, || {
                let mut part = check_log(&letters, LogKind::DeadLetters)?;
                part.absorb(verify_status(disk, &letters)?);
                Ok(part)
            })?);
        }
    }
    Ok(())
}

fn files_in(disk: &dyn Disk, dir: &Path) -> Result<Vec<PathBuf>> {
    Ok(disk.list(dir)?.iter().map(|name| dir.join(name)).collect())
}

fn confirmed(disk: &dyn Disk, dir: &Path, inspect: impl Fn() -> Findings) -> Findings {
    confirmed_among(disk, || files_in(disk, dir), inspect)
}

/// Inspects some files. Bytes that an owner is writing can look damaged, but not twice.
fn confirmed_among(
    disk: &dyn Disk,
    files: impl Fn() -> Result<Vec<PathBuf>>,
    inspect: impl Fn() -> Findings,
) -> Findings {
    let look = || inspect().or_else(|error| probe(disk, &files, error));
    let mut found = look()?;
    if !found.damage.is_empty() {
        let place = |damage: &Damage| (damage.path.clone(), damage.bytes.start);
        let first: BTreeSet<_> = found.damage.iter().map(place).collect();
        found = look()?;
        found.damage.retain(|damage| first.contains(&place(damage)));
    }
    Ok(found)
}

/// Finds the unreadable pages of `files` that explain `error`, or else returns it. What they cost is
/// known only once a repair has replaced them.
fn probe(disk: &dyn Disk, files: impl Fn() -> Result<Vec<PathBuf>>, error: Error) -> Findings {
    if !error.is_failure_to_read() {
        return Err(error);
    }
    let mut found = Verification::default();
    for path in files()? {
        let Some(Some(size)) = if_found(disk.size(&path))? else { continue };
        let (file, size) = (disk.open(&path, Access::Read)?, size as usize);
        found.count_file(size);
        let is_unreadable = |start: &usize| file.read(*start, PAGE_BYTES).is_err();
        let pages = (0..size).step_by(PAGE_BYTES).filter(is_unreadable);
        let pages = pages.map(|start| start..size.min(start + PAGE_BYTES));
        found.damage.extend(pages.map(|page| Damage::new(&path, page, UNREADABLE, Remedy::Zero)));
    }
    if found.damage.is_empty() { Err(error) } else { Ok(found) }
}

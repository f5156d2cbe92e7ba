//! Sets damaged bytes aside, and makes a store whole without them.
//!
//! Every step can be repeated, so a repair that is cut short is finished by the next.

use std::iter;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::verify::{PAGE_BYTES, verify_journal, verify_store};
use crate::engine::{Engine, StoreDir, StoreOptions, replay_journal};
use crate::format::{Cursor, STRIDE_BYTES, TableKind, read_marker};
use crate::fs::{Access, COPY_BYTES, Disk, parent};
use crate::log::{Log, LogView};
use crate::reclaim::rewrite_whole;
use crate::segment::{Scan, Span};
use crate::table::complete_table;
use crate::topic::{Maintenance, OwnedTopic};
use crate::types::{Damage, Offset, Remedy, Repair, Result, if_found};

/// A repair can uncover more: a bad sector hides other damage in its directory, and one in a topic's
/// settings hides all damage in that topic.
const MAX_ROUNDS: usize = 3;

pub(crate) fn repair_store(path: &Path, options: &StoreOptions) -> Result<Repair> {
    let (dir, ownership) = StoreDir::enter(path, options)?;
    let repair = repair_files(&dir, options)?;
    let mut engine = Engine::open(dir, ownership, options)?;
    engine.passes_on_unclean_end = !engine.recovery.was_closed;
    engine.catalog.all_owned()?.iter().try_for_each(|topic| repair_topic(topic, &repair.damage))?;
    engine.close().map(|()| repair)
}

/// Deals with the bytes. The caller holds the store's lock, and has not opened it.
fn repair_files(store: &StoreDir, options: &StoreOptions) -> Result<Repair> {
    let (disk, mut repair) = (&*store.disk, Repair::default());
    let set_aside = unused_set_aside_dir(disk, &store.path)?;
    let (_, format) = read_marker(disk, &store.path)?;
    for _ in 0..MAX_ROUNDS {
        let before = repair.damage.len();
        // The journal goes first, since it may mend the rest.
        mend(store, verify_journal(store, format)?.damage, &set_aside, &mut repair)?;
        match replay_journal(store, options, format) {
            Err(error) if error.is_failure_to_read() => {}
            replayed => replayed?,
        }
        mend(store, verify_store(store)?.damage, &set_aside, &mut repair)?;
        if !repair.damage[before..].iter().any(Damage::is_unreadable) {
            break;
        }
    }
    Ok(repair)
}

/// Sets aside the bytes of the damage that is new to this repair, and applies its remedies.
fn mend(
    store: &StoreDir,
    mut found: Vec<Damage>,
    set_aside: &Path,
    repair: &mut Repair,
) -> Result<()> {
    let disk = &*store.disk;
    found.retain(|damage| !repair.damage.contains(damage));
    // All are copied before any is changed, since two findings can share bytes.
    for damage in found.iter().filter(|damage| !damage.bytes.is_empty()) {
        let inside = damage.path.strip_prefix(&store.path).unwrap_or(Path::new("unknown"));
        set_bytes_aside(disk, damage, repair.set_aside.insert(set_aside.into()).join(inside))?;
    }
    let needs_remedy = |it: &&Damage| !it.bytes.is_empty() || it.remedy == Remedy::Remove;
    found.iter().filter(needs_remedy).try_for_each(|damage| apply_remedy(disk, damage))?;
    repair.damage.extend(found);
    Ok(())
}

/// Records what the damage has cost, and rebuilds what the logs can tell.
fn repair_topic(topic: &OwnedTopic, damage: &[Damage]) -> Result<()> {
    Maintenance::begin(topic)?.configure(topic.quota.options())?;
    Maintenance::begin(topic)?.open_all_groups()?;
    let indexes = Vec::from_iter(topic.groups.ledgers().iter().flat_map(|ledger| ledger.indexes()));
    for log in topic.all_logs() {
        let in_log = damage.iter().filter(|damage| parent(&damage.path) == log.path());
        let in_log = Vec::from_iter(in_log);
        let damaged = Vec::from_iter(in_log.iter().flat_map(|damage| damage.offsets.clone()));
        for offsets in &damaged {
            // The groups go first: once it is a gap, they pass it without counting.
            for index in indexes.iter().filter(|index| index.log.path() == log.path()) {
                index.record_damage(offsets.clone())?;
            }
            log.manifest.record_gap(offsets.clone(), most_lost(&log, offsets, &damaged)?)?;
        }
        let is_damaged = |span: &Span| in_log.iter().any(|it| it.path == span.segment.path());
        for span in
            Vec::from_iter(log.spans().filter(|it| it.segment.pack.is_some() && is_damaged(it)))
        {
            rewrite_whole(topic, &log, &span)?;
        }
        // Retention may remove a segment meanwhile.
        if_found(rebuild_indexes(&log))?;
        match rebuild_tables(&log) {
            Err(error) if error.is_lack_of_room() => {}
            rebuilt => rebuilt?,
        }
    }
    Ok(())
}

/// Builds the tables that sealed segments lack, and anew those that were built around damage.
fn rebuild_tables(log: &Log) -> Result<()> {
    for span in log.spans() {
        for &kind in TableKind::ALL {
            if log.dir().table(span.name(), kind).is_ok_and(|it| !it.head.damaged.is_empty()) {
                log.manifest.tables.remove(span.name(), kind)?;
            }
            if span.is_sealed {
                complete_table(log, &span, kind)?;
            }
        }
    }
    Ok(())
}

/// How many of these damaged offsets had a message, at the most. A thinned segment tells only how
/// many of all its records cannot be read, so those go to its first range, and one to each other.
fn most_lost(log: &LogView, offsets: &Range<Offset>, damaged: &[Range<Offset>]) -> Result<u64> {
    let Some(span) = log.span(offsets.start).filter(|span| span.segment.is_thinned()) else {
        return Ok(u64::MAX);
    };
    let ranges = Vec::from_iter(damaged.iter().filter(|it| span.offsets.contains(&it.start)));
    if ranges.first() != Some(&offsets) {
        return Ok(1);
    }
    let mut scan = Scan::new(span.segment.open()?, Cursor::start_of(span.name()));
    let intact = iter::from_fn(|| scan.next_readable(span.offsets.end).transpose());
    let intact = intact.map(|read| read.map(|_| 1)).sum::<Result<u64>>()?;
    Ok(span.records().saturating_sub(intact + ranges.len() as u64 - 1))
}

/// Saves an index for each segment that is long enough to want one, and has none.
fn rebuild_indexes(log: &LogView) -> Result<()> {
    for Span { segment, offsets, .. } in log.spans() {
        let path = segment.index_path();
        if segment.record_bytes() >= STRIDE_BYTES && if_found(log.disk().size(&path))?.is_none() {
            segment.open()?.save_index(offsets.end, 0)?;
        }
    }
    Ok(())
}

fn unused_set_aside_dir(disk: &dyn Disk, store: &Path) -> Result<PathBuf> {
    let dir = store.join("set-aside");
    let earlier = if_found(disk.list(&dir))?.unwrap_or_default();
    let last = earlier.iter().filter_map(|name| name.parse::<u32>().ok()).max();
    Ok(dir.join((u64::from(last.unwrap_or(0)) + 1).to_string()))
}

fn positions(damage: &Damage) -> Range<usize> {
    damage.bytes.start as usize..damage.bytes.end as usize
}

/// Copies the bytes to a file named `copy` and their range, with zeros for any that cannot be read.
fn set_bytes_aside(disk: &dyn Disk, damage: &Damage, copy: PathBuf) -> Result<()> {
    let (bytes, mut copy) = (positions(damage), copy.into_os_string());
    copy.push(format!(".bytes-{}-{}", bytes.start, bytes.end - 1));
    let copy = Path::new(&copy);
    if if_found(disk.size(copy))?.is_some() {
        return Ok(());
    }
    disk.create_dirs(parent(copy))?;
    let (file, target) = (disk.open(&damage.path, Access::Read)?, disk.create(copy)?);
    for start in bytes.clone().step_by(PAGE_BYTES) {
        let len = PAGE_BYTES.min(bytes.end - start);
        let page = match file.read(start, len) {
            Err(_) if damage.is_unreadable() || damage.remedy == Remedy::Remove => vec![0; len],
            page => page?,
        };
        target.write(start - bytes.start, &page)?;
    }
    target.sync()?;
    disk.sync_dir(parent(copy))
}

fn apply_remedy(disk: &dyn Disk, damage: &Damage) -> Result<()> {
    let (bytes, open) = (positions(damage), || disk.open(&damage.path, Access::Write));
    match &damage.remedy {
        Remedy::Zero => {
            let (file, zeros) = (open()?, vec![0; COPY_BYTES.min(bytes.len())]);
            for start in bytes.clone().step_by(COPY_BYTES) {
                file.write(start, &zeros[..COPY_BYTES.min(bytes.end - start)])?;
            }
            file.sync()
        }
        Remedy::Overwrite(page) => {
            let file = open()?;
            // A new header says that the records are durable.
            file.sync()?;
            file.write(bytes.start, page)?;
            file.sync()
        }
        Remedy::Remove => disk.remove(&damage.path),
        Remedy::Replay | Remedy::Rewrite => Ok(()),
    }
}

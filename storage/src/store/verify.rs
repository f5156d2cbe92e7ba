//! Checks every byte of a store, and changes none.

use std::collections::BTreeSet;
use std::path::Path;

use super::directory::{self, MARKER_FILE, Marker, TOPICS_DIR};
use crate::context::Context;
use crate::damage::{MISSING_QUEUE, Remedy, UNREADABLE};
use crate::disk::{Access, Disk};
use crate::error::if_found;
use crate::group::DEAD_DIR;
use crate::log::Log;
use crate::name::names_in;
use crate::space::Tenant;
use crate::topic::TopicDir;
use crate::{Damage, QueueId, Result, Verification, status};

pub(super) const PAGE_BYTES: usize = 4 << 10;

pub(super) fn verify(context: &Context, dir: &Path) -> Result<Verification> {
    let (disk, mut found) = (&*context.disk, Verification::default());
    let is_marked = matches!(directory::read_marker(disk, dir)?, Marker::Intact);
    note_file(
        disk,
        &dir.join(MARKER_FILE),
        is_marked,
        "the store's marker is missing or damaged",
        &mut found,
    )?;
    let topics_dir = dir.join(TOPICS_DIR);
    for name in names_in(disk, &topics_dir)? {
        verify_topic(context, &TopicDir::new(&topics_dir, &name), &mut found)?;
    }
    Ok(found)
}

fn verify_topic(context: &Context, topic: &TopicDir, found: &mut Verification) -> Result<()> {
    let disk = &*context.disk;
    let described = match topic.describe(disk) {
        Err(error) if error.is_failure_to_read() => {
            return probe(disk, &topic.0, found)
                .and_then(|any| if any { Ok(()) } else { Err(error) });
        }
        described => described?,
    };
    let Some(described) = described else { return Ok(()) };
    let what = "the topic's settings are missing or damaged, and cautious ones stand in";
    note_file(disk, &topic.settings(), described.settings_damage.is_none(), what, found)?;
    found.damage.extend(
        described
            .missing_queues
            .iter()
            .map(|&queue| Damage::of_file(&topic.queue(queue), 0, MISSING_QUEUE)),
    );
    let groups = topic.group_names(disk)?;
    for queue in described.options.queue_ids() {
        verify_log(context, &topic.queue(queue), queue, Tenant::Messages, found)?;
        for ledger in groups.iter().map(|group| topic.ledger(group, queue)) {
            confirmed(disk, &ledger, found, |found| status::inspect(disk, &ledger, found))?;
            verify_log(context, &ledger.join(DEAD_DIR), queue, Tenant::DeadLetters, found)?;
        }
    }
    Ok(())
}

fn verify_log(
    context: &Context,
    dir: &Path,
    queue: QueueId,
    tenant: Tenant,
    found: &mut Verification,
) -> Result<()> {
    confirmed(&*context.disk, dir, found, |found| {
        Log::snapshot(context, dir, queue, tenant)?.inspect(found)?;
        // Dead letters keep their status beside them.
        if tenant == Tenant::DeadLetters {
            status::inspect(&*context.disk, dir, found)
        } else {
            Ok(())
        }
    })
}

fn note_file(
    disk: &dyn Disk,
    path: &Path,
    is_intact: bool,
    what: &'static str,
    found: &mut Verification,
) -> Result<()> {
    let size = disk.tree_bytes(path)?;
    found.count_file(size as usize);
    found.damage.extend((!is_intact).then(|| Damage::of_file(path, size, what)));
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
        for start in
            (0..size).step_by(PAGE_BYTES).filter(|&start| file.read(start, PAGE_BYTES).is_err())
        {
            found.damage.push(Damage::new(
                &path,
                start..size.min(start + PAGE_BYTES),
                UNREADABLE,
                Remedy::Zero,
            ));
        }
    }
    Ok(found.damage.len() > before)
}

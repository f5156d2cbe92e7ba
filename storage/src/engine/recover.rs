//! What a store's owner does before it opens any log.

use std::sync::Arc;

use super::directory::StoreDir;
use super::options::StoreOptions;
use crate::format::Format;
use crate::journal::{Journal, JournalContents};
use crate::replay::replay;
use crate::runtime::Pool;
use crate::space::Reserve;
use crate::types::{Damage, Error, Recovery, Result};

/// Marks the store as open, replays its journal, and upgrades it if `options` allow.
pub(super) fn recover(
    dir: &StoreDir,
    options: &StoreOptions,
    pool: &Pool,
    seed: u64,
) -> Result<(Recovery, Journal, Arc<Reserve>)> {
    let reserve = open_reserve(dir, options)?;
    let (mut recovery, format) = dir.begin(Some(&reserve))?;
    let contents = dir.read_journal(format)?;
    recovery.damage.extend(contents.found.damage.iter().map(Damage::to_error));
    let mut journal =
        Journal::new(&dir.disk, (&dir.path, format), &reserve, options.upgrades, seed);
    if format == Format::Two && recovery.was_closed && contents.is_empty() {
        journal.open(true)?;
    } else {
        replay_and_empty(dir, contents, &mut journal, &reserve, pool)?;
    }
    Ok((recovery, journal, reserve))
}

/// Replays and empties the journal of a store that is not open. The caller holds its lock.
pub(crate) fn replay_journal(dir: &StoreDir, options: &StoreOptions, format: Format) -> Result<()> {
    let (contents, reserve) = (dir.read_journal(format)?, open_reserve(dir, options)?);
    if contents.is_empty() {
        return Ok(());
    }
    let mut journal = Journal::new(&dir.disk, (&dir.path, format), &reserve, false, 0);
    replay_and_empty(
        dir,
        contents,
        &mut journal,
        &reserve,
        &Pool::new(options.simulation.is_none()),
    )
}

fn open_reserve(dir: &StoreDir, options: &StoreOptions) -> Result<Arc<Reserve>> {
    let StoreOptions { reserve_bytes, min_free_bytes, .. } = *options;
    Reserve::open(dir.disk.clone(), &dir.path, reserve_bytes, min_free_bytes).map(Arc::new)
}

fn replay_and_empty(
    dir: &StoreDir,
    mut contents: JournalContents,
    journal: &mut Journal,
    reserve: &Arc<Reserve>,
    pool: &Pool,
) -> Result<()> {
    let has_frames = !contents.frames.is_empty();
    replay(&mut contents, (&dir.disk, &dir.path), reserve, pool)?;
    match journal.open(false) {
        // The store can be drained without it, and the first transaction tries again.
        Err(Error::DiskFull { .. } | Error::ReadOnly) if !has_frames => Ok(()),
        opened => opened,
    }
}

//! Writes a transaction into its logs and indexes, as `docs/journal.md` describes. The commit that
//! follows decides it.

use std::ptr;
use std::sync::Arc;

use crate::commit::{Commit, Committer, Durable, PartState};
use crate::dedup::DedupFilter;
use crate::format::Draft;
use crate::log::Log;
use crate::status::{StagedCompletions, StatusIndex};
use crate::types::{AppendOptions, Error, Ids, Offset, Result, Status};

/// All that a transaction appends to one log.
pub(crate) struct Append<'a> {
    pub log: &'a Log,
    /// It is given if any of the records has a dedup id that is to be looked up.
    pub dedup: Option<&'a DedupFilter>,
    pub drafts: &'a [Draft<'a>],
}

#[derive(Clone, Copy)]
pub(crate) struct Completion<'a> {
    pub index: &'a StatusIndex,
    pub offset: Offset,
    /// It is `Done` or `Dead`.
    pub status: Status,
    /// This is the group's index of the queue's messages, even if a letter is completed. Its
    /// earlier completions commit too, or a key's earlier message could come again after this one.
    pub messages: &'a StatusIndex,
}

/// Who sees to a transaction's commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Leader {
    /// The caller, who must [wait](Committer::wait) for it.
    Caller,
    Pool,
}

/// Writes all of it or nothing. Returns the ids of each append, and the commit that decides it.
///
/// Each log may come only once, and all transactions must give their logs in one order.
pub(crate) fn write_transaction(
    committer: &Arc<Committer>,
    appends: &[Append<'_>],
    completions: &[Completion<'_>],
    (leader, options): (Leader, &AppendOptions<'_>),
) -> Result<(Vec<Ids>, Commit)> {
    committer.admit_transaction(options)?;
    let mut sifted = Vec::new();
    for (at, append) in appends.iter().enumerate() {
        if let Some(filter) = append.dedup {
            sifted.push((at, filter.sift(append.drafts.iter().copied(), options)?));
        }
    }
    let records_of = |at: usize| match sifted.binary_search_by_key(&at, |&(at, _)| at) {
        Ok(found) => sifted[found].1.fresh(),
        Err(_) => appends[at].drafts,
    };
    for (at, Append { log, .. }) in appends.iter().enumerate() {
        if !records_of(at).is_empty() {
            log.get_ready(options)?;
        }
    }

    let shut_out = committer.begin_transaction(options)?;
    let indexes = stage_completions(completions, options)?;
    let mut logs = Vec::with_capacity(appends.len());
    for (at, Append { log, .. }) in appends.iter().enumerate() {
        logs.push(match records_of(at) {
            [] => log.admit(&options.leave_sync()).map(|_| None)?,
            records => Some(log.stage(records, options)?),
        });
    }
    options.check_last()?;
    for (at, staged) in logs.iter_mut().enumerate() {
        staged.as_mut().map_or(Ok(()), |staged| staged.write(records_of(at)))?;
    }

    // Nothing fails from here on, until the commit.
    let written = Vec::from_iter(logs.into_iter().map(|staged| staged?.accept()));
    indexes.into_iter().for_each(StagedCompletions::accept);
    let parts = appends.iter().map(|append| append.log.state());
    let parts = parts.chain(completions.iter().flat_map(Completion::parts));
    let commit =
        if leader == Leader::Caller { committer.request(parts) } else { committer.start(parts) };
    drop(shut_out);

    let mut sifted = sifted.into_iter().peekable();
    let ids = appends.iter().zip(written).enumerate().map(|(at, (append, written))| {
        match (sifted.next_if(|(of, _)| *of == at), written) {
            (Some((_, sifted)), _) => Ids::Listed(sifted.remember(written).into_iter()),
            (None, Some(written)) => {
                Ids::Consecutive { first: written.id, indexes: 0..append.drafts.len() as u64 }
            }
            (None, None) => Ids::Listed(Default::default()),
        }
    });
    Ok((ids.collect(), commit.map_err(Error::into_unknown)?))
}

impl<'a> Completion<'a> {
    /// The commit must also cover the completed record, or power loss could take it and leave what
    /// was sent for it.
    fn parts(&self) -> impl Iterator<Item = &'a PartState> + use<'a> {
        let log = &self.index.log;
        let source = (self.offset >= log.durable_end()).then(|| log.state());
        [self.index.state(), self.messages.state()].into_iter().chain(source)
    }
}

/// Locks the indexes in the order of their names, which is the order in which a drop does.
fn stage_completions<'a>(
    completions: &[Completion<'a>],
    options: &AppendOptions<'_>,
) -> Result<Vec<StagedCompletions<'a>>> {
    let mut sorted = completions.to_vec();
    sorted.sort_unstable_by_key(|it| (&it.index.name, ptr::from_ref(it.index), it.offset));
    let is_same = |a: &Completion<'_>, b: &Completion<'_>| ptr::eq(a.index, b.index);
    sorted.dedup_by(|a, b| is_same(a, b) && a.offset == b.offset);
    let stage = |run: &[Completion<'a>]| {
        run[0].index.stage(run.iter().map(|it| (it.offset, it.status)), options)
    };
    sorted.chunk_by(is_same).map(stage).collect()
}

//! One try at a commit, from gathering the parts to telling them that they are durable.

use std::mem;
use std::sync::Arc;

use super::generations::Current;
use super::part::{Gathered, Part, PartState, SyncKind, sync_own_files};
use crate::format::Frames;
use crate::runtime::{Pool, Waiters};
use crate::types::Result;

/// A part with more than this to make durable syncs its own files, even within a commit.
const MAX_PART_BYTES: usize = 256 << 10;
/// A commit copies no more than this.
const MAX_COMMIT_BYTES: usize = 4 << 20;

pub(super) struct Attempt {
    members: Vec<Member>,
    may_copy: bool,
}

struct Member {
    part: Part,
    gathered: Gathered,
    has_frames: bool,
}

impl Attempt {
    /// The caller has shut out transactions. Unless it `may_copy`, each part syncs its own files.
    pub fn gather(parts: Vec<Part>, frames: &mut Frames, may_copy: bool) -> Self {
        frames.clear();
        let gather = |part: Part| {
            let (before, allowed) = (frames.len(), if may_copy { MAX_COMMIT_BYTES } else { 0 });
            let gathered = part.gather(frames, allowed.saturating_sub(before).min(MAX_PART_BYTES));
            Member { part, gathered, has_frames: frames.len() > before }
        };
        Self { members: parts.into_iter().map(gather).collect(), may_copy }
    }

    pub fn parts(&self) -> impl Iterator<Item = &PartState> {
        self.members.iter().map(|member| member.part.state())
    }

    /// The parts that a later commit must vouch for, if this one is not written.
    pub fn unvouched(&self) -> impl Iterator<Item = &PartState> {
        self.members.iter().filter(|member| member.has_frames).map(|member| member.part.state())
    }

    /// Whether the commit has a transaction.
    pub fn decides(&self) -> bool {
        self.members.iter().any(|member| member.gathered.decides)
    }

    /// Whether anything is durable only with the commit. If not, its frames merely vouch for logs.
    pub fn needs_journal(&self) -> bool {
        self.members.iter().any(|member| member.gathered.decides || member.gathered.has_copied)
    }

    /// Syncs the parts that have not copied their data. Unless a transaction may need it, one that
    /// fails leaves the attempt. Its frames must not be written, so the others then sync too.
    pub fn sync_own_files(&mut self, pool: &Pool, woken: &mut Vec<Waiters>) -> Result<()> {
        let synced = self.sync_uncopied(pool, woken);
        if synced.is_err() && !self.decides() {
            for Member { gathered, .. } in &mut self.members {
                gathered.needs_own_sync = mem::take(&mut gathered.has_copied);
            }
            return synced.and(self.sync_uncopied(pool, woken));
        }
        synced
    }

    fn sync_uncopied(&mut self, pool: &Pool, woken: &mut Vec<Waiters>) -> Result<()> {
        let large = self.members.iter().filter(|member| member.gathered.needs_own_sync);
        let sync = |part: Part| (sync_own_files(&*part, SyncKind::Request), part);
        let (synced, mut outcome) = (pool.map(large.map(|it| it.part.clone()), sync), Ok(()));
        for (synced, part) in synced {
            if synced.is_err() && !self.decides() {
                self.members.retain(|member| !Arc::ptr_eq(&member.part, &part));
            }
            outcome = outcome.and(synced.map(|waiters| woken.push(waiters)));
        }
        outcome
    }

    pub fn write(&self, frames: &mut Frames, current: &mut Current) -> Result<()> {
        let framed = self.members.iter().filter(|it| it.has_frames).map(|member| &member.part);
        if self.may_copy {
            current.make_room(frames.len(), framed.clone())?;
        }
        current.commit(frames, framed)?;
        // Were the commit then damaged and taken for torn, a completion would outlast its sends.
        if self.decides() {
            current.journal.vouch();
        }
        Ok(())
    }

    /// Completions come last, so that whoever sees one can also read what was sent with it.
    pub fn settle(&self, was_written: bool, woken: &mut Vec<Waiters>) {
        let with =
            |completes| self.members.iter().filter(move |it| it.gathered.completes == completes);
        for Member { part, .. } in with(false).chain(with(true)) {
            let (position, waiters) = part.settle(was_written);
            part.state().raise_durable(position);
            woken.extend((!waiters.is_empty()).then_some(waiters));
        }
    }
}

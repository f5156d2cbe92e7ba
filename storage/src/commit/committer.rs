//! Making parts durable: for a thread that waits, for a future, and for a transaction.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Instant;

use crossbeam_channel::Sender;
use parking_lot::{Mutex, MutexGuard};

use super::attempt::Attempt;
use super::generations::{Current, Generations};
use super::outcome::Commit;
use super::part::{Durable, Part, PartState, SyncKind, WeakPart, sync_own_files};
use super::requests::Requests;
use crate::format::{Format, Frames};
use crate::journal::Journal;
use crate::runtime::{Pool, Waiters};
use crate::space::Reserve;
use crate::types::{AppendOptions, Error, Result, best_effort};

/// A thread that waits for more than this of one part syncs that part's files by itself. So a
/// stream is not written twice, and holds up no commit.
pub(crate) const MAX_REQUEST_BYTES: usize = 64 << 10;

pub(crate) struct Committer {
    pool: Arc<Pool>,
    flusher: Sender<WeakPart>,
    requests: Requests,
    generations: Generations,
    /// A transaction holds this while it is written, and a commit while it gathers. So a commit has
    /// all of a transaction or none.
    transactions: Mutex<()>,
    /// A transaction holds this while it makes room in the journal.
    admitting: Mutex<()>,
    /// The leader puts each commit together in this buffer.
    frames: Mutex<Frames>,
    /// These are all the parts that are open, and some that are gone.
    parts: Mutex<Vec<WeakPart>>,
}

/// One thread's turn as the leader.
#[derive(Default)]
struct Turn {
    is_round: bool,
    /// Each attempt takes in the requests that have come since the last, and so their commit.
    commits: Vec<Commit>,
    /// These are woken once the leader holds no lock.
    woken: Vec<Waiters>,
}

impl Committer {
    /// `checkpointer` is woken whenever [`Self::checkpoint_due`] has come nearer.
    pub fn new(
        journal: Journal,
        reserve: Arc<Reserve>,
        pool: Arc<Pool>,
        flusher: Sender<WeakPart>,
        checkpointer: Waker,
    ) -> Arc<Self> {
        let generations = Generations::new(journal, reserve, checkpointer);
        let (requests, transactions, admitting, frames, parts) = Default::default();
        Arc::new(Self {
            pool,
            flusher,
            requests,
            generations,
            transactions,
            admitting,
            frames,
            parts,
        })
    }

    /// Fails once the store takes no more writes.
    pub fn check(&self) -> Result<()> {
        self.requests.check()
    }

    pub fn format(&self) -> Format {
        self.generations.format()
    }

    /// Upgrades a store of format 1, or fails. The caller holds no lock of a part's.
    pub fn require_format_2(&self) -> Result<()> {
        match self.format() {
            Format::One => self.admit_transaction(&AppendOptions::new()),
            Format::Two => Ok(()),
        }
    }

    /// Takes charge of a part that is durable up to `position`.
    pub fn register(&self, part: WeakPart, position: u64) -> PartState {
        let mut parts = self.parts.lock();
        if parts.len() == parts.capacity() {
            parts.retain(|part| part.strong_count() > 0);
        }
        parts.push(part.clone());
        PartState::new(part, position, self.flusher.clone())
    }

    /// Returns once the part's writes before `position` are durable.
    pub fn sync_to(&self, part: &dyn Durable, position: u64) -> Result<()> {
        let is_durable = || part.state().durable() >= position;
        if !is_durable() && part.is_larger_than(MAX_REQUEST_BYTES) {
            self.sync_own(part, SyncKind::Request)?;
        }
        if is_durable() {
            return Ok(());
        }
        // A commit can fail for another part's sake.
        self.commit([part.state()]).or_else(|error| if is_durable() { Ok(()) } else { Err(error) })
    }

    /// Returns once all that was written to the parts before the call is durable.
    pub fn sync_all(self: &Arc<Self>, parts: impl IntoIterator<Item = Part>) -> Result<()> {
        let wanted = Vec::from_iter(parts.into_iter().map(|part| (part.written(), part)));
        let dirty = || wanted.iter().filter(|(end, part)| part.state().durable() < *end);
        // It is a round even for a part that a commit has covered, whose files may yet be cloned.
        let large = wanted.iter().filter(|(end, part)| {
            let must_tidy = part.begin_round();
            part.state().durable() < *end && (must_tidy || part.is_larger_than(MAX_REQUEST_BYTES))
        });
        let synced = self.sync_each_own(large.map(|(_, part)| part.clone()), SyncKind::Flush);
        if dirty().next().is_none() {
            return synced;
        }
        let committed = self.commit(dirty().map(|(_, part)| part.state()));
        if dirty().next().is_none() { synced } else { synced.and(committed) }
    }

    /// Has the part sync its own files, and the next commit vouch for them.
    pub fn sync_own(&self, part: &dyn Durable, kind: SyncKind) -> Result<()> {
        sync_own_files(part, kind)?.wake();
        let _ = self.requests.add([part.state()]);
        Ok(())
    }

    pub(super) fn sync_each_own(
        self: &Arc<Self>,
        parts: impl IntoIterator<Item = Part>,
        kind: SyncKind,
    ) -> Result<()> {
        let committer = self.clone();
        self.pool.try_map(parts, move |part| committer.sync_own(&*part, kind)).map(drop)
    }

    /// Has the parts put in the next commit, and returns its outcome.
    pub(super) fn commit<'p>(&self, parts: impl IntoIterator<Item = &'p PartState>) -> Result<()> {
        self.commit_as(parts, false)
    }

    /// A part that has failed is left out, or it would fail all who share the commit.
    fn commit_as<'p>(
        &self,
        parts: impl IntoIterator<Item = &'p PartState>,
        is_round: bool,
    ) -> Result<()> {
        let mut checked = Ok(());
        let is_sound = |part: &&PartState| part.check().map_err(|it| checked = Err(it)).is_ok();
        let commit = self.requests.add(parts.into_iter().filter(is_sound))?;
        checked.and(self.follow_or_lead(&commit, is_round))
    }

    /// Has the parts put in the next commit, which the caller must [wait](Self::wait) for.
    pub fn request<'p>(&self, parts: impl IntoIterator<Item = &'p PartState>) -> Result<Commit> {
        self.requests.add(parts)
    }

    /// Has the parts put in the next commit, which a thread of the pool sees to.
    #[inline]
    pub fn start<'p>(
        self: &Arc<Self>,
        parts: impl IntoIterator<Item = &'p PartState>,
    ) -> Result<Commit> {
        let (commit, needs_helper) = self.requests.add_unled(parts)?;
        if needs_helper {
            self.start_helper()?;
        }
        Ok(commit)
    }

    fn start_helper(self: &Arc<Self>) -> Result<()> {
        let committer = self.clone();
        let unled = move || committer.requests.next_unled().map(|it| drop(committer.wait(&it)));
        // With no thread to be had, the flusher's next round leads the commit.
        (self.pool.spawn(move || while unled().is_some() {}))
            .inspect_err(|_| self.requests.leave_to_flusher())
    }

    /// Returns the outcome of a commit. The first thread to wait for one leads it.
    pub fn wait(&self, commit: &Commit) -> Result<()> {
        self.follow_or_lead(commit, false)
    }

    /// As [`Self::commit`], and writes the commit even if it only vouches for logs.
    pub(super) fn commit_round(&self, parts: &[Part]) -> Result<()> {
        self.commit_as(parts.iter().map(|part| part.state()), true)
    }

    fn follow_or_lead(&self, commit: &Commit, is_round: bool) -> Result<()> {
        if commit.claim_lead() {
            let mut turn = Turn { is_round, ..Turn::default() };
            self.generations.with_current(|current| {
                // An earlier leader may have taken this commit into its second attempt.
                if commit.outcome().is_none() {
                    let lead = AssertUnwindSafe(|| self.lead(current, &mut turn));
                    let outcome = catch_unwind(lead).unwrap_or_else(|panic| {
                        // The next commit could otherwise have half of a transaction.
                        self.stop(&Error::STORE_CLOSED);
                        turn.commits.iter().for_each(|it| it.end(Err(Error::STORE_CLOSED)).wake());
                        resume_unwind(panic)
                    });
                    // The followers are woken before the next leader, so that those who send again
                    // at once share its commit. Otherwise two halves of them would take turns.
                    turn.woken.extend(turn.commits.iter().map(|it| it.end(outcome.clone())));
                }
            });
            turn.woken.into_iter().for_each(Waiters::wake);
        }
        commit.wait()
    }

    /// If the first attempt fails, a second asks only for the room that transactions need.
    fn lead(&self, current: &mut Current, turn: &mut Turn) -> Result<()> {
        let mut may_copy = current.journal.is_open() && !current.journal.is_full();
        let mut frames = self.frames.lock();
        loop {
            let shut_out = self.transactions.lock();
            let (parts, commit) = self.requests.take();
            turn.commits.push(commit);
            self.check()?;
            let mut attempt = Attempt::gather(parts, &mut frames, may_copy);
            drop(shut_out);

            let synced = attempt.sync_own_files(&self.pool, &mut turn.woken);
            let must_vouch = turn.is_round && may_copy && synced.is_ok() && !frames.is_empty();
            let must_write = attempt.needs_journal() || must_vouch;
            let written = match must_write {
                true => synced.clone().and_then(|()| attempt.write(&mut frames, current)),
                false => Ok(()),
            };
            let Err(error) = written else {
                attempt.settle(must_write, &mut turn.woken);
                if may_copy && !must_write {
                    let _ = self.requests.add(attempt.unvouched());
                }
                return synced;
            };
            if error.is_failed_sync() {
                self.stop(&error);
            }
            self.requests.add(attempt.parts())?;
            if !mem::take(&mut may_copy) {
                attempt.parts().for_each(PartState::mark_dirty);
                return Err(error);
            }
        }
    }

    /// Has every part refuse writes, since the journal no longer covers them.
    #[cold]
    fn stop(&self, failure: &Error) {
        tracing::error!(%failure, "the store takes no more writes");
        self.requests.refuse(failure);
        let parts = Vec::from_iter(self.parts.lock().iter().filter_map(Weak::upgrade));
        parts.iter().for_each(|part| part.refuse_writes(failure));
    }

    /// Sees to it that the journal can take a transaction. The caller holds no lock of a part's.
    #[inline]
    pub fn admit_transaction(&self, options: &AppendOptions<'_>) -> Result<()> {
        if self.generations.has_room() {
            return Ok(());
        }
        options.may_wait_for_disk()?;
        let _admitting = self.admitting.lock();
        // Another transaction may have made room meanwhile.
        if self.generations.has_room() {
            return Ok(());
        }
        self.checkpoint()?;
        self.generations.with_current(|current| {
            self.check()?;
            if current.journal.is_open() { Ok(()) } else { current.journal.open(false) }
        })
    }

    /// Shuts out other transactions, and the gathering of a commit.
    pub fn begin_transaction(&self, options: &AppendOptions<'_>) -> Result<MutexGuard<'_, ()>> {
        options.lock(&self.transactions)
    }

    pub fn checkpoint_due(&self) -> Option<Instant> {
        self.generations.due()
    }

    /// Empties the journal of the commits that have ended.
    pub fn checkpoint(&self) -> Result<()> {
        self.check()?;
        self.generations.checkpoint(&self.pool, |failure| self.stop(failure))
    }

    /// Syncs a part for the last time, and has it refuse all that follows with `reason`. The journal
    /// may still have frames of it, so a checkpoint must come before its files change.
    pub fn close_part(&self, part: &dyn Durable, reason: &Error) -> Result<()> {
        part.refuse_writes(reason);
        let decided = if part.is_undecided() { self.commit([part.state()]) } else { Ok(()) };
        // A commit can fail for another part's sake.
        let decided =
            decided.or_else(|error| if part.is_undecided() { Err(error) } else { Ok(()) });
        let synced = sync_own_files(part, SyncKind::Close).map(drop);
        // With its files gone, no later commit can take its share of the transaction.
        let decided = decided.inspect_err(|error| part.state().fail(error));
        part.release_files(reason);
        // Were it opened again before a replay, it would lack what the journal has of it.
        decided.and(synced).inspect_err(|error| {
            if part.is_undecided() || self.generations.may_hold(part.state()) {
                self.stop(error);
            }
        })
    }

    /// Ends the last commit, and lets go of the journal and the parts.
    pub fn close(&self) {
        best_effort(self.commit([]));
        self.requests.refuse(&Error::STORE_CLOSED);
        best_effort(self.wait(&self.requests.next()));
        self.generations.close();
    }
}

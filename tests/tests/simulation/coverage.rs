//! Which states of sealed segments a run has reached, by the names of its files.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ferrylog_tests::TOPIC;
use ferrylog_tests::files::SegmentFile;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reached {
    Thinning,
    SecondThinning,
    Hole,
    MergedHoles,
    Compression,
    CompressedThinning,
    ThinnedLetters,
    HoleInLetters,
    OpeningAtPack,
    OpeningAtHole,
    TruncationInSealed,
    TruncationInThinned,
    TruncationInLast,
    LateStart,
    SeekOverRemoved,
    NewGroupOverRemoved,
    StragglerFinished,
    StragglerForwarded,
}

impl Reached {
    pub const ALL: [Self; 18] = [
        Self::Thinning,
        Self::SecondThinning,
        Self::Hole,
        Self::MergedHoles,
        Self::Compression,
        Self::CompressedThinning,
        Self::ThinnedLetters,
        Self::HoleInLetters,
        Self::OpeningAtPack,
        Self::OpeningAtHole,
        Self::TruncationInSealed,
        Self::TruncationInThinned,
        Self::TruncationInLast,
        Self::LateStart,
        Self::SeekOverRemoved,
        Self::NewGroupOverRemoved,
        Self::StragglerFinished,
        Self::StragglerForwarded,
    ];
}

#[derive(Default)]
pub struct Coverage {
    pub reached: BTreeSet<Reached>,
    /// Each of the first topic's segments comes with its queue, unless it has dead letters.
    segments: Vec<(Option<usize>, SegmentFile)>,
}

impl Coverage {
    pub fn note(&mut self, what: Reached, is_reached: bool) {
        self.reached.extend(is_reached.then_some(what));
    }

    /// Takes the files of the store at `path`. Returns whether a queue has a new pack.
    pub fn look(&mut self, files: &[(PathBuf, u64)], path: &Path) -> bool {
        let topic = path.join("topics").join(TOPIC);
        let parse = |(path, _): &(PathBuf, u64)| {
            let queue = path.parent()?.file_name()?.to_str()?.parse().ok();
            Some((queue, SegmentFile::parse(path).filter(|_| path.starts_with(&topic))?))
        };
        let old = std::mem::replace(&mut self.segments, files.iter().filter_map(parse).collect());
        let mut new = self.segments.clone();
        new.retain(|it| it.1.pack.is_some() && !old.contains(it));
        for (queue, file) in &new {
            let (is_hole, is_thinned) = (file.is_hole(), file.is_thinned());
            if queue.is_none() {
                self.note(Reached::ThinnedLetters, is_thinned);
                self.note(Reached::HoleInLetters, is_hole);
                continue;
            }
            let replaced = old.iter().filter(|(of, it)| of == queue && file.covers(it.base));
            let mut replaced = replaced.map(|(_, it)| it);
            self.note(Reached::Thinning, is_thinned);
            self.note(Reached::Hole, is_hole);
            self.note(Reached::Compression, file.is_compressed() && !is_thinned);
            self.note(Reached::CompressedThinning, file.is_compressed() && is_thinned);
            self.note(Reached::MergedHoles, is_hole && replaced.clone().any(SegmentFile::is_hole));
            let had_more = |it: &SegmentFile| it.is_thinned() && it.pack > file.pack;
            self.note(Reached::SecondThinning, is_thinned && replaced.any(had_more));
        }
        new.iter().any(|(queue, _)| queue.is_some())
    }

    fn segment_at(&self, queue: usize, offset: u64) -> Option<&SegmentFile> {
        let earlier =
            self.segments.iter().filter(|(of, it)| *of == Some(queue) && it.base <= offset);
        earlier.map(|(_, file)| file).next_back()
    }

    pub fn note_opening(&mut self, queue: usize) {
        if let Some(last) = self.segment_at(queue, u64::MAX).filter(|last| last.pack.is_some()) {
            let what = if last.is_hole() { Reached::OpeningAtHole } else { Reached::OpeningAtPack };
            self.reached.insert(what);
        }
    }

    /// These offsets have been truncated from a queue that ends at `end`.
    pub fn note_truncation(&mut self, queue: usize, offsets: Range<u64>, end: u64) {
        let is_split = |it: &&SegmentFile| it.base < offsets.end && offsets.end < end;
        let Some(file) = self.segment_at(queue, offsets.end).filter(is_split) else { return };
        let what = match file.is_thinned() {
            true => Reached::TruncationInThinned,
            false if self.segment_at(queue, end) == Some(file) => Reached::TruncationInLast,
            false => Reached::TruncationInSealed,
        };
        self.note(what, !offsets.is_empty());
    }

    /// The status of a message in a thinned segment is sparse.
    pub fn note_finished(&mut self, what: Reached, queue: usize, offset: u64) {
        self.note(what, self.segment_at(queue, offset).is_some_and(SegmentFile::is_thinned));
    }
}

//! The record of what a log, and each of its groups, has lost.
//!
//! It is one file, replaced whole, so a drop and each group's count of it are one atomic change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rangemap::RangeSet;

use super::block::Magic;
use super::record::check_size;
use crate::fs::{Disk, MAX_METADATA_BYTES};
use crate::types::{Error, Loss, LossCause, Offset, QueueId, Result};

const MAGIC: Magic = Magic::first(b"ferrylos");
/// Of the losses below a log's first offset, so many of each cause are kept apart. Older ones are
/// merged, which keeps their count exact and their range true.
const MAX_PAST_LOSSES: usize = 16;
const CAUSES: [LossCause; 4] =
    [LossCause::Dropped, LossCause::Damaged, LossCause::DamagedDeadLetters, LossCause::Truncated];

/// The losses of the log itself are kept under this group name.
pub(crate) const WHOLE_LOG: &str = "";

/// Each group's losses are in order of offset.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Losses(BTreeMap<String, Vec<Loss>>);

impl Losses {
    pub fn of(&self, group: &str) -> &[Loss] {
        self.0.get(group).map_or(&[], Vec::as_slice)
    }

    /// Returns the offsets that `group` need not read: a repair removed them, or it met their damage.
    pub fn gaps(&self, group: &str) -> RangeSet<Offset> {
        let losses = self.of(WHOLE_LOG).iter().chain(self.of(group));
        let damaged = losses.filter(|loss| loss.cause.is_damage());
        damaged.map(|loss| loss.offsets.clone()).collect()
    }

    /// Whether damage may have cost a group this message, or has surely cost the log.
    pub fn is_lost_to_damage(&self, offset: Offset) -> bool {
        self.0.iter().any(|(group, losses)| {
            let mut damaged = losses.iter().filter(|loss| loss.cause.is_damage());
            damaged.any(|Loss { offsets, messages, .. }| {
                offsets.contains(&offset)
                    && (group != WHOLE_LOG || *messages == offsets.end - offsets.start)
            })
        })
    }

    /// All before this offset was dropped or truncated, or finished before that.
    pub fn dropped_end(&self) -> Offset {
        let dropped = self.of(WHOLE_LOG).iter().filter(|loss| !loss.cause.is_damage());
        dropped.map(|loss| loss.offsets.end).max().unwrap_or_default()
    }

    /// No offset before this may be given to a new message.
    pub fn highest_end(&self) -> Offset {
        self.0.values().flatten().map(|loss| loss.offsets.end).max().unwrap_or_default()
    }

    /// Adds a loss of `group` in a log that starts at `first`.
    pub fn add(&mut self, group: &str, loss: Loss, first: Offset) {
        add_loss(self.0.entry(group.to_owned()).or_default(), loss, first);
    }

    pub fn forget(&mut self, group: &str) {
        self.0.remove(group);
    }

    pub fn path(dir: &Path) -> PathBuf {
        dir.join("losses")
    }

    pub fn save(&self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        let mut words: Vec<u64> = Vec::new();
        for (group, losses) in &self.0 {
            words.extend([group.len() as u64, losses.len() as u64]);
            words.extend(group.as_bytes().chunks(8).map(|chunk| {
                u64::from_le_bytes(std::array::from_fn(|at| chunk.get(at).copied().unwrap_or(0)))
            }));
            for Loss { offsets, messages, cause, .. } in losses {
                words.extend([offsets.start.0, offsets.end.0, *messages, *cause as u64]);
            }
        }
        let bytes = MAGIC.encode(&words);
        check_size("record of a queue's losses", bytes.len(), MAX_METADATA_BYTES)?;
        disk.replace_file(&Self::path(dir), &bytes)
    }

    pub fn load(disk: &dyn Disk, dir: &Path, queue: QueueId) -> Result<Self> {
        let path = Self::path(dir);
        Self::decode(&MAGIC.decode(&disk.read_file(&path)?, &path)?, queue)
            .ok_or_else(|| Error::damaged(&path, "it is not a list of losses"))
    }

    fn decode(mut words: &[u64], queue: QueueId) -> Option<Self> {
        let mut groups = BTreeMap::new();
        while let Some((&[name_len, count], rest)) = words.split_first_chunk() {
            let (name_len, count) = (usize::try_from(name_len).ok()?, usize::try_from(count).ok()?);
            let (name, rest) = rest.split_at_checked(name_len.div_ceil(8))?;
            let (entries, rest) = rest.split_at_checked(count.checked_mul(4)?)?;
            let name = name.iter().flat_map(|word| word.to_le_bytes()).take(name_len).collect();
            let losses = entries.as_chunks().0.iter().map(|&[start, end, messages, cause]| {
                let offsets = Offset::stored(start)?..Offset::stored(end)?;
                let cause = *CAUSES.iter().find(|known| **known as u64 == cause)?;
                let is_possible = (1..=offsets.end - offsets.start).contains(&messages);
                is_possible.then(|| Loss::new(queue, offsets, messages, cause))
            });
            groups.insert(String::from_utf8(name).ok()?, losses.collect::<Option<Vec<Loss>>>()?);
            words = rest;
        }
        words.is_empty().then_some(Self(groups))
    }
}

/// Adds to a list of losses in a log that starts at `first`, and keeps the list short.
pub(crate) fn add_loss(losses: &mut Vec<Loss>, loss: Loss, first: Offset) {
    let (cause, start) = (loss.cause, loss.offsets.start);
    let adjoins = |known: &&mut Loss| known.cause == cause && known.offsets.end == start;
    match losses.iter_mut().find(adjoins) {
        Some(known) => known.absorb(&loss),
        None => losses.push(loss),
    }
    losses.sort_by_key(|loss| loss.offsets.start);
    let is_past = |loss: &Loss| loss.cause == cause && loss.offsets.end <= first;
    let past: Vec<usize> = (0..losses.len()).filter(|&at| is_past(&losses[at])).collect();
    for &at in past[..past.len().saturating_sub(MAX_PAST_LOSSES - 1)].iter().skip(1).rev() {
        let merged = losses.remove(at);
        losses[past[0]].absorb(&merged);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_losses_merge_and_keep_their_count() {
        let mut losses = Losses::default();
        for start in (0..1000).map(|round| Offset(round * 10)) {
            let loss = Loss {
                queue: QueueId(0),
                offsets: start..start + 5,
                messages: 3,
                cause: LossCause::Dropped,
            };
            losses.add("g", loss, start + 5);
        }
        let kept = losses.of("g");
        assert_eq!(kept.len(), MAX_PAST_LOSSES);
        assert_eq!(kept.iter().map(|loss| loss.messages).sum::<u64>(), 3000);
        assert_eq!((kept[0].offsets.start, losses.highest_end()), (Offset(0), Offset(9995)));
    }
}

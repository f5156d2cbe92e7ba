//! A table of dedup ids. It covers a range of offsets, whatever segments have them or had them.
//!
//! Its head is followed by a Bloom filter, which turns most new ids away at the cost of one cache
//! line, and then by the entries in the order of their digests. Both are pages like any table's.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use siphasher::sip128::SipHasher13;

use super::pages::{PAGE_BYTES, Paged, seed_of};
use super::read::{Entries, Table};
use super::write::TableWriter;
use crate::format::block::Magic;
use crate::fs::{Access, Disk, File, MapBudget};
use crate::types::{Error, MessageId, Offset, Result, Timestamp};

const MAGIC: Magic = Magic::first(b"ferryids");
const SUFFIX: &str = ".ids";
/// With these, about one new id in 5,000 passes a filter.
const FILTER_BITS_PER_ID: u64 = 24;
const BLOCK_BITS: u64 = 256;
/// A filter of up to this size is kept on the heap, since mappings are limited in number.
const MAX_HEAP_FILTER_BYTES: usize = 16 << 10;

type Block = [u64; 4];
/// An [`IdEntry`] as it is stored and sorted.
pub(crate) type IdWords = [u64; 6];

/// A 128-bit hash stands for an id, so that a long one costs no more than a short one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Digest([u64; 2]);

impl Digest {
    pub fn of(dedup_id: &[u8]) -> Self {
        Self(SipHasher13::new().hash(dedup_id).as_u64().into())
    }

    /// Blocks follow the order of digests, so a filter can be written as its entries are.
    fn block_among(self, blocks: usize) -> usize {
        ((u128::from(self.0[0]) * blocks as u128) >> 64) as usize
    }

    fn bits(self) -> Block {
        let bit = |number: usize| 1 << (self.0[1] >> (6 * number) & 63);
        std::array::from_fn(|word| bit(2 * word) | bit(2 * word + 1))
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct IdEntry {
    pub digest: Digest,
    /// How many of the table's ids came before it.
    pub rank: u64,
    pub id: MessageId,
    pub stamp: Timestamp,
}

impl From<IdEntry> for IdWords {
    fn from(IdEntry { digest: Digest([high, low]), rank, id, stamp }: IdEntry) -> Self {
        [high, low, rank, (id.to_bits() >> 64) as u64, id.offset().0, stamp.0]
    }
}

impl From<IdWords> for IdEntry {
    fn from([high, low, rank, salt, offset, stamp]: IdWords) -> Self {
        let id = MessageId::from_bits(u128::from(salt) << 64 | u128::from(offset));
        Self { digest: Digest([high, low]), rank, id, stamp: Timestamp(stamp) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct IdHead {
    pub offsets: Range<Offset>,
    pub ids: u64,
    /// No stamp is outside these two.
    pub oldest: Timestamp,
    pub newest: Timestamp,
    /// The lowest that the clock is known to have been since the last id was stored.
    pub seen: Timestamp,
}

impl IdHead {
    /// Returns the most that a table of this many ids takes.
    pub fn max_file_bytes(ids: u64) -> u64 {
        3 * PAGE_BYTES as u64 + 52 * ids
    }

    pub fn file_bytes(&self) -> u64 {
        self.sections().1.end_position() as u64
    }

    fn words(&self) -> [u64; 6] {
        let Self { offsets, ids, oldest, newest, seen } = self;
        [offsets.start.0, offsets.end.0, *ids, oldest.0, newest.0, seen.0]
    }

    fn sections(&self) -> (Section<4>, Section<6>) {
        let blocks = self.ids.saturating_mul(FILTER_BITS_PER_ID) / BLOCK_BITS + 1;
        let filter =
            Section { first_page: 0, entries: blocks as usize, seed: seed_of(&self.words()) };
        let (first_page, entries) = (filter.pages(), self.ids as usize);
        (filter, Section { first_page, entries, seed: filter.seed })
    }
}

/// The filter or the entries.
#[derive(Clone, Copy)]
pub(crate) struct Section<const WORDS: usize> {
    first_page: usize,
    entries: usize,
    seed: u32,
}

impl<const WORDS: usize> Paged for Section<WORDS>
where
    [u64; WORDS]: Default,
{
    type Entry = [u64; WORDS];

    fn first_page(&self) -> usize {
        self.first_page
    }

    fn entry_words(&self) -> usize {
        WORDS
    }

    fn entry_count(&self) -> usize {
        self.entries
    }

    fn first_words(&self) -> Range<u64> {
        0..u64::MAX
    }

    fn seed(&self) -> u32 {
        self.seed
    }
}

pub(crate) type IdEntries = Entries<Section<6>>;

pub(crate) struct IdTable {
    pub head: IdHead,
    file: Arc<dyn File>,
    entries: Arc<Table<Section<6>>>,
    /// Every page of this has been checked.
    filter: OnceLock<Arc<Table<Section<4>>>>,
}

impl IdTable {
    pub fn path(dir: &Path, offsets: &Range<Offset>) -> PathBuf {
        dir.join(file_name(offsets))
    }

    /// Returns the offsets of the tables in a directory, in order and the widest first.
    pub fn list(disk: &dyn Disk, dir: &Path) -> Result<Vec<Range<Offset>>> {
        let parse = |entry: &String| {
            let (first, end) = entry.strip_suffix(SUFFIX)?.split_once('-')?;
            let offsets = Offset::stored(first.parse().ok()?)?..Offset::stored(end.parse().ok()?)?;
            (!offsets.is_empty() && file_name(&offsets) == *entry).then_some(offsets)
        };
        let mut tables = Vec::from_iter(disk.list(dir)?.iter().filter_map(parse));
        tables.sort_unstable_by_key(|offsets| (offsets.start, std::cmp::Reverse(offsets.end)));
        Ok(tables)
    }

    /// Reads only the head.
    pub fn open(
        disk: &dyn Disk,
        dir: &Path,
        offsets: &Range<Offset>,
        access: Access,
    ) -> Result<Self> {
        let path = Self::path(dir, offsets);
        let file = disk.open(&path, access)?;
        let [first, end, ids, times @ ..] =
            MAGIC.decode_array::<6>(&file.read(0, PAGE_BYTES)?, &path)?;
        let [oldest, newest, seen] = times.map(Timestamp);
        let head = IdHead { offsets: Offset(first)..Offset(end), ids, oldest, newest, seen };
        let size = file.size()? as u64;
        if head.offsets != *offsets || ids > size || head.file_bytes() != size {
            return Err(Error::damaged(&path, "it is not the table that its name says"));
        }
        let entries = Arc::new(Table::over(file.clone(), head.sections().1));
        Ok(Self { head, file, entries, filter: OnceLock::new() })
    }

    /// Checks the filter, and keeps it in memory if the budget allows.
    pub fn load_filter(&self, budget: &MapBudget) -> Result<()> {
        if self.filter.get().is_none() {
            let filter = self.stored_filter();
            let is_small = filter.head.end_position() <= MAX_HEAP_FILTER_BYTES;
            let filter = if is_small { filter.on_heap() } else { filter.mapped(budget) }?;
            filter.verify()?;
            self.filter.get_or_init(|| Arc::new(filter));
        }
        Ok(())
    }

    /// Checks every page.
    pub fn verify(&self) -> Result<()> {
        self.stored_filter().verify().and_then(|()| self.entries.verify())
    }

    /// Returns whether a filter in memory shows that the table does not have this id.
    #[inline]
    pub fn surely_lacks(&self, digest: Digest) -> bool {
        let block =
            |filter: &Table<Section<4>>| filter.peek(digest.block_among(filter.head.entries));
        self.filter.get().and_then(|it| block(it)).is_some_and(|block| !passes(digest, block))
    }

    /// Reads the latest entry of this id.
    pub fn find(&self, digest: Digest) -> Result<Option<IdEntry>> {
        // One page of a filter that is not mapped saves several of entries.
        if let Some(filter) = self.filter.get()
            && let Some(block) = filter.entries(digest.block_among(filter.head.entries)).next()
            && !passes(digest, block?)
        {
            return Ok(None);
        }
        let mut latest = None;
        for entry in self.entries.seek(digest.0[0])? {
            let entry = IdEntry::from(entry?);
            if entry.digest > digest {
                break;
            }
            latest = Some(entry).filter(|it| it.digest == digest);
        }
        Ok(latest)
    }

    pub fn entries(&self) -> IdEntries {
        self.entries.entries(0)
    }

    fn stored_filter(&self) -> Table<Section<4>> {
        Table::over(self.file.clone(), self.head.sections().0)
    }
}

fn file_name(offsets: &Range<Offset>) -> String {
    format!("{:020}-{:020}{SUFFIX}", offsets.start.0, offsets.end.0)
}

#[inline]
fn passes(digest: Digest, block: Block) -> bool {
    digest.bits().iter().zip(block).fold(0, |missing, (bits, word)| missing | bits & !word) == 0
}

pub(crate) struct IdTableWriter {
    entries: TableWriter<Arc<dyn File>>,
    filter: TableWriter<Arc<dyn File>>,
    blocks: usize,
    /// This block of the filter is being filled, and follows the `written` ones.
    block: Block,
    written: usize,
}

impl IdTableWriter {
    /// Starts a table, which must then be given as many entries as `head` says, in order.
    pub fn new(file: &Arc<dyn File>, head: &IdHead) -> Result<Self> {
        file.write(0, &MAGIC.encode(&head.words()))?;
        let (filter, entries) = head.sections();
        Ok(Self {
            entries: TableWriter::of_pages(file.clone(), &entries),
            filter: TableWriter::of_pages(file.clone(), &filter),
            blocks: filter.entries,
            block: Block::default(),
            written: 0,
        })
    }

    #[inline]
    pub fn push(&mut self, entry: IdWords) -> Result<()> {
        let digest = IdEntry::from(entry).digest;
        self.write_blocks_before(digest.block_among(self.blocks))?;
        self.block.iter_mut().zip(digest.bits()).for_each(|(word, bits)| *word |= bits);
        self.entries.push(&entry)
    }

    /// Writes what is left, with no sync.
    pub fn finish(mut self) -> Result<()> {
        self.write_blocks_before(self.blocks)?;
        self.filter.finish().and_then(|()| self.entries.finish())
    }

    fn write_blocks_before(&mut self, end: usize) -> Result<()> {
        while self.written < end {
            self.filter.push(&std::mem::take(&mut self.block))?;
            self.written += 1;
        }
        Ok(())
    }
}

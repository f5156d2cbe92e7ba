//! The bytes and the name of each kind of stored file, as `docs/format.md` describes them.
//!
//! A module here encodes, decodes and checks one kind of file. When to write or sync it is for the
//! layers above to decide. To add a field to a record, start at `record/fields.rs`.

mod block;
mod clock_step;
mod compressed;
mod dead_letter;
mod dir_name;
mod extent;
mod finish_times;
mod group_start;
mod journal;
mod losses;
mod marker;
mod pack;
mod record;
mod segment_header;
mod segment_index;
mod segment_name;
mod settings;
mod slots;
mod status;
mod status_file;
mod table;
mod topic_dir;

pub(crate) use clock_step::ClockStep;
pub(crate) use compressed::{BLOCK_BYTES, Directory};
pub use dead_letter::{DeadLetter, Verdict};
pub(crate) use dir_name::names_in;
pub(crate) use extent::{Extent, ExtentFile};
pub(crate) use finish_times::{FinishTime, FinishTimes};
pub(crate) use group_start::{move_start, read_start, start_among, write_start};
pub(crate) use journal::{
    COMMIT_HEAD_BYTES, Change, CompletionCounts, Frame, Frames, Generation, PartName, decode_frames,
};
pub use journal::{FIRST_COMMIT, JOURNAL_FILES};
pub(crate) use losses::{Losses, WHOLE_LOG, add_loss};
pub(crate) use marker::{Format, LOCK_FILE, MARKER_FILE, Marker, read_marker};
pub(crate) use pack::Pack;
pub use record::{Body, HEAD_BYTES, Message, Record};
pub(crate) use record::{
    Checksum, Draft, Field, FieldSet, Head, MAX_BATCH_BYTES, Mark, Outline, Unreadable, batch_len,
    check_size,
};
pub use segment_header::FIRST_POSITION;
pub(crate) use segment_header::{Cursor, Header, WATERMARK_POSITION, Watermark};
pub(crate) use segment_index::{Index, IndexEntry, Indexer, STRIDE_BYTES};
pub(crate) use segment_name::{FileKind, SegmentName};
pub(crate) use slots::{SlotValue, Slots};
pub(crate) use status::{MAX_COMPLETIONS, WORD_BYTES, Word, WordAddress};
pub(crate) use status_file::{
    CHECKPOINT_FILE, StatusFile, StatusLayout, StatusName, floor_of, read_checkpoint, write_sparse,
};
pub use table::DelayKind;
pub(crate) use table::{BLOCK_OFFSETS, DueBlock, MARK_OFFSETS};
pub(crate) use table::{Digest, IdEntries, IdEntry, IdHead, IdTable, IdTableWriter, IdWords};
pub(crate) use table::{Entries, Entry, Table, TableHead, TableKind, TableWriter};
pub(crate) use topic_dir::{DEAD_DIR, STAGING_DIR, StoredTopic, TopicDir, remove_staging};

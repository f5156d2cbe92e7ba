//! Building the sorted tables of a log's segments, and finding records through them.
//!
//! A table only saves time. If it is missing, short or damaged, the log answers. The kinds and
//! their bytes are in `format/table`, and the life of their files in `log/tables.rs`.

mod build;
mod schedule;

pub(crate) use schedule::{Urgency, complete_table, tend_tables};

//! Telling from a table and a group's status which records of a block the group need not read.

use std::time::SystemTime;

use super::table::BlockTable;
use super::{Delayed, OffsetSet};
use crate::format::DelayKind;
use crate::status::StatusIndex;
use crate::types::{Offset, Result, Status, Timestamp};

/// The messages of a block, from some offset on, that are neither finished nor dead.
#[derive(Debug, Clone)]
pub struct DelaySurvey {
    /// Those that are delayed, for each kind that there is.
    pub delayed: Vec<DelaySummary>,
    /// Those that are not. The survey ends where this set does, which may be within the block.
    pub others: OffsetSet,
    /// Timestamps and attempts show that the time of day has got this far.
    pub reached: SystemTime,
}

/// The messages of a survey that have one kind of delay.
#[derive(Debug, Clone, Copy)]
pub struct DelaySummary {
    /// The kind.
    pub kind: DelayKind,
    /// How many they are.
    pub count: u64,
    /// The one that is due first.
    pub first: Delayed,
    /// None is due later than this.
    pub last_due: SystemTime,
}

/// Surveys the rest of the block with this offset, as far as its table goes.
pub(crate) fn survey_block(status: &StatusIndex, from: Offset) -> Result<Option<DelaySurvey>> {
    let Some(span) = status.log.span(from) else { return Ok(None) };
    let Some(table) = BlockTable::open(&status.log, &span, from..span.offsets.end) else {
        return Ok(None);
    };
    let Some(newest) = span.newest_time(Timestamp(u64::MAX)) else { return Ok(None) };
    let mut unsettled = OffsetSet::new(table.block.start..table.covered.end);
    let mut tried = unsettled.clone();
    status.each_unfinished(table.covered.clone(), |run, status| {
        if !status.is_settled() {
            (run.start.0..run.end.0).for_each(|offset| unsettled.insert(Offset(offset)));
            if status != Status::NEW {
                tried.insert(run.start);
            }
        }
    })?;
    let mut survey = DelaySurvey { delayed: Vec::new(), others: unsettled, reached: newest.into() };
    Ok(survey.take_out_delayed(&table, &tried).ok().flatten().map(|()| survey))
}

impl DelaySurvey {
    /// Returns `None` if the table's lists disagree with its marks.
    fn take_out_delayed(&mut self, table: &BlockTable, tried: &OffsetSet) -> Result<Option<()>> {
        let mut sets = DelayKind::ALL.map(|_| OffsetSet::new(table.block.start..table.covered.end));
        for mark in table.marks()? {
            let mark = mark?;
            for (kind, set) in DelayKind::ALL.into_iter().zip(&mut sets) {
                self.others.move_marked(table.block.read_mark(mark, kind), set);
            }
        }
        for (kind, set) in DelayKind::ALL.into_iter().zip(sets).filter(|(_, set)| set.len() > 0) {
            let (mut first, mut tried_left) = (None, set.shared_with(tried));
            let mut entries = table.delayed(kind, Delayed::FIRST)?;
            while first.is_none() || tried_left > 0 {
                let Some(delayed) = entries.next().transpose()? else { return Ok(None) };
                if set.contains(delayed.offset) {
                    first.get_or_insert(delayed);
                    if tried.contains(delayed.offset) {
                        (self.reached, tried_left) =
                            (self.reached.max(delayed.due), tried_left - 1);
                    }
                }
            }
            let Some((first, last)) = first.zip(table.last(kind)?) else { return Ok(None) };
            self.delayed.push(DelaySummary { kind, count: set.len(), first, last_due: last.due });
        }
        Ok(Some(()))
    }
}

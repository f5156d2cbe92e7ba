//! When a log's tables are built.
//!
//! A sealed segment gets its tables once it is durable. Those of the last segment are extended now
//! and then, so that another process need read little of it. Each extension writes the table anew,
//! so it waits for new records in proportion to the table's size.

use std::time::Duration;

use super::build::{Extension, extend};
use crate::format::TableKind;
use crate::log::{Log, Schedule};
use crate::segment::Span;
use crate::types::{Offset, Result, Timestamp, if_found};

/// Nothing tells the store when there is room again, or a fault clears.
const RETRY: Duration = Duration::from_secs(30);
/// The last segment is looked at this often at most. If it has not grown in between, it is at rest.
const TAIL_INTERVAL: Duration = Duration::from_secs(1);
/// Reading fewer new bytes than this costs no more than one seek in a segment.
const MIN_NEW_BYTES: u64 = 256 << 10;
/// A table takes a block at least, so the few records that are left of a segment get none.
const MIN_THINNED_BYTES: usize = 16 << 10;
/// While a log grows, extending its tables adds a quarter at most to what it writes.
const NEW_BYTES_PER_TABLE_BYTE: u64 = 4;
const TABLE_BYTES_PER_NEW_BYTE_AT_REST: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    Background,
    /// No more is going to be appended, and there is no later chance.
    Closing,
}

/// Takes one step of building, if any is due. Returns how soon to call again, unless only an append
/// can give it more to do.
pub(crate) fn tend_tables(log: &Log, now: Timestamp, urgency: Urgency) -> Option<Duration> {
    let mut schedule = log.manifest.tables.begin_building().ok()?;
    if let Some(wait) = schedule.failed_at.and_then(|failed| time_left(failed, RETRY, now)) {
        return Some(wait);
    }
    let has_failed = schedule.failed_at.take().is_some();
    step(log, &mut schedule, now, urgency).unwrap_or_else(|error| {
        log.check_open().ok()?;
        if !has_failed && !error.is_lack_of_room() {
            tracing::warn!(%error, "cannot build a segment's tables for now");
        }
        schedule.failed_at = Some(now);
        Some(RETRY)
    })
}

/// Makes one table cover all the durable records of a segment, unless the segment needs none.
pub(crate) fn complete_table(log: &Log, span: &Span, kind: TableKind) -> Result<()> {
    let _building = log.manifest.tables.begin_building()?;
    let end = span.offsets.end.min(log.durable_end());
    while log.span_of(span.name()).is_some() {
        let tables = lacking(log, span, end, |it| it == kind)?;
        if tables.is_empty() {
            break;
        }
        extend(log, span, tables, end)?;
    }
    Ok(())
}

fn step(
    log: &Log,
    schedule: &mut Schedule,
    now: Timestamp,
    urgency: Urgency,
) -> Result<Option<Duration>> {
    while let Some(&base) = schedule.to_revisit.first() {
        let sealed = log.span(base).filter(|span| span.is_sealed);
        match sealed.map_or(Ok(Sealed::Complete), |span| tend_sealed(log, &span, urgency)) {
            Ok(Sealed::Complete) => {}
            Ok(Sealed::Extended) => return Ok(Some(Duration::ZERO)),
            _ => schedule.complete_before = schedule.complete_before.min(base),
        }
        schedule.to_revisit.remove(&base);
    }
    // A segment that cannot be read must not keep the later ones from their tables.
    let mut outcome = Ok(());
    let from = schedule.complete_before;
    let start = log.span(from).or_else(|| log.spans().find(|span| span.offsets.end > from));
    for span in std::iter::successors(start, |span| log.span(span.offsets.end)) {
        if !span.is_sealed {
            return tend_tail(log, &span, schedule, now, urgency)
                .and_then(|due| outcome.map(|()| due));
        }
        match tend_sealed(log, &span, urgency) {
            Ok(Sealed::Complete) if outcome.is_ok() => schedule.complete_before = span.offsets.end,
            Ok(Sealed::Complete) => {}
            Ok(Sealed::NotDurable) => break,
            Ok(Sealed::Extended) => return Ok(Some(Duration::ZERO)),
            Err(error) if error.is_lack_of_room() => return Err(error),
            Err(error) => outcome = Err(error),
        }
    }
    outcome.map(|()| None)
}

enum Sealed {
    Complete,
    NotDurable,
    Extended,
}

fn tend_sealed(log: &Log, span: &Span, urgency: Urgency) -> Result<Sealed> {
    let end = span.offsets.end;
    let tables = lacking(log, span, end, |_| true)?;
    if tables.is_empty() {
        return Ok(Sealed::Complete);
    }
    if urgency == Urgency::Closing {
        log.sync_to(end)?;
    }
    if end > log.durable_end() {
        return Ok(Sealed::NotDurable);
    }
    extend(log, span, tables, end).map(|()| Sealed::Extended)
}

fn tend_tail(
    log: &Log,
    span: &Span,
    schedule: &mut Schedule,
    now: Timestamp,
    urgency: Urgency,
) -> Result<Option<Duration>> {
    let (is_closing, end) = (urgency == Urgency::Closing, span.offsets.end);
    let has_grown = schedule.tail_seen.is_none_or(|(_, seen)| seen != end);
    if is_closing {
        log.note_end();
    } else if !has_grown && !schedule.tail_lags {
        return Ok(None);
    }
    let bytes = span.segment.record_bytes() as u64;
    if bytes < MIN_NEW_BYTES {
        return Ok(None);
    }
    let mut tables = lacking(log, span, end, |_| true)?;
    let new_bytes = |table: &Extension| {
        let share = u128::from(end - table.head.end) * u128::from(bytes);
        (share / u128::from(end - span.offsets.start).max(1)) as u64
    };
    let table_bytes = |table: &Extension| table.head.file_bytes() as u64;
    tables.retain(|it| {
        new_bytes(it) >= MIN_NEW_BYTES.max(table_bytes(it) / TABLE_BYTES_PER_NEW_BYTE_AT_REST)
    });
    schedule.tail_lags = !tables.is_empty();
    if tables.is_empty() {
        schedule.tail_seen = Some((now, end));
        return Ok(None);
    }
    if is_closing {
        log.sync_to(end)?;
    } else {
        let (seen_at, _) = *schedule.tail_seen.get_or_insert((now, end));
        if let Some(wait) = time_left(seen_at, TAIL_INTERVAL, now) {
            return Ok(Some(wait));
        }
        schedule.tail_seen = Some((now, end));
        tables
            .retain(|it| !has_grown || new_bytes(it) >= table_bytes(it) * NEW_BYTES_PER_TABLE_BYTE);
    }
    extend(log, span, tables, end.min(log.durable_end()))?;
    Ok(Some(if is_closing { Duration::ZERO } else { TAIL_INTERVAL }))
}

/// Returns those of the segment's tables that are picked, and that stop short of `end`.
fn lacking(
    log: &Log,
    span: &Span,
    end: Offset,
    pick: impl Fn(TableKind) -> bool,
) -> Result<Vec<Extension>> {
    if span.segment.is_thinned() && span.segment.record_bytes() < MIN_THINNED_BYTES {
        // A crash, or a build beside the thinning, may have left those of the whole segment.
        return log.manifest.tables.remove_with(span.name()).map(|()| Vec::new());
    }
    // A segment whose file is missing has nothing to list.
    let Some(fields) = if_found(span.fields())? else { return Ok(Vec::new()) };
    let kinds = TableKind::ALL.iter().copied().filter(|&kind| {
        pick(kind) && kind.layout().logs.contains(&log.kind) && fields.has(kind.layout().field)
    });
    let tables = kinds.map(|kind| Extension::of(log, span, kind));
    Ok(tables.filter(|table| table.head.end < end).collect())
}

/// Returns what is left of a wait. A clock that has been set back ends it.
fn time_left(since: Timestamp, wait: Duration, now: Timestamp) -> Option<Duration> {
    let passed = Duration::from_nanos(now.0.checked_sub(since.0)?);
    wait.checked_sub(passed).filter(|left| !left.is_zero())
}

//! SQLite in WAL mode as a queue: a row for each message, marked when it is done.

use std::hint::black_box;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog_bench::{in_threads, scratch_dir, timed};
use rusqlite::Connection;
use tempfile::TempDir;

/// `OFF` is safe from a killed process, and `FULL` from a power cut.
fn open(synchronous: &str) -> Result<(Connection, TempDir)> {
    let dir = scratch_dir()?;
    let db = Connection::open(dir.path().join("queue.db"))?;
    db.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    db.pragma_update(None, "journal_mode", "WAL")?;
    db.pragma_update(None, "synchronous", synchronous)?;
    db.execute("CREATE TABLE queue (id INTEGER PRIMARY KEY, done INTEGER, body BLOB)", ())?;
    Ok((db, dir))
}

pub fn append(batches: u64, size: usize, body: &[u8]) -> Result<Duration> {
    let (db, _dir) = open("OFF")?;
    let elapsed = timed(|| (0..batches).try_for_each(|_| insert(&db, size, body)))?;
    expect_rows(&db, false, batches * size as u64)?;
    Ok(elapsed)
}

/// SQLite has one writer at a time. A mutex hands the turn over faster than its file locks do.
pub fn append_synced(lead_in: u64, threads: u64, each: u64, body: &[u8]) -> Result<Duration> {
    let (db, _dir) = open("FULL")?;
    let db = Mutex::new(db);
    let db = || db.lock().unwrap_or_else(PoisonError::into_inner);
    let append_many = |count: u64| (0..count).try_for_each(|_| insert(&db(), 1, body));
    append_many(lead_in)?;
    let elapsed = timed(|| in_threads(threads, |_| append_many(each)))?;
    expect_rows(&db(), false, lead_in + threads * each)?;
    Ok(elapsed)
}

pub fn receive(messages: u64, body: &[u8]) -> Result<Duration> {
    let (db, _dir) = open("OFF")?;
    insert(&db, messages.try_into()?, body)?;
    let mut select = db.prepare("SELECT body FROM queue WHERE id = ?")?;
    let mut finish = db.prepare("UPDATE queue SET done = 1 WHERE id = ?")?;
    let elapsed = timed(|| {
        for id in 1..=i64::try_from(messages)? {
            select.query_row([id], |row| Ok(black_box(row.get_ref(0)?.as_blob()?).len()))?;
            finish.execute([id])?;
        }
        Ok(())
    })?;
    expect_rows(&db, true, messages)?;
    Ok(elapsed)
}

/// Times `messages` synced transactions, after `lead_in` of them. Each reads a row, adds its body
/// as a new row, and marks it as done.
pub fn forward(lead_in: u64, messages: u64, body: &[u8]) -> Result<Duration> {
    let ((db, _dir), all) = (open("FULL")?, lead_in + messages);
    insert(&db, all.try_into()?, body)?;
    let mut select = db.prepare("SELECT body FROM queue WHERE id = ?")?;
    let mut finish = db.prepare("UPDATE queue SET done = 1 WHERE id = ?")?;
    let mut forward = |id: u64| {
        let (transaction, id) = (db.unchecked_transaction()?, i64::try_from(id)?);
        insert(&db, 1, &select.query_row([id], |row| row.get::<_, Vec<u8>>(0))?)?;
        finish.execute([id])?;
        Ok(transaction.commit()?)
    };
    (1..=lead_in).try_for_each::<_, Result<()>>(&mut forward)?;
    let elapsed = timed(|| (lead_in + 1..=all).try_for_each(forward))?;
    expect_rows(&db, true, all)?;
    expect_rows(&db, false, all)?;
    Ok(elapsed)
}

/// In one transaction.
fn insert(db: &Connection, messages: usize, body: &[u8]) -> Result<()> {
    let transaction = (messages > 1).then(|| db.unchecked_transaction()).transpose()?;
    let mut insert = db.prepare_cached("INSERT INTO queue (done, body) VALUES (0, ?)")?;
    for _ in 0..messages {
        insert.execute([black_box(body)])?;
    }
    Ok(transaction.map_or(Ok(()), |transaction| transaction.commit())?)
}

fn expect_rows(db: &Connection, done: bool, expected: u64) -> Result<()> {
    let rows: i64 =
        db.query_row("SELECT count(*) FROM queue WHERE done = ?", [done], |row| row.get(0))?;
    ensure!(rows == i64::try_from(expected)?, "SQLite has {rows} of {expected} messages");
    Ok(())
}

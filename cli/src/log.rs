//! Standard error. A thread of its own writes it, so that a reader who has stopped blocks nothing.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::progress;

/// How much may wait for the reader. Commands get only half, so that they crowd out none of our lines.
const MAX_BYTES: usize = 1 << 20;
/// A reader that has taken nothing for this long has stopped.
const PATIENCE: Duration = Duration::from_secs(1);
/// A line waits this long to be written, so that it keeps its place among the other output.
const MOMENT: Duration = Duration::from_millis(20);

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog {
    pieces: VecDeque::new(),
    bytes: 0,
    dropped: 0,
    writing_since: None,
    is_hurried: false,
});
static CHANGED: Condvar = Condvar::new();
static HAS_WRITER: LazyLock<bool> =
    LazyLock::new(|| thread::Builder::new().spawn(write_backlog).is_ok());

struct Backlog {
    pieces: VecDeque<Vec<u8>>,
    /// Those of the pieces, and of the one that is being written.
    bytes: usize,
    dropped: usize,
    writing_since: Option<Instant>,
    is_hurried: bool,
}

/// Writes a line in one piece. It may quote a peer, so no control character gets through.
pub fn line(text: &str) {
    let mut line = String::new();
    for character in text.chars() {
        match character.is_control() {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line.push('\n');
    let mut backlog = BACKLOG.lock();
    let was_idle = backlog.bytes == 0;
    backlog.add(line.into(), MAX_BYTES);
    if was_idle {
        CHANGED.wait_while_for(&mut backlog, |backlog| backlog.bytes > 0, MOMENT);
    }
}

/// Passes on what a command has written. It waits for a reader that is only slow.
pub fn relay(bytes: &[u8]) {
    wait_until_at_most((MAX_BYTES / 2).saturating_sub(bytes.len()))
        .add(bytes.into(), MAX_BYTES / 2);
}

/// Returns once all is written, or the reader has stopped.
pub fn flush() {
    drop(wait_until_at_most(0));
}

/// From now on a slow reader is not waited for either, since the process has been told to end.
pub fn hurry() {
    BACKLOG.lock().is_hurried = true;
}

fn wait_until_at_most(bytes: usize) -> MutexGuard<'static, Backlog> {
    let (mut backlog, began) = (BACKLOG.lock(), Instant::now());
    loop {
        let mut waits =
            backlog.writing_since.into_iter().chain(backlog.is_hurried.then_some(began));
        if backlog.bytes <= bytes || waits.any(|since| since.elapsed() >= PATIENCE) {
            return backlog;
        }
        CHANGED.wait_for(&mut backlog, PATIENCE / 10);
    }
}

impl Backlog {
    fn add(&mut self, piece: Vec<u8>, limit: usize) {
        if !*HAS_WRITER {
            write(&piece);
        } else if self.bytes > 0 && self.bytes + piece.len() > limit {
            self.dropped += piece.len();
        } else {
            self.bytes += piece.len();
            self.pieces.push_back(piece);
            CHANGED.notify_all();
        }
    }
}

fn write_backlog() {
    let mut backlog = BACKLOG.lock();
    loop {
        CHANGED.wait_while(&mut backlog, |backlog| backlog.pieces.is_empty());
        let piece = backlog.pieces.pop_front().unwrap_or_default();
        backlog.writing_since = Some(Instant::now());
        MutexGuard::unlocked(&mut backlog, || write(&piece));
        (backlog.bytes, backlog.writing_since) = (backlog.bytes - piece.len(), None);
        if backlog.bytes == 0 && backlog.dropped > 0 {
            let dropped = std::mem::take(&mut backlog.dropped);
            let notice =
                format!("\nferrylog: {dropped} bytes of standard error were dropped unread\n");
            backlog.add(notice.into(), usize::MAX);
        }
        CHANGED.notify_all();
    }
}

/// Unlike `eprintln!`, this survives standard error being closed.
fn write(piece: &[u8]) {
    let _ = progress::make_way(|| io::stderr().write_all(piece));
}

/// Takes the events of `tracing`, each of which comes in one write.
pub struct Events;

impl Write for Events {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        line(String::from_utf8_lossy(event).trim_end_matches('\n'));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Prints messages, and tells how far the reader of a pipe has got.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use ferrylog_net::api::MessageJson;
use ferrylog_net::{Attempt, Pipe};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};

use crate::output::{Format, check_output_is_read};
use crate::progress::Bar;

/// Between looks at a pipe that gives no event when it is empty.
const PAUSE: Duration = Duration::from_micros(250);

pub struct Printer<'a> {
    format: Format,
    bar: &'a Bar,
    /// The size that the pipe had, once it has been shrunk.
    former_size: Option<usize>,
    error: Option<io::Error>,
}

pub fn is_output_a_pipe() -> bool {
    fstat(io::stdout()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo)
}

impl<'a> Printer<'a> {
    pub fn new(format: Format, bar: &'a Bar) -> Self {
        Self { format, bar, former_size: None, error: None }
    }

    pub fn print(&mut self, attempt: &Attempt<'_>) -> bool {
        let json = || MessageJson::new(attempt, attempt.queue()).delivered(attempt.attempt());
        // Gathered first, so that a message and its line end go out in one write.
        let (mut text, mut out): (Vec<u8>, _) = (Vec::new(), io::stdout().lock());
        let printed = (self.format.print(&mut text, attempt, json))
            .and_then(|()| out.write_all(&text))
            .and_then(|()| out.flush());
        self.bar.inc(printed.is_ok().into());
        self.note(printed)
    }

    /// Returns the first error that it has met.
    pub fn finish(self) -> io::Result<()> {
        // Another program may write to the pipe next.
        self.former_size.map(resize);
        self.error.map_or(Ok(()), Err)
    }

    fn note(&mut self, result: io::Result<()>) -> bool {
        result.map_err(|error| _ = self.error.get_or_insert(error)).is_ok()
    }
}

impl Pipe for Printer<'_> {
    fn write(&mut self, attempt: &Attempt<'_>) -> bool {
        // A pipe of one page is writable only when it is empty. It cannot shrink while it holds more.
        self.former_size = self.former_size.or_else(|| resize(1));
        self.print(attempt)
    }

    fn wait_until_taken(&mut self, timeout: Duration) -> bool {
        let (out, limit) = (io::stdout(), Timespec::try_from(timeout).unwrap_or_default());
        let mut polled = [PollFd::new(&out, PollFlags::OUT)];
        let has_event = poll(&mut polled, Some(&limit)) == Ok(1);
        // Linux counts the unread bytes in the one way, and macOS in the other.
        let is_empty = rustix::io::ioctl_fionread(&out).unwrap_or(0) == 0
            && fstat(&out).is_ok_and(|pipe| pipe.st_size == 0);
        if has_event && !is_empty {
            thread::sleep(PAUSE.min(timeout));
        }
        is_empty
    }

    fn is_open(&mut self) -> bool {
        self.note(check_output_is_read())
    }
}

/// Returns the size that the pipe had, if it could be changed.
#[cfg(target_os = "linux")]
fn resize(bytes: usize) -> Option<usize> {
    let former = rustix::pipe::fcntl_getpipe_size(io::stdout()).ok()?;
    rustix::pipe::fcntl_setpipe_size(io::stdout(), bytes).ok().map(|_| former)
}

#[cfg(not(target_os = "linux"))]
fn resize(_: usize) -> Option<usize> {
    None
}

//! Standard output as a pipe, which tells how far its reader has got.
//!
//! On Linux the pipe is given the size of each line. So no reader is left with half a line, unless that
//! is over 1 MiB. And a pipe of one page is writable only when it is empty, which makes that an event.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::thread;
use std::time::Duration;

use ferrylog_net::{Attempt, Pipe};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags, fstat};

use super::printer::Printer;
use crate::output::check_output_is_read;

/// The most that Linux allows any user by default.
const MAX_PIPE_BYTES: usize = 1 << 20;
/// Between looks at a pipe that gives no event when it is empty. It doubles from there.
const FIRST_PAUSE: Duration = Duration::from_micros(20);

pub struct Output<'a, 'b> {
    printer: &'a mut Printer<'b>,
    former_size: Option<usize>,
    last_line: Vec<u8>,
    pause: Duration,
}

pub fn is_output_a_pipe() -> bool {
    fstat(io::stdout()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo)
}

impl<'a, 'b> Output<'a, 'b> {
    pub fn new(printer: &'a mut Printer<'b>) -> Self {
        Self { printer, former_size: None, last_line: Vec::new(), pause: FIRST_PAUSE }
    }
}

impl Pipe for Output<'_, '_> {
    fn write(&mut self, attempt: &Attempt<'_>) -> bool {
        self.pause = FIRST_PAUSE;
        self.printer.print(attempt, |line| {
            self.former_size = self.former_size.or(resize(line.len().min(MAX_PIPE_BYTES)));
            line.clone_into(&mut self.last_line);
        })
    }

    fn wait_until_taken(&mut self, timeout: Duration) -> bool {
        let (out, limit) = (io::stdout(), Timespec::try_from(timeout).unwrap_or_default());
        let has_event = poll(&mut [PollFd::new(&out, PollFlags::OUT)], Some(&limit)) == Ok(1);
        // Linux counts the unread bytes in the one way, and macOS in the other.
        let is_empty = rustix::io::ioctl_fionread(&out).unwrap_or(0) == 0
            && fstat(&out).is_ok_and(|pipe| pipe.st_size == 0);
        if has_event && !is_empty {
            thread::sleep(self.pause.min(timeout));
            self.pause = (self.pause * 2).min(timeout);
        }
        is_empty
    }

    fn retract(&mut self) {
        // Where that fails, the line is only repeated.
        let _ = take_back(&self.last_line);
    }

    fn is_open(&mut self) -> bool {
        self.printer.note(check_output_is_read())
    }
}

impl Drop for Output<'_, '_> {
    /// Another program may write to the pipe next.
    fn drop(&mut self) {
        self.former_size.map(resize);
    }
}

/// Reads the line out of the pipe again. Anything else is put back, such as the rest of a line.
fn take_back(line: &[u8]) -> io::Result<()> {
    let (flags, mut found) = (OFlags::NONBLOCK.bits() as i32, vec![0; line.len()]);
    let mut pipe = OpenOptions::new().read(true).custom_flags(flags).open("/proc/self/fd/1")?;
    if rustix::io::ioctl_fionread(&pipe)? != line.len() as u64 {
        return Ok(());
    }
    let length = pipe.read(&mut found)?;
    if found[..length] == *line { Ok(()) } else { io::stdout().write_all(&found[..length]) }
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

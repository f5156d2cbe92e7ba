//! A command's standard error. All of it is passed on, and its end is kept.

use std::io::{self, PipeReader, Read};
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::log;

const TAIL_BYTES: usize = 1 << 10;
/// The most that a pipe takes in one piece.
const PIECE_BYTES: usize = 4 << 10;

pub struct Stderr {
    /// `None` once every writer has closed it.
    pub pipe: Option<PipeReader>,
    tail: Vec<u8>,
}

impl Stderr {
    pub fn new(pipe: PipeReader) -> Self {
        Self { pipe: Some(pipe), tail: Vec::new() }
    }

    /// Reads once, and returns how many bytes came.
    pub fn pass_on(&mut self) -> usize {
        let mut piece = [0; PIECE_BYTES];
        match self.pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut piece)) {
            Ok(length @ 1..) => {
                log::relay(&piece[..length]);
                self.tail.extend(&piece[..length]);
                self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
                return length;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => self.pipe = None,
        }
        0
    }

    /// Returns the end of what a command that has exited wrote.
    pub fn finish(mut self) -> String {
        let unread = self.pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
        let mut left = unread.unwrap_or(0) as usize;
        while left > 0 && self.pipe.is_some() {
            left = left.saturating_sub(self.pass_on());
        }
        let tail = String::from_utf8_lossy(&self.tail).trim().into();
        // What it has left in the background goes on being heard.
        if self.pipe.as_ref().is_some_and(|pipe| !has_ended(pipe)) {
            let _ = thread::Builder::new().spawn(move || {
                while self.pipe.is_some() {
                    self.pass_on();
                }
            });
        }
        tail
    }
}

fn has_ended(pipe: &PipeReader) -> bool {
    let mut polled = [PollFd::new(pipe, PollFlags::IN)];
    poll(&mut polled, Some(&Timespec::default())).is_ok() && polled[0].revents() == PollFlags::HUP
}

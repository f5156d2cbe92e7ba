//! A command's standard output, when it is kept to be forwarded.

use std::io::{self, PipeReader, Read};

use ferrylog::Failure;

/// The topic is asked for its limit only once the output is longer, which saves most calls a request.
const UNCHECKED_BYTES: usize = 64 << 10;
const PIECE_BYTES: usize = 16 << 10;

/// Looks up how long the output may be.
pub type Limit<'a> = &'a dyn Fn() -> Result<usize, Failure>;

pub struct Stdout<'a> {
    /// `None` once every writer has closed it.
    pub pipe: Option<PipeReader>,
    kept: Result<Vec<u8>, Failure>,
    look_up: Limit<'a>,
    limit: Option<usize>,
}

impl<'a> Stdout<'a> {
    pub fn new(pipe: PipeReader, look_up: Limit<'a>) -> Self {
        Self { pipe: Some(pipe), kept: Ok(Vec::new()), look_up, limit: None }
    }

    /// Whether the output cannot be forwarded, so that the command need not go on.
    pub fn has_failed(&self) -> bool {
        self.kept.is_err()
    }

    /// Reads once, and returns how many bytes came.
    pub fn read(&mut self) -> usize {
        let mut piece = [0; PIECE_BYTES];
        let (length, kept) = match self.pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut piece)) {
            Ok(length) => (length, self.keep(&piece[..length])),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return 0,
            Err(error) => {
                (0, Err(Failure::unavailable(format!("cannot read the output: {error}"))))
            }
        };
        if let Err(failure) = kept {
            self.kept = Err(failure);
        }
        if length == 0 {
            self.pipe = None;
        }
        length
    }

    fn keep(&mut self, piece: &[u8]) -> Result<(), Failure> {
        let Ok(kept) = &mut self.kept else { return Ok(()) };
        kept.extend(piece);
        if kept.len() > UNCHECKED_BYTES && self.limit.is_none() {
            self.limit = Some((self.look_up)()?);
        }
        match self.limit.filter(|&limit| kept.len() > limit) {
            Some(limit) => Err(Failure::give_up(format_args!(
                "the output is too large to forward: the topic's limit is {limit} bytes"
            ))),
            None => Ok(()),
        }
    }

    /// Returns what a command that has exited wrote. What it has left running is not waited for.
    pub fn finish(mut self) -> Result<Vec<u8>, Failure> {
        let unread = self.pipe.as_ref().map_or(Ok(0), rustix::io::ioctl_fionread);
        let mut left = unread.map_err(Failure::unavailable)? as usize;
        while left > 0 && self.pipe.is_some() {
            left = left.saturating_sub(self.read());
        }
        self.kept
    }
}

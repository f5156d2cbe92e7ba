//! Prints messages, and keeps the first error.

use std::io::{self, Write};

use ferrylog_net::Attempt;
use ferrylog_net::api::MessageJson;

use crate::output::Format;
use crate::progress::Bar;

pub struct Printer<'a> {
    format: Format,
    bar: &'a Bar,
    error: Option<io::Error>,
}

impl<'a> Printer<'a> {
    pub fn new(format: Format, bar: &'a Bar) -> Self {
        Self { format, bar, error: None }
    }

    /// Calls `prepare` with the line that it is about to write. Returns whether it has written it.
    pub fn print(&mut self, attempt: &Attempt<'_>, prepare: impl FnOnce(&[u8])) -> bool {
        let json = || MessageJson::new(attempt, attempt.queue()).delivered(attempt.attempt());
        // Gathered first, so that a message and its line end go out in one write.
        let (mut line, mut out): (Vec<u8>, _) = (Vec::new(), io::stdout().lock());
        let printed = self.format.print(&mut line, attempt, json).and_then(|()| {
            prepare(&line);
            out.write_all(&line).and_then(|()| out.flush())
        });
        self.bar.inc(printed.is_ok().into());
        self.note(printed)
    }

    /// Returns whether it is a success.
    pub fn note(&mut self, result: io::Result<()>) -> bool {
        result.map_err(|error| _ = self.error.get_or_insert(error)).is_ok()
    }

    pub fn finish(self) -> io::Result<()> {
        self.error.map_or(Ok(()), Err)
    }
}

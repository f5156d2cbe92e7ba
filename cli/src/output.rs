//! Messages and listings as text, on the way out.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::sync::Once;

use anyhow::Context;
use encoding_rs::Encoding;
use ferrylog::Record;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde_json::ser::Formatter;

use crate::exit;

pub type Out = BufWriter<StdoutLock<'static>>;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The line is the body
    #[default]
    Lines,
    /// A JSON object for each message
    Json,
}

impl Format {
    /// Writes one message and its line end.
    pub fn print<J: Serialize>(
        self,
        out: &mut impl Write,
        record: &Record,
        json: impl FnOnce() -> J,
    ) -> io::Result<()> {
        match self {
            Self::Lines => {
                report_if_unfit_for_line(record);
                out.write_all(record.body()).and_then(|()| out.write_all(b"\n"))
            }
            Self::Json => print_json(out, &json()),
        }
    }
}

/// Names the first message whose line `send` would not read back as the same body.
fn report_if_unfit_for_line(record: &Record) {
    static REPORT: Once = Once::new();
    let fault = match record.body() {
        _ if REPORT.is_completed() => return,
        [] => "is empty",
        [.., b'\r'] => "ends in CR",
        body if Encoding::for_bom(body).is_some() => "starts with a byte order mark",
        body if memchr::memchr(b'\n', body).is_some() => "has a line feed",
        _ => return,
    };
    REPORT.call_once(|| {
        exit::report(format_args!(
            "the body of message {} {fault}, which a line cannot carry; \
            `--format json` keeps every message whole",
            record.id()
        ));
    });
}

pub fn print_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, TerminalSafe))?;
    out.write_all(b"\n")
}

/// Also escapes the control characters that JSON allows, since a terminal may act on them.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.is_ascii() && !text.contains('\x7f') {
            return out.write_all(text.as_bytes());
        }
        let mut written = 0;
        for (at, control) in text.char_indices().filter(|(_, character)| character.is_control()) {
            write!(out, "{}\\u{:04x}", &text[written..at], u32::from(control))?;
            written = at + control.len_utf8();
        }
        out.write_all(&text.as_bytes()[written..])
    }
}

/// With nothing to write, a closed pipe would go unnoticed, and `| head` would never end.
pub fn check_output_is_read() -> io::Result<()> {
    let out = io::stdout();
    let mut polled = [PollFd::new(&out, PollFlags::OUT)];
    let is_closed = poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP);
    if is_closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}

/// Writes to standard output, for as long as anyone reads it.
pub fn print(write: impl FnOnce(&mut Out) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    exit::unless_pipe_closed(write(&mut out).and_then(|()| out.flush()).context("cannot print"))
}

#[derive(clap::Args)]
pub struct Listing {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Listing {
    /// `plural` names the items, and is their field in the JSON object.
    pub fn print<T: Serialize>(
        &self,
        plural: &str,
        items: &[T],
        print_text: impl FnOnce(&mut Out, &[T]) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if self.json {
            print(|out| print_json(out, &BTreeMap::from([(plural, items)])))
        } else if items.is_empty() {
            exit::report(format_args!("there are no {plural}"));
            Ok(())
        } else {
            print(|out| print_text(out, items))
        }
    }
}

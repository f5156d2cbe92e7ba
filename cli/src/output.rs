//! Messages and listings as text, on the way out.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use ferrylog::{DeadLetter, QueueId, Record};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::exit;

pub type Out = BufWriter<StdoutLock<'static>>;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The line is the body
    #[default]
    Lines,
    /// One JSON object a line
    Json,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    body: Body<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_object")]
    headers: Vec<(&'a str, &'a str)>,
    id: String,
    queue: u32,
    offset: u64,
    timestamp: String,
    #[serde(flatten)]
    history: Option<History<'a>>,
}

/// What a group has done with a message.
#[derive(Serialize)]
#[serde(untagged)]
enum History<'a> {
    Delivered { attempt: u32 },
    Dead { attempts: u32, reason: &'a str },
}

#[derive(Serialize)]
enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Binary(String),
}

fn as_object<S: Serializer>(pairs: &[(&str, &str)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}

impl Format {
    /// Writes one message and its line end.
    pub fn print(
        self,
        out: &mut impl Write,
        record: &Record,
        queue: QueueId,
        attempt: Option<u32>,
    ) -> io::Result<()> {
        self.print_with(out, record, queue, attempt.map(|attempt| History::Delivered { attempt }))
    }

    pub fn print_letter(self, out: &mut impl Write, letter: &DeadLetter) -> io::Result<()> {
        let DeadLetter { record, queue, verdict, .. } = letter;
        let history = History::Dead { attempts: verdict.attempts, reason: &verdict.reason };
        self.print_with(out, record, *queue, Some(history))
    }

    fn print_with(
        self,
        out: &mut impl Write,
        record: &Record,
        queue: QueueId,
        history: Option<History<'_>>,
    ) -> io::Result<()> {
        if self == Self::Lines {
            out.write_all(record.body())?;
            return out.write_all(b"\n");
        }
        let binary = |_| Body::Binary(BASE64_STANDARD.encode(record.body()));
        let json = Json {
            body: str::from_utf8(record.body()).map_or_else(binary, Body::Text),
            key: record.key(),
            tag: record.tag(),
            headers: record.headers().collect(),
            id: record.id().to_string(),
            queue: queue.0,
            offset: record.offset().0,
            timestamp: humantime::format_rfc3339_nanos(record.timestamp()).to_string(),
            history,
        };
        print_json(out, &json)
    }
}

pub fn print_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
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
    json: bool,
}

impl Listing {
    /// `plural` names the items, and is their field in the JSON object.
    pub fn print<T>(
        &self,
        plural: &str,
        items: &[T],
        as_json: impl Fn(&T) -> Value,
        print_text: impl FnOnce(&mut Out, &[T]) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if self.json {
            let items: Value = items.iter().map(as_json).collect();
            print(|out| print_json(out, &json!({ plural: items })))
        } else if items.is_empty() {
            exit::report(format_args!("there are no {plural}"));
            Ok(())
        } else {
            print(|out| print_text(out, items))
        }
    }
}

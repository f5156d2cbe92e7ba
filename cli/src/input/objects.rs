//! `--format json`: objects, one after another or in arrays, laid out in any way.
//!
//! `serde_json` can neither pause within an array nor keep a value's exact text from a stream. So
//! this finds where each object ends, and gives it to the parser whole.

use anyhow::{Result, anyhow, bail, ensure};
use ferrylog_net::api::MessageFields;
use memchr::{memchr, memchr_iter, memchr2, memchr3, memrchr};
use serde::de::IgnoredAny;

use super::splitter::Splitter;
use super::{Position, text};

pub struct Objects {
    max_bytes: usize,
    place: Place,
    /// That of the current object, or between objects that of the next byte.
    position: Position,
    /// How many bytes of that line come before it.
    column: usize,
    /// As much of the current object as has arrived. It is empty between objects.
    object: Vec<u8>,
    nesting: Nesting,
}

/// What the next byte between objects follows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    OutsideArray,
    /// The `[` or a comma.
    BeforeElement,
    AfterElement,
}

impl Objects {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            place: Place::OutsideArray,
            position: Position::FIRST,
            column: 0,
            object: Vec::new(),
            nesting: Nesting::default(),
        }
    }

    /// Passes over white space, and the punctuation of arrays.
    fn skip_to_object(&mut self, input: &mut &[u8]) {
        while let [byte, rest @ ..] = input {
            self.place = match (self.place, byte) {
                (place, b' ' | b'\t' | b'\r' | b'\n') => place,
                (Place::OutsideArray, b'[') | (Place::AfterElement, b',') => Place::BeforeElement,
                (Place::BeforeElement | Place::AfterElement, b']') => Place::OutsideArray,
                _ => return,
            };
            (self.position, self.column) = match byte {
                b'\n' => (self.position.next_line(), 0),
                _ => (self.position, self.column + 1),
            };
            *input = rest;
        }
    }

    /// Refuses input that does not go on with an object.
    fn check_start(&self, input: &[u8]) -> Result<()> {
        if input.starts_with(b"{") && self.place != Place::AfterElement {
            return Ok(());
        }
        // A character that is cut short is no fault of the encoding.
        let line = input.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let cut = str::from_utf8(line).err().filter(|error| error.error_len().is_none());
        text::check(&line[..cut.map_or(line.len(), |cut| cut.valid_up_to())])?;
        let expected = match self.place {
            Place::AfterElement => "`,` or `]`",
            _ => "a JSON object, such as {\"body\": \"paid\"}",
        };
        bail!("bad JSON at column {}: expected {expected}", self.column + 1)
    }

    /// Most objects are a whole line, which saves looking for their end.
    fn take_line(&mut self, input: &mut &[u8]) -> Option<(Position, MessageFields)> {
        if self.place != Place::OutsideArray || self.position.earlier > 0 {
            return None;
        }
        let (start, end) = (self.position, memchr(b'\n', input)?);
        let fields = MessageFields::parse(&input[..end]).ok()?;
        (self.position, self.column, *input) = (start.next_line(), 0, &input[end + 1..]);
        Some((start, fields))
    }

    /// How much of what follows an object is to be refused with it. A brace too many would
    /// otherwise send the message without its later fields.
    fn stray_bytes(&self, rest: &[u8]) -> usize {
        match (self.place, rest.iter().find(|byte| !b" \t\r".contains(byte))) {
            (Place::OutsideArray, Some(next)) if !b"\n{[".contains(next) => {
                memchr(b'\n', rest).unwrap_or(rest.len())
            }
            _ => 0,
        }
    }

    fn take_object(&mut self) -> Result<(Position, MessageFields)> {
        let (start, object) = (self.position, &self.object);
        let mut fields = MessageFields::parse(object).map_err(|cause| self.explain(&cause))?;
        // A body that is no string is stored as its text, which is not to be indented.
        if memchr2(b'\n', b'\r', &fields.body).is_some() && memchr2(b'\n', b'\r', object).is_some()
        {
            fields = MessageFields::parse(&without_white_space(object))
                .map_err(|cause| self.explain(&cause))?;
        }
        (self.position, self.column) = match memrchr(b'\n', object) {
            None => (Position { earlier: start.earlier + 1, ..start }, self.column + object.len()),
            Some(last) => {
                let line = start.line + memchr_iter(b'\n', object).count() as u64;
                (Position { line, earlier: 0 }, object.len() - last - 1)
            }
        };
        if self.place == Place::BeforeElement {
            self.place = Place::AfterElement;
        }
        self.object.clear();
        self.nesting = Nesting::default();
        Ok((start, fields))
    }

    /// Places a fault of syntax in the whole input. It is only text, since bad input is no wrong
    /// usage.
    fn explain(&self, cause: &ferrylog_net::Error) -> anyhow::Error {
        if let Err(not_text) = text::check(&self.object) {
            return not_text;
        }
        let Err(syntax) = serde_json::from_slice::<IgnoredAny>(&self.object) else {
            return anyhow!("{cause}");
        };
        let line = self.position.line + syntax.line() as u64 - 1;
        let column = syntax.column() + if syntax.line() == 1 { self.column } else { 0 };
        let message = syntax.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        anyhow!("bad JSON at line {line}, column {column}: {cause}")
    }
}

impl Splitter for Objects {
    fn feed(&mut self, input: &mut &[u8]) -> Result<Option<(Position, MessageFields)>> {
        if self.object.is_empty() {
            self.skip_to_object(input);
            if input.is_empty() {
                return Ok(None);
            }
            self.check_start(input)?;
            if let Some(message) = self.take_line(input) {
                return Ok(Some(message));
            }
        }
        let end = self.nesting.find_end(input).map(|end| end + self.stray_bytes(&input[end..]));
        let (part, rest) = input.split_at(end.unwrap_or(input.len()));
        *input = rest;
        self.object.extend(part);
        let limit = self.max_bytes;
        ensure!(self.object.len() <= limit, "it is too large: the limit is {limit} bytes");
        let message = end.map(|_| self.take_object()).transpose()?;
        // So that the position is the next message's.
        self.skip_to_object(input);
        Ok(message)
    }

    fn finish(&mut self) -> Result<Option<(Position, MessageFields)>> {
        if !self.object.is_empty() {
            return self.take_object().map(Some);
        }
        ensure!(self.place == Place::OutsideArray, "the input ends inside an array");
        Ok(None)
    }

    fn position(&self) -> Position {
        self.position
    }
}

/// Follows the braces and strings of one object.
#[derive(Default)]
struct Nesting {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// Whether the last token was a whole value, which no brace may open after.
    is_after_value: bool,
}

impl Nesting {
    /// How many of these bytes complete the object, if they do. One that has gone wrong is ended
    /// there for the parser to refuse, or a line that is cut short would swallow all that follow.
    fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.is_in_string && !self.is_escaped {
                at += memchr3(b'"', b'\\', b'\n', &bytes[at..])?;
            }
            let byte = *bytes.get(at)?;
            at += 1;
            if self.ends_with(byte) {
                return Some(at);
            }
        }
    }

    #[inline]
    fn ends_with(&mut self, byte: u8) -> bool {
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return byte == b'\n';
        }
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => return false,
            b'{' if self.is_after_value => return true,
            b'{' => self.depth += 1,
            b'}' => self.depth -= 1,
            _ => self.is_in_string = byte == b'"',
        }
        self.is_after_value = !matches!(byte, b':' | b',' | b'[');
        self.depth == 0 || byte == 0
    }
}

/// Keeps that within strings. The object is valid JSON.
fn without_white_space(object: &[u8]) -> Vec<u8> {
    let mut nesting = Nesting::default();
    let is_kept = |&byte: &u8| {
        nesting.ends_with(byte);
        nesting.is_in_string || !byte.is_ascii_whitespace()
    };
    object.iter().copied().filter(is_kept).collect()
}

//! Byte order marks. Nothing here waits for more input than it needs, so a pipe's first line is
//! sent as soon as it arrives.

use std::collections::VecDeque;
use std::io::{self, Cursor, ErrorKind, Read};

const UTF8: &[u8] = b"\xef\xbb\xbf";
const UTF16_LE: &[u8] = b"\xff\xfe";
const UTF16_BE: &[u8] = b"\xfe\xff";
const UTF32_LE: &[u8] = b"\xff\xfe\0\0";
const UTF32_BE: &[u8] = b"\0\0\xfe\xff";

/// Drops a byte order mark, and converts UTF-16 to UTF-8. Other input passes unchanged.
pub fn decode(mut input: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let mut start: Vec<u8> = Vec::new();
    let may_go_on = |start: &[u8]| {
        [UTF8, UTF16_BE, UTF32_LE, UTF32_BE]
            .iter()
            .any(|mark| mark.len() > start.len() && mark.starts_with(start))
    };
    while may_go_on(&start) && input.by_ref().take(1).read_to_end(&mut start)? > 0 {}

    if start == UTF32_LE || start == UTF32_BE {
        return Err(io::Error::new(
            ErrorKind::InvalidData,
            "the input is UTF-32; save it as UTF-8",
        ));
    }
    let mark = [UTF8, UTF16_LE, UTF16_BE].into_iter().find(|mark| start.starts_with(mark));
    let rest = Box::new(Cursor::new(start.split_off(mark.map_or(0, <[u8]>::len))).chain(input));
    Ok(match mark {
        Some(UTF16_LE) => Box::new(Utf16::new(rest, u16::from_le_bytes)),
        Some(UTF16_BE) => Box::new(Utf16::new(rest, u16::from_be_bytes)),
        _ => rest,
    })
}

struct Utf16 {
    input: Box<dyn Read>,
    unit: fn([u8; 2]) -> u16,
    undecoded: Vec<u8>,
    decoded: VecDeque<u8>,
}

impl Utf16 {
    /// Any character fits in this many bytes.
    const MAX_CHARACTER_BYTES: usize = 4;

    fn new(input: Box<dyn Read>, unit: fn([u8; 2]) -> u16) -> Self {
        Self { input, unit, undecoded: Vec::new(), decoded: VecDeque::new() }
    }

    /// Stops at a character that is cut short or invalid, so all before it is still delivered.
    fn decode_whole_characters(&mut self) {
        let units = self.undecoded.as_chunks().0.iter().copied().map(self.unit);
        let mut used = 0;
        for character in char::decode_utf16(units).map_while(Result::ok) {
            self.decoded.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
            used += 2 * character.len_utf16();
        }
        self.undecoded.drain(..used);
    }
}

impl Read for Utf16 {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let invalid = || io::Error::new(ErrorKind::InvalidData, "it is not valid UTF-16");
        while self.decoded.is_empty() {
            if self.undecoded.len() >= Self::MAX_CHARACTER_BYTES {
                return Err(invalid());
            }
            match self.input.read(buffer)? {
                0 if self.undecoded.is_empty() || buffer.is_empty() => return Ok(0),
                0 => return Err(invalid()),
                read => self.undecoded.extend(&buffer[..read]),
            }
            self.decode_whole_characters();
        }
        self.decoded.read(buffer)
    }
}

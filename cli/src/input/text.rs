//! Bytes as text. A byte order mark names the encoding, and nothing is guessed.

use std::io::{self, BufRead, Cursor, ErrorKind, Read};

use anyhow::{Result, ensure};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

pub const HOW_TO_CONVERT: &str =
    "convert it with `iconv -t UTF-8 -f ENCODING`, such as WINDOWS-1252, UTF-16LE or UTF-32";
const HOW_TO_SEND_OTHER_DATA: &str =
    "unpack it with `gzip -dc`; or send a binary body as \"body_base64\" with `--format json`";

/// UTF-16 without its mark can be valid UTF-8, and shows only by its NULs.
pub fn is_text(bytes: &[u8]) -> bool {
    memchr::memchr(0, bytes).is_none() && (bytes.is_ascii() || str::from_utf8(bytes).is_ok())
}

/// Refuses what is not UTF-8 text.
pub fn check(bytes: &[u8]) -> Result<()> {
    ensure!(is_text(bytes), "it is not UTF-8 text: {HOW_TO_CONVERT}; {HOW_TO_SEND_OTHER_DATA}");
    Ok(())
}

/// Drops a byte order mark, and converts UTF-16 to UTF-8. Other input passes unchanged.
pub(super) fn decode(mut input: impl BufRead + 'static) -> Result<Box<dyn Read>> {
    let mut start = Vec::new();
    // No mark has a line feed, and a pipe's first line must not wait for the bytes after it.
    input.by_ref().take(4).read_until(b'\n', &mut start)?;
    // The first would pass for UTF-16.
    let is_utf32 = start == b"\xff\xfe\0\0" || start == b"\0\0\xfe\xff";
    ensure!(!is_utf32, "the input is UTF-32: {HOW_TO_CONVERT}");
    let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((UTF_8, 0));
    let input = Cursor::new(start.split_off(mark)).chain(input);
    let decoder = Some(encoding.new_decoder_without_bom_handling());
    Ok(match encoding == UTF_8 {
        true => Box::new(input),
        false => Box::new(Decoded { input, decoder, is_malformed: false }),
    })
}

/// A decoder as a reader. That of `encoding_rs_io` would replace what is malformed without a word,
/// and that of `encoding_rs_rw` would hold back a pipe's short line until more arrives.
struct Decoded<R> {
    input: R,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
    is_malformed: bool,
}

impl<R: BufRead> Read for Decoded<R> {
    /// The buffer must have room for any one character.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let (Some(decoder), false) = (&mut self.decoder, self.is_malformed) {
            let arrived = self.input.fill_buf()?;
            let is_last = arrived.is_empty();
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(arrived, buffer, is_last);
            self.input.consume(read);
            self.is_malformed = matches!(result, DecoderResult::Malformed(..));
            self.decoder.take_if(|_| is_last);
            if written > 0 {
                return Ok(written);
            }
        }
        match self.is_malformed {
            true => Err(io::Error::new(ErrorKind::InvalidData, "it is not valid UTF-16")),
            false => Ok(0),
        }
    }
}

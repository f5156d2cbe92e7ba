//! Splits input into lines of bounded length.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, ensure};

use super::encoding;

/// Lines that arrive within one read of this size can share a sync.
const BUFFER_BYTES: usize = 256 << 10;

pub struct Lines {
    input: BufReader<Box<dyn Read>>,
    max_bytes: usize,
    line: Vec<u8>,
    has_met_line_feed: bool,
}

impl Lines {
    pub fn new(input: Box<dyn Read>, max_bytes: usize) -> Result<Self> {
        let input = BufReader::with_capacity(BUFFER_BYTES, encoding::decode(input)?);
        Ok(Self { input, max_bytes, line: Vec::new(), has_met_line_feed: false })
    }

    /// Whether [`Self::next`] might wait for input.
    pub fn may_block(&self) -> bool {
        !self.input.buffer().contains(&b'\n')
    }

    /// The next line, without its LF or CRLF.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        self.line.clear();
        let with_line_end = self.max_bytes as u64 + 2;
        if self.input.by_ref().take(with_line_end).read_until(b'\n', &mut self.line)? == 0 {
            return Ok(None);
        }
        self.has_met_line_feed |= self.line.ends_with(b"\n");
        // Such a file would be stored as one message.
        ensure!(
            self.has_met_line_feed
                || !self.line.strip_suffix(b"\r").is_some_and(|rest| rest.contains(&b'\r')),
            r"the lines end in CR alone; convert them with `tr '\r' '\n'`"
        );
        let line =
            self.line.strip_suffix(b"\r\n").or(self.line.strip_suffix(b"\n")).unwrap_or(&self.line);
        ensure!(
            line.len() <= self.max_bytes,
            "it is too large: the limit is {} bytes",
            self.max_bytes
        );
        Ok(Some(line))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Cursor};

    use super::*;

    /// Gives one byte at a time, which splits every mark and character.
    struct Trickle(Cursor<Vec<u8>>);

    impl Read for Trickle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.by_ref().take(1).read(buffer)
        }
    }

    fn lines(input: impl Read + 'static) -> Vec<String> {
        let mut lines = match Lines::new(Box::new(input), 8) {
            Ok(lines) => lines,
            Err(error) => return vec![format!("error: {error}")],
        };
        let mut found = Vec::new();
        loop {
            match lines.next() {
                Ok(Some(line)) => found.push(String::from_utf8_lossy(line).into_owned()),
                Ok(None) => return found,
                Err(error) => return [found, vec![format!("error: {error}")]].concat(),
            }
        }
    }

    fn assert_lines(bytes: Vec<u8>, expected: &[&str]) {
        assert_eq!(lines(Cursor::new(bytes.clone())), expected);
        assert_eq!(lines(Trickle(Cursor::new(bytes))), expected);
    }

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn every_encoding_and_line_end_gives_the_same_lines() {
        let text = "\u{feff}a\r\n\n\u{a0a}\u{1f680}\n12345678\r\nb\rc";
        for bytes in [
            text.into(),
            text[3..].into(),
            utf16(text, u16::to_le_bytes),
            utf16(text, u16::to_be_bytes),
        ] {
            assert_lines(bytes, &["a", "", "\u{a0a}\u{1f680}", "12345678", "b\rc"]);
        }
    }

    #[test]
    fn a_file_whose_lines_all_end_in_cr_is_refused() {
        assert!(lines(&b"a\rb\r"[..])[0].contains("CR alone"));
        assert_lines(b"a\rb\r\nc\rd\r".into(), &["a\rb", "c\rd\r"]);
    }

    #[test]
    fn bytes_that_only_begin_like_a_mark_are_kept() {
        assert_lines(b"\0\0x\n".into(), &["\0\0x"]);
        assert_lines(b"\xef".into(), &["\u{fffd}"]);
        assert_lines(Vec::new(), &[]);
    }

    #[test]
    fn bad_utf16_is_an_error_at_its_own_line() {
        for bad in [&b"\x00\xd8x\0\n\0"[..], b"\x00\xdc", b"x"] {
            let bytes = [&utf16("\u{feff}ok\n", u16::to_le_bytes), bad].concat();
            assert_lines(bytes, &["ok", "error: it is not valid UTF-16"]);
        }
    }

    #[test]
    fn utf32_is_refused_by_name() {
        assert_lines(
            b"\xff\xfe\0\0a\0\0\0".into(),
            &["error: the input is UTF-32; save it as UTF-8"],
        );
    }

    #[test]
    fn an_endless_line_is_refused() {
        assert_eq!(lines(io::repeat(b'x')), ["error: it is too large: the limit is 8 bytes"]);
    }
}

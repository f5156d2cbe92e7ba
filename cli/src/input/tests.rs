use std::io::{self, Cursor};

use super::*;

/// Gives one byte at a time, which splits every mark, character and token.
struct Trickle(Cursor<Vec<u8>>);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(buffer)
    }
}

/// Each message as its line and its body, and then any error.
fn messages(bytes: impl Read + 'static, format: Format) -> Vec<String> {
    let (mut input, mut found) = (Input::new(bytes, format, 8).unwrap(), Vec::new());
    loop {
        match input.next() {
            Ok(Next::Message(at, fields)) => {
                found.push(format!("{} {}", at.line, String::from_utf8_lossy(&fields.body)));
            }
            Ok(Next::Pause) => {}
            Ok(Next::End) => return found,
            Err(error) => return [found, vec![format!("{}: {error}", input.position())]].concat(),
        }
    }
}

fn assert_read(format: Format, bytes: Vec<u8>, expected: &[&str]) {
    assert_eq!(messages(Cursor::new(bytes.clone()), format), expected);
    assert_eq!(messages(Trickle(Cursor::new(bytes)), format), expected);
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
        assert_read(Format::Lines, bytes, &["1 a", "3 \u{a0a}\u{1f680}", "4 12345678", "5 b\rc"]);
    }
}

#[test]
fn a_file_whose_lines_all_end_in_cr_is_refused() {
    for file in [&b"a\rb\r"[..], b"a\rb", b"over\rthe\rlimit"] {
        assert!(messages(file, Format::Lines)[0].contains("CR alone"));
    }
    assert_read(Format::Lines, b"a\rb\r\nc\rd\r".into(), &["1 a\rb", "2 c\rd\r"]);
}

#[test]
fn bytes_that_only_begin_like_a_mark_are_kept() {
    assert_read(Format::Lines, b"\xef\xbbx\n".into(), &["1 \u{fffd}x"]);
    assert_read(Format::Lines, b"\xef".into(), &["1 \u{fffd}"]);
    assert_read(Format::Lines, Vec::new(), &[]);
}

#[test]
fn bad_utf16_is_an_error_at_its_own_line() {
    for bad in [&b"\x00\xd8x\0\n\0"[..], b"\x00\xdc", b"x"] {
        let bytes = [&utf16("\u{feff}ok\n", u16::to_le_bytes), bad].concat();
        assert_read(Format::Lines, bytes, &["1 ok", "line 2: it is not valid UTF-16"]);
    }
}

#[test]
fn utf32_is_refused_by_name() {
    for file in [b"\xff\xfe\0\0a\0\0\0", b"\0\0\xfe\xff\0\0\0a"] {
        let refusal = Input::new(&file[..], Format::Lines, 8).err().unwrap();
        assert!(refusal.to_string().contains("is UTF-32"));
    }
}

#[test]
fn objects_are_found_however_the_input_is_cut() {
    let text = "{\"body\":\"\\\\\"}\n[{\"body\":\"}\\\"{\"} ,\n{\"body\":\n[{},\n{\"a\": \" \"}]}]{\"body\":[ 1]}";
    assert_read(Format::Json, text.into(), &["1 \\", "2 }\"{", "3 [{},{\"a\":\" \"}]", "5 [ 1]"]);
}

#[test]
fn an_endless_message_is_refused() {
    let too_large = "line 1: it is too large: the limit is";
    assert_eq!(messages(io::repeat(b'x'), Format::Lines), [format!("{too_large} 8 bytes")]);
    assert!(messages(b"[{".chain(io::repeat(b' ')), Format::Json)[0].starts_with(too_large));
}

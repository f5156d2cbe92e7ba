//! Input that is not UTF-8 text.

use crate::Shell;

const LATIN1: &[u8] = b"ok 1\nJos\xe9 2\nRen\xe9 3\n";
/// Its header, which has zeros, and the start of its data.
const GZIP: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xcb\xcf\n";

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn a_key_is_taken_only_from_text() {
    let shell = Shell::new();
    let sent = shell.feed(r"send s t --key-regex ^\w+", LATIN1);
    sent.fails(1, "line 2 was not sent").fails(1, "not UTF-8 text").fails(1, "iconv");
    assert_eq!(shell.run("read s t").succeeds(), "ok 1\n");
}

#[test]
fn input_with_nuls_is_refused_where_text_is_needed_and_creates_nothing() {
    let (shell, line) = (Shell::new(), "{\"body\": \"a\"}\n");
    for input in [GZIP.into(), utf16(line, u16::to_le_bytes), utf16(line, u16::to_be_bytes)] {
        for flags in [r"--key-regex \w+", "--format json"] {
            let sent = shell.feed(&format!("send s t {flags}"), &input);
            for words in ["line 1 was not sent", "not UTF-8 text", "iconv", "gzip", "body_base64"] {
                sent.fails(1, words);
            }
        }
    }
    assert!(!shell.exists("s"));
}

#[test]
fn lines_in_another_encoding_keep_their_bytes_and_the_first_is_named() {
    for lines in [LATIN1, b"ok\na\0\nb\0\n"] {
        let shell = Shell::new();
        let sent = shell.feed("send s t", lines);
        assert_eq!(sent.fails(0, "line 2 is not UTF-8").errors.lines().count(), 1);
        let read = shell.run("read s t");
        assert_eq!((&*read.out, &*read.errors), (lines, ""));
    }
}

//! This module makes one edit to the bytes of one file.

use std::path::{Path, PathBuf};

use ferrylog_storage::seams::SECTOR_BYTES;

use super::case::Case;
use super::input::Input;
use super::seal;

/// Edits a file whose name has one of these endings, or now and then another, since some faults
/// take two kinds of file.
pub(super) fn apply(case: &mut Case, input: &mut Input, endings: &[&str]) {
    let files = case.disk.files().into_iter().filter(|&(_, size)| size > 0);
    let files: Vec<PathBuf> = files.map(|(path, _)| path).collect();
    let takes_any = input.one_in(8);
    let is_wanted = |path: &&PathBuf| {
        takes_any || endings.iter().any(|ending| path.to_string_lossy().ends_with(ending))
    };
    let wanted: Vec<&PathBuf> = files.iter().filter(is_wanted).collect();
    let Some(path) = input.pick(&wanted) else { return };
    let read = |path: &PathBuf| case.disk.read(path).unwrap_or_default();
    let mut file = read(path);
    let at = position(input, path, &file);
    match input.below(12) {
        0 | 1 => file[at] ^= 1 << input.below(8),
        2 => put(&mut file, at, input.bytes()),
        3 | 4 => put_number::<4>(&mut file, at, input),
        5 | 6 => put_number::<8>(&mut file, at, input),
        7 => put(&mut file, at, &vec![0; input.below(2 * SECTOR_BYTES)]),
        8 => {
            let Some(other) = input.pick(&wanted) else { return };
            let source = read(other);
            let source = &source[position(input, other, &source)..];
            put(&mut file, at, &source[..source.len().min(1 << input.below(10))]);
        }
        9 => file.truncate(at),
        10 => file.extend(input.bytes().repeat(input.below(32))),
        _ if input.one_in(2) => file = input.pick(&files).map(read).unwrap_or_default(),
        _ => return case.disk.remove(path),
    }
    settle_checksums(case, path, &mut file);
    case.disk.write(path, &file);
}

/// Picks the position to edit. Most often it is early in a part, since a file is mostly padding and
/// bodies.
fn position(input: &mut Input, path: &Path, file: &[u8]) -> usize {
    let position = match input.pick(&seal::parts(path, file)) {
        Some(part) if !input.one_in(8) => part.bytes.start + input.below(part.bytes_with_fields()),
        _ => input.below(file.len()),
    };
    position.min(file.len() - 1)
}

fn put(file: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    file.resize(file.len().max(at + bytes.len()), 0);
    file[at..][..bytes.len()].copy_from_slice(bytes);
}

fn put_number<const BYTES: usize>(file: &mut Vec<u8>, near: usize, input: &mut Input) {
    // Records are not aligned, and all else is.
    let at = if input.one_in(3) { near } else { near - near % BYTES };
    let old = file[at..].iter().take(BYTES).rfold(0, |old, &byte| old << 8 | u64::from(byte));
    put(file, at, &input.number(old).to_le_bytes()[..BYTES]);
}

/// Seals the parts that have changed, if the case does that. Sealed or not, a changed part that is
/// valid is a forgery: a fuzzer learns checksums from comparisons, and can guess the 12 bits of a
/// word.
fn settle_checksums(case: &mut Case, path: &Path, file: &mut Vec<u8>) {
    let original = case.sample.disk.read(path).unwrap_or_default();
    // The engine completes a last word with zeros.
    let len = file.len();
    file.resize(len.next_multiple_of(size_of::<u64>()), 0);
    // A broken length hides the records after it, which the original still locates.
    let mut parts = seal::parts(path, &original);
    parts.extend(seal::parts(path, file));
    for part in parts {
        let bytes = part.bytes.clone();
        if file.get(bytes.clone()) == original.get(bytes.clone()) {
            continue;
        }
        let Some(sealed) = part.sealed(file) else { continue };
        if case.reseals {
            put(file, bytes.start, &sealed);
        }
        let is_valid = file[bytes] == sealed;
        case.is_forged |= is_valid;
        case.has_forged_commit |= is_valid && part.is_commit();
    }
    file.truncate(len);
}

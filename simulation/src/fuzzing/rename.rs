//! This module makes one edit to the name of one file or directory.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::case::Case;
use super::input::Input;

const EXTENSIONS: [&str; 12] =
    ["log", "new", "pack", "lz4", "idx", "keys", "due", "ids", "status", "start", "extent", "tmp"];

pub(super) fn apply(case: &mut Case, input: &mut Input) {
    // A name has no checksum.
    case.is_forged = true;
    let (disk, root) = (&case.disk, &case.sample.path);
    let files: Vec<PathBuf> = disk.files().into_iter().map(|(path, _)| path).collect();
    let entries = files.iter().flat_map(|file| file.ancestors());
    let entries = entries.filter(|entry| entry.parent().is_some_and(|dir| dir.starts_with(root)));
    let entries = Vec::from_iter(entries.collect::<BTreeSet<&Path>>());
    let Some(&from) = input.pick(&entries) else { return };
    let other = input.pick(&entries).unwrap_or(&from);
    let to = match input.below(10) {
        0 => return disk.remove(from),
        1 => from.with_file_name(input.text().trim_start_matches('/')),
        2 => from.with_file_name(name(other)),
        3 => other.with_file_name(name(from)),
        4 => from.with_extension(EXTENSIONS[input.below(EXTENSIONS.len())]),
        _ => from.with_file_name(renumber(name(from), input)),
    };
    let moved: Vec<(PathBuf, Vec<u8>)> = (files.iter())
        .filter_map(|file| Some((to.join(file.strip_prefix(from).ok()?), disk.read(file)?)))
        .collect();
    if !input.one_in(3) {
        disk.remove(from);
    }
    moved.iter().for_each(|(path, bytes)| disk.write(path, bytes));
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Replaces one of the parts between dashes and dots, but for the last, with a number no shorter.
fn renumber(name: &str, input: &mut Input) -> String {
    let mut fields = Vec::from_iter(name.split_inclusive(['-', '.']).map(str::to_owned));
    let chosen = input.below(fields.len().max(2) - 1);
    let Some(field) = fields.get_mut(chosen) else { return name.to_owned() };
    let digits = field.trim_end_matches(['-', '.']);
    let (old, width) = (digits.parse().unwrap_or(0), digits.len());
    field.replace_range(..width, &format!("{:0width$}", input.number(old)));
    fields.concat()
}

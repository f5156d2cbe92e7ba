//! This module makes one edit to the name of one file or directory.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::case::Case;
use super::input::Input;

const EXTENSIONS: [&str; 7] = ["log", "new", "idx", "keys", "status", "extent", "tmp"];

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

/// Replaces what comes before or after the dash with a number, no shorter than it.
fn renumber(name: &str, input: &mut Input) -> String {
    let (stem, extension) = name.split_at(name.find('.').unwrap_or(name.len()));
    let mut fields: Vec<String> = stem.split('-').map(str::to_owned).collect();
    let chosen = input.below(fields.len());
    let (old, width) = (fields[chosen].parse().unwrap_or(0), fields[chosen].len());
    fields[chosen] = format!("{:0width$}", input.number(old));
    fields.join("-") + extension
}

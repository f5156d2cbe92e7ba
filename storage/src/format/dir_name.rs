//! The directory names that stand for topics and groups.

use std::io::ErrorKind;
use std::path::Path;

use crate::fs::Disk;
use crate::types::{Result, check_topic_name, if_found};

/// Spells `Orders` as `+orders`, so that it stays apart from `orders` where case is ignored.
/// A `+` also follows a final dot, which Windows would drop, and the name of one of its devices.
pub(crate) fn to_dir_name(name: &str) -> String {
    let mut dir = String::new();
    for character in name.chars() {
        if character.is_ascii_uppercase() {
            dir.push('+');
        }
        dir.push(character.to_ascii_lowercase());
    }
    if dir.ends_with('.') {
        dir.push('+');
    }
    let stem = dir.find('.').unwrap_or(dir.len());
    if is_windows_device(&dir[..stem]) {
        dir.insert(stem, '+');
    }
    dir
}

fn is_windows_device(stem: &str) -> bool {
    match stem.as_bytes() {
        [b'c', b'o', b'm', digit] | [b'l', b'p', b't', digit] => digit.is_ascii_digit(),
        _ => ["aux", "con", "nul", "prn"].contains(&stem),
    }
}

/// Returns the names that the directories in `parent` stand for, in order.
pub(crate) fn names_in(disk: &dyn Disk, parent: &Path) -> Result<Vec<String>> {
    let is_file = |entry: &str| {
        disk.list(&parent.join(entry)).is_err_and(|error| error.is_io(ErrorKind::NotADirectory))
    };
    let entries = if_found(disk.list(parent))?.unwrap_or_default();
    let name_of = |entry: &String| from_dir_name(entry).filter(|_| !is_file(entry));
    let mut names = Vec::from_iter(entries.iter().filter_map(name_of));
    names.sort_unstable();
    Ok(names)
}

/// Returns the name that a directory stands for, or `None` if it is not one of ours.
pub(crate) fn from_dir_name(dir: &str) -> Option<String> {
    let mut name = String::new();
    let mut characters = dir.chars();
    while let Some(character) = characters.next() {
        match character {
            '+' => name.extend(characters.next().map(|escaped| escaped.to_ascii_uppercase())),
            plain => name.push(plain),
        }
    }
    (check_topic_name(&name).is_ok() && to_dir_name(&name) == dir).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_name_has_one_lower_case_directory(name in "[A-Za-z0-9_-][A-Za-z0-9._-]{0,126}") {
            let dir = to_dir_name(&name);
            assert!(dir.len() <= 255 && !dir.ends_with('.'));
            assert_eq!(dir, dir.to_lowercase());
            assert_eq!(from_dir_name(&dir), Some(name));
        }
    }

    #[test]
    fn no_directory_has_the_name_of_a_windows_device() {
        for (name, dir) in [("con", "con+"), ("nul.x", "nul+.x"), ("lpt1.", "lpt1+.+")] {
            assert_eq!((&*to_dir_name(name), from_dir_name(dir)), (dir, Some(name.into())));
        }
        for name in ["console", "com", "com10", "x.con"] {
            assert_eq!(to_dir_name(name), name);
        }
    }

    #[test]
    fn foreign_directories_stand_for_no_name() {
        for dir in [".DS_Store", "Orders", "a+", "+1", "orders copy"] {
            assert_eq!(from_dir_name(dir), None, "{dir}");
        }
    }
}

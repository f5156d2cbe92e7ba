//! The rules for the names of topics and groups.

use super::error::{Error, Result};

/// Escaping at most doubles a name, and file systems allow 255 bytes.
const MAX_NAME_BYTES: usize = 127;

/// Checks a topic name: 1 to 127 letters, digits, `.`, `_` or `-`, and no leading dot.
pub fn check_topic_name(name: &str) -> Result<()> {
    check("topic", name)
}

/// Checks a group name, by the rules of [`check_topic_name`].
pub fn check_group_name(name: &str) -> Result<()> {
    check("group", name)
}

fn check(what: &'static str, name: &str) -> Result<()> {
    let is_valid = (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_valid { Ok(()) } else { Err(Error::InvalidName { what, name: name.to_owned() }) }
}

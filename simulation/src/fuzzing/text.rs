//! This module checks text that may be a message id, or the name of a topic or group.

use ferrylog_storage::{MessageId, Result, TopicOptions, check_group_name, check_topic_name};

use super::sample;
use crate::disk::SimulatedDisk;

pub(super) fn check(text: &str) {
    if let Ok(id) = text.parse::<MessageId>() {
        assert_eq!(id.to_string(), text.to_ascii_lowercase());
    }
    let is_name = check_topic_name(text).is_ok();
    assert_eq!(check_group_name(text).is_ok(), is_name);
    if is_name {
        assert_eq!(names_read_back(text).expect("a store with a valid name"), [text; 2]);
    }
}

/// Creates a topic and a group of this name, and lists what their directories stand for.
fn names_read_back(name: &str) -> Result<Vec<String>> {
    let options = sample::options(&SimulatedDisk::new(0), 0);
    let path = sample::path();
    let store = options.open(&path)?;
    store.ensure_topic(name, TopicOptions::new())?;
    store.claim_group(name, name)?.open()?;
    let mut names = Vec::new();
    for topic in options.read_only(true).open(&path)?.topics()? {
        names.push(topic.name().to_owned());
        names.extend(topic.stats()?.groups.into_iter().map(|group| group.name));
    }
    Ok(names)
}

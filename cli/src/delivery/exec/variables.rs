//! What a command finds in its environment.

use std::env;
use std::process::Command;

use serde::Serializer;

use crate::delivery::call::Call;
use crate::environment::is_secret;

const HEADER_PREFIX: &str = "FERRYLOG_HEADER_";
const ALL_HEADERS: &str = "FERRYLOG_HEADERS";
/// Linux starts no program with a variable of over 128 KiB. Only escapes make the headers so long.
const MAX_JSON_BYTES: usize = 127 << 10;

/// `passed` names the secrets that it is to have.
pub fn set(command: &mut Command, call: &Call<'_>, passed: &[String]) {
    // This process may have been given another message's headers.
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let is_header = name.starts_with(HEADER_PREFIX) || name == ALL_HEADERS;
        if is_header || (is_secret(&name) && !passed.contains(&name)) {
            command.env_remove(name);
        }
    }
    let record = call.record;
    command
        .env("FERRYLOG_ID", record.id().to_string())
        .env("FERRYLOG_TOPIC", call.topic)
        .env("FERRYLOG_QUEUE", call.queue.to_string())
        .env("FERRYLOG_OFFSET", record.offset().to_string())
        .env("FERRYLOG_KEY", record.key().unwrap_or(""))
        .env("FERRYLOG_TAG", record.tag().unwrap_or(""))
        .env("FERRYLOG_ATTEMPT", call.attempt.to_string());
    // Of two headers that come to one name, the first wins.
    for (name, value) in Vec::from_iter(record.headers()).into_iter().rev() {
        let name = name.replace(|it: char| !it.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
        command.env(format!("{HEADER_PREFIX}{name}"), value);
    }
    let mut json: Vec<u8> = Vec::new();
    let written = serde_json::Serializer::new(&mut json).collect_map(record.headers());
    if written.is_ok() && json.len() <= MAX_JSON_BYTES {
        command.env(ALL_HEADERS, &*String::from_utf8_lossy(&json));
    }
}

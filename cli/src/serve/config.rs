//! The broker's file, and reading it again when it changes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use toml::Spanned;

use crate::delivery::{Delivery, Handler};
use crate::exit;
use crate::input::text::HOW_TO_CONVERT;
use crate::units::counted;

const MAX_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(default)]
    subscription: Vec<Spanned<Delivery>>,
}

pub struct Config {
    path: PathBuf,
    /// A pipe can be read only once.
    is_regular: bool,
    /// The last good ones.
    pub subscriptions: Vec<(Delivery, Handler)>,
    /// What the last look found, and whether that has been dealt with.
    seen: (Result<String, String>, bool),
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read(path).map_err(|cause| anyhow!(cause))?;
        Ok(Self {
            path: path.into(),
            is_regular: path.is_file(),
            subscriptions: parse(path, &text)?,
            seen: (Ok(text), true),
        })
    }

    /// A change must be seen twice, since a file that is half written can look complete.
    pub fn reload_if_changed(&mut self) {
        if !self.is_regular {
            return;
        }
        let found = read(&self.path);
        let is_same = found == self.seen.0;
        let (_, was_dealt_with) = std::mem::replace(&mut self.seen, (found.clone(), is_same));
        if was_dealt_with || !is_same {
            return;
        }
        match found.map_err(|cause| anyhow!(cause)).and_then(|text| parse(&self.path, &text)) {
            Ok(subscriptions) => {
                let count = counted(subscriptions.len(), "subscription");
                exit::report(format_args!("reloaded {}: {count}", self.path.display()));
                self.subscriptions = subscriptions;
            }
            Err(error) => exit::report(format_args!("{error:#}; the old settings stay")),
        }
    }
}

fn read(path: &Path) -> Result<String, String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    (File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)))
        .map_err(|cause| format!("cannot read {name}: {cause}"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("{name} is over the limit of 4 MiB"));
    }
    // A byte order mark overrides the encoding.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(|found| found == '\0' || (is_malformed && found == char::REPLACEMENT_CHARACTER))
    {
        None => Ok(text.into_owned()),
        Some(at) => {
            let (line, encoding) = (line_at(&text, at), encoding.name());
            Err(format!("{name}, line {line}: it is not {encoding} text: {HOW_TO_CONVERT}"))
        }
    }
}

fn line_at(text: &str, at: usize) -> usize {
    1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count()
}

/// An error names its line but does not quote it, since it may hold a secret.
fn parse(path: &Path, text: &str) -> Result<Vec<(Delivery, Handler)>> {
    let bad = |at: usize, cause: &dyn std::fmt::Display| {
        anyhow!("{}, line {}: {cause:#}", path.display(), line_at(text, at))
    };
    let contents: Contents = toml::from_str(text)
        .map_err(|error| bad(error.span().map_or(0, |span| span.start), &error.message()))?;
    let mut checked: Vec<(Delivery, Handler)> = Vec::new();
    for entry in contents.subscription {
        let handler =
            check(entry.get_ref(), &checked).map_err(|cause| bad(entry.span().start, &cause))?;
        checked.push((entry.into_inner(), handler));
    }
    Ok(checked)
}

fn check(delivery: &Delivery, earlier: &[(Delivery, Handler)]) -> Result<Handler> {
    let Delivery { topic, group, .. } = delivery;
    delivery.check()?;
    ensure!(
        !earlier.iter().any(|(other, _)| (&other.topic, &other.group) == (topic, group)),
        "group {group:?} of topic {topic:?} has a subscription already"
    );
    delivery.handler()?.context("a subscription needs `webhook`, `exec` or `nats`")
}

//! Which dead letters a command is about.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use ferrylog::{DeadLetter, Error, Group, MessageId};

use crate::damage::DamageReport;

#[derive(clap::Args)]
pub struct Filter {
    /// Only letters with this key. It may be repeated
    #[arg(long, value_name = "K")]
    key: Vec<String>,
    /// Only the letter with this message id, which must be there. It may be repeated
    #[arg(long, value_name = "ID")]
    id: Vec<MessageId>,
}

/// An empty set narrows nothing.
pub struct Selection<'a> {
    keys: HashSet<&'a str>,
    ids: HashSet<MessageId>,
}

impl<'a> Selection<'a> {
    pub fn new(Filter { key, id }: &'a Filter) -> Self {
        Self { keys: key.iter().map(String::as_str).collect(), ids: id.iter().copied().collect() }
    }

    pub fn picks(&self, DeadLetter { record, .. }: &DeadLetter) -> bool {
        (self.keys.is_empty() || self.keys.contains(record.key().unwrap_or("")))
            && (self.ids.is_empty() || self.ids.contains(&record.id()))
    }

    /// Calls `visit` for each letter that is picked. Then it fails if an id matched none.
    pub fn visit(
        &self,
        group: &Group,
        damage: &DamageReport,
        mut visit: impl FnMut(&DeadLetter) -> Result<()>,
    ) -> Result<()> {
        let mut unmatched = self.ids.clone();
        for found in group.dead_letters() {
            match found {
                Ok(letter) if self.picks(&letter) => {
                    unmatched.remove(&letter.record.id());
                    visit(&letter)?;
                }
                Ok(_) => {}
                // The offsets are places in the log of letters, so only its file makes sense of
                // them.
                Err(error @ Error::DamagedRecords { .. }) => damage.add(error),
                Err(error) => return Err(error.into()),
            }
        }
        let mut unmatched: Vec<String> = unmatched.iter().map(MessageId::to_string).collect();
        unmatched.sort_unstable();
        ensure!(
            unmatched.is_empty(),
            "group {:?} has no dead letter with {}the id {}",
            group.name(),
            if self.keys.is_empty() { "" } else { "such a key and " },
            unmatched.join(" or ")
        );
        Ok(())
    }

    /// Counts the letters before a change, so that a wrong id stops all of it. It also names
    /// damage, which the change would only record.
    pub fn survey(&self, group: &Group, damage: &DamageReport) -> Result<u64> {
        let mut picked = 0;
        let count = |_: &DeadLetter| {
            picked += 1;
            Ok(())
        };
        self.visit(group, damage, count).context("no letter was changed")?;
        Ok(picked)
    }
}

//! How `read`, `consume` and `dead` tell of the damage that they pass over.

use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use ferrylog::{Offset, QueueId};
use ferrylog_net::api::{Loss, LossCause};

use crate::exit::{self, Problem};

#[derive(Default)]
pub struct DamageReport {
    has_any: AtomicBool,
}

impl DamageReport {
    pub fn add(&self, damage: impl Display) {
        self.has_any.store(true, Ordering::Relaxed);
        exit::report(damage);
    }

    pub fn add_range(&self, queue: QueueId, offsets: Range<Offset>) {
        self.add(match (offsets.start.0, offsets.end.0.saturating_sub(1)) {
            (first, last) if first >= last => format!("queue {queue}: offset {first} is damaged"),
            (first, last) => format!("queue {queue}: offsets {first} to {last} are damaged"),
        });
    }

    pub fn add_loss(&self, loss: Loss) {
        if loss.cause == LossCause::Damaged {
            return self.add_range(loss.queue, loss.first..loss.end);
        }
        self.has_any.fetch_or(is_damage(&loss), Ordering::Relaxed);
        exit::report(loss);
    }

    pub fn conclude(&self) -> Result<()> {
        ensure!(
            !self.has_any.load(Ordering::Relaxed),
            Problem::Damage("damaged messages were skipped; `ferrylog verify` names the files")
        );
        Ok(())
    }
}

/// What a cap drops or a truncation removes is worth a line, but is no damage.
pub fn is_damage(loss: &Loss) -> bool {
    matches!(loss.cause, LossCause::Damaged | LossCause::DamagedDeadLetters)
}

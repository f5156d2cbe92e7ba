//! What `consume` says of its group's losses. A broker names each loss to only one consumer, and
//! perhaps after a run has ended. So the group's stats stand in for those that it did not hear of.

use anyhow::Result;
use ferrylog_net::api::{GroupStats, Loss};
use parking_lot::Mutex;

use crate::damage::{DamageReport, is_damage};
use crate::exit;
use crate::units::counted;

#[derive(Default)]
pub struct LossReport {
    damage: DamageReport,
    told: Mutex<Lost>,
}

#[derive(Default)]
struct Lost {
    to_damage: u64,
    otherwise: u64,
}

impl Lost {
    fn add(&mut self, loss: &Loss) {
        let count = if is_damage(loss) { &mut self.to_damage } else { &mut self.otherwise };
        *count = count.saturating_add(loss.messages);
    }
}

impl LossReport {
    /// Tells of what the group had lost before the run.
    pub fn begin(&self, GroupStats { name, lost, losses, .. }: &GroupStats) {
        losses.iter().for_each(|loss| self.told.lock().add(loss));
        if *lost > 0 {
            let lost = counted(*lost, "message");
            exit::report(format_args!(
                "group {name:?} has so far lost {lost}; `ferrylog stats` names them"
            ));
        }
    }

    pub fn add(&self, loss: Loss) {
        self.told.lock().add(&loss);
        self.damage.add_loss(loss);
    }

    /// Tells of what else the group had lost by the end of the run.
    pub fn end(&self, GroupStats { name, losses, .. }: &GroupStats) {
        let (told, mut all) = (self.told.lock(), Lost::default());
        losses.iter().for_each(|loss| all.add(loss));
        let line = |messages, how| {
            let lost = counted(messages, "message");
            format!("group {name:?} has meanwhile lost {lost}{how}; `ferrylog stats` names them")
        };
        if all.otherwise > told.otherwise {
            exit::report(line(all.otherwise - told.otherwise, ""));
        }
        if all.to_damage > told.to_damage {
            self.damage.add(line(all.to_damage - told.to_damage, " to damage"));
        }
    }

    pub fn conclude(&self) -> Result<()> {
        self.damage.conclude()
    }
}

//! What a seed decides before a run starts, and the steps that it chooses from.

use std::time::Duration;

use fastrand::Rng;
use ferrylog::{Durability, TopicOptions, WhenFull};
use ferrylog_simulation::Fault;
use ferrylog_tests::SMALL_SEGMENT;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Close,
    Kill,
    PowerCut,
}

/// What the disk does to a run, besides the endings that are among its steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    AtRandom,
    /// Nothing, in a short run. The tests of groups strike each step of a redrive, a purge and a
    /// seek.
    None,
    /// The same run, with one fault.
    At {
        operation: u64,
        fault: Fault,
        ending: Ending,
    },
}

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Send,
    /// Enough to fill a segment.
    SendMuch,
    Deliver,
    /// Finishes all that one group has.
    Drain,
    Bury,
    /// Gives up on a message as if there were no room for its letter.
    Condemn,
    RemoveLetter,
    Redrive,
    /// Tries a redriven letter, which succeeds, fails or dies again.
    Redeliver,
    Purge,
    Seek,
    Flush,
    Background,
    PassTime,
    ArmFault,
    FillOrFreeDisk,
    Restart(Ending),
}

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub topic: TopicOptions,
    pub groups: usize,
    pub copy_on_write: bool,
    pub is_mapped: bool,
}

impl Plan {
    pub fn new(seed: u64, random: &mut Rng) -> Self {
        let queues = if seed % 4 == 3 { 2 } else { 1 };
        let topic = TopicOptions::new()
            .queues(queues)
            .segment_bytes(SMALL_SEGMENT)
            .durability(if random.u8(..3) == 0 { Durability::Sync } else { Durability::Interval });
        let capped = topic.max_bytes(u64::from(queues) << 18);
        // By the seed itself, so that the first few have every way of removing segments.
        let topic = match seed % 5 {
            0 => topic.keep_for(Duration::ZERO),
            1 => capped.when_full(WhenFull::DropOldest),
            2 => capped,
            3 => topic.keep_bytes(100_000),
            _ => topic,
        };
        Self {
            topic,
            groups: [1, 2, 1, 2, 1, 2, 0][seed as usize % 7],
            copy_on_write: random.u8(..3) == 0,
            is_mapped: random.u8(..8) > 0,
        }
    }
}

pub fn steps(trouble: Trouble, random: &mut Rng) -> Vec<Step> {
    use Step::*;
    if trouble != Trouble::AtRandom {
        let round = |ending| {
            [SendMuch, Deliver, Bury, Background, SendMuch, Send, Deliver, Restart(ending)]
        };
        let last = [SendMuch, Deliver, RemoveLetter, Drain, Flush, Drain, Background, Send];
        return [round(Ending::Kill), round(Ending::PowerCut), round(Ending::Close), last].concat();
    }
    let has_faults = random.bool();
    let step = |random: &mut Rng| match random.u8(..114) {
        0..28 => Send,
        28..35 => SendMuch,
        35..58 => Deliver,
        58..62 => Drain,
        62..66 => Bury,
        66..68 => RemoveLetter,
        68..72 => Flush,
        72..78 => Background,
        78 => PassTime,
        79..85 if has_faults => ArmFault,
        85..88 if has_faults => FillOrFreeDisk,
        88..90 => Restart(Ending::Close),
        90..93 => Restart(Ending::Kill),
        93..100 => Restart(Ending::PowerCut),
        100..102 => Condemn,
        102..105 => Redrive,
        105..110 => Redeliver,
        110..112 => Purge,
        112.. => Seek,
        _ => Send,
    };
    (0..150).map(|_| step(random)).collect()
}

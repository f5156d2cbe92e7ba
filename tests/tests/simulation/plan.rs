//! What a seed decides before a run starts, and the steps that it chooses from.

use std::time::Duration;

use fastrand::Rng;
use ferrylog::{Durability, TopicOptions, WhenFull};
use ferrylog_simulation::Fault;
use ferrylog_tests::SMALL_SEGMENT;

use crate::scripts;

/// The second topic. It has no group, so it fills up until it is deleted.
pub const OUTPUT: &str = "invoices";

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
        blow: Blow,
        ending: Ending,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blow {
    Fault(Fault),
    /// From then on another program takes every block that is free.
    FullDisk,
}

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Send,
    /// Enough to fill a segment.
    SendMuch,
    /// Fills a segment with one batch, which has these keys or any.
    Fill(Option<[u8; 6]>),
    Transact(Shape),
    /// A transaction that also completes a message.
    Forward(Shape),
    /// A transaction that also completes a redriven letter.
    ForwardLetter(Shape),
    Deliver,
    /// Fails one attempt.
    Retry,
    /// Takes back a message's count of failed attempts, which no replay may restore.
    Forgive,
    /// Finishes all that one group has.
    Drain,
    /// Has every group finish all but the messages of this many keys.
    Overtake(u8),
    Bury,
    BuryMany,
    /// Gives up on a message as if there were no room for its letter.
    Condemn,
    RemoveLetter,
    Redrive,
    /// Tries a redriven letter, which succeeds, fails or dies again.
    Redeliver,
    Purge,
    Seek,
    RemakeGroup,
    RemakeOutput,
    Checkpoint,
    /// Leaves the journal with two generations.
    StallCheckpoint,
    Flush,
    Background,
    Compact,
    /// Truncates before this offset, or anywhere.
    Truncate(Option<u64>),
    SwitchCompression,
    /// Reads all of a queue.
    Read,
    PassTime,
    ArmFault,
    FillOrFreeDisk,
    Restart(Ending),
}

/// What a transaction is like.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub size: Size,
    /// Otherwise it is only written, and the steps that follow find it undecided.
    pub is_awaited: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Small,
    /// Two of these do not fit in one segment.
    Rolling,
    /// It is too large to be copied to the journal.
    Huge,
}

impl Shape {
    fn at_random(random: &mut Rng) -> Self {
        let size = match random.u8(..40) {
            0 => Size::Huge,
            1..8 => Size::Rolling,
            _ => Size::Small,
        };
        Self { size, is_awaited: random.u8(..3) > 0 }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub topic: TopicOptions,
    pub output: TopicOptions,
    pub groups: usize,
    pub copy_on_write: bool,
    pub is_mapped: bool,
}

impl Plan {
    pub fn new(seed: u64, random: &mut Rng) -> Self {
        let queues = if seed % 4 == 3 { 2 } else { 1 };
        let mut with_queues = |queues| {
            let durability =
                if random.u8(..3) == 0 { Durability::Sync } else { Durability::Interval };
            TopicOptions::new().queues(queues).segment_bytes(SMALL_SEGMENT).durability(durability)
        };
        let (topic, output) = (with_queues(queues), with_queues(2).dedup_for(Duration::MAX));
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
            topic: topic.compress(random.u8(..3) == 0),
            output: output.max_bytes((seed % 3 == 1).then_some(512 << 10)),
            groups: [1, 2, 1, 2, 1, 2, 0][seed as usize % 7],
            copy_on_write: random.u8(..3) == 0,
            is_mapped: random.u8(..8) > 0,
        }
    }

    /// Makes the plan for a script of rewrites, in which what is finished goes at once.
    pub fn of_rewrites(seed: u64, random: &mut Rng) -> Self {
        let plan = Self::new(0, random);
        let topic = plan.topic.compress(seed % 4 >= 2);
        Self { topic, groups: 1 + seed as usize % 2, ..plan }
    }
}

pub fn steps(seed: u64, trouble: Trouble, random: &mut Rng) -> Vec<Step> {
    match trouble {
        Trouble::AtRandom => random_steps(random),
        // By the seed itself, so that each script meets each plan.
        _ if matches!(seed % 11, 2..7) => scripts::of_transactions(),
        _ => scripts::of_sends(),
    }
}

/// Picks a step that leaves stragglers, or that rewrites or removes segments.
fn step_of_sealed(random: &mut Rng) -> Step {
    use Step::*;
    match random.u8(..32) {
        0..7 => Fill(None),
        7..10 => SendMuch,
        10..20 => Overtake(random.u8(1..3)),
        20..22 => Compact,
        22..24 => Truncate(None),
        24 => SwitchCompression,
        25..28 => BuryMany,
        28 => PassTime,
        29 => RemakeGroup,
        _ => Read,
    }
}

fn random_steps(random: &mut Rng) -> Vec<Step> {
    use Step::*;
    let (has_faults, has_stragglers) = (random.bool(), random.bool());
    let step = |random: &mut Rng| match random.u8(..146) {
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
        112..114 => Seek,
        114..121 => Transact(Shape::at_random(random)),
        121..131 => Forward(Shape::at_random(random)),
        131..134 => ForwardLetter(Shape::at_random(random)),
        134..136 => Retry,
        136..138 => Forgive,
        138..142 => Checkpoint,
        142..144 => StallCheckpoint,
        144 => RemakeGroup,
        145 => RemakeOutput,
        _ => Send,
    };
    let mut steps = Vec::new();
    while steps.len() < 150 {
        let is_of_sealed = random.u8(..if has_stragglers { 3 } else { 30 }) == 0;
        let next = if is_of_sealed { step_of_sealed(random) } else { step(random) };
        steps.push(next);
        if matches!(next, BuryMany) && random.bool() {
            steps.push(Purge);
        }
        if matches!(next, Overtake(_) | BuryMany) && random.u8(..3) > 0 {
            if has_faults && random.u8(..3) == 0 {
                steps.push(ArmFault);
            }
            steps.push(if random.bool() { Background } else { Compact });
        }
        // Most steps would commit or checkpoint what these leave, before an ending came by chance.
        let is_fleeting = match next {
            Transact(shape) | Forward(shape) | ForwardLetter(shape) => !shape.is_awaited,
            _ => matches!(next, Forgive | Truncate(_) | Overtake(_)),
        };
        if is_fleeting && random.u8(..3) == 0 {
            steps.push(Restart(if random.bool() { Ending::Kill } else { Ending::PowerCut }));
        }
    }
    steps
}

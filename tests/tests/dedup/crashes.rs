//! Ids through power cuts, kills and failing disks.

use std::collections::{BTreeMap, BTreeSet};

use ferrylog::{Appended, Durability, Error, Message, Result, TopicOptions};
use ferrylog_simulation::{Fault, step_background};
use ferrylog_storage::internals::AppendOptions;
use ferrylog_tests::{read_all, unsynced};

use crate::rig::{Rig, large, message, repeat_of};

const SEEDS: u64 = 40;

fn synced() -> TopicOptions {
    TopicOptions::new().durability(Durability::Sync)
}

#[test]
fn after_a_power_cut_an_id_is_known_exactly_if_its_message_is_there() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..SEEDS {
        let rig = Rig::seeded(seed, unsynced());
        rig.send("flushed");
        rig.store.flush().unwrap();
        rig.send("unsynced");
        let rig = rig.after_power_cut();
        let survivors = rig.stored();
        assert_eq!(rig.repeats("flushed unsynced"), survivors);
        assert_eq!(rig.stored(), "flushed unsynced");
        outcomes.insert(survivors);
    }
    assert_eq!(Vec::from_iter(outcomes), ["flushed", "flushed unsynced"]);
}

#[test]
fn a_repeat_makes_its_first_as_durable_as_it_asks() {
    let asking = message("a").durability(Durability::Sync);
    for (topic, batch) in [
        (synced(), vec![message("a")]),
        (unsynced(), vec![asking.clone()]),
        (unsynced(), vec![asking, message("flushed")]),
    ] {
        for seed in 0..SEEDS {
            let rig = Rig::seeded(seed, topic);
            rig.send("flushed");
            rig.store.flush().unwrap();
            let first = rig.queue().append_deferred(message("a")).unwrap();
            assert_eq!(rig.queue().append_batch(&batch).unwrap().next(), Some(repeat_of(first)));
            assert_eq!(rig.after_power_cut().stored(), "flushed a", "seed {seed}");
        }
    }
}

#[test]
fn a_synced_repeat_of_what_a_killed_process_left_unsynced_survives_a_power_cut() {
    for seed in 0..SEEDS {
        let rig = Rig::seeded(seed, synced());
        rig.queue().append_deferred(message("a")).unwrap();
        let rig = rig.after_kill();
        assert_eq!(rig.repeats("a"), "a");
        assert_eq!(rig.after_power_cut().stored(), "a", "seed {seed}");
    }
}

#[test]
fn a_repeat_leaves_its_sync_to_a_caller_who_asks_for_that() {
    let rig = Rig::with(synced());
    rig.queue().append_deferred(message("a")).unwrap();
    let operations = rig.disk.operations();
    let owes =
        |options| rig.queue().append_batch_with(&[message("a")], &options).map(|b| b.owes_sync());
    assert!(owes(AppendOptions::new().leave_sync()).unwrap());
    assert!(!owes(AppendOptions::new().deferred()).unwrap());
    assert!(matches!(owes(AppendOptions::new().at_once()), Err(Error::WouldWait { .. })));
    assert_eq!(rig.disk.operations(), operations);
}

#[test]
fn an_append_that_is_called_off_leaves_no_id() {
    let (rig, refuse) = (Rig::new(), || Err(Error::WouldWait { what: "a better time" }));
    rig.queue()
        .append_batch_with(&[message("a")], &AppendOptions::new().last_check(&refuse))
        .unwrap_err();
    assert_eq!(rig.repeats("a a"), "a");
}

#[test]
fn a_repeat_of_a_send_that_failed_at_any_step_is_confirmed_only_if_one_copy_is_durable() {
    let (mut stored_afresh, mut refused) = (0, 0);
    for step in 0.. {
        let rig = Rig::seeded(step, synced());
        rig.send_large("earlier");
        let rig = rig.reopen();
        let fault = rig.disk.operations() + step;
        rig.disk.fail_at(fault, Fault::Once);
        let first = rig.queue().append(large("a"));
        if rig.disk.operations() <= fault {
            break;
        }
        let Ok(again) = rig.queue().append(large("a")) else {
            refused += 1;
            continue;
        };
        if !matches!(first, Err(Error::OutcomeUnknown { .. })) {
            assert_eq!(again.duplicate, first.is_ok(), "step {step}");
        }
        stored_afresh += u32::from(!again.duplicate);
        assert_eq!(rig.repeats("earlier"), "earlier", "step {step}");
        assert_eq!(rig.after_power_cut().stored(), "earlier a", "step {step}");
    }
    assert!(stored_afresh > 0 && refused > 0, "{stored_afresh} and {refused}");
}

/// Sends the ids from 0, alone and in batches, and notes the receipts of those that ask for a sync.
fn send_all(rig: &Rig, ids: u32, confirmed: &mut BTreeMap<u32, Appended>) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(rig.disk.operations());
    let mut next = 0;
    while next < ids {
        let numbers = next..ids.min(next + random.u32(1..4));
        let durability = if random.u8(..8) == 0 { Durability::Sync } else { Durability::Interval };
        let batch = numbers.clone().map(|id| {
            Message::new(vec![7; random.usize(..6000)])
                .dedup_id(id.to_string())
                .durability(durability)
        });
        for (id, sent) in numbers.clone().zip(rig.queue().append_batch(&Vec::from_iter(batch))?) {
            if let Some(&first) = confirmed.get(&id) {
                assert_eq!(sent, repeat_of(first), "id {id}");
            } else if durability == Durability::Sync {
                confirmed.insert(id, sent);
            }
        }
        if random.u8(..20) == 0 {
            step_background(&rig.store);
        }
        next = numbers.end;
    }
    Ok(())
}

#[test]
fn sending_everything_again_after_each_crash_leaves_each_id_once() {
    const IDS: u32 = 150;
    for seed in 0..SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut rig, mut confirmed) = (Rig::seeded(seed, unsynced()), BTreeMap::new());
        for _ in 0..8 {
            let fault = random.choice([Fault::Crash, Fault::Crash, Fault::ForGood]).unwrap();
            rig.disk.fail_at(rig.disk.operations() + random.u64(..80), fault);
            let _cut_short = send_all(&rig, IDS, &mut confirmed);
            // What a failed sync left in the cache passes for durable until the power goes.
            let cuts_power = fault == Fault::ForGood || random.bool();
            rig = if cuts_power { rig.after_power_cut() } else { rig.after_kill() };
        }
        send_all(&rig, IDS, &mut confirmed).unwrap();
        let stored = read_all(rig.queue());
        let ids = stored.iter().map(|record| record.dedup_id().unwrap().parse::<u32>().unwrap());
        assert_eq!(Vec::from_iter(ids), Vec::from_iter(0..IDS), "seed {seed}");
        assert_eq!(rig.disk.signals(), 0);
    }
}

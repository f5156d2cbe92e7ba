//! Puts an edited store to every use.

use std::path::Path;

use super::trial::Trial;
use super::{consume, read};
use crate::{Message, Result, Store};

/// Forged settings may ask for 4,096 queues, which is valid, and takes seconds.
const MAX_QUEUES: usize = 8;
const BACKUP: &str = "/backup";

pub(super) fn run(trial: &Trial) {
    // The owner's recovery changes what a repair would find, and the other way round.
    let [first, second] = if trial.repairs_first { [repair, own] } else { [own, repair] };
    let store = trial.judge(open_read_only(trial, &trial.sample.path));
    let topics = store.iter().flat_map(Store::topics).flatten();
    if topics.map(|topic| topic.queues().len()).sum::<usize>() > MAX_QUEUES {
        return;
    }
    if let Some(store) = store {
        trial.judge(read::store(trial, &store));
        if trial.backs_up {
            trial.judge(back_up(trial, &store));
        }
    }
    trial.judge(first(trial));
    trial.judge(second(trial));
}

fn open_read_only(trial: &Trial, path: &Path) -> Result<Store> {
    trial.options().read_only(true).open(path)
}

fn back_up(trial: &Trial, store: &Store) -> Result<()> {
    store.backup(BACKUP)?;
    read::store(trial, &open_read_only(trial, Path::new(BACKUP))?)
}

fn own(trial: &Trial) -> Result<()> {
    let store = trial.options().open(&trial.sample.path)?;
    for topic in store.topics()? {
        trial.judge(consume::topic(trial, &store, &topic));
        // This has the dedup ids read back.
        trial.judge(topic.queues()[0].append(Message::new("again").dedup_id("0")));
    }
    trial.judge(store.reclaim());
    store.close()
}

fn repair(trial: &Trial) -> Result<()> {
    // It starts by verifying.
    let repair = trial.options().repair(&trial.sample.path)?;
    let repaired: Vec<String> = repair.damage.iter().map(ToString::to_string).collect();
    let left = trial.options().verify(&trial.sample.path)?.damage;
    assert!(trial.is_forged || left.is_empty(), "a repair of {repaired:#?} left {left:#?}");
    Ok(())
}

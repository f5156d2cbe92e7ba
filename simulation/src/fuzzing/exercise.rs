//! This module puts an edited store to every use.

use std::path::Path;

use ferrylog_storage::{Message, Result, Store};

use super::case::Case;
use super::{consume, read, sealed};

/// Forged settings may ask for 4,096 queues, which is valid, and takes seconds.
const MAX_QUEUES: usize = 8;
const BACKUP: &str = "/backup";

pub(super) fn run(case: &Case) {
    // The owner's recovery changes what a repair would find, and the other way round.
    let [first, second] = if case.repairs_first { [repair, own] } else { [own, repair] };
    let store = case.check(open_read_only(case, &case.sample.path));
    let topics = store.iter().flat_map(Store::topics).flatten();
    if topics.map(|topic| topic.queues().len()).sum::<usize>() > MAX_QUEUES {
        return;
    }
    if let Some(store) = store {
        case.check(read::store(case, &store));
        if case.backs_up {
            case.check(back_up(case, &store));
        }
    }
    case.check(first(case));
    case.check(second(case));
}

fn open_read_only(case: &Case, path: &Path) -> Result<Store> {
    case.options().read_only(true).open(path)
}

fn back_up(case: &Case, store: &Store) -> Result<()> {
    store.backup(BACKUP)?;
    read::store(case, &open_read_only(case, Path::new(BACKUP))?)
}

fn own(case: &Case) -> Result<()> {
    let store = case.options().open(&case.sample.path)?;
    for topic in store.topics()? {
        let consume = if topic.name() == sealed::TOPIC { sealed::consume } else { consume::topic };
        case.check(consume(case, &store, &topic));
        // A send with a dedup id makes the store read its dedup ids back.
        case.check(topic.queues()[0].append(Message::new("again").dedup_id("0")));
    }
    case.check(store.reclaim());
    store.close()
}

fn repair(case: &Case) -> Result<()> {
    // A repair starts by verifying.
    let repair = case.options().repair(&case.sample.path)?;
    let repaired: Vec<String> = repair.damage.iter().map(ToString::to_string).collect();
    let left = case.options().verify(&case.sample.path)?.damage;
    assert!(case.is_forged || left.is_empty(), "a repair of {repaired:#?} left {left:#?}");
    Ok(())
}

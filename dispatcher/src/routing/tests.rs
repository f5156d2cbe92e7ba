//! The wrap of the round robin, which the public API reaches only after four billion sends.

use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Message, Store};

use super::health::{FaultAvoidance, Health};
use super::table::{Member, RouteTable, Schedule};
use super::target::Choice;
use crate::broker::{Holder, Link};
use crate::testing::TempStore;

/// A route over brokers with these numbers of queues.
fn table(store: &Store, queues: &[u32], first_position: u32) -> RouteTable {
    let members = queues.iter().zip(["a", "b", "c"]).map(|(&queues, name)| {
        let holder = Holder::new(name.parse().unwrap(), Arc::new(store.clone()), queues);
        let health = Arc::new(Health::new(FaultAvoidance::default()));
        Member { link: Link::to(&holder, "t"), holder, health, gate: Arc::default() }
    });
    RouteTable::new("t".into(), members.collect(), true, Arc::new(Schedule::new(first_position)))
}

fn next_queue(table: &RouteTable) -> String {
    let pick = table.pick(&mut Choice::Auto, &[Message::new("m")], &[], Duration::ZERO);
    let (member, queue) = pick.unwrap().unwrap();
    format!("{}{queue}", member.holder.name)
}

#[test]
fn no_queue_is_skipped_or_served_twice_where_the_counter_wraps() {
    let store = TempStore::new().unwrap();
    let routes: [&[u32]; 6] = [&[2], &[3], &[7], &[1, 2, 3], &[4, 4], &[5, 1, 5]];
    // A counter that was signed would go wrong at the lower of these.
    for (queues, edge) in routes.into_iter().flat_map(|r| [(r, u32::MAX), (r, u32::MAX / 2)]) {
        let total: u32 = queues.iter().sum();
        let from_zero = table(&store, queues, 0);
        let round = Vec::from_iter((0..total).map(|_| next_queue(&from_zero)));
        assert!(round.is_sorted_by(|one, next| one < next), "{round:?}");
        for first_position in edge - 2 * total..=edge {
            let table = table(&store, queues, first_position);
            let expected = round.iter().cycle().skip((first_position % total) as usize);
            for expected in expected.take(5 * round.len()) {
                assert_eq!(
                    &next_queue(&table),
                    expected,
                    "{queues:?} from position {first_position}"
                );
            }
        }
    }
}

//! More groups and leases than the broker has memory for.

use ferrylog_net::api::LeaseToken;
use ferrylog_net::{Access, Code, HttpOptions};
use ferrylog_tests::{TOPIC, unsynced, until};

use crate::{Served, receive};

fn take(served: &Served, group: usize) -> Result<Vec<LeaseToken>, Code> {
    let received = served.service.receive(TOPIC, &format!("g{group}"), &receive());
    let messages = received.map_err(|error| error.code())?.messages;
    Ok(messages.iter().map(|message| message.lease).collect())
}

#[test]
fn busy_groups_are_refused_more_and_idle_ones_make_way() {
    let served = Served::new();
    served.fixture.send(["m"; 4096]);
    let held = Vec::from_iter((0..200).map_while(|group| take(&served, group).ok()));
    let leases: usize = held.iter().map(Vec::len).sum();
    assert!((100_000..=128 << 10).contains(&leases), "{leases}");
    assert!(held.iter().all(|leases| leases.len() >= 8));

    for (group, leases) in held.iter().enumerate().take(10) {
        assert_eq!(served.service.ack(TOPIC, &format!("g{group}"), leases).unwrap().expired, []);
    }
    let mut leases = 0;
    until(|| {
        leases += take(&served, 1000).map_or(0, |leases| leases.len());
        leases == 4096
    });
    let is_running = |group| served.service.live(TOPIC, group).unwrap().running.is_some();
    assert_eq!(["g0", "g10"].map(is_running), [false, true]);
    assert_eq!(take(&served, 0), Ok(Vec::new()));
}

#[test]
fn the_queues_of_all_groups_together_have_a_limit() {
    let served = Served::with(unsynced().queues(4096), HttpOptions::new());
    let refused = (0..40).find_map(|group| take(&served, group).err().zip(Some(group)));
    assert_eq!(refused, Some((Code::Conflict, 27)));
    served.service.delete_group(TOPIC, "g0").unwrap();
    assert_eq!(take(&served, 27), Ok(Vec::new()));
}

//! A cluster of three loses its leader, and the relay is killed.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::jetstream::stream;
use ferrylog::StoreOptions;
use ferrylog_tests::until;

use super::{Nats, header, id_of};
use crate::Shell;

const MESSAGES: u64 = 100_000;
const KEYS: u64 = 500;

#[test]
#[ignore = "needs nats-server"]
fn each_message_is_in_the_stream_once_and_in_its_keys_order() {
    let mut nats = Nats::planned(3, "");
    nats.start();
    let lines: String =
        (0..MESSAGES).map(|number| format!("k{} {number}\n", number % KEYS)).collect();
    let shell = Shell::with(r"--queues 2 --key-regex ^\S+", &lines);
    // A slow machine must not take longer than the window.
    let duplicate_window = Duration::from_secs(3600);
    nats.make_stream(stream::Config { duplicate_window, ..Default::default() });
    let await_stored = |nats: &Nats, messages: u64| {
        until(|| {
            std::thread::sleep(Duration::from_millis(50));
            nats.info().state.messages >= messages
        });
    };
    let leader = |nats: &Nats| {
        let name = nats.ask(async |context| {
            let cluster = context.get_stream(super::STREAM).await?.cached_info().cluster.clone();
            Ok(cluster.and_then(|cluster| cluster.leader).ok_or("there is no leader")?)
        });
        name.strip_prefix("node").unwrap().parse::<usize>().unwrap()
    };

    // It knows only the node that dies, and has a single attempt for each message.
    let first_leader = leader(&nats);
    let relaying = nats.relaying("--max-attempts 1");
    let only_leader = format!("nats://{}", nats.nodes[first_leader].port.address);
    let relay = shell.start(&relaying.replace(&nats.url(), &only_leader));
    await_stored(&nats, MESSAGES / 10);
    nats.nodes[first_leader].kill();
    let at_first_kill = nats.info().state.messages;
    await_stored(&nats, at_first_kill + MESSAGES / 10);
    drop(relay);
    let [pending, in_flight, _, dead] = shell.counts();
    assert!(pending > 0 && dead == 0, "{pending} pending, {in_flight} in flight, {dead} dead");
    shell.run(&format!("{relaying} --drain")).succeeds();
    assert_eq!(shell.counts(), [0; 4]);

    let store = StoreOptions::new().read_only(true).open(shell.0.path().join("s")).unwrap();
    let mut expected: BTreeMap<String, Vec<(String, Vec<u8>)>> = BTreeMap::new();
    for queue in store.topic("t").unwrap().queues() {
        for record in ferrylog_tests::read_all(queue) {
            let line = expected.entry(record.key().unwrap().into()).or_default();
            line.push((record.id().to_string(), record.body().into()));
        }
    }
    let (messages, mut found) = (nats.messages(), BTreeMap::<String, Vec<_>>::new());
    for message in &messages {
        let line = found.entry(header(message, "Ferrylog-Key").unwrap().into()).or_default();
        line.push((id_of(message).to_owned(), message.payload.to_vec()));
    }
    assert_eq!((messages.len() as u64, found.len() as u64), (MESSAGES, KEYS));
    expected.iter().for_each(|(key, line)| assert_eq!(found[key], *line, "{key}"));
}

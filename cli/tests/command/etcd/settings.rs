//! A group's settings, for every broker.

use ferrylog_net::Access;
use ferrylog_net::api::{GroupSettings, LetterQuery, Receive, SendBatch};

use super::{Cluster, soon};
use crate::broker::Broker;

const KEY: &str = "/ferrylog/settings/t/g";

fn timeout_ms(broker: &Broker) -> Option<u64> {
    Some(broker.client().live("t", "g").ok()?.running?.timeout_ms)
}

#[test]
#[ignore = "needs etcd"]
fn a_changed_timeout_reaches_every_broker_and_a_bad_one_is_ignored() {
    let cluster = Cluster::new();
    let file = "[[subscription]]\ntopic = 't'\ngroup = 'g'\nexec = 'sleep 3600'\ntimeout = '1h'";
    cluster.shell.write("file", file);
    let brokers =
        ["a", "b", "c"].map(|name| cluster.serve(name, "--config file --drain-timeout 0s"));
    cluster.run("topic create ETCD t", "").succeeds();
    let all_have = |millis| brokers.iter().all(|broker| timeout_ms(broker) == Some(millis));
    soon(|| all_have(3_600_000));

    cluster.control(&format!(r#"put {KEY} {{"timeout_ms":50,"max_attempts":2,"backoff_ms":1}}"#));
    soon(|| all_have(50));
    cluster.run("send ETCD t", "1\n2\n3\n4\n5\n6\n").succeeds();
    for client in brokers.iter().map(Broker::client) {
        soon(|| client.group_stats("t", "g").unwrap().dead == 2);
        let letters = client.dead_letters("t", "g", &LetterQuery::default()).unwrap().letters;
        assert!(letters.iter().all(|one| one.attempts == 2 && one.reason.contains("timed out")));
    }

    for (value, cause) in [
        ("soon", "expected value"),
        ("[70]", "expected a map"),
        (r#"{"timeout":70}"#, "unknown field"),
        (r#"{"timeout_ms":70,"rate":-1}"#, "invalid rate"),
        (r#"{"timeout_ms":0}"#, "invalid timeout"),
    ] {
        cluster.control(&format!("put {KEY} {value}"));
        for line in brokers.iter().map(|broker| broker.says("ignored")) {
            assert!(line.contains(KEY) && line.contains(cause), "{line}");
        }
        assert!(all_have(50));
    }
    cluster.control(&format!("del {KEY}"));
    soon(|| all_have(3_600_000));
}

#[test]
#[ignore = "needs etcd"]
fn they_win_over_a_consumers_and_lose_to_an_operators_on_one_broker() {
    let cluster = Cluster::new();
    // Neither a broker nor the topic is there yet.
    cluster.control(&format!(r#"put {KEY} {{"timeout_ms":70000,"rate":0.0001}}"#));
    cluster.control("put /ferrylog/settings/no-group {}");
    let broker = cluster.serve("a", "");
    let (client, mut request) = (broker.client(), Receive::default());
    client.send("t", &SendBatch::new(vec![ferrylog::Message::new("x"); 5])).unwrap();
    (request.limit, request.settings.timeout_ms) = (Some(5), Some(1000));
    let received = client.receive("t", "g", &request).unwrap().messages;
    assert_eq!((received.len(), timeout_ms(&broker)), (1, Some(70_000)));

    let mut own = GroupSettings::default();
    own.timeout_ms = Some(80_000);
    client.override_settings("t", "g", &own).unwrap();
    assert!(client.receive("t", "g", &request).unwrap().messages.is_empty());
    let live = client.live("t", "g").unwrap();
    assert_eq!((live.settings, live.shared_settings.rate), (own, Some(0.0001)));
    assert_eq!(timeout_ms(&broker), Some(80_000));

    client.ack("t", "g", &[received[0].lease]).unwrap();
    client.delete_group("t", "g").unwrap();
    assert_eq!(client.receive("t", "g", &request).unwrap().messages.len(), 1);
    assert_eq!(timeout_ms(&broker), Some(70_000));
}

use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::Shell;

#[test]
fn stats_count_messages_and_each_groups_progress() {
    let shell = Shell::with("", "a\nb\nc\n");
    shell.run("consume s t --group g --limit 1").succeeds();
    let (stats, read) = (shell.topic_stats(), shell.run("read s t --format json").json());
    assert!(stats["file_bytes"].as_u64().unwrap() > 75);
    assert_eq!(
        stats,
        json!({
            "name": "t", "messages": 3, "bytes": 75, "file_bytes": stats["file_bytes"],
            "reclaimable_bytes": 25, "compression_saved_bytes": 0, "dropped": 0, "losses": [],
            "pinned": {"group": "g", "queue": 0, "offset": 1, "id": read[1]["id"]},
            "queues": [{"queue": 0, "first": 0, "end": 3}],
            "groups": [{
                "name": "g", "pending": 2, "in_flight": 0, "retrying": 0, "dead": 0,
                "lost": 0, "losses": [],
            }],
        })
    );
}

#[test]
fn losses_are_shown_for_the_topic_and_for_each_group() {
    let shell = Shell::with("", "one\ntwo\nthree\n");
    shell.run("consume s t --group g --limit 1").succeeds();
    shell.spoil("two");
    shell.run("repair s --yes").fails(3, "lost");

    let stats = shell.topic_stats();
    let losses = json!([{"queue": 0, "first": 1, "end": 2, "messages": 1, "cause": "damaged"}]);
    assert_eq!((&stats["losses"], &stats["groups"][0]["losses"]), (&losses, &losses));
    let rows = shell.run("stats s").rows();
    assert!(rows[0].starts_with("topic t: 2 messages") && rows[0].ends_with(", 1 dropped"));
    assert_eq!(rows[3], "queue 0, offset 1: 1 message lost to damage");
    assert_eq!(rows[4], "group pending in flight retrying dead lost oldest");
    assert!(rows[5].starts_with("g 1 0 0 0 1 "), "{}", rows[5]);
    assert_eq!(rows[6], "group g, queue 0, offset 1: 1 message lost to damage");
    assert!(rows[7].starts_with("pinned: group \"g\" has not finished offset 2"));
}

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn each_group_shows_the_age_of_its_oldest_unfinished_message() {
    let shell = Shell::new();
    for hours in [60, 50, 0] {
        shell.send_at(SystemTime::now() - hours * HOUR, "a");
    }
    shell.run("consume s t --group g --limit 1").succeeds();
    shell.run("consume s t --group h --drain").succeeds();

    let groups = &shell.run("stats s --json").json()[0]["topics"][0]["groups"];
    let age = Duration::from_millis(groups[0]["oldest_age_ms"].as_u64().unwrap());
    assert!((50 * HOUR..51 * HOUR).contains(&age), "{age:?}");
    assert_eq!(groups[1].get("oldest_age_ms"), Some(&json!(null)));
    let rows = ["g 2 0 0 0 0 2d2h", "h 0 0 0 0 0 -"];
    assert_eq!(shell.run("stats s").rows()[4..6], rows);
    assert_eq!(shell.run("group list s t").rows()[1..], rows);
}

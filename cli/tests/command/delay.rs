use ferrylog::{Offset, StoreOptions};

use crate::Shell;

/// Each stored message's delay.
fn delays_ms(shell: &Shell) -> Vec<Option<u128>> {
    let store = StoreOptions::new().read_only(true).open(shell.0.path().join("s")).unwrap();
    let mut reader = store.topic("t").unwrap().queues()[0].reader(Offset(0));
    std::iter::from_fn(|| reader.read().unwrap())
        .map(|record| Some(record.due()?.duration_since(record.timestamp()).unwrap().as_millis()))
        .collect()
}

#[test]
fn the_flag_delays_each_line_and_read_shows_it_at_once() {
    let shell = Shell::with("--delay 1h30m", "a\nb\n");
    shell.feed("send s t", "c\n").succeeds();
    assert_eq!(delays_ms(&shell), [Some(5_400_000), Some(5_400_000), None]);
    assert_eq!(shell.run("read s t").succeeds(), "a\nb\nc\n");
}

#[test]
fn the_field_overrides_the_flag() {
    let input = r#"{"body": "a", "delay": "250ms"}
                   {"body": "b", "delay": "0s"}
                   {"body": "c", "delay": null}
                   {"body": "d"}"#;
    let shell = Shell::with("--format json --delay 5s", input);
    assert_eq!(delays_ms(&shell), [Some(250), None, Some(5000), Some(5000)]);
}

#[test]
fn a_bad_delay_is_named_with_its_line() {
    for bad in ["5", r#""5""#, r#""""#, r#""soon""#, r#""-5s""#, r#"["5s"]"#] {
        let shell = Shell::new();
        let input = format!("{{\"body\": \"a\"}}\n{{\"body\": \"b\", \"delay\": {bad}}}\n");
        let sent = shell.feed("send s t --format json", input);
        sent.fails(1, "line 2 was not sent").fails(1, "field \"delay\": expected a duration");
        assert_eq!(shell.run("read s t").succeeds(), "a\n");
    }
    Shell::new().run("send s t --delay 5").fails(2, "expected a duration");
}

#[test]
fn output_that_is_sent_again_keeps_its_due_time_however_it_was_read() {
    let shell = Shell::with("--delay 7d", "later\n");
    shell.feed("send s t", "now\n").succeeds();
    let dues = |topic| {
        let store = StoreOptions::new().read_only(true).open(shell.0.path().join("s")).unwrap();
        let mut reader = store.topic(topic).unwrap().queues()[0].reader(Offset(0));
        Vec::from_iter(std::iter::from_fn(|| reader.read().unwrap()).map(|record| record.due()))
    };
    let broker = shell.serve("");
    for (store, copy) in [("s", "direct"), (&*broker.url, "served")] {
        let read = shell.run(&format!("read {store} t --format json"));
        assert_eq!(read.json()[1].get("due"), None);
        shell.feed(&format!("send {store} {copy} --format json"), &read.out).succeeds();
        assert_eq!(dues(copy), dues("t"));
    }
}

#[test]
fn a_consumer_prints_the_due_time_through_an_owner_too() {
    let shell = Shell::with("--delay 1ms", "m\n");
    let due = shell.run("read s t --format json").json()[0]["due"].clone();
    let _broker = shell.serve("");
    let consumed = shell.run("consume s t --group g --drain --format json").json();
    assert!(due.is_string() && consumed[0]["due"] == due, "{consumed:?}");
}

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

//! `consume --forward`.

use ferrylog_tests::until;
use serde_json::{Value, json};

use crate::Shell;

const FORWARD: &str = "t --group g --drain --forward next";

/// The key and the body of each message that has been forwarded.
fn forwarded(shell: &Shell) -> Value {
    let messages = shell.run("read s next --format json").json();
    messages.iter().map(|message| json!([message["key"], message["body"]])).collect()
}

#[test]
fn the_output_of_each_success_is_forwarded_with_its_key_here_and_by_url() {
    let script = r#"body=$(cat); [ $body = quiet ] || printf "$body$FERRYLOG_ATTEMPT"; [ $body$FERRYLOG_ATTEMPT != b1 ]"#;
    for is_served in [false, true] {
        let shell = Shell::with("--key k", "a\nquiet\nb\nc\n");
        let broker = is_served.then(|| shell.serve(""));
        let store = broker.as_ref().map_or("s", |broker| &broker.url);
        let outcome =
            shell.run(&format!("consume {store} {FORWARD} --backoff 1ms --exec {script}"));
        assert_eq!(outcome.succeeds(), "");
        assert_eq!(forwarded(&shell), json!([["k", "a1"], ["k", "b2"], ["k", "c1"]]));
    }
}

#[test]
fn output_up_to_the_topics_limit_is_forwarded_and_more_makes_a_dead_letter() {
    for limit in [10, 200_000] {
        let lines = format!("head -c {limit} /dev/zero\nhead -c {} /dev/zero\nyes\n", limit + 1);
        let shell = Shell::with("", &lines);
        shell.run(&format!("topic create s next --max-body-size {limit}")).succeeds();
        shell.run(&format!("consume s {FORWARD} --exec sh")).fails(0, "too large");
        assert_eq!(shell.run("read s next").succeeds().len(), limit + 1);
        assert_eq!(shell.run("dead list s t --group g --format json").json().len(), 2);
    }
}

#[test]
fn it_needs_a_command_and_a_valid_name() {
    let shell = Shell::with("", "a\n");
    shell.run(&format!("consume s {FORWARD}")).fails(2, "--exec");
    shell.run("consume s t --group g --forward a/b --exec cat").fails(2, "invalid topic name");
}

#[test]
fn a_subscription_in_the_brokers_file_forwards() {
    let shell = Shell::with("--key k", "a\nb\n");
    shell.run("topic create s next").succeeds();
    shell.write(
        "file",
        "[[subscription]]\ntopic = 't'\ngroup = 'g'\nexec = 'tr a-z A-Z'\nforward = 'next'",
    );
    let _broker = shell.serve("--config file");
    until(|| forwarded(&shell) == json!([["k", "A"], ["k", "B"]]));
}

//! What a command is given, and what is kept of its failure.

use ferrylog_tests::loopback::Peer;
use serde_json::{Value, json};

use crate::{Outcome, Shell};

const DRAIN: &str = "consume s t --group g --drain --max-attempts 1";
const SECRETS: [&str; 7] = [
    "FERRYLOG_TOKEN",
    "FERRYLOG_WEBHOOK_SECRET",
    "FERRYLOG_ETCD_USER",
    "FERRYLOG_ETCD_PASSWORD",
    "FERRYLOG_NATS_USER",
    "FERRYLOG_NATS_PASSWORD",
    "FERRYLOG_NATS_TOKEN",
];
const SECRET: &str = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0";

fn reason_of(script: &str, flags: &str) -> (String, String) {
    let shell = Shell::with("", "m\n");
    let outcome = shell.run(&format!("{DRAIN} {flags} --exec {script}"));
    let letter = shell.run("dead list s t --group g --format json").json().remove(0);
    (letter["reason"].as_str().unwrap().into(), outcome.errors)
}

#[test]
fn a_command_gets_no_secret_but_those_that_are_asked_for() {
    for (flags, passed) in
        [("", &[][..]), ("--pass-env FERRYLOG_TOKEN", &["FERRYLOG_TOKEN"]), ("--pass-env X", &[])]
    {
        let shell = Shell::with("", "m\n");
        let mut command = shell.command(&format!("{DRAIN} {flags} --exec env"));
        let outcome = Outcome::of(command.envs(SECRETS.map(|name| (name, SECRET))).env("X", "1"));
        let shown = outcome.succeeds().lines().filter_map(|line| line.strip_suffix(SECRET));
        assert_eq!(Vec::from_iter(shown.map(|name| name.trim_end_matches('='))), passed);
        assert!(outcome.succeeds().lines().any(|line| line == "X=1"));
    }
}

#[test]
fn a_url_can_come_from_the_environment_and_no_command_gets_it() {
    let (shell, endpoint) = (Shell::with("", "m\n"), Peer::answering(|_| "200 OK".into()));
    let hook = "consume s t --group first --drain --webhook env:HOOK";
    shell.run(hook).fails(1, "HOOK is not set");
    let url = format!("{}/private", endpoint.url);
    Outcome::of(shell.command(hook).env("HOOK", &url)).succeeds();
    assert_eq!(endpoint.requests.take().line, "POST /private HTTP/1.1");

    let entry = |group: &str| format!("[[subscription]]\ntopic = 't'\ngroup = '{group}'\n");
    let exec = "exec = 'echo \"$HOOK|$FERRYLOG_NATS_TOKEN\"'\npass_env = ['FERRYLOG_NATS_TOKEN']";
    shell.write("file", format!("{}{exec}\n{}webhook = 'env:HOOK'", entry("a"), entry("b")));
    let mut serve = shell.command("serve s --listen 127.0.0.1:0 --config file");
    serve.env("HOOK", &url).env("FERRYLOG_NATS_TOKEN", "asked");
    let mut broker = crate::broker::Broker::start(&mut serve);
    assert_eq!(broker.process.line().as_deref(), Some("|asked"));
    assert_eq!(endpoint.requests.take().line, "POST /private HTTP/1.1");
}

#[test]
fn a_command_gets_the_headers_of_its_own_message_as_plain_text() {
    let headers = json!({"trace-id": "$(touch x)\n", "a=b é": "", "PATH": "nowhere"});
    let shell = Shell::with("--format json", &json!({"body": "m", "headers": headers}).to_string());
    let script =
        r#"echo "$FERRYLOG_HEADER_TRACE_ID|$FERRYLOG_HEADER_OUTER|"; printenv FERRYLOG_HEADERS"#;
    let mut command = shell.command(&format!("{DRAIN} --exec {script}"));
    let outcome = Outcome::of(command.env("FERRYLOG_HEADER_OUTER", "of another message"));
    let all = outcome.succeeds().strip_prefix("$(touch x)\n||\n").unwrap();
    assert_eq!(serde_json::from_str::<Value>(all).unwrap(), headers);
}

#[test]
fn the_largest_headers_do_not_keep_a_command_from_running() {
    let one = json!({"h": "\u{1}".repeat(65_000)});
    let many = Value::from_iter((0..10_000).map(|number| (number.to_string(), "")));
    let lines = [one, many].map(|headers| json!({"body": "m", "headers": headers}).to_string());
    let shell = Shell::with("--format json --key k", &lines.join("\n"));
    let outcome = shell.run(&format!("{DRAIN} --exec echo ${{#FERRYLOG_HEADER_H}}"));
    assert_eq!(outcome.succeeds(), "65000\n0\n");
}

#[test]
fn a_failure_quotes_the_end_of_standard_error_and_all_of_that_is_still_shown() {
    let (reason, shown) = reason_of("echo first >&2; echo no such order >&2; exit 65", "");
    assert_eq!(reason, "exit status: 65: first\nno such order");
    assert!(shown.starts_with("first\nno such order\n"), "{shown}");

    let (reason, shown) = reason_of("seq 100000 >&2; printf '\\377' >&2; exit 1", "");
    assert!(reason.len() < 2000 && reason.ends_with("99999\n100000\n\u{fffd}"), "{reason}");
    assert!(shown.lines().take(100_000).eq((1..=100_000).map(|number| number.to_string())));

    assert_eq!(reason_of("exit 1", "").0, "exit status: 1");
}

#[test]
fn what_a_command_leaves_in_the_background_is_not_waited_for_and_is_still_heard() {
    let shell = Shell::with("", "m\n");
    let script = "(until [ -e go ]; do sleep 0.01; done; echo late >&2) > /dev/null &";
    let consume = format!("consume s t --group g --exec {script}");
    let mut consumer = shell.start_with(&consume, std::process::Stdio::piped());
    ferrylog_tests::until(|| shell.topic_stats()["groups"][0]["pending"] == 0);
    shell.write("go", "");
    assert_eq!(consumer.errors().next().unwrap(), "late");
}

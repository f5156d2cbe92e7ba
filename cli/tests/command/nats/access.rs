//! Servers that ask who is there.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use async_nats::ConnectOptions;
use async_nats::jetstream::stream;
use ferrylog_tests::until;
use rustix::process::Signal;

use super::Nats;
use crate::{Outcome, Running, Shell};

pub(super) fn first_complaint(shell: &Shell, line: &str, variables: &[(&str, &str)]) -> String {
    let mut command = shell.command(line);
    let mut relay = Running::start(command.envs(variables.iter().copied()).stderr(Stdio::piped()));
    relay.errors().find(|line| line.contains("at no cost in attempts")).unwrap()
}

#[test]
#[ignore = "needs nats-server"]
fn a_user_logs_in_by_the_url_or_the_environment_and_a_refusal_is_an_outage() {
    let users = r#"authorization { users: [{user: app, password: "p@ss"},
        {user: reader, password: x, permissions: {publish: {deny: ">"}}}] }"#;
    let mut nats = Nats::planned(1, users);
    nats.options = || ConnectOptions::with_user_and_password("app".into(), "p@ss".into());
    nats.start();
    nats.make_stream(stream::Config::default());
    let (shell, line) = (Shell::with("", "1\n2\n"), nats.relaying("--limit 1 --max-attempts 1"));

    assert!(first_complaint(&shell, &line, &[]).contains("authorization violation"));
    let denied = first_complaint(&shell, &line.replace("://", "://reader:x@"), &[]);
    assert!(denied.to_lowercase().contains("permissions violation"), "{denied}");
    shell.run(&line.replace("://", "://app:p%40ss@")).succeeds();
    let login = [("FERRYLOG_NATS_USER", "app"), ("FERRYLOG_NATS_PASSWORD", "p@ss")];
    Outcome::of(shell.command(&line).envs(login)).succeeds();
    assert_eq!(nats.info().state.messages, 2);
}

#[test]
#[ignore = "needs nats-server"]
fn certificates_and_a_token_are_used() {
    let shell = Shell::with("", "1\n");
    let [ca, cert, key] = shell.issue_certificates();
    let mut nats = Nats::planned(1, "authorization { token: hush }");
    nats.options = || ConnectOptions::with_token("hush".into());
    nats.start();
    nats.make_stream(stream::Config::default());
    let line = nats.relaying("--drain");
    let all = [
        ("FERRYLOG_NATS_TOKEN", "hush"),
        ("FERRYLOG_NATS_CA", &ca),
        ("FERRYLOG_NATS_CERT", &cert),
        ("FERRYLOG_NATS_KEY", &key),
    ];
    // It must not fall back on a plain connection.
    assert!(first_complaint(&shell, &line, &all).contains("cannot connect"));

    nats.nodes[0].kill();
    nats.nodes[0].command +=
        &format!(" --tlsverify --tlscert {cert} --tlskey {key} --tlscacert {ca}");
    nats.start();
    assert!(first_complaint(&shell, &line, &all[..1]).contains("certificate"));
    assert!(first_complaint(&shell, &line, &all[..2]).contains("cannot connect"));
    Outcome::of(shell.command(&line).envs(all)).succeeds();
    assert_eq!(shell.counts(), [0; 4]);
}

/// Each attempt would be stored, and after the stream's window as a new message.
#[test]
#[ignore = "needs nats-server"]
fn a_login_that_may_not_hear_acknowledgements_publishes_nothing() {
    let users = r#"authorization { users: [{user: admin, password: x},
        {user: deaf, password: x, permissions: {subscribe: {deny: ">"}}}] }"#;
    let mut nats = Nats::planned(1, users);
    nats.options = || ConnectOptions::with_user_and_password("admin".into(), "x".into());
    nats.start();
    nats.make_stream(stream::Config::default());
    let line = nats.relaying("--timeout 2s").replace("://", "://deaf:x@");
    let shell = Shell::with("", "1\n");
    let mut relay = shell.start_with(&line, Stdio::piped());
    for complaint in relay.errors().filter(|line| line.contains("at no cost")).take(3) {
        assert!(complaint.contains("Violation for Subscription"), "{complaint}");
    }
    assert_eq!(nats.info().state.messages, 0);
}

#[test]
#[ignore = "needs nats-server"]
fn a_server_that_is_advertised_over_tls_gets_no_login_without_it() {
    let shell = Shell::with("", "1\n");
    let [ca, cert, key] = shell.issue_certificates();
    let plain = TcpListener::bind("127.0.0.1:0").unwrap();
    let advertised = format!("localhost:{}", plain.local_addr().unwrap().port());
    let mut nats = Nats::planned(2, "authorization { token: hush }");
    nats.nodes[0].command += &format!(" --tls --tlscert {cert} --tlskey {key}");
    nats.nodes[1].command += &format!(" --client_advertise {advertised}");
    nats.nodes[0].start();
    let first = nats.nodes[0].port.address;
    let line = nats.relaying("").replace(&nats.url(), &format!("nats://{first}"));
    let mut command = shell.command(&line);
    command.envs([("FERRYLOG_NATS_TOKEN", "hush"), ("SSL_CERT_FILE", &ca)]);
    let mut relay = Running::start(command.stderr(Stdio::piped()));
    let mut errors = relay.errors();
    assert!(errors.any(|line| line.contains("cannot read the stream's max_bytes")));
    nats.nodes[1].start();
    until(|| {
        let greeting = BufReader::new(TcpStream::connect(first).unwrap()).lines().next();
        greeting.unwrap().unwrap().contains(&advertised)
    });

    nats.nodes[0].signal(Signal::TERM);
    let (mut connection, mut said) = (plain.accept().unwrap().0, Vec::new());
    connection.write_all(b"INFO {\"auth_required\":true,\"max_payload\":1000}\r\n").unwrap();
    connection.read_to_end(&mut said).unwrap();
    assert_eq!(said, b"");
}

//! Starting and stopping the broker, and who may call it.

use ferrylog_net::api::Receive;
use ferrylog_net::{Access, Code};
use ferrylog_tests::until;
use rustix::process::Signal;

use crate::broker::Broker;
use crate::{Outcome, Shell};

const TOKEN: &str = "an-example-token";

#[test]
fn it_listens_on_loopback_unless_it_has_a_token() {
    let shell = Shell::new();
    assert!(shell.run("serve --help").succeeds().contains("[default: 127.0.0.1:7677]"));
    shell.run("serve s --listen 0.0.0.0:0").fails(2, "FERRYLOG_TOKEN is not set");
    let mut blank = shell.command("serve s --listen 0.0.0.0:0");
    Outcome::of(blank.env("FERRYLOG_TOKEN", "")).fails(2, "FERRYLOG_TOKEN is not set");
    Outcome::of(blank.env("FERRYLOG_TOKEN", " ")).fails(2, "in FERRYLOG_TOKEN");
    assert!(!shell.exists("s"));
}

#[test]
fn the_token_is_asked_for_and_never_said() {
    let shell = Shell::with("", "one\n");
    let mut serve = shell.command("serve s --listen 127.0.0.1:0");
    let broker = Broker::start(serve.env("FERRYLOG_TOKEN", TOKEN));
    let mut read = shell.command(&format!("read {} t", broker.url));
    Outcome::of(&mut read).fails(1, "set FERRYLOG_TOKEN");
    let wrong = Outcome::of(read.env("FERRYLOG_TOKEN", format!("{TOKEN}s")));
    assert!(!wrong.fails(1, "missing or wrong").errors.contains(TOKEN));
    assert_eq!(Outcome::of(read.env("FERRYLOG_TOKEN", TOKEN)).succeeds(), "one\n");

    shell.feed("send s t", "the socket goes by the directory's permissions").succeeds();
    assert!(!broker.stop().contains(TOKEN));
}

#[test]
fn over_tls_only_a_trusted_certificate_will_do() {
    let shell = Shell::with("", "one\n");
    for name in ["ours", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        shell.write(&format!("{name}.pem"), made.cert.pem());
        shell.write(&format!("{name}.key"), made.signing_key.serialize_pem());
    }
    shell
        .run("serve s --listen 127.0.0.1:0 --tls-cert ours.pem --tls-key other.key")
        .fails(2, "invalid certificate or key");
    let broker = shell.serve("--tls-cert ours.pem --tls-key ours.key");
    assert!(broker.url.starts_with("https://"));

    let mut read = shell.command(&format!("read {} t", broker.url));
    assert_eq!(Outcome::of(read.env("SSL_CERT_FILE", "ours.pem")).succeeds(), "one\n");
    Outcome::of(read.env("SSL_CERT_FILE", "other.pem")).fails(1, "certificate");
    shell.run(&format!("read {} t", broker.url.replace("https", "http"))).fails(1, "broker");
}

#[test]
fn a_renewed_certificate_is_used_once_its_key_is_there_too() {
    let shell = Shell::with("", "one\n");
    let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]));
    let (old, new) = (old.unwrap(), new.unwrap());
    shell.write("cert", old.cert.pem());
    shell.write("key", old.signing_key.serialize_pem());
    let broker = shell.serve("--tls-cert cert --tls-key key");
    let read_trusting = |pem: String| {
        shell.write("trusted", pem);
        let mut read = shell.command(&format!("read {} t", broker.url));
        Outcome::of(read.env("SSL_CERT_FILE", "trusted")).succeeds();
    };
    shell.write("cert", new.cert.pem());
    read_trusting(old.cert.pem());
    broker.says("the last good one stays");
    shell.write("key", new.signing_key.serialize_pem());
    read_trusting(new.cert.pem());
}

#[test]
fn an_address_that_is_taken_leaves_no_store_behind() {
    let shell = Shell::new();
    let broker = shell.serve("");
    let address = broker.url.trim_start_matches("http://");
    shell.run(&format!("serve other --listen {address}")).fails(1, "cannot listen on");
    assert!(!shell.exists("other"));
}

#[test]
fn sigterm_gives_no_more_leases_and_waits_for_those_that_are_out() {
    let shell = Shell::with("", "one\ntwo\n");
    let mut broker = shell.serve("--drain-timeout 2m");
    let (client, mut request) = (broker.client(), Receive::default());
    request.lease_ms = Some(600_000);
    let lease = client.receive("t", "g", &request).unwrap().messages[0].lease;

    broker.process.signal(Signal::TERM);
    until(|| client.health().is_err());
    assert_eq!(client.receive("t", "g", &request).unwrap_err().code(), Code::Closed);
    assert_eq!(client.ack("t", "g", &[lease]).unwrap().expired, []);
    assert_eq!(broker.process.status(), Some(0));

    let next = shell.run("consume s t --group g --drain");
    assert_eq!((next.succeeds(), &*next.errors), ("two\n", ""));
}

#[test]
fn a_lease_that_outlasts_the_drain_costs_no_attempt() {
    let shell = Shell::with("", "one\n");
    let (broker, mut request) = (shell.serve("--drain-timeout 1ms"), Receive::default());
    request.lease_ms = Some(600_000);
    assert_eq!(broker.client().receive("t", "g", &request).unwrap().messages.len(), 1);
    broker.stop();
    assert_eq!(shell.run("consume s t --group g --drain --format json").json()[0]["attempt"], 1);
}

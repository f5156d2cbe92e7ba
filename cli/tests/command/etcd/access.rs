//! An etcd that asks for a certificate and a login, and brokers that ask for a token.

use std::io::Write;
use std::process::Command;

use ferrylog_net::{Etcd, EtcdOptions};
use ferrylog_tests::loopback::{Peer, Port};

use super::{Cluster, soon};
use crate::Outcome;
use crate::broker::Broker;

#[test]
#[ignore = "needs etcd"]
fn certificates_logins_and_tokens_are_used_and_never_shown() {
    let mut cluster = Cluster::planned(1, "https");
    let [ca, cert, key] = cluster.shell.issue_certificates();
    cluster.members[0].command +=
        &format!(" --cert-file {cert} --key-file {key} --trusted-ca-file {ca} --client-cert-auth");
    cluster.members[0].command += " --bcrypt-cost 4";
    cluster.control_flags = format!("--cacert {ca} --cert {cert} --key {key}");
    cluster.start_etcd();
    let all = [
        ("FERRYLOG_ETCD_CA", &*ca),
        ("FERRYLOG_ETCD_CERT", &cert),
        ("FERRYLOG_ETCD_KEY", &key),
        ("FERRYLOG_ETCD_USER", "app"),
        ("FERRYLOG_ETCD_PASSWORD", "hush"),
        ("FERRYLOG_TOKEN", "hush-too"),
        ("FERRYLOG_ETCD_BROKER_HOSTS", "http://127.0.0.1"),
    ];
    let broker = Broker::start(cluster.serving("a", "").envs(all));

    // The broker has to log in from now on.
    for line in [
        "user add root:root",
        "role add root",
        "user grant-role root root",
        "user add app:hush",
        "role add app",
        "role grant-permission app --prefix readwrite /ferrylog/",
        "user grant-role app app",
        "auth enable",
    ] {
        cluster.control(line);
    }
    cluster.control_flags += " --user root:root";
    cluster.shell.write("line", "paid\n");
    let send = |change: &dyn Fn(&mut Command) -> &mut Command| {
        let mut command = cluster.shell.command(&format!("send {} t line", cluster.url));
        let outcome = Outcome::of(change(command.envs(all)));
        assert!(!outcome.errors.contains("hush"), "{}", outcome.errors);
        outcome
    };
    send(&|it| it.env_remove(all[0].0)).fails(1, "certificate");
    send(&|it| it.env_remove(all[1].0)).fails(1, "only one of");
    send(&|it| it.env_remove(all[1].0).env_remove(all[2].0)).fails(1, "cannot reach etcd");
    send(&|it| it.env_remove(all[3].0).env_remove(all[4].0)).fails(1, "refused: \"etcdserver");
    send(&|it| it.env(all[4].0, "hush?")).fails(1, "invalid user ID or password");
    send(&|it| it.env_remove(all[5].0)).fails(1, "set FERRYLOG_TOKEN");
    assert_eq!(cluster.control("get /ferrylog/topics/t"), "");
    send(&|it| it).succeeds();

    // This ends the tokens that are out.
    cluster.control("user delete app");
    cluster.control("user add app:hush");
    cluster.control("user grant-role app app");
    cluster.control(r#"put /ferrylog/settings/t/g {"max_attempts":3}"#);
    broker.says("took up the settings");
    let _second = Broker::start(cluster.serving("b", "").envs(all));
    soon(|| cluster.control("get --prefix /ferrylog/queues/t/ --keys-only").contains("t/b"));
}

#[test]
fn a_login_follows_no_redirect() {
    let other = Peer::answering(|_| "404 Not Found".into());
    let location =
        format!("307 Temporary Redirect\r\nlocation: {}/v3/auth/authenticate", other.url);
    let listed = Peer::start(&Port::reserve(), move |request, mut connection| {
        let (head, body) = match request.line.contains("authenticate") {
            true => (&*location, ""),
            false => ("401 Unauthorized", r#"{"code":16,"message":"log in"}"#),
        };
        let _ =
            write!(connection, "HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    });
    let options = EtcdOptions::new().user("app", "hush");
    let error = Etcd::with_options(&listed.url, options).unwrap().brokers().unwrap_err();
    assert!(error.to_string().contains("307") && !format!("{error:?}").contains("hush"), "{error}");
    assert!(other.requests.drain().is_empty());
}

//! Where the addresses in etcd can send the brokers' token.

use std::time::Duration;

use ferrylog::{Message, Producer, ProducerOptions};
use ferrylog_net::{ClientOptions, Etcd, EtcdOptions, Tls};
use ferrylog_tests::PATIENCE;
use ferrylog_tests::loopback::Peer;

use super::{Cluster, soon};
use crate::Outcome;
use crate::broker::Broker;

const TOKEN: (&str, &str) = ("FERRYLOG_TOKEN", "hush");
const HOSTS: &str = "FERRYLOG_ETCD_BROKER_HOSTS";

fn create_topic(cluster: &Cluster, variables: &[(&str, &str)]) -> Outcome {
    let mut command = cluster.shell.command(&format!("topic create {} t", cluster.url));
    Outcome::of(command.envs(variables.iter().copied()))
}

/// Has etcd show a live broker at this URL.
fn register(cluster: &Cluster, url: &str) {
    cluster.control(&format!(r#"put /ferrylog/brokers/a {{"url":"{url}"}}"#));
    cluster.control(&format!(r#"put /ferrylog/alive/a {{"url":"{url}","store":"","ready":true}}"#));
}

#[test]
#[ignore = "needs etcd"]
fn a_broker_that_was_https_never_gets_the_token_in_clear_text() {
    let (cluster, plain) = (Cluster::new(), Peer::answering(|_| "404 Not Found".into()));
    let [ca, cert, key] = cluster.shell.issue_certificates();
    let flags = format!("--etcd-lease 1h --tls-cert {cert} --tls-key {key}");
    let broker = Broker::start(cluster.serving("a", &flags).envs([TOKEN]));
    let tls = Tls::new().trust(std::fs::read(ca).unwrap());
    let brokers = ClientOptions::new().token(TOKEN.1.parse().unwrap()).tls(tls);
    let etcd = Etcd::with_options(&cluster.url, EtcdOptions::new().brokers(brokers)).unwrap();
    let options = ProducerOptions::new().timeout(PATIENCE).max_wait_for_room(Duration::ZERO);
    let producer = Producer::with_name_server(etcd, options);
    let send = || producer.send("t", Message::new("paid").key("k"));
    send().unwrap();

    drop(broker);
    register(&cluster, &plain.url);
    soon(|| {
        let refusal = send().unwrap_err().to_string();
        assert!(plain.requests.drain().is_empty());
        refusal.contains("it was https")
    });
}

#[test]
#[ignore = "needs etcd"]
fn under_an_etcd_with_tls_a_new_process_sends_the_token_in_clear_text_only_if_told_to() {
    let mut cluster = Cluster::planned(1, "https");
    let [ca, cert, key] = cluster.shell.issue_certificates();
    cluster.members[0].command +=
        &format!(" --cert-file {cert} --key-file {key} --trusted-ca-file {ca}");
    cluster.control_flags = format!("--cacert {ca} --cert {cert} --key {key}");
    cluster.start_etcd();
    let plain = Peer::answering(|_| "404 Not Found".into());
    register(&cluster, &plain.url);
    let create_with = |hosts: &str| {
        let tls = [("FERRYLOG_ETCD_CA", &*ca), ("FERRYLOG_ETCD_CERT", &cert)];
        let rest = [("FERRYLOG_ETCD_KEY", &*key), TOKEN, (HOSTS, hosts)];
        create_topic(&cluster, &[&tls[..], &rest].concat())
    };
    for hosts in ["", "127.0.0.1"] {
        create_with(hosts).fails(1, "clear text");
        assert!(plain.requests.drain().is_empty());
    }
    create_with("http://127.0.0.1");
    assert_eq!(plain.requests.take().headers["authorization"], "Bearer hush");
}

#[test]
#[ignore = "needs etcd"]
fn a_host_that_is_not_listed_is_not_contacted() {
    let (cluster, other) = (Cluster::new(), Peer::answering(|_| "404 Not Found".into()));
    register(&cluster, &other.url);
    create_topic(&cluster, &[TOKEN, (HOSTS, "localhost, 127.0.0.2")]).fails(1, "is not among");
    assert!(other.requests.drain().is_empty());

    cluster.control("del --prefix /ferrylog/");
    let _broker = Broker::start(cluster.serving("a", "").envs([TOKEN]));
    create_topic(&cluster, &[TOKEN, (HOSTS, "localhost, 127.0.0.0/8")]).succeeds();
    create_topic(&cluster, &[TOKEN, (HOSTS, "local host")]).fails(2, HOSTS);
}

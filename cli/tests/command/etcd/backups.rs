//! An etcd that is restored from a snapshot.

use std::net::{TcpListener, TcpStream};
use std::{fs, io, thread};

use ferrylog_net::Etcd;
use rustix::process::Signal;

use super::{Cluster, keyed, soon};
use crate::broker::Broker;
use crate::outside_server::Server;

impl Cluster {
    fn back_up(&self) {
        self.control(&format!("snapshot save {}", self.members[0].path("backup").display()));
    }

    /// Leaves etcd stopped.
    fn restore(&mut self) {
        let [backup, data] = ["backup", "data"].map(|name| self.members[0].path(name));
        self.members[0].kill();
        fs::remove_dir_all(&data).unwrap();
        let peer = self.members[0].peer_port.url();
        self.control(&format!(
            "snapshot restore {} --data-dir {} --name 0 --initial-cluster 0={peer} \
             --initial-advertise-peer-urls {peer}",
            backup.display(),
            data.display()
        ));
    }

    /// As another user of etcd would. Returns the revision.
    fn write_elsewhere(&self) -> String {
        (0..20).for_each(|_| drop(self.control("put /other 1")));
        let reply: serde_json::Value = self.control("put /other 1 -w json").parse().unwrap();
        reply["header"]["revision"].to_string()
    }

    fn layout(&self) -> String {
        self.control("get /ferrylog/topics/t")
    }
}

/// By the time that the brokers see etcd again, its revision is beyond what they know.
fn keys_survive_a_restore(is_compacted: bool) {
    let mut cluster = Cluster::new();
    let (b, c) = (cluster.serve("b", ""), cluster.serve("c", ""));
    cluster.serve("a", "").stop();
    cluster.back_up();
    let keys = keyed(&cluster.producer());
    let brokers = [cluster.serve("a", ""), b, c];

    brokers.iter().for_each(|broker| broker.process.freeze());
    cluster.restore();
    cluster.start_etcd();
    let revision = cluster.write_elsewhere();
    if is_compacted {
        cluster.control(&format!("compaction {revision}"));
    }
    brokers.iter().for_each(|broker| broker.process.signal(Signal::CONT));
    soon(|| !cluster.layout().is_empty() && cluster.alive() == "abc");
    assert_eq!(keyed(&cluster.producer()), keys);
}

#[test]
#[ignore = "needs etcd"]
fn a_topic_that_is_newer_than_etcds_backup_keeps_its_keys() {
    keys_survive_a_restore(false);
}

/// That is what a restore with `--bump-revision` and `--mark-compacted` leaves.
#[test]
#[ignore = "needs etcd"]
fn a_topic_keeps_its_keys_even_if_the_restored_etcd_has_no_history() {
    keys_survive_a_restore(true);
}

fn new_keys_survive_a_restore(is_compacted: bool) {
    let mut cluster = Cluster::new();
    let a = cluster.serve("a", "");
    cluster.run("topic create ETCD t", "").succeeds();
    cluster.back_up();
    cluster.run("topic delete ETCD t --yes", "").succeeds();
    let b = cluster.serve("b", "");
    cluster.run("topic create ETCD t", "").succeeds();
    let layout = cluster.layout();

    cluster.restore();
    b.says("going on with what it last said");
    [&a, &b].iter().for_each(|broker| broker.process.freeze());
    cluster.start_etcd();
    if is_compacted {
        cluster.control(&format!("compaction {}", cluster.write_elsewhere()));
    }
    [&a, &b].iter().for_each(|broker| broker.process.signal(Signal::CONT));
    b.says("is back");
    assert_eq!(cluster.layout(), layout);
}

#[test]
#[ignore = "needs etcd"]
fn a_topic_that_was_made_again_after_the_backup_keeps_its_new_keys() {
    new_keys_survive_a_restore(false);
}

#[test]
#[ignore = "needs etcd"]
fn a_topic_that_was_made_again_keeps_its_new_keys_even_if_the_restored_etcd_has_no_history() {
    new_keys_survive_a_restore(true);
}

#[test]
#[ignore = "needs etcd"]
fn a_broker_logs_in_again_after_a_restore_and_puts_its_keys_back() {
    let mut cluster = Cluster::planned(1, "http");
    cluster.members[0].command += " --bcrypt-cost 4";
    cluster.start_etcd();
    for line in ["user add root:hush", "role add root", "user grant-role root root", "auth enable"]
    {
        cluster.control(line);
    }
    cluster.control_flags = "--user root:hush".into();
    cluster.back_up();
    // A token names the entry of etcd's log that made it, and the restored log is shorter.
    cluster.write_elsewhere();
    cluster.shell.run("topic create a t").succeeds();
    let login = [("FERRYLOG_ETCD_USER", "root"), ("FERRYLOG_ETCD_PASSWORD", "hush")];
    let broker = Broker::start(cluster.serving("a", "").envs(login));
    let mut create = cluster.shell.command(&format!("topic create {} t", cluster.url));
    crate::Outcome::of(create.envs(login)).succeeds();
    let layout = cluster.layout();
    cluster.control("put /ferrylog/settings/t/g {}");
    broker.says("took up the settings");

    cluster.restore();
    broker.says("going on with what it last said");
    cluster.start_etcd();
    // Each look with `etcdctl` would make the log longer.
    broker.says("is back");
    assert_eq!(cluster.layout(), layout);
}

#[test]
#[ignore = "needs etcd"]
fn a_producer_that_finds_a_restored_etcd_before_the_brokers_do_moves_no_keys() {
    let mut cluster = Cluster::new();
    let [a, b] = ["a", "b"].map(|name| cluster.serve(name, "--etcd-lease 1h"));
    cluster.back_up();
    let keys = keyed(&cluster.producer());
    let _later = (cluster.serve("c", "--etcd-lease 1h"), a, b);
    cluster.restore();

    // At this address the brokers cannot find it.
    let (mut aside, url, command) =
        (Server::new(), cluster.url.clone(), &cluster.members[0].command);
    let [own, other] = [&cluster.members[0], &aside].map(|one| one.port.address.to_string());
    let data = cluster.members[0].path("data");
    aside.command =
        command.replace(&own, &other).replace(" data ", &format!(" {} ", data.display()));
    aside.start();
    cluster.url = url.replace(&own, &other);
    cluster.control("get /");
    cluster.run("topic create ETCD t", "").fails(1, "has yet to tell etcd");

    aside.kill();
    cluster.url = url;
    cluster.start_etcd();
    assert_eq!(keyed(&cluster.producer()), keys);
}

/// A way to etcd on which a broken connection stays open, as when its machine has vanished.
fn silent_link(cluster: &Cluster) -> String {
    let (link, etcd) = (TcpListener::bind("127.0.0.1:0").unwrap(), cluster.members[0].port.address);
    let url = format!("etcd://{}", link.local_addr().unwrap());
    thread::spawn(move || {
        for mut near in link.incoming().map(Result::unwrap) {
            let Ok(mut far) = TcpStream::connect(etcd) else { continue };
            let (mut back, mut from) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut back));
            thread::spawn(move || io::copy(&mut near, &mut far));
        }
    });
    url
}

#[test]
#[ignore = "needs etcd"]
fn a_restore_is_noticed_even_if_no_connection_was_seen_to_break() {
    let mut cluster = Cluster::new();
    cluster.back_up();
    let broker = cluster.serve("a", "");
    let etcd = Etcd::new(&silent_link(&cluster)).unwrap();
    let options = ferrylog::ProducerOptions::new().timeout(ferrylog_tests::PATIENCE);
    let producer = ferrylog::Producer::with_name_server(etcd, options);
    keyed(&producer);
    let layout = cluster.layout();
    drop(broker);

    cluster.restore();
    cluster.start_etcd();
    cluster.write_elsewhere();
    soon(|| cluster.layout() == layout);
}

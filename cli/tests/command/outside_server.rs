//! A server of etcd or of NATS, on ports and in a directory of the test's own.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Stdio;

use ferrylog_tests::loopback::Port;
use ferrylog_tests::until;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Running, Shell};

pub struct Server {
    process: Option<Running>,
    /// For clients.
    pub port: Port,
    /// For the others of its cluster.
    pub peer_port: Port,
    /// The program and its arguments, with spaces between them.
    pub command: String,
    directory: TempDir,
}

impl Server {
    pub fn new() -> Self {
        let (port, peer_port) = (Port::reserve(), Port::reserve());
        let directory = tempfile::tempdir().unwrap();
        Self { process: None, port, peer_port, command: String::new(), directory }
    }

    /// In its working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns once it takes connections.
    pub fn start(&mut self) {
        let mut words = self.command.split_whitespace();
        let log = fs::File::create(self.path("log")).unwrap();
        let mut command = std::process::Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.directory).stderr(Stdio::from(log));
        let mut process = Running::start(&mut command);
        until(|| {
            let has_ended = process.child.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}", fs::read_to_string(self.path("log")).unwrap());
            std::thread::sleep(std::time::Duration::from_millis(10));
            TcpStream::connect(self.port.address).is_ok()
        });
        self.process = Some(process);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// For one that has been told to end.
    pub fn wait(&mut self) {
        self.process.take().unwrap().status();
    }

    pub fn freeze(&self) {
        self.process.as_ref().unwrap().freeze();
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }
}

impl Shell {
    /// Writes `ca.pem`, and a `cert.pem` with its `key.pem` for servers and clients on loopback.
    /// Returns the paths of the three.
    pub fn issue_certificates(&self) -> [String; 3] {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap());
        let (authority, key) = (authority.unwrap(), KeyPair::generate().unwrap());
        let mut own = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        // With logins on, etcd's gateway refuses a certificate that has one.
        own.distinguished_name.remove(DnType::CommonName);
        own.distinguished_name.push(DnType::OrganizationName, "test");
        let own = own.signed_by(&key, &authority).unwrap();
        [("ca.pem", authority.pem()), ("cert.pem", own.pem()), ("key.pem", key.serialize_pem())]
            .map(|(name, pem)| {
                self.write(name, pem);
                self.0.path().join(name).display().to_string()
            })
    }
}

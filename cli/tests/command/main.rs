//! The command, run as a user runs it.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod beside_owner;
mod broker;
mod by_url;
mod clock;
mod compression;
mod config;
mod consent;
mod consume;
mod crash;
mod damage;
mod dead;
mod dedup;
mod delay;
mod etcd;
mod exec;
mod failover;
mod follow;
mod forward;
mod full;
mod group;
mod help;
mod holes;
mod integrity;
mod logging;
mod nats;
mod outside_clients;
mod outside_server;
mod pipe;
mod read;
mod recovery;
mod screen;
mod send;
mod serve;
mod stats;
mod tamper;
mod terminal;
mod timeouts;
mod topic;
mod truncate;
mod two_terminals;
mod ulimit;
mod webhook;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;
use tempfile::TempDir;

/// A working directory. The tests call their store `s` and their topic `t`.
struct Shell(TempDir);

#[derive(Debug)]
struct Outcome {
    status: i32,
    out: Vec<u8>,
    errors: String,
}

impl Shell {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With these messages in the topic.
    fn with(flags: &str, lines: &str) -> Self {
        let shell = Self::new();
        shell.feed(&format!("send s t {flags}"), lines).succeeds();
        shell
    }

    /// Splits at spaces, except that all after `--exec` is one argument.
    fn command(&self, line: &str) -> Command {
        let (words, script) = line
            .split_once(" --exec ")
            .map_or((line, None), |(words, script)| (words, Some(script)));
        let mut command = Command::new(env!("CARGO_BIN_EXE_ferrylog"));
        command.current_dir(&self.0).args(words.split_whitespace());
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"FERRYLOG_") {
                command.env_remove(name);
            }
        }
        command.args(script.into_iter().flat_map(|script| ["--exec", script]));
        command
    }

    /// For `sh`, which stops at the first failure and finds `ferrylog` by its name.
    fn script(&self, text: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_ferrylog")).parent().unwrap().display();
        let mut command = Command::new("sh");
        command.current_dir(&self.0).args(["-ec", text]);
        command.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
        command
    }

    fn run(&self, line: &str) -> Outcome {
        self.feed(line, "")
    }

    fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Outcome {
        self.write("input", input);
        let input = fs::File::open(self.0.path().join("input")).unwrap();
        Outcome::of(self.command(line).stdin(input))
    }

    fn start(&self, line: &str) -> Running {
        self.start_with(line, Stdio::null())
    }

    fn start_with(&self, line: &str, errors: Stdio) -> Running {
        Running::start(self.command(line).stderr(errors))
    }

    /// A `send` that has stored this line, and goes on owning the store.
    fn start_owner(&self, line: &str) -> Running {
        let mut sender = self.start("send s t --receipts");
        sender.type_in(&format!("{line}\n"));
        sender.line().unwrap();
        sender
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn exists(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }

    /// Without the ages, so that two calls can be compared.
    fn topic_stats(&self) -> Value {
        without_ages(self.run("stats s --json").json()[0]["topics"][0].clone())
    }

    /// The first group's pending, in flight, retrying and dead.
    fn counts(&self) -> [u64; 4] {
        let stats = self.topic_stats();
        ["pending", "in_flight", "retrying", "dead"]
            .map(|field| stats["groups"][0][field].as_u64().unwrap())
    }
}

impl From<Output> for Outcome {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        Self {
            status: status.code().unwrap(),
            out: stdout,
            errors: String::from_utf8_lossy(&stderr).into(),
        }
    }
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// Returns the output.
    #[track_caller]
    fn succeeds(&self) -> &str {
        assert_eq!(self.status, 0, "{}", self.errors);
        str::from_utf8(&self.out).unwrap()
    }

    #[track_caller]
    fn fails(&self, status: i32, cause: &str) -> &Self {
        assert!(
            self.status == status && self.errors.contains(cause),
            "{}: {}",
            self.status,
            self.errors
        );
        self
    }

    /// Returns the output's lines, with one space between columns.
    #[track_caller]
    fn rows(&self) -> Vec<String> {
        let row = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        self.succeeds().lines().map(row).collect()
    }

    #[track_caller]
    fn json(&self) -> Vec<Value> {
        self.succeeds().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn without_ages(mut listing: Value) -> Value {
    for group in listing.get_mut("groups").and_then(Value::as_array_mut).into_iter().flatten() {
        group.as_object_mut().unwrap().remove("oldest_age_ms").unwrap();
    }
    listing
}

/// Numbered lines of 1,000 bytes with their ends.
fn kilobyte_lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("{number:0999}\n")).collect()
}

/// A command in the background, killed when this is dropped.
struct Running {
    child: Child,
    out: Option<BufReader<ChildStdout>>,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { out: child.stdout.take().map(BufReader::new), child }
    }

    fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The next line. `None` once the command and all that it started have ended.
    fn line(&mut self) -> Option<String> {
        self.out.as_mut()?.lines().next().map(Result::unwrap)
    }

    /// The lines on its standard error, which must have been piped.
    fn errors(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.child.stderr.take().unwrap()).lines().map(Result::unwrap)
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once all its threads have stopped.
    fn freeze(&self) {
        self.signal(Signal::STOP);
        waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap();
    }

    fn status(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

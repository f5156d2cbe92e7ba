//! The most memory that callers can make a broker take. Linux only.
//!
//! The arguments are the path of a `ferrylog` command, and optionally words from the trials' names.

mod client;
#[path = "../broker/process.rs"]
mod process;
mod trials;

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};

use client::{Client, post};
use process::Server;
use trials::{Manner, Trial};

const SAMPLE_EVERY: Duration = Duration::from_millis(2);
/// A broker that passes this is ended, to spare the machine.
const MAX_MIB: u64 = 3072;
/// For the broker to take in what gets no reply.
const TIME_TO_SETTLE: Duration = Duration::from_secs(4);

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let ferrylog = arguments.next().context("give the path of the `ferrylog` command")?;
    let words = Vec::from_iter(arguments);
    println!("{:<52}{:>9}  {:<24}replies", "trial", "peak MiB", "health, send, ack");
    for trial in trials::all() {
        if words.is_empty() || words.iter().any(|word| trial.name.contains(word)) {
            measure(&ferrylog, &trial)?;
        }
    }
    Ok(())
}

fn measure(ferrylog: &str, trial: &Trial) -> Result<()> {
    let command = |directory: &std::path::Path| {
        let mut command = Command::new(ferrylog);
        command.arg("serve").arg(directory).args(["--listen", "127.0.0.1:0"]);
        // So that no stalled client is cut off before the peak.
        command.args(["--client-timeout", "1h"]).args(trial.flags);
        Ok(command)
    };
    let server = Server::start(command, "listening on http://")?;
    let (address, status) = (server.address.clone(), format!("/proc/{}/status", server.id()));
    for request in (trial.setup)() {
        anyhow::ensure!(ask(&address, &request)? == 200, "the broker refused the setup");
    }
    let (mut server, mut peak) = (Some(server), 0);
    let outcome = thread::scope(|scope| {
        let running = scope.spawn(|| run(&address, trial));
        while !running.is_finished() {
            peak = peak.max(anonymous_mib(&status).unwrap_or(0));
            server.take_if(|_| peak > MAX_MIB);
            thread::sleep(SAMPLE_EVERY);
        }
        running.join().ok().context("the trial panicked")?
    });
    let outcome = outcome.unwrap_or_else(|error| format!("{error:#}"));
    println!("{:<52}{peak:>9}  {outcome}", trial.name);
    Ok(())
}

fn anonymous_mib(status_file: &str) -> Option<u64> {
    let status = fs::read_to_string(status_file).ok()?;
    let kib = status.split_once("RssAnon:")?.1.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? >> 10)
}

fn ask(address: &str, request: &[u8]) -> Result<u16> {
    Client::connect(address).map(|client| client.ask(&[request]))
}

/// Returns the statuses that a small client got at the height of it, and those of the rest.
fn run(address: &str, trial: &Trial) -> Result<String> {
    let (shared, mut replies) = ((trial.body)(), BTreeMap::<u16, usize>::new());
    let clients = (0..trial.clients).map(|_| Client::connect(address));
    let clients = clients.collect::<Result<Vec<_>>>()?;
    let call = |number: usize, client: &Client| {
        let head = (trial.head)(number, shared.len());
        let request = [head.as_bytes(), &shared];
        match trial.manner {
            Manner::Reads => client.ask(&request),
            Manner::NeverReads | Manner::IsWoken => client.peek(&request),
            Manner::Stalls => client.stall(&request),
        }
    };
    let small: Result<String> = thread::scope(|scope| {
        let start = |(number, client)| scope.spawn(move || call(number, client));
        let threads = Vec::from_iter(clients.iter().enumerate().map(start));
        thread::sleep(TIME_TO_SETTLE);
        if trial.manner == Manner::IsWoken {
            ask(address, &post("/messages", &trials::nuls()))?;
        }
        let small = match &trial.next {
            Some(next) => run(address, next),
            None => (trials::small_requests().iter().map(|request| ask(address, request)))
                .collect::<Result<Vec<_>>>()
                .map(|statuses| format!("{statuses:?}")),
        };
        for thread in threads {
            *replies.entry(thread.join().unwrap_or(0)).or_default() += 1;
        }
        small
    });
    Ok(format!("{:<24}{replies:?}", small?))
}

//! `ferrylog serve`, in the background.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;

use ferrylog_net::{Client, ClientOptions};
use ferrylog_tests::{Inbox, PATIENCE};
use rustix::process::Signal;

use crate::{Running, Shell};

pub struct Broker {
    pub process: Running,
    pub url: String,
    /// Its lines on standard error, and `None` at their end.
    log: Inbox<Option<String>>,
}

impl Shell {
    /// Serves the store `s` on any port.
    pub fn serve(&self, flags: &str) -> Broker {
        Broker::start(&mut self.command(&format!("serve s --listen 127.0.0.1:0 {flags}")))
    }
}

impl Broker {
    /// Returns once it listens.
    pub fn start(command: &mut Command) -> Self {
        let (mut process, log) = (Running::start(command.stderr(Stdio::piped())), Inbox::default());
        let (errors, noted) = (BufReader::new(process.child.stderr.take().unwrap()), log.clone());
        thread::spawn(move || {
            errors.lines().for_each(|line| noted.put(Some(line.unwrap())));
            noted.put(None);
        });
        let mut broker = Self { process, url: String::new(), log };
        broker.url = broker.says("listening on").rsplit(' ').next().unwrap().into();
        broker
    }

    pub fn client(&self) -> Client {
        Client::with_options(&self.url, ClientOptions::new().timeout(PATIENCE)).unwrap()
    }

    /// Waits for a line with these words.
    #[track_caller]
    pub fn says(&self, words: &str) -> String {
        let mut others = Vec::new();
        loop {
            let line = self.log.take();
            assert!(line.is_some(), "it ended without {words:?}, after {others:?}");
            match line.unwrap() {
                line if line.contains(words) => return line,
                line => others.push(line),
            }
        }
    }

    /// Stops it as an operator would, and returns the rest of what it has said.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.process.signal(Signal::TERM);
        let said = Vec::from_iter(std::iter::from_fn(|| self.log.take())).join("\n");
        assert_eq!(self.process.status(), Some(0), "{said}");
        said
    }
}

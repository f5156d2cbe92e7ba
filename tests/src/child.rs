//! Runs the child process, and collects its reports.

use std::io::{BufRead, BufReader};
use std::process::{self, Command, Stdio};
use std::thread::{self, JoinHandle};

use crate::Inbox;
use crate::report::Report;

/// A running `crash-child`. It is killed when dropped, so that a failed test leaves none behind.
#[derive(Debug)]
pub struct Child {
    process: process::Child,
    /// Each line as it comes, and `None` after the last.
    progress: Inbox<Option<String>>,
    reader: Option<JoinHandle<Vec<String>>>,
}

/// What is known of a child that has ended.
#[derive(Debug)]
pub struct Ended {
    /// All that it reported, in order.
    pub reports: Vec<Report>,
    /// False if it finished its work first.
    pub was_killed: bool,
}

impl Child {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let (output, progress) = (BufReader::new(process.stdout.take().unwrap()), Inbox::default());
        let reader = thread::spawn({
            let progress = progress.clone();
            move || {
                let lines = output
                    .lines()
                    .map(Result::unwrap)
                    .inspect(|line| progress.put(Some(line.clone())))
                    .collect();
                progress.put(None);
                lines
            }
        });
        Self { process, progress, reader: Some(reader) }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Waits until it has made so many more reports, or has ended.
    pub fn wait_for_reports(&self, count: usize) {
        self.reports().take(count).for_each(drop);
    }

    /// Waits until it reports the return of a flush, or has ended.
    pub fn wait_for_a_flush(&self) {
        self.reports().find(|report| matches!(report, Report::Flushed));
    }

    fn reports(&self) -> impl Iterator<Item = Report> {
        std::iter::from_fn(|| {
            let line = self.progress.take();
            if line.is_none() {
                // For the next wait to find.
                self.progress.put(None);
            }
            Some(line?.parse().unwrap())
        })
    }

    /// Waits for it to finish its work.
    pub fn finish(mut self) -> Ended {
        self.wait_for_reports(usize::MAX);
        let status = self.process.wait().unwrap();
        assert!(status.success(), "the child failed: {status}");
        self.ended(false)
    }

    /// Kills it. It must not have failed by itself.
    pub fn kill(mut self) -> Ended {
        self.process.kill().unwrap();
        let status = self.process.wait().unwrap();
        assert!(status.success() || died_of_kill(status), "the child failed: {status}");
        self.ended(!status.success())
    }

    fn ended(&mut self, was_killed: bool) -> Ended {
        let lines = self.reader.take().unwrap().join().unwrap();
        Ended { reports: lines.iter().map(|line| line.parse().unwrap()).collect(), was_killed }
    }
}

/// Any other signal, such as SIGBUS, is the store's doing.
#[cfg(unix)]
fn died_of_kill(status: process::ExitStatus) -> bool {
    const SIGKILL: i32 = 9;
    std::os::unix::process::ExitStatusExt::signal(&status) == Some(SIGKILL)
}

#[cfg(not(unix))]
fn died_of_kill(status: process::ExitStatus) -> bool {
    status.code() == Some(1)
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// For a test that changes its whole process, or needs all of it. Runs the calling test again in a
/// process of its own, with these `variables`, and returns true, except in that process.
pub fn has_passed_alone(variables: &[(&str, &str)]) -> bool {
    const IS_ALONE: &str = "FERRYLOG_TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_some() {
        return false;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--include-ignored", "--exact", thread::current().name().unwrap()]);
    let output = command.env(IS_ALONE, "1").envs(variables.iter().copied()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains(" 1 passed"), "{}: {printed}", output.status);
    true
}

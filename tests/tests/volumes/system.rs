//! Asking things of the operating system: its tools, its signals, and states that have no event.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ferrylog_tests::PATIENCE;
use ferrylog_tests::child::Child;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// Runs a tool, and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// Tries until it works, for conditions that the kernel offers no way to wait on.
#[track_caller]
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "{error:#}"),
        }
        thread::sleep(Duration::from_millis(2));
    }
}

/// Returns once the child can do nothing more: the kernel reports a stop only when the last thread
/// has left its system call and stopped.
pub fn stop(child: &Child) {
    let pid = Pid::from_raw(child.id().try_into().unwrap()).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    // It may have exited already, and its status is left for its owner to collect.
    let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    waitid(WaitId::Pid(pid), options).unwrap();
}

//! The `--exec` handler: one shell command for each message.

mod group;
mod stderr;
mod variables;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use ferrylog::Failure;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::call::Call;
use group::ProcessGroup;
use stderr::Stderr;

/// `EX_DATAERR` and `EX_UNAVAILABLE` of `sysexits.h`.
const REJECT: i32 = 65;
const UNAVAILABLE: i32 = 69;
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Exec {
    pub script: OsString,
    /// The secret variables that it is to have.
    pub passed: Vec<String>,
}

impl Exec {
    pub fn handle(&self, call: &Call<'_>, is_cancelled: impl Fn() -> bool) -> Result<(), Failure> {
        let (status, tail) = (self.run(call, is_cancelled)).map_err(|error| {
            Failure::unavailable(format_args!("cannot run the command: {error}"))
        })?;
        let ending = match status {
            Some(status) => status.to_string(),
            None if Instant::now() < call.deadline => "its lease was lost".into(),
            None => "timed out".into(),
        };
        let reason = if tail.is_empty() { ending } else { format!("{ending}: {tail}") };
        match status.and_then(|status| status.code()) {
            Some(0) => Ok(()),
            Some(REJECT) => Err(Failure::reject(reason)),
            Some(UNAVAILABLE) => Err(Failure::unavailable(reason)),
            _ => Err(Failure::new(reason)),
        }
    }

    /// Returns its status unless it was killed, and the end of its standard error.
    fn run(
        &self,
        call: &Call<'_>,
        is_cancelled: impl Fn() -> bool,
    ) -> io::Result<(Option<ExitStatus>, String)> {
        let (group, (errors, errors_end)) = (ProcessGroup::new()?, io::pipe()?);
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(&self.script).process_group(group.id().as_raw_pid());
        variables::set(&mut shell, call, &self.passed);
        let mut child =
            shell.stdin(file_holding(call.record.body())?).stderr(errors_end).spawn()?;
        // It holds a copy of the pipe's writing end.
        drop(shell);

        let mut errors = Stderr::new(errors);
        let has_exited = exits_by(&child, &mut errors, call.deadline, is_cancelled);
        if !matches!(has_exited, Ok(true)) {
            group.kill();
            // It may have left the group.
            child.kill()?;
        }
        let status = child.wait()?;
        Ok(((has_exited? || status.success()).then_some(status), errors.finish()))
    }
}

/// Waits without reaping the child, so that its id still names it afterwards.
fn exits_by(
    child: &Child,
    errors: &mut Stderr,
    deadline: Instant,
    is_cancelled: impl Fn() -> bool,
) -> io::Result<bool> {
    let (pid, (exit, exit_end)) = (Pid::from_child(child), io::pipe()?);
    thread::Builder::new().spawn(move || {
        let _ = retry_on_intr(|| {
            waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        });
        drop(exit_end);
    })?;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let limit = Timespec::try_from(left.min(LOOK_EVERY)).unwrap_or_default();
        let pipes = [&exit].into_iter().chain(&errors.pipe);
        let mut polled = Vec::from_iter(pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        retry_on_intr(|| poll(&mut polled, Some(&limit)))?;
        match polled.iter().position(|pipe| !pipe.revents().is_empty()) {
            Some(0) => return Ok(true),
            _ if left.is_zero() || is_cancelled() => return Ok(false),
            Some(_) => drop(errors.pass_on()),
            None => {}
        }
    }
}

/// A file rather than a pipe: the command need not read it, and never sees half a body.
fn file_holding(body: &[u8]) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let mut file =
        File::from(rustix::fs::memfd_create("ferrylog-body", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let mut file = tempfile::tempfile()?;
    file.write_all(body)?;
    file.rewind()?;
    Ok(file)
}

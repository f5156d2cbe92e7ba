//! The `--exec` handler: one shell command for each message.

mod group;
mod stderr;
mod stdout;
mod variables;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use ferrylog::{Failure, Message};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::call::Call;
use group::ProcessGroup;
use stderr::Stderr;
use stdout::{Limit, Stdout};

/// `EX_DATAERR` and `EX_UNAVAILABLE` of `sysexits.h`.
const REJECT: i32 = 65;
const UNAVAILABLE: i32 = 69;
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Exec {
    pub script: OsString,
    /// The secret variables that it is to have.
    pub passed: Vec<String>,
    /// The topic that its standard output goes to.
    pub forward: Option<String>,
}

/// How a command has ended.
struct Ended {
    /// There is no status if the command was killed.
    status: Option<ExitStatus>,
    /// The end of its standard error.
    tail: String,
    output: Result<Vec<u8>, Failure>,
}

impl Exec {
    /// Returns the topic and the message to forward, if any. `limit_of` gives a topic's on bodies.
    pub fn handle<'a>(
        &'a self,
        call: &Call<'a>,
        is_cancelled: impl Fn() -> bool,
        limit_of: impl Fn(&str) -> Result<usize, Failure>,
    ) -> Result<Option<(&'a str, Message<'a>)>, Failure> {
        let limit = || self.forward.as_deref().map_or(Ok(0), &limit_of);
        let Ended { status, tail, output } =
            self.run(call, is_cancelled, &limit).map_err(|error| {
                Failure::unavailable(format_args!("cannot run the command: {error}"))
            })?;
        let output = output?;
        let ending = match status {
            Some(status) => status.to_string(),
            None if Instant::now() < call.deadline => "its lease was lost".into(),
            None => "timed out".into(),
        };
        let reason = if tail.is_empty() { ending } else { format!("{ending}: {tail}") };
        match status.and_then(|status| status.code()) {
            Some(0) if output.is_empty() => Ok(None),
            Some(0) => {
                let message = Message::new(output).key(call.record.key().unwrap_or(""));
                Ok(self.forward.as_deref().zip(Some(message)))
            }
            Some(REJECT) => Err(Failure::reject(reason)),
            Some(UNAVAILABLE) => Err(Failure::unavailable(reason)),
            _ => Err(Failure::new(reason)),
        }
    }

    fn run(
        &self,
        call: &Call<'_>,
        is_cancelled: impl Fn() -> bool,
        limit: Limit<'_>,
    ) -> io::Result<Ended> {
        let (group, (errors, errors_end)) = (ProcessGroup::new()?, io::pipe()?);
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(&self.script).process_group(group.id().as_raw_pid());
        variables::set(&mut shell, call, &self.passed);
        let mut output = None;
        if self.forward.is_some() {
            let (pipe, end) = io::pipe()?;
            shell.stdout(end);
            output = Some(Stdout::new(pipe, limit));
        }
        let mut child =
            shell.stdin(file_holding(call.record.body())?).stderr(errors_end).spawn()?;
        // It holds copies of the pipes' writing ends.
        drop(shell);

        let mut errors = Stderr::new(errors);
        let has_exited = exits_by(&child, &mut errors, &mut output, call.deadline, is_cancelled);
        if !matches!(has_exited, Ok(true)) {
            group.kill();
            // It may have left the group.
            child.kill()?;
        }
        let status = child.wait()?;
        let status = (has_exited? || status.success()).then_some(status);
        let output = output.map_or(Ok(Vec::new()), Stdout::finish);
        Ok(Ended { status, tail: errors.finish(), output })
    }
}

/// Waits without reaping the child, so that its id still names it afterwards.
fn exits_by(
    child: &Child,
    errors: &mut Stderr,
    output: &mut Option<Stdout<'_>>,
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
        let pipes =
            [Some(&exit), errors.pipe.as_ref(), output.as_ref().and_then(|it| it.pipe.as_ref())];
        let mut polled =
            Vec::from_iter(pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        retry_on_intr(|| poll(&mut polled, Some(&limit)))?;
        let mut ready = polled.iter().map(|pipe| !pipe.revents().is_empty());
        let [has_exited, has_errors, has_output] =
            pipes.map(|pipe| pipe.is_some() && ready.next() == Some(true));
        if has_exited {
            return Ok(true);
        }
        if left.is_zero() || is_cancelled() || output.as_ref().is_some_and(Stdout::has_failed) {
            return Ok(false);
        }
        if has_errors {
            errors.pass_on();
        }
        if let Some(output) = output.as_mut().filter(|_| has_output) {
            output.read();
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

//! The `--exec` handler: one shell command for each message.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ferrylog::Failure;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::handler::Call;

/// `EX_DATAERR` and `EX_UNAVAILABLE` of `sysexits.h`.
const REJECT: i32 = 65;
const UNAVAILABLE: i32 = 69;
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub fn handle(
    command: &OsStr,
    call: &Call<'_>,
    is_cancelled: impl Fn() -> bool,
) -> Result<(), Failure> {
    let status = run(command, call, is_cancelled)
        .map_err(|error| Failure::unavailable(format_args!("cannot run the command: {error}")))?
        .ok_or_else(|| {
            if Instant::now() < call.deadline { "its lease was lost" } else { "timed out" }
        })?;
    match status.code() {
        Some(0) => Ok(()),
        Some(REJECT) => Err(Failure::reject(status)),
        Some(UNAVAILABLE) => Err(Failure::unavailable(status)),
        _ => Err(status.into()),
    }
}

/// `None` if the command was killed.
fn run(
    command: &OsStr,
    call: &Call<'_>,
    is_cancelled: impl Fn() -> bool,
) -> io::Result<Option<ExitStatus>> {
    let group = ProcessGroup::new()?;
    let mut child = shell(command)
        .process_group(group.id().as_raw_pid())
        .stdin(file_holding(call.record.body())?)
        .env("FERRYLOG_ID", call.record.id().to_string())
        .env("FERRYLOG_TOPIC", call.topic)
        .env("FERRYLOG_QUEUE", call.queue.to_string())
        .env("FERRYLOG_OFFSET", call.record.offset().to_string())
        .env("FERRYLOG_KEY", call.record.key().unwrap_or(""))
        .env("FERRYLOG_TAG", call.record.tag().unwrap_or(""))
        .env("FERRYLOG_ATTEMPT", call.attempt.to_string())
        .spawn()?;

    let has_exited = exits_by(&child, call.deadline, is_cancelled);
    if !matches!(has_exited, Ok(true)) {
        group.kill();
        // It may have left the group.
        child.kill()?;
    }
    let status = child.wait()?;
    Ok((has_exited? || status.success()).then_some(status))
}

fn shell(command: &OsStr) -> Command {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(command);
    shell
}

/// Waits without reaping the child, so that its id still names it afterwards.
fn exits_by(child: &Child, deadline: Instant, is_cancelled: impl Fn() -> bool) -> io::Result<bool> {
    let (pid, (exited, exit)) = (Pid::from_child(child), mpsc::channel());
    thread::Builder::new().spawn(move || {
        let _ = retry_on_intr(|| {
            waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        });
        exited.send(())
    })?;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        if exit.recv_timeout(left.min(LOOK_EVERY)).is_ok() {
            return Ok(true);
        }
        if left <= LOOK_EVERY || is_cancelled() {
            return Ok(false);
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

/// A process group that dies with this process, even by SIGKILL. A command left running could
/// otherwise overlap, and overtake, the calls of the next consumer.
///
/// Its leader waits on a pipe that only this process holds, and kills the group when that closes.
struct ProcessGroup(Child);

impl ProcessGroup {
    fn new() -> io::Result<Self> {
        let mut leader = shell("trap '' HUP INT TERM; read _; kill -s KILL 0".as_ref());
        leader.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        leader.spawn().map(Self)
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    fn kill(&self) {
        // This fails only if all of them are gone already.
        let _ = kill_process_group(self.id(), Signal::KILL);
    }
}

impl Drop for ProcessGroup {
    /// Ends the leader alone. What a finished command left in the background goes on.
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

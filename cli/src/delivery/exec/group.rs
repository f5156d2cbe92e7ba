//! Ending a command together with all that it has started.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

/// A process group that dies with this process, even by SIGKILL. A command left running could
/// otherwise overlap, and overtake, the calls of the next consumer.
///
/// Its leader waits on a pipe that only this process holds, and kills the group when that closes.
pub struct ProcessGroup(Child);

impl ProcessGroup {
    pub fn new() -> io::Result<Self> {
        let mut leader = Command::new("/bin/sh");
        leader.args(["-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]).env_clear();
        leader.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        leader.spawn().map(Self)
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    pub fn kill(&self) {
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

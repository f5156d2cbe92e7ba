//! A pseudo-terminal for a command to run on.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use ferrylog_tests::PATIENCE;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

pub struct Terminal(File);

impl Terminal {
    pub fn new() -> Self {
        let outside = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        pty::grantpt(&outside).and_then(|()| pty::unlockpt(&outside)).unwrap();
        Self(outside.into())
    }

    /// For one of a command's standard streams.
    pub fn line(&self) -> OwnedFd {
        let name = pty::ptsname(&self.0, []).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        rustix::fs::open(OsStr::from_bytes(name.as_bytes()), flags, Mode::empty()).unwrap()
    }

    pub fn type_in(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).unwrap();
    }

    /// Waits for this text, and returns all that has come with it and before it.
    #[track_caller]
    pub fn shows(&mut self, text: &str) -> String {
        let (mut shown, mut piece) = (String::new(), [0; 4096]);
        let started = Instant::now();
        while !shown.contains(text) {
            let length = self.0.read(&mut piece).unwrap_or(0);
            assert!(length > 0 && started.elapsed() < PATIENCE, "no {text:?} in {shown:?}");
            shown += &String::from_utf8_lossy(&piece[..length]);
        }
        shown
    }
}

//! A server that lives for one round.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{io, thread};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub struct Server {
    child: Child,
    /// Its host and port.
    pub address: String,
    _directory: TempDir,
}

impl Server {
    /// The server keeps its data in the directory that `command` is given, and says on standard error
    /// where it listens, after `announcement`.
    pub fn start(
        command: impl FnOnce(&Path) -> Result<Command>,
        announcement: &str,
    ) -> Result<Self> {
        let directory = ferrylog_bench::scratch_dir()?;
        let mut command = command(directory.path())?;
        let child = (command.stderr(Stdio::piped()).spawn())
            .with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let mut server = Self { child, address: String::new(), _directory: directory };
        let mut log = BufReader::new(server.child.stderr.take().context("it has no log")?);
        let mut lines = log.by_ref().lines().map_while(Result::ok);
        let address = lines.find_map(|line| Some(line.split_once(announcement)?.1.to_owned()));
        server.address = address.context("the server ended before it listened")?;
        thread::spawn(move || io::copy(&mut log, &mut io::sink()));
        Ok(server)
    }

    #[allow(dead_code, reason = "only the trials of memory look at the process")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

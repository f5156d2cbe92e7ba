//! Damages the store `s`, as a disk or an operator might.

use std::fs;
use std::path::PathBuf;

use ferrylog_tests::files;

use crate::Shell;

impl Shell {
    pub fn in_topic(&self, path: &str) -> PathBuf {
        self.0.path().join("s/topics/t").join(path)
    }

    /// Oldest first.
    pub fn segments(&self, queue: u32) -> Vec<PathBuf> {
        self.segments_in(&format!("queues/{queue}"))
    }

    fn segments_in(&self, log: &str) -> Vec<PathBuf> {
        let files = fs::read_dir(self.in_topic(log)).unwrap();
        let mut paths: Vec<PathBuf> = files.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|it| it == "log" || it == "new"));
        paths.sort();
        paths
    }

    /// Flips a bit in the body, which is in queue 0.
    pub fn spoil(&self, body: &str) {
        self.change_from("queues/0", body, |bytes| bytes[0] ^= 1);
    }

    /// Flips a bit in the body's dead letter, which is of queue 0 and group `g`.
    pub fn spoil_letter(&self, body: &str) {
        self.change_from("groups/g/0/dead", body, |bytes| bytes[0] ^= 1);
    }

    /// Leaves the start of an append after the body, which is its queue's last.
    pub fn tear_after(&self, queue: u32, body: &str) {
        self.change_from(&format!("queues/{queue}"), body, |bytes| {
            bytes[body.len()..][..16].fill(7)
        });
    }

    fn change_from(&self, log: &str, body: &str, change: impl FnOnce(&mut [u8])) {
        let segment = &self.segments_in(log)[0];
        let mut bytes = fs::read(segment).unwrap();
        let position = bytes.windows(body.len()).rposition(|window| window == body.as_bytes());
        change(&mut bytes[position.unwrap()..]);
        files::overwrite(segment, 0, &bytes);
    }
}

//! Damages the store `s`, as a disk or an operator might.

use std::fs;
use std::path::PathBuf;

use crate::Shell;

impl Shell {
    pub fn in_topic(&self, path: &str) -> PathBuf {
        self.0.path().join("s/topics/t").join(path)
    }

    /// Oldest first.
    pub fn segments(&self, queue: u32) -> Vec<PathBuf> {
        let files = fs::read_dir(self.in_topic(&format!("queues/{queue}"))).unwrap();
        let mut paths: Vec<PathBuf> = files.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().unwrap() == "log");
        paths.sort();
        paths
    }

    /// Flips a bit in the body, which is in queue 0.
    pub fn spoil(&self, body: &str) {
        self.change_from(0, body, |bytes| bytes[0] ^= 1);
    }

    /// Leaves the start of an append after the body, which is its queue's last.
    pub fn tear_after(&self, queue: u32, body: &str) {
        self.change_from(queue, body, |bytes| bytes[body.len()..][..16].fill(7));
    }

    fn change_from(&self, queue: u32, body: &str, change: impl FnOnce(&mut [u8])) {
        let segment = &self.segments(queue)[0];
        let mut bytes = fs::read(segment).unwrap();
        let position = bytes.windows(body.len()).rposition(|window| window == body.as_bytes());
        change(&mut bytes[position.unwrap()..]);
        fs::write(segment, bytes).unwrap();
    }
}

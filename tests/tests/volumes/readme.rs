//! The README's first example runs again and again, and the power fails.

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use ferrylog::{Error, StoreOptions};
use ferrylog_tests::child::Child;
use ferrylog_tests::texts;

use crate::cuts;
use crate::file_system::{FileSystem, MIB};
use crate::volume::Volume;

/// The handler is subscribed after the send, so this shows that the send has returned.
const SHOWN: &str = "Some(\"order-17\") was paid\n";

#[test]
fn the_example_that_is_tested_is_the_readmes_first() {
    let block = include_str!("../../../README.md").split("```rust").nth(1).unwrap();
    let (_attributes, block) = block.split_once('\n').unwrap();
    let example = include_str!("../../src/bin/readme-child/example.rs");
    assert_eq!(block.split("```").next(), Some(example));
}

on_each_file_system!(the_first_example_loses_no_confirmed_message);

fn the_first_example_loses_no_confirmed_message(kind: FileSystem) {
    let (mut volume, mut random) = (Volume::new(kind, 2048 * MIB), cuts::random());
    let directory = volume.path().join("work");
    let mut kept = 0;
    for cut in 0..cuts::count() {
        match cut % 4 {
            // The next send is the first of a new store and a new topic.
            0 => {
                if cut > 0 {
                    fs::remove_dir_all(&directory).unwrap();
                }
                fs::create_dir(&directory).unwrap();
                volume.settled_available();
                kept = 0;
            }
            // The next follows a clean end, and the others a cut.
            2 => {
                let (child, _output) = start(&directory, Stdio::null());
                child.finish();
                kept += 1;
            }
            _ => {}
        }
        let ((child, mut output), mut shown) = (start(&directory, Stdio::piped()), String::new());
        if cut % 4 == 3 {
            // Not a wait for anything: the cut may come before the send, or in it.
            thread::sleep(Duration::from_micros(random.u64(..40_000)));
        } else {
            output.read_line(&mut shown).unwrap();
        }
        volume.cut_power(child);
        output.read_to_string(&mut shown).unwrap();
        assert!(shown.is_empty() || shown == SHOWN, "{shown}");

        let (confirmed, found) = (kept + usize::from(shown == SHOWN), stored(&directory));
        println!("cut {cut}: {confirmed} confirmed, {found} found");
        assert!((confirmed..=kept + 1).contains(&found), "{found} of {confirmed} are left");
        kept = found;
    }
}

/// Its handler goes on once `input` has ended.
fn start(directory: &Path, input: Stdio) -> (Child, BufReader<PipeReader>) {
    let (output, writer) = io::pipe().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_readme-child"));
    command.current_dir(directory).stdin(input).stderr(writer);
    (Child::spawn(&mut command), BufReader::new(output))
}

/// It only reads, so that recovering is left to the example.
fn stored(directory: &Path) -> usize {
    let store = StoreOptions::new().read_only(true).open(directory.join("data")).unwrap();
    let bodies = match store.topic("orders") {
        Err(Error::TopicNotFound { .. }) => Vec::new(),
        topic => texts(&topic.unwrap().queues()[0]),
    };
    assert!(bodies.iter().all(|body| body == "paid"), "{bodies:?}");
    bodies.len()
}

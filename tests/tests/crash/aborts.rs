//! A message whose handler takes the process down.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use ferrylog_tests::{Fixture, GROUP};

/// What one run of `aborting-child` did.
#[derive(Default)]
struct Run {
    /// The calls that overlapped the poison's, if there was one of that.
    beside_the_poison: Option<BTreeSet<String>>,
    returned: Vec<String>,
}

fn run(dir: &Path, number: u32) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_aborting-child"));
    // A core dump, if there is one, goes with the store.
    command.current_dir(dir).arg(dir).arg(number.to_string()).stderr(Stdio::inherit());
    let output = command.output().unwrap();
    let (mut run, mut running) = (Run::default(), BTreeSet::new());
    for line in str::from_utf8(&output.stdout).unwrap().lines() {
        match line.split_once(' ').unwrap() {
            ("began", "poison") => run.beside_the_poison = Some(running.clone()),
            ("began", body) => {
                running.insert(body.to_owned());
                run.beside_the_poison.iter_mut().for_each(|beside| beside.extend([body.into()]));
            }
            (_, body) => run.returned.extend(running.take(body)),
        }
    }
    assert_eq!(output.status.success(), run.beside_the_poison.is_none(), "{}", output.status);
    run
}

#[test]
fn a_message_that_aborts_the_process_runs_alone_from_its_third_try_and_alone_is_a_dead_letter() {
    let fixture = Fixture::default();
    fixture.send(["a:before", "p:poison", "b:after", "keyless", "c:unread", "p:held"]);
    let mut returned = Vec::new();
    let fixture = fixture.reopen_after(|dir| {
        let crowd = ["before", "after", "keyless", "mail-1-0", "mail-1-1"].map(String::from);
        for number in 1..=6 {
            let expected = match number {
                1..=2 => Some(BTreeSet::from(crowd.clone())),
                3..=5 => Some(BTreeSet::new()),
                _ => None,
            };
            let run = run(dir, number);
            assert_eq!(run.beside_the_poison, expected, "in run {number}");
            returned.extend(run.returned);
        }
    });

    let letters = fixture.topic.group(GROUP).unwrap().dead_letters().map(Result::unwrap);
    let [letter] = &Vec::from_iter(letters)[..] else { panic!("{:?}", fixture.stats(GROUP)) };
    assert_eq!((letter.record.body(), &*letter.verdict.reason), (&b"poison"[..], "interrupted"));
    assert!(letter.verdict.is_final && letter.verdict.holds);
    returned.retain(|body| !body.starts_with("mail") && body != "latecomer");
    returned.sort();
    assert_eq!(returned, ["after", "before", "keyless", "unread"]);
    let second = fixture.store.topic("mail").unwrap().group(GROUP).unwrap().stats().unwrap();
    assert_eq!((fixture.stats(GROUP).pending, second.pending, second.dead), (1, 0, 0));
}

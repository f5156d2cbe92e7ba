//! A kill between writing a dead letter and marking what it is a copy of, as an operator sees it
//! before the group is next subscribed.

use std::fs;
use std::path::Path;

use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, Watched, files, subscription};

/// Fails the call that is running, and opens the store with the statuses from just before that.
fn kill_before_the_mark(fixture: &Fixture, watched: &Watched, fail: &Inbox<()>) -> Fixture {
    watched.calls.take();
    let statuses = files::find(&fixture.path(), &["status"]);
    let before = Vec::from_iter(statuses.iter().map(|path| fs::read(path).unwrap()));
    fail.put(());
    watched.dispatcher.wait_idle(PATIENCE).unwrap();
    let put_back = |copy: &Path, path: &Path, bytes: &[u8]| {
        fs::write(copy.join(path.strip_prefix(fixture.path()).unwrap()), bytes).unwrap()
    };
    fixture.after_crash(|copy| {
        statuses.iter().zip(&before).for_each(|(path, bytes)| put_back(copy, path, bytes));
    })
}

/// What is pending, what is in flight, what is dead, and how many letters are listed.
fn counts(fixture: &Fixture) -> [u64; 4] {
    let (stats, group) = (fixture.stats(GROUP), fixture.topic.group(GROUP).unwrap());
    [stats.pending, stats.in_flight, stats.dead, group.dead_letters().count() as u64]
}

#[test]
fn a_message_that_is_copied_but_not_marked_is_only_a_dead_letter() {
    let (fixture, fail) = (Fixture::without_flusher(), Inbox::default());
    fixture.send(["m"]);
    let told = fail.clone();
    let watched = Watched::new(&fixture, subscription().max_attempts(1), move |_| {
        told.take();
        Err("no".into())
    });
    let first_death = kill_before_the_mark(&fixture, &watched, &fail);
    fixture.topic.group(GROUP).unwrap().redrive(|_| true).unwrap();
    let second_death = kill_before_the_mark(&fixture, &watched, &fail);

    let killed = [first_death, second_death];
    let unopened = killed.each_ref().map(counts);
    killed.iter().for_each(|fixture| drop(fixture.progress(GROUP)));
    assert_eq!(killed.each_ref().map(counts), [[0, 0, 1, 1]; 2], "once the group is open");
    assert_eq!(unopened, [[0, 0, 1, 1]; 2], "before that");
}

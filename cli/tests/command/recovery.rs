use crate::Shell;

const RECOVERED: &str = "ferrylog: recovered the store, which was not closed";

#[test]
fn only_the_next_owner_says_that_the_store_was_not_closed() {
    let shell = Shell::new();
    drop(shell.start_owner("one"));
    assert_eq!(shell.run("read s t").errors, "");
    assert_eq!(shell.feed("send s t", "two\n").errors, format!("{RECOVERED}\n"));
    assert_eq!(shell.feed("send s t", "three\n").errors, "");
}

#[test]
fn one_line_tells_where_the_first_few_torn_queues_end() {
    let shell = Shell::new();
    let mut sender = shell.start("send s t --queues 6 --receipts --sync");
    sender.type_in(&"whole\n".repeat(12));
    assert_eq!(std::iter::from_fn(|| sender.line()).take(12).count(), 12);
    drop(sender);
    (1..6).for_each(|queue| shell.tear_after(queue, "whole"));

    let ends = [1, 2, 3].map(|queue| format!("\"t\" queue {queue} ends at offset 1")).join(", ");
    assert_eq!(
        shell.run("send s t").errors,
        format!("{RECOVERED}; cut unfinished writes from 5 queues: {ends}, ...\n")
    );
}

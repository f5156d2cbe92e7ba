use crate::Shell;
use crate::terminal::Terminal;

/// In an order in which each can succeed, with the status if it does.
const DESTRUCTIVE: [(&str, i32); 5] = [
    ("repair s", 3),
    ("dead purge s t --group g", 0),
    ("topic truncate s t --queue 0 --before 1", 0),
    ("group delete s t --group g", 0),
    ("topic delete s t", 0),
];

fn with_something_to_destroy() -> Shell {
    let shell = Shell::with("", "one\ntwo\n");
    shell.run("consume s t --group g --limit 1 --exec exit 65").succeeds();
    shell.spoil("two");
    shell
}

/// Runs the command on a terminal of its own, and returns its status.
fn answer(shell: &Shell, command: &str, typed: &str) -> i32 {
    let (mut terminal, mut command) = (Terminal::new(), shell.command(command));
    command.stdin(terminal.line()).stderr(terminal.line());
    terminal.type_in(typed);
    command.output().unwrap().status.code().unwrap()
}

#[test]
fn off_a_terminal_nothing_is_destroyed_without_yes() {
    let shell = with_something_to_destroy();
    let before = shell.topic_stats();
    for (command, _) in DESTRUCTIVE {
        shell.feed(command, "y\n").fails(2, "add --yes");
    }
    assert_eq!(shell.topic_stats(), before);
}

#[test]
fn on_a_terminal_the_answer_decides() {
    let shell = with_something_to_destroy();
    for (command, status) in DESTRUCTIVE {
        let before = shell.topic_stats();
        for refusal in ["n\n", "\n"] {
            assert_eq!(answer(&shell, command, refusal), 1, "{command}");
            assert_eq!(shell.topic_stats(), before, "{command}");
        }
        assert_eq!(answer(&shell, command, "y\n"), status, "{command}");
        assert_ne!(shell.topic_stats(), before, "{command}");
    }
}

#[test]
fn others_can_send_while_a_question_waits() {
    let (shell, mut terminal) = (Shell::with("", "one\n"), Terminal::new());
    let mut command = shell.command("topic delete s t");
    let mut asking = command.stdin(terminal.line()).stderr(terminal.line()).spawn().unwrap();
    terminal.shows("[y/N]");
    let sent = shell.feed("send s t", "two\n");
    terminal.type_in("n\n");
    assert_eq!((asking.wait().unwrap().code(), sent.status), (Some(1), 0));
}

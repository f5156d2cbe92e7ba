use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use crate::Shell;

/// In an order in which each can succeed, with the status if it does.
const DESTRUCTIVE: [(&str, i32); 4] = [
    ("repair s", 3),
    ("dead purge s t --group g", 0),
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
    let keyboard = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&keyboard).and_then(|()| pty::unlockpt(&keyboard)).unwrap();
    let name = pty::ptsname(&keyboard, []).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = || rustix::fs::open(OsStr::from_bytes(name.as_bytes()), flags, Mode::empty());
    let mut command = shell.command(command);
    command.stdin(open().unwrap()).stderr(open().unwrap());
    let mut keyboard = File::from(keyboard);
    keyboard.write_all(typed.as_bytes()).unwrap();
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

//! What an operator sees on a terminal.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::terminal::Terminal;
use crate::{Running, Shell};

#[test]
fn long_work_shows_a_bar_on_a_terminal_and_nowhere_else() {
    let shell = Shell::with("", "quick\nslow\n");
    let consume = |group: &str| {
        shell.command(&format!(
            "consume s t --group {group} --drain --timeout 2m --exec \
             [ $(cat) = quick ] || {{ echo has; until [ -e go ]; do sleep 0.05; done; }}"
        ))
    };
    let mut piped = Running::start(consume("piped").stderr(Stdio::piped()));
    piped.line().unwrap();
    let mut terminal = Terminal::new();
    let mut shown = Running::start(consume("shown").env("TERM", "xterm").stderr(terminal.line()));
    assert!(terminal.shows("1 of 2").contains("delivering"));

    shell.write("go", "");
    assert_eq!((shown.status(), piped.status()), (Some(0), Some(0)));
    assert_eq!(std::io::read_to_string(piped.child.stderr.take().unwrap()).unwrap(), "");
}

#[test]
fn watching_shows_each_change_until_a_signal() {
    let shell = Shell::with("", "one\n");
    let mut watcher = shell.start("stats s --watch --interval 50ms --json");
    let mut messages = || {
        let stats: Value = serde_json::from_str(&watcher.line().unwrap()).unwrap();
        stats["topics"][0]["messages"].clone()
    };
    assert_eq!(messages(), 1);
    shell.feed("send s t", "two\n").succeeds();
    while messages() != 2 {}
    watcher.signal(Signal::TERM);
    while watcher.line().is_some() {}
    assert_eq!(watcher.status(), Some(0));
}

#[test]
fn watching_on_a_terminal_redraws_the_tables_with_rates() {
    let (shell, mut terminal) = (Shell::with("", "one\n"), Terminal::new());
    let watch = shell.command("stats s -w --interval 50ms").stdout(terminal.line()).spawn();
    let _watcher = Running { child: watch.unwrap(), out: None };
    assert!(terminal.shows("sent a second").matches("\x1b[H\x1b[J").count() >= 2);
}

#[test]
fn keys_tags_and_headers_stay_text() {
    let text = "$(touch run)\x1b]0;title\x07\u{9b}2J\r\n";
    let line = json!({"body": "m", "key": text, "tag": text, "headers": {text: text}});
    let shell = Shell::with("--format json", &line.to_string());
    let consume = "consume s t --group g --drain --exec printf %s \"$FERRYLOG_KEY\" > key; exit 65";
    for command in [consume, "read s t --format json", "dead list s t --group g --format json"] {
        let outcome = shell.run(command);
        let shown = format!("{}{}", outcome.succeeds(), outcome.errors);
        assert!(shown.contains("title") && !shown.trim_end().contains(char::is_control), "{shown}");
    }
    assert_eq!(std::fs::read_to_string(shell.0.path().join("key")).unwrap(), text);
    assert!(!shell.exists("run"));
}

//! The subscriptions in the broker's file.

use std::fs;

use ferrylog_net::{Access, Code};
use ferrylog_tests::loopback::Peer;
use ferrylog_tests::until;

use crate::Shell;
use crate::broker::Broker;

const SUBSCRIPTION: &str = "[[subscription]]\ntopic = 't'\ngroup = 'g'\n";

impl Shell {
    /// At one stroke, so that the broker never finds half of it.
    fn configure(&self, text: impl AsRef<[u8]>) {
        self.write("draft", text);
        fs::rename(self.0.path().join("draft"), self.0.path().join("f.toml")).unwrap();
    }
}

#[test]
fn a_change_takes_effect_and_a_bad_file_leaves_the_old_settings() {
    let (shell, peer) = (Shell::new(), Peer::answering(|_| "200 OK".into()));
    let post_to = |path| shell.configure(format!("{SUBSCRIPTION}webhook = '{}/{path}'", peer.url));
    let path_of_next = |body: &str| {
        shell.feed("send s t", body).succeeds();
        let request = peer.requests.take();
        assert_eq!(request.text(), body);
        request.line
    };
    post_to("first");
    let broker = shell.serve("--config f.toml");
    assert_eq!(path_of_next("a"), "POST /first HTTP/1.1");

    shell.configure(format!("{SUBSCRIPTION}webhok = 'x'"));
    let complaint = broker.says("the old settings stay");
    assert!(complaint.contains("f.toml, line 4: unknown field `webhok`"), "{complaint}");
    assert_eq!(path_of_next("b"), "POST /first HTTP/1.1");
    fs::remove_file(shell.0.path().join("f.toml")).unwrap();
    broker.says("the old settings stay");
    assert_eq!(path_of_next("c"), "POST /first HTTP/1.1");

    post_to("second");
    broker.says("reloaded f.toml: 1 subscription");
    assert_eq!(path_of_next("d"), "POST /second HTTP/1.1");

    shell.configure("");
    broker.says("reloaded f.toml: 0 subscriptions");
    shell.feed("send s t", "e").succeeds();
    until(|| shell.run("consume s t --group g --drain").out == b"e\n");
    assert!(peer.requests.drain().is_empty());
}

#[test]
fn a_command_runs_with_the_files_settings_and_its_group_is_not_for_receiving() {
    let shell = Shell::with("--key k", "a\nb\n");
    shell.configure(format!(
        "{SUBSCRIPTION}max_attempts = 2\nbackoff = '1ms'\non_dead = 'continue'\ntimeout = '2m'\n\
         exec = 'echo $(cat) $FERRYLOG_ATTEMPT; exit 1'"
    ));
    let mut broker = shell.serve("--config f.toml");
    assert_eq!([(); 4].map(|()| broker.process.line().unwrap()), ["a 1", "a 2", "b 1", "b 2"]);

    let client = broker.client();
    assert!(client.live("t", "g").unwrap().running.unwrap().pushed);
    let refusal = client.receive("t", "g", &Default::default()).unwrap_err();
    assert_eq!(refusal.code(), Code::GroupInUse);
    assert!(broker.stop().contains("exit status"));
    assert_eq!(shell.counts(), [0, 0, 0, 2]);
}

#[test]
fn a_file_may_be_saved_as_windows_does() {
    let text = format!("\u{feff}{SUBSCRIPTION}exec = 'echo é $(cat)'\n").replace('\n', "\r\n");
    let wide = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), wide] {
        let shell = Shell::with("", "m\n");
        shell.configure(bytes);
        assert_eq!(shell.serve("--config f.toml").process.line().as_deref(), Some("é m"));
    }
}

#[test]
fn a_file_that_is_not_text_is_refused_with_its_line_and_a_way_to_convert_it() {
    let shell = Shell::new();
    let latin1 = [SUBSCRIPTION.as_bytes(), b"exec = 'echo \xe9'"].concat();
    let unmarked = Vec::from_iter(SUBSCRIPTION.encode_utf16().flat_map(u16::to_le_bytes));
    let cut_short = [b"\xff\xfe", &*unmarked, b"\x00\xd8"].concat();
    for (bytes, line) in [(latin1, "line 4"), (unmarked, "line 1"), (cut_short, "line 4")] {
        shell.configure(bytes);
        shell.run("serve s --listen 127.0.0.1:0 --config f.toml").fails(1, line).fails(1, "iconv");
    }
}

#[test]
fn a_bad_file_stops_the_start_with_its_line_and_no_secret() {
    let shell = Shell::new();
    let hook = "webhook = 'http://127.0.0.1/hunter2'\n";
    for (rest, cause) in [
        ("", "line 1: a subscription needs `webhook`, `exec` or `nats`"),
        (&format!("{hook}exec = 'true'"), "line 1: it has more than one"),
        ("exec = ''", "line 1: invalid command"),
        (&format!("{hook}timeout = 5"), "line 5: invalid type"),
        (&format!("{hook}workers = 0"), "line 1: invalid number of workers"),
        (&format!("{hook}secret = 'hunter2!'"), "line 1: invalid webhook secret"),
        (&format!("{hook}secret = hunter2"), "line 5"),
        ("webhook = 'ftp://127.0.0.1/hunter2'", "line 1: invalid URL"),
        (&format!("{hook}{SUBSCRIPTION}{hook}"), "line 5: group \"g\" of topic \"t\" has a"),
    ] {
        shell.configure(format!("{SUBSCRIPTION}{rest}"));
        let outcome = shell.run("serve s --listen 127.0.0.1:0 --config f.toml");
        assert!(!outcome.fails(1, cause).errors.contains("hunter2"), "{outcome:?}");
    }
    shell.run("serve s --listen 127.0.0.1:0 --config /dev/zero").fails(1, "limit of 4 MiB");
    assert!(!shell.exists("s"));
}

#[test]
fn a_file_that_is_a_pipe_is_read_once() {
    let shell = Shell::with("", "a\n");
    shell.configure(format!("{SUBSCRIPTION}timeout = '2m'\nexec = 'sleep 1; echo $(cat)'"));
    let mut serve = shell.script(
        "mkfifo pipe; cat f.toml > pipe & exec ferrylog serve s --listen 127.0.0.1:0 --config pipe",
    );
    let mut broker = Broker::start(&mut serve);
    assert_eq!(broker.process.line().as_deref(), Some("a"));
    assert!(!broker.stop().contains("reloaded"));
}

//! A `send` whose requests are lost, held up or refused on their way to a broker.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use ferrylog_tests::loopback::{Packet, Port};
use serde_json::{Value, json};

use super::lost_answers::{ask, connect, sorted, stored, with_body};
use crate::broker::Broker;
use crate::{Outcome, Shell, kilobyte_lines};

/// A broker whose disk keeps only what it has been asked to sync.
struct Site<'a> {
    shell: &'a Shell,
    broker: Option<Broker>,
}

impl<'a> Site<'a> {
    fn new(shell: &'a Shell, topic_flags: &str) -> Self {
        shell.run(&format!("topic create s t {topic_flags}")).succeeds();
        Outcome::of(&mut shell.script("cp -a s disk")).succeeds();
        Self { shell, broker: Some(shell.serve("")) }
    }

    fn ask(&self, request: &Packet) -> Option<Packet> {
        let reply = ask(connect(self.broker.as_ref().unwrap()), request);
        if request.line.contains("/sync") || request.text().contains(r#""sync":true"#) {
            Outcome::of(&mut self.shell.script("rm -r disk; cp -a s disk")).succeeds();
        }
        Some(reply)
    }

    fn cut_power(&mut self) {
        self.broker = None;
        Outcome::of(&mut self.shell.script("rm -r s; cp -a disk s")).succeeds();
        self.broker = Some(self.shell.serve(""));
    }

    /// Leaves what a power cut would, if only queue 1 had these lines of the batch on its disk.
    fn store_only(&self, request: &Packet, indexes: impl IntoIterator<Item = usize>) {
        let batch: Value = serde_json::from_slice(&request.body).unwrap();
        for index in indexes {
            let marks = json!({"first": batch["marks"]["first"].as_u64().unwrap() + index as u64});
            let one = json!({"messages": [batch["messages"][index]], "queue": 1, "marks": marks});
            assert!(self.ask(&with_body(request, &one)).unwrap().line.contains("200"));
        }
    }

    fn fill(&self, request: &Packet) {
        for (bytes, queue) in [(1000, 0), (1000, 1), (1, 0), (1, 1)] {
            let messages = vec![json!({"body": "x".repeat(bytes)}); 1000];
            let batch = json!({"messages": messages, "queue": queue, "wait_ms": 0});
            while self.ask(&with_body(request, &batch)).unwrap().line.contains("200") {}
        }
    }

    /// `on_batch` answers each batch, counted from 1. `None` hangs up.
    fn send(
        &mut self,
        flags: &str,
        lines: &str,
        mut on_batch: impl FnMut(&mut Self, u32, &Packet) -> Option<Packet>,
    ) -> Outcome {
        let mut batches = 0;
        send_through(self.shell, flags, lines, |request| {
            if !request.line.contains("/batch") {
                return self.ask(request);
            }
            batches += 1;
            on_batch(self, batches, request)
        })
    }

    fn assert_has_once(&self, lines: &str) {
        let mut stored = stored(self.shell);
        stored.retain(|line| !line.starts_with('x'));
        assert_eq!(stored.len(), lines.lines().count());
        assert!(stored == sorted(lines.lines().map(String::from)));
    }
}

fn send_through(
    shell: &Shell,
    flags: &str,
    lines: &str,
    mut answer: impl FnMut(&Packet) -> Option<Packet>,
) -> Outcome {
    shell.write("lines", lines);
    let port = Port::reserve();
    let proxy = TcpListener::bind(port.address).unwrap();
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let sent = shell.run(&format!("send {} t lines {flags}", port.url()));
            // A connection with no request ends the proxy.
            drop(TcpStream::connect(port.address));
            sent
        });
        for mut client in { proxy }.incoming().map(Result::unwrap) {
            let Some(request) = Packet::read(&mut BufReader::new(&client)) else { break };
            if let Some(mut reply) = answer(&request) {
                reply.headers.insert("connection".into(), "close".into());
                client.write_all(&reply.to_bytes()).unwrap();
            }
        }
        sender.join().unwrap()
    })
}

fn proxys_own(status: u16) -> Option<Packet> {
    let headers = [("content-length".into(), "0".into())].into();
    Some(Packet { line: format!("HTTP/1.1 {status} Proxy"), headers, body: Vec::new() })
}

fn ten_lines() -> String {
    (0..10).map(|number| format!("{number:0100}\n")).collect()
}

#[test]
fn a_brokers_power_cut_takes_no_confirmed_line_even_if_it_goes_unnoticed() {
    for (cut_after, is_answered) in [(1, true), (2, true), (2, false)] {
        let (shell, lines) = (Shell::new(), kilobyte_lines(0..400));
        let mut site = Site::new(&shell, "--no-sync");
        let sent = site.send("", &lines, |site, number, request| {
            let reply = site.ask(request);
            if number == cut_after {
                site.cut_power();
                shell.feed("send s t", "x\n".repeat(400)).succeeds();
            }
            reply.filter(|_| is_answered || number != cut_after)
        });
        sent.succeeds();
        site.assert_has_once(&lines);
    }
}

#[test]
fn lines_are_found_although_a_power_cut_has_taken_those_of_others_before_them() {
    let shell = Shell::new();
    let mut site = Site::new(&shell, "--no-sync");
    shell.feed("send s t", "x\n".repeat(100)).succeeds();
    let sent = site.send("", &ten_lines(), |site, number, request| {
        if number == 1 {
            site.cut_power();
            return None;
        }
        site.ask(request).filter(|_| number > 2)
    });
    sent.succeeds();
    site.assert_has_once(&ten_lines());
}

#[test]
fn a_full_topic_calls_no_line_unsent_that_is_stored() {
    for (when_full, is_split) in [("reject", false), ("block", false), ("reject", true)] {
        let shell = Shell::new();
        let flags = format!("--queues 2 --max-size 512KiB --when-full {when_full}");
        let sent =
            Site::new(&shell, &flags).send(
                "",
                &ten_lines(),
                |site, number, request| match number {
                    1 => {
                        site.store_only(request, [7, 9]);
                        site.fill(request);
                        None
                    }
                    2 if is_split => proxys_own(413),
                    _ => site.ask(request),
                },
            );
        sent.fails(1, "line 1 to line 10 may or may not be stored").fails(1, "is full");
    }
}

#[test]
fn a_full_topic_that_has_none_of_the_lines_in_doubt_calls_them_unsent() {
    let shell = Shell::new();
    let mut site = Site::new(&shell, "--queues 2 --max-size 512KiB");
    let sent = site.send("", &ten_lines(), |site, number, request| {
        if number > 1 {
            return site.ask(request);
        }
        site.store_only(request, [0]);
        site.fill(request);
        None
    });
    sent.fails(1, "line 2 was not sent");
}

#[test]
fn a_resend_in_parts_stores_each_line_once_around_the_gaps() {
    let shell = Shell::new();
    let mut site = Site::new(&shell, "--queues 2");
    let sent = site.send("", &ten_lines(), |site, number, request| match number {
        1 => {
            site.store_only(request, [1, 3, 5, 7, 9]);
            None
        }
        2 => proxys_own(413),
        4 => None,
        _ => site.ask(request),
    });
    sent.succeeds();
    site.assert_has_once(&ten_lines());
}

#[test]
fn a_resend_that_is_held_up_stores_nothing_twice() {
    let (shell, mut held) = (Shell::new(), None);
    let mut site =
        Site::new(&shell, "--queues 2 --max-size 512KiB --when-full block --block-for forever");
    let sent = site.send("", &ten_lines(), |site, number, request| {
        match number {
            1 => site.fill(request),
            2 => held = Some(request.clone()),
            4 => {
                shell.run("topic set s t --max-size 10MiB").succeeds();
                site.ask(held.as_ref().unwrap());
            }
            _ => {}
        }
        if number > 2 { site.ask(request) } else { None }
    });
    sent.succeeds();
    site.assert_has_once(&ten_lines());
}

#[test]
fn a_resend_skips_the_repeats_whose_ids_have_left_the_window() {
    let shell = Shell::new();
    let mut site = Site::new(&shell, "--dedup-ids 2");
    let twice = |line| format!("{}\n", json!({"body": line, "dedup_id": line})).repeat(2);
    let lines = String::from_iter(ten_lines().lines().map(twice));
    let sent = site.send("--format json", &lines, |site, number, request| {
        site.ask(request).filter(|_| number > 1)
    });
    site.assert_has_once(&ten_lines());
    sent.fails(0, "skipped 10 duplicates");
}

#[test]
fn any_request_is_made_again_after_no_answer_or_a_proxys_error() {
    for failure in [None, proxys_own(502)] {
        let (shell, mut seen) = (Shell::new(), Vec::new());
        let site = Site::new(&shell, "");
        let sent = send_through(&shell, "", &ten_lines(), |request| {
            let (reply, is_new) = (site.ask(request), !seen.contains(&request.line));
            seen.push(request.line.clone());
            if is_new { failure.clone() } else { reply }
        });
        sent.succeeds();
        site.assert_has_once(&ten_lines());
    }
}

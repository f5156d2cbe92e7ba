//! What the callers ask, all at once.

use crate::client::{head, post, request};

const LIMIT: usize = 16 << 20;
const LEASE: &str = r#""00000000000000000000000000000000","#;
const TINY: &str = r#"{"body":0},"#;
const CALL: &str = r#"{"producer":1,"call":1,"settled_below":0,"queues":1,"parcels":["#;

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Reads,
    NeverReads,
    /// It waits for a message, and then never reads.
    IsWoken,
    /// Its request is incomplete, or has to wait.
    Stalls,
}

pub struct Trial {
    pub name: String,
    pub flags: &'static [&'static str],
    pub setup: fn() -> Vec<Vec<u8>>,
    pub clients: usize,
    pub manner: Manner,
    /// Given the client's number and the length of the body.
    pub head: Box<dyn Fn(usize, usize) -> String + Sync>,
    pub body: fn() -> Vec<u8>,
    /// It starts while this one's clients are still there.
    pub next: Option<Box<Trial>>,
}

/// `line` is a method and a path, in which `#` stands for the client's number.
fn trial(clients: usize, name: &str, line: &'static str, body: fn() -> Vec<u8>) -> Trial {
    let (method, path) = line.split_once(' ').unwrap_or((line, ""));
    let head = move |n: usize, bytes| head(method, &path.replace('#', &n.to_string()), bytes);
    let (name, head) = (format!("{clients} x {name}"), Box::new(head));
    let setup = || vec![topic(""), post("/groups/g/receive", b"")];
    Trial { name, flags: &[], setup, clients, manner: Manner::Reads, head, body, next: None }
}

impl Trial {
    fn that(self, manner: Manner) -> Self {
        Self { manner, ..self }
    }

    fn after(self, setup: fn() -> Vec<Vec<u8>>) -> Self {
        Self { setup, ..self }
    }

    fn stalled(self, head: impl Fn(usize) -> String + Sync + 'static) -> Self {
        Self { head: Box::new(move |_, bytes| head(bytes)), manner: Manner::Stalls, ..self }
    }
}

pub fn all() -> impl Iterator<Item = Trial> {
    [8, 64]
        .into_iter()
        .flat_map(large_bodies)
        .chain(unread_replies())
        .chain(crowds())
        .chain(all_at_once())
        .chain(giants())
}

fn large_bodies(clients: usize) -> Vec<Trial> {
    let of = |name, line, body| trial(clients, name, line, body);
    vec![
        of("tiny headers", "POST /batch", || {
            filled(r#"{"messages":[{"body":0,"headers":{"#, r#""a":1,"#, "}}]}")
        }),
        of("tiny leases", "POST /groups/g/ack", || filled(r#"{"leases":["#, LEASE, "]}")),
        of("tiny tags", "POST /groups/g#/receive", || filled(r#"{"tags":""#, "a||", r#"a"}"#)),
        of("tiny keys", "POST /groups/g/dead/purge", || filled(r#"{"keys":["#, r#""a","#, "]}")),
        of("tiny ids", "POST /groups/g/dead/redrive", || filled(r#"{"ids":["#, LEASE, "]}")),
        of("100,000 messages", "POST /batch", || {
            let text = "x".repeat(100);
            batch(&format!(r#"{{"body":"{text}","key":1,"tag":1,"headers":{{"a":1}}}},"#), 100_000)
        }),
        of("100,000 parcels", "POST /parcels", || {
            let parcel = |n| format!(r#"{{"number":{n},"queue":0,"messages":[{{"body":0}}]}}"#);
            format!("{CALL}{}]}}", Vec::from_iter((0..100_000).map(parcel)).join(",")).into()
        }),
        of("a deep body", "POST /batch", || filled(r#"{"messages":[{"body":"#, "[", "")),
        of("a body of escapes", "POST /batch", || {
            filled(r#"{"messages":[{"body":""#, r"xxxxxx\n", r#""}]}"#)
        }),
        of("base64", "POST /batch", || {
            filled(r#"{"messages":[{"body_base64":""#, "AAAA", r#""}]}"#)
        }),
        of("a raw body", "POST /messages", || vec![0; LIMIT]),
        of("an unknown field", "PATCH", || filled(r#"{""#, "x", r#"":1}"#)),
        of("a string for a number", "POST /batch", || filled(r#"{"queue":""#, "\x7f", r#""}"#)),
        of("a huge reason", "POST /groups/g/fail", || {
            filled(r#"{"leases":[],"reason":""#, r"xxxxxx\n", r#""}"#)
        }),
    ]
}

fn unread_replies() -> Vec<Trial> {
    let of = |name, line, body| trial(200, name, line, body).that(Manner::NeverReads);
    let inflating = || vec![topic(""), post("/messages", &nuls())];
    vec![
        of("unread pages of NULs", "GET /queues/0/messages", Vec::new).after(inflating),
        of("unread receives of NULs", "POST /groups/g#/receive", Vec::new).after(inflating),
        of("unread polls, woken at once", "POST /groups/g#/receive", || {
            br#"{"wait_ms":60000}"#.into()
        })
        .that(Manner::IsWoken),
        of("unread pages of empty headers", "GET /queues/0/messages?limit=10000", Vec::new).after(
            || {
                let headers = list("{", r#""":"","#, 32_000, "}");
                let message = format!(r#"{{"body":0,"headers":{headers}}},"#);
                vec![topic(""), post("/batch", &batch(&message, 80))]
            },
        ),
        of("unread dead letters of NULs", "GET /groups/g/dead", Vec::new).after(|| {
            // With an alias, the lease gets no more time for its size.
            let settings = r#""settings":{"timeout_ms":1,"max_attempts":1}"#;
            let receive = format!(r#"{{"wait_ms":500,"alias":"{:032}",{settings}}}"#, 0);
            let receive = post("/groups/g/receive", receive.as_bytes());
            vec![topic(""), post("/messages", &nuls()), receive.clone(), receive]
        }),
        of("unread receipts", "POST /batch", || batch(TINY, 100_000)),
        of("unread leases, 4,096 a group", "POST /groups/g#/receive", || {
            br#"{"limit":4096}"#.into()
        })
        .after(|| vec![topic(""), post("/batch", &batch(TINY, 5000))]),
        of("a group of 4,096 queues", "POST /groups/g#/receive", Vec::new)
            .after(|| vec![topic(r#","queues":4096"#)]),
    ]
}

fn crowds() -> Vec<Trial> {
    let of = |name, line, body| trial(4000, name, line, body).that(Manner::Stalls);
    let wide = || vec![topic(r#","queues":4096"#)];
    let long_head = |bytes: usize, rest: &'static str| {
        let header = format!("x: {}\r\n", "x".repeat(bytes / 95));
        move |_| format!("POST /v1/topics/t/messages HTTP/1.1\r\n{}{rest}", header.repeat(95))
    };
    let cut_short = |path: &'static str| move |bytes| head("POST", path, bytes + 1);
    vec![
        of("a stalled head of 120 kB", "", Vec::new).stalled(long_head(120_000, "")),
        of("a head of 15 kB, a stalled body", "", || vec![0; 8000])
            .stalled(long_head(15_000, "content-length: 9000\r\n\r\n")),
        of("a stalled body of 250 kB", "", || vec![0; 250_000]).stalled(cut_short("/messages")),
        of("a stalled ack of 60 kB", "", || vec![0; 60_000]).stalled(cut_short("/groups/g/ack")),
        of("a poll with 1,800 leases", "POST /groups/g/receive", || {
            list(r#"{"wait_ms":60000,"ack":["#, LEASE, 1800, "]}").into()
        }),
        of("a poll of 4,096 queues", "GET /queues?total=0&wait_ms=60000", Vec::new).after(wide),
        of("unread stats of 4,096 queues", "GET /stats", Vec::new).after(wide),
        of("5,000 messages that wait for room", "POST /batch", || batch(TINY, 5000)).after(|| {
            let blocking = r#","max_size":262144,"when_full":"block","block_for_ms":null"#;
            vec![topic(blocking), post("/groups/g/receive", b"")]
        }),
    ]
}

/// The worst for each part of the budget.
fn all_at_once() -> Option<Trial> {
    let parts = [
        ("a head of 15 kB", 3400),
        ("a stalled ack", 300),
        ("unread pages of NULs", 200),
        ("100,000 parcels", 64),
        ("a string for a number", 64),
    ];
    let part = |(name, clients)| {
        let mut all = large_bodies(0).into_iter().chain(unread_replies()).chain(crowds());
        all.find(|trial| trial.name.contains(name)).map(|trial| Trial { clients, ..trial })
    };
    let chain = |next, trial| Trial { next: Some(Box::new(next)), ..trial };
    let first = parts.into_iter().filter_map(part).rev().reduce(chain)?;
    let setup = || vec![topic(""), post("/messages", &nuls())];
    Some(Trial { name: "the worst for each part, all at once".into(), setup, ..first })
}

/// These need settings that are not the defaults.
fn giants() -> Vec<Trial> {
    const LARGEST: &str = r#","max_body_size":66060288"#;
    let flags = &["--max-request-size", "256MiB"];
    let sending = trial(8, "256 MiB of messages", "POST /batch", || {
        batch(&format!(r#"{{"body":"{}"}},"#, "x".repeat((4 << 20) - 20)), 64)
    });
    let reading = trial(8, "a page of 63 MiB of NULs", "GET /queues/0/messages", Vec::new)
        .after(|| vec![topic(LARGEST), post("/messages", &vec![0; 63 << 20])]);
    vec![Trial { flags, ..sending }, Trial { flags, ..reading }]
}

/// What must get through meanwhile.
pub fn small_requests() -> [Vec<u8>; 3] {
    let send = b"POST /v1/topics/other/messages HTTP/1.1\r\ncontent-length: 1\r\n\r\nx";
    let ack = list(r#"{"leases":["#, LEASE, 200, "]}");
    [b"GET /health HTTP/1.1\r\n\r\n".into(), send.into(), post("/groups/g/ack", ack.as_bytes())]
}

/// The body that JSON inflates most.
pub fn nuls() -> Vec<u8> {
    vec![0; 4 << 20]
}

fn topic(settings: &str) -> Vec<u8> {
    request("PUT", "", format!(r#"{{"sync":false{settings}}}"#).as_bytes())
}

fn list(start: &str, item: &str, items: usize, end: &str) -> String {
    format!("{start}{}{end}", item.repeat(items).trim_end_matches(','))
}

fn batch(message: &str, messages: usize) -> Vec<u8> {
    list(r#"{"messages":["#, message, messages, "]}").into()
}

/// With as many items as the limit on a request allows.
fn filled(start: &str, item: &str, end: &str) -> Vec<u8> {
    list(start, item, (LIMIT - start.len() - end.len()) / item.len(), end).into()
}

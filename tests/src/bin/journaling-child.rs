//! A process that leaves a long journal: `journaling-child DIR ROUNDS BYTES`.
//!
//! Each round is a transaction with a message of so many bytes for every queue of the topic. Then it
//! reports a flush, and waits to be killed.

use std::{env, thread};

use anyhow::{Result, bail};
use ferrylog::{Message, Store};
use ferrylog_tests::TOPIC;
use ferrylog_tests::report::Report;

fn main() -> Result<()> {
    let [_, dir, rounds, bytes] = &Vec::from_iter(env::args())[..] else {
        bail!("expected DIR, ROUNDS and BYTES")
    };
    let store = Store::open(dir)?;
    let (topic, mut body) = (store.topic(TOPIC)?, vec![0; bytes.parse()?]);
    for _ in 0..rounds.parse()? {
        let mut transaction = store.transaction();
        for queue in topic.queues() {
            fastrand::fill(&mut body);
            transaction.append(queue, Message::new(body.clone()).key(queue.id().to_string()));
        }
        transaction.commit()?;
    }
    println!("{}", Report::Flushed);
    loop {
        thread::park();
    }
}

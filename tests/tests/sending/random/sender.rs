//! One thread's sends, and what it has heard of them.

use std::mem;

use fastrand::Rng;
use ferrylog::{Durability, Message, Producer, Receipt, Result};
use ferrylog_tests::TOPIC;
use futures_executor::block_on;
use futures_util::FutureExt;
use tokio::runtime::Handle;

use crate::form::{Form, Started};
use crate::sized;

/// A message or a batch. Its messages are labelled `thread number part`.
#[derive(Debug)]
pub struct Sent {
    pub thread: usize,
    pub number: usize,
    pub form: Form,
    pub key: Option<&'static str>,
    pub parts: usize,
    /// `None` if its future was dropped.
    pub result: Option<Result<Vec<Receipt>>>,
}

pub struct Sender {
    thread: usize,
    random: Rng,
    producer: Producer,
    runtime: Handle,
    pub sent: Vec<Sent>,
    under_way: Vec<(usize, Started)>,
}

impl Sender {
    pub fn new(thread: usize, random: Rng, producer: &Producer, runtime: &Handle) -> Self {
        let (producer, runtime) = (producer.clone(), runtime.clone());
        Self { thread, random, producer, runtime, sent: Vec::new(), under_way: Vec::new() }
    }

    /// A future that is neglected goes unpolled for a while, and may so hold up others.
    pub fn send(&mut self, may_neglect: bool) {
        // Mostly forms that return at once, so that many sends are under way together.
        let forms = if self.random.bool() { &Form::ALL[..] } else { &Form::UNBLOCKING };
        let form = *self.random.choice(forms).unwrap();
        if form == Form::Each {
            return self.send_each();
        }
        let (number, messages) = self.compose(form);
        let started = form.start_all(&self.producer, messages);
        match self.random.u8(..20) {
            0 => drop(started),
            1 => self.sent[number].result = started.now_or_never(),
            2 if may_neglect => self.under_way.push((number, started)),
            _ => {
                let task = self.runtime.spawn(started);
                self.under_way.push((number, Box::pin(task.map(Result::unwrap))));
            }
        }
        if self.random.u8(..20) == 0 {
            self.settle();
        }
    }

    fn send_each(&mut self) {
        let (numbers, messages): (Vec<_>, Vec<_>) =
            (0..self.random.usize(1..6)).map(|_| self.compose(Form::Each)).unzip();
        let results = self.producer.send_each(TOPIC, messages.concat());
        assert_eq!(results.len(), numbers.len());
        for (number, result) in numbers.into_iter().zip(results) {
            self.sent[number].result = Some(result.map(|receipt| vec![receipt]));
        }
    }

    fn compose(&mut self, form: Form) -> (usize, Vec<Message<'static>>) {
        let (thread, number, random) = (self.thread, self.sent.len(), &mut self.random);
        let key = random.choice([None, None, Some("a"), Some("b"), Some("c"), Some("d")]).unwrap();
        let parts = if form.is_batch() { random.usize(1..6) } else { 1 };
        self.sent.push(Sent { thread, number, form, key, parts, result: None });
        let message = |part| {
            let durability =
                if random.u8(..8) == 0 { Durability::Sync } else { Default::default() };
            let message = sized(&format!("{thread} {number} {part}"), 1 << random.u8(4..14));
            message.key(key.unwrap_or_default()).durability(durability)
        };
        (number, (0..parts).map(message).collect())
    }

    /// Waits for all its sends to end.
    pub fn settle(&mut self) {
        for (number, started) in mem::take(&mut self.under_way) {
            self.sent[number].result = Some(block_on(started));
        }
    }
}

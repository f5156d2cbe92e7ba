//! The transactions in the pipeline, and when it is the turn of each.
//!
//! A transaction takes a place in the line of each of its topics, and no later send to any of them
//! passes it. Its turn comes once all earlier sends to all of them are written. It leaves the lines
//! when it is written too, or can no longer be. Both go by the same numbers, so none waits for ever.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Error, Result};

use super::actions::{Job, SendOutcome};
use super::context::Context;
use super::pending::PendingSend;
use super::topics::Topics;
use crate::broker::{BrokerName, Payload, Written};
use crate::routing::Targets;

/// What a thread needs for the attempts at a transaction.
pub(crate) struct TransactionCall {
    number: u64,
    pub targets: Targets,
    pub payload: Arc<Payload>,
    pub deadline: Duration,
}

struct Pending {
    send: Box<PendingSend>,
    names: Vec<Arc<str>>,
    stage: Stage,
}

enum Stage {
    InLine(Targets),
    /// Its job has been asked for.
    Due(Targets),
    Writing,
    Written(BrokerName, Written),
}

/// By number. All have the same timeout, so the first is also the first to run out of time.
#[derive(Default)]
pub(super) struct Transactions(BTreeMap<u64, Pending>);

impl Transactions {
    pub fn add(
        &mut self,
        send: Box<PendingSend>,
        targets: Targets,
        topics: &mut Topics,
        cx: &mut Context,
    ) {
        cx.held_bytes += send.bytes;
        let (number, names) = (send.number, targets.topics().to_vec());
        topics.with_each(&names, cx, |topic, _| _ = topic.transactions.insert(number));
        self.0.insert(number, Pending { send, names, stage: Stage::InLine(targets) });
    }

    /// Asks for the jobs of those whose turn has come, and for an event at the next deadline.
    pub fn plan(&mut self, topics: &mut Topics, cx: &mut Context) {
        while let Some(number) = topics.take_candidate() {
            let next = |name: &Arc<str>| topics.get(name)?.next_transaction();
            if let Some(Pending { names, stage, .. }) = self.0.get_mut(&number)
                && let Stage::InLine(targets) = stage
                && names.iter().all(|name| next(name) == Some(number))
            {
                *stage = Stage::Due(mem::take(targets));
                cx.actions.jobs.push(Job::Transaction(number));
            }
        }
        cx.actions.expire_by(self.0.values().next().map(|first| first.send.attempt().deadline));
    }

    /// Returns `None` if the transaction has timed out, which ends the job.
    pub fn start_call(&mut self, number: u64) -> Option<TransactionCall> {
        let Pending { send, stage, .. } = self.0.get_mut(&number)?;
        let Stage::Due(targets) = mem::replace(stage, Stage::Writing) else { return None };
        let (payload, deadline) = (send.payload.clone(), send.attempt().deadline);
        Some(TransactionCall { number, targets, payload, deadline })
    }

    pub fn end_call(
        &mut self,
        &TransactionCall { number, ref targets, .. }: &TransactionCall,
        result: Result<(BrokerName, Written)>,
        topics: &mut Topics,
        cx: &mut Context,
    ) {
        leave_lines(number, targets.topics(), topics, cx);
        match (result, self.0.get_mut(&number)) {
            (Ok((broker, Written { places, commit: Some(commit) })), Some(pending)) => {
                cx.actions.after_commits.push((commit.clone(), Job::TransactionCommitted(number)));
                pending.stage = Stage::Written(broker, Written { places, commit: Some(commit) });
            }
            (result, _) => {
                self.end(number, result.map(|(broker, written)| (broker, written.places)), cx);
            }
        }
    }

    pub fn end_commit(&mut self, number: u64, cx: &mut Context) {
        let Some(Pending { stage, .. }) = self.0.get_mut(&number) else { return };
        if let Stage::Written(broker, written) = mem::replace(stage, Stage::Writing) {
            // The commit has ended, so this does not block.
            self.end(number, written.wait().map(|places| (broker, places)), cx);
        }
    }

    /// Ends those whose time is up. One that has begun to store stays in line until its call returns.
    pub fn expire(&mut self, topics: &mut Topics, cx: &mut Context) {
        while let Some((&number, first)) = self.0.first_key_value()
            && first.send.attempt().deadline <= cx.now
        {
            let timed_out = Error::TimedOut { what: "the broker", after: cx.options.timeout };
            if first.send.cancel_attempt() {
                self.end(number, Err(timed_out.into_unknown()), cx);
            } else {
                leave_lines(number, &first.names, topics, cx);
                self.end(number, Err(timed_out), cx);
            }
        }
    }

    fn end(&mut self, number: u64, outcome: SendOutcome, cx: &mut Context) {
        let Some(Pending { send, stage, .. }) = self.0.remove(&number) else { return };
        cx.held_bytes -= send.bytes;
        cx.actions.drop_later(stage);
        send.end(outcome, cx);
    }

    pub fn oldest(&self) -> Option<u64> {
        self.0.keys().next().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

fn leave_lines(number: u64, names: &[Arc<str>], topics: &mut Topics, cx: &mut Context) {
    topics.with_each(names, cx, |topic, _| _ = topic.transactions.remove(&number));
}

//! Acknowledging the successes that have sends.

use ferrylog::Failure;

use super::link::Link;
use crate::api::{Answered, Fail, Forward, Leased, Refused, SendBatch};
use crate::{Code, Result};

/// A message that has been handled, and what its attempt has sent.
pub(super) type Handled = (Leased, Vec<Forward>);

/// Acknowledges them in as few requests as the broker takes.
pub(super) fn ack(link: &Link<'_>, handled: &[Handled]) -> Result<Answered> {
    let count: usize = handled.iter().map(|(_, sends)| sends.len()).sum();
    if count > SendBatch::MAX_MESSAGES && handled.len() > 1 {
        return ack_halves(link, handled);
    }
    let leases = Vec::from_iter(handled.iter().map(|(message, _)| message.lease));
    let sends = Vec::from_iter(handled.iter().flat_map(|(_, sends)| sends).cloned());
    match (link.ack_and_send(&leases, &sends), &*leases) {
        (Err(error), &[lease]) if error.code() == Code::TooLarge => {
            let failure = Failure::give_up(reason(&Refused::new(lease, &error)));
            let failed = link.fail(&Fail::new(leases, &failure))?;
            Ok(Answered { refused: vec![Refused::new(lease, &error)], ..failed })
        }
        (Err(error), [_, _, ..]) if error.code() == Code::TooLarge => ack_halves(link, handled),
        (answered, _) => answered,
    }
}

fn ack_halves(link: &Link<'_>, handled: &[Handled]) -> Result<Answered> {
    let (first, second) = handled.split_at(handled.len() / 2);
    let (mut answered, more) = (ack(link, first)?, ack(link, second)?);
    answered.expired.extend(more.expired);
    answered.refused.extend(more.refused);
    answered.fates.extend(more.fates);
    Ok(answered)
}

pub(super) fn reason(refused: &Refused) -> String {
    format!("its sends were refused: {}", refused.message)
}

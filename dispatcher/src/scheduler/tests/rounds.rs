//! The model's commits: a round is taken, written and ended, each at the test's word.

use ferrylog_storage::{Message, QueueId, Status};

use super::model::{Call, Model};
use crate::scheduler::{Accepted, LeaseId, Offer, Refusal};
use crate::types::{Failure, Outgoing, Sends};

pub type Results = Vec<(LeaseId, Result<(), Refusal>)>;

/// Makes one send with this body.
pub fn sends_of(body: String) -> Sends {
    let (mut sends, message) = (Sends::default(), Message::new(body));
    sends.push(Outgoing { topic: "next".into(), queue: QueueId(0), queues: 1, message }).unwrap();
    sends
}

pub fn bodies(accepted: &Accepted) -> impl Iterator<Item = String> {
    let bodies = accepted.sends.list().iter().map(|outgoing| outgoing.message.get_body());
    bodies.map(|body| str::from_utf8(body).unwrap().to_owned())
}

/// Has each message of the call send `offset#attempt`.
pub fn attach(model: &mut Model, call: &Call) {
    let label = |offer: &Offer| format!("{}#{}", offer.message.offset(), offer.attempt);
    model.scheduler.attach(call.token, call.offers.iter().map(label).map(sends_of).collect());
}

/// Does to the store what the owner's transactions would, but for those that `refuse` fails.
pub fn write(
    model: &Model,
    round: &[Accepted],
    mut refuse: impl FnMut(&Accepted) -> Option<Failure>,
    mut on_commit: impl FnMut(&Accepted),
) -> Results {
    let mut results = Results::new();
    for accepted @ &Accepted { lease, place, is_follower, is_contested, .. } in round {
        let shared = round.iter().filter(|other| other.place == place && !other.is_contested);
        assert!(is_contested || shared.count() == 1, "one transaction finishes {place:?} twice");
        let result = if is_follower && results.last().unwrap().1.is_err() {
            Err(Refusal::Stopped)
        } else if model.stored.borrow_mut().entry(place).status.is_finished() {
            Err(Refusal::AlreadyFinished)
        } else if let Some(failure) = refuse(accepted) {
            Err(Refusal::Failed(failure))
        } else {
            on_commit(accepted);
            model.stored.borrow_mut().set(place, Status::Done);
            model.stored.borrow_mut().sync();
            Ok(())
        };
        results.push((lease, result));
    }
    results
}

pub fn end(model: &mut Model, results: Results) {
    model.scheduler.end_round(results.iter().map(|&(id, _)| id));
    for (id, result) in results {
        model.scheduler.committed(id, result).unwrap();
    }
}

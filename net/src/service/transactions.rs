//! Storing the transactions that callers send.

use std::collections::BTreeSet;

use ferrylog::{Error as Cause, Producer};

use super::room::RoomWait;
use super::sending::target;
use super::shared::Core;
use crate::api::{Receipt, SendTransaction, TopicSend};
use crate::{Error, Result};

/// Stores all of it or none. Returns `None` if it is to wait for room.
pub(crate) fn try_transaction(
    core: &Core,
    transaction: SendTransaction,
    wait: &mut RoomWait,
) -> Result<Option<Vec<Receipt>>> {
    core.check_takes_sends()?;
    let topics = Vec::from_iter(transaction.topics()?.into_iter().map(String::from));
    let SendTransaction { sends, wait_ms, must_exist, origin } = transaction;
    // A topic that is deleted under a transaction must not come back with other settings.
    let may_create = !must_exist && !wait.has_waited();
    let producer = if may_create { &core.creating_producer } else { &core.producer };
    let commit = || commit(core, producer, sends).map_err(with_topic);
    let committed = match origin {
        Some(origin) => core.repeats.in_turn(origin, topics, commit),
        None => commit(),
    };
    committed.map(Some).or_else(|refusal| {
        wait.turn_to(refusal.topic.as_deref().unwrap_or_default());
        core.admit_wait(wait, refusal, wait_ms).map(|()| None)
    })
}

fn commit(
    core: &Core,
    producer: &Producer,
    sends: Vec<TopicSend>,
) -> ferrylog::Result<Vec<Receipt>> {
    let (mut transaction, mut checked) = (producer.transaction(), BTreeSet::new());
    for TopicSend { topic, messages, queue, queues } in sends {
        if let Some(believed) = queues
            && checked.insert((topic.clone(), believed))
            && let actual = core.store.topic(&topic)?.options().get_queues()
            && actual != believed
        {
            let detail = format!("it has {actual}, and not {believed}");
            return Err(Cause::QueueNotFound { topic, detail });
        }
        for message in messages {
            transaction.send(target(&topic, queue), message);
        }
    }
    Ok(transaction.commit()?.into_iter().map(Receipt::from).collect())
}

/// The request names several topics, so the error says which one it is about.
fn with_topic(cause: Cause) -> Error {
    let topic = match &cause {
        Cause::TopicFull { topic, .. }
        | Cause::TopicNotFound { topic }
        | Cause::QueueNotFound { topic, .. } => Some(topic.as_str().into()),
        _ => None,
    };
    let mut error = Error::from(cause);
    error.topic = topic;
    error
}

//! Picks the queues for the messages of a transaction, which must all be on one broker.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::{Error, Message, Result};

use super::table::{Member, RouteTable};
use super::target::{Choice, Target};
use crate::broker::{BrokerName, Place};

/// The target of each message of a transaction.
#[derive(Default)]
pub(crate) struct Targets {
    /// Each topic is here once.
    topics: Vec<Arc<str>>,
    indexes: BTreeMap<Arc<str>, usize>,
    /// Each message's topic, as an index, and its way to pick a queue.
    choices: Vec<(usize, Choice)>,
}

pub(crate) struct Picks<'t> {
    /// The one broker, as the table of each topic has it.
    pub members: Vec<&'t Member>,
    pub places: Vec<Place>,
}

impl Targets {
    #[inline]
    pub fn push(&mut self, Target { topic, choice }: Target<'_>) {
        let index = match self.choices.last() {
            Some(&(last, _)) if *self.topics[last] == *topic => last,
            _ => self.index_of(topic),
        };
        self.choices.push((index, choice));
    }

    fn index_of(&mut self, topic: &str) -> usize {
        self.indexes.get(topic).copied().unwrap_or_else(|| {
            let (index, name) = (self.topics.len(), Arc::<str>::from(topic));
            self.topics.push(name.clone());
            self.indexes.insert(name, index);
            index
        })
    }

    pub fn topics(&self) -> &[Arc<str>] {
        &self.topics
    }

    /// The messages of each topic.
    pub fn split<'m, 'a>(&self, messages: &'m [Message<'a>]) -> Vec<Vec<&'m Message<'a>>> {
        let mut by_topic = vec![Vec::new(); self.topics.len()];
        for ((topic, _), message) in self.choices.iter().zip(messages) {
            by_topic[*topic].push(message);
        }
        by_topic
    }

    /// Picks from the table of each topic. Returns `None` if one of them must be fetched again.
    pub fn pick<'t>(
        &mut self,
        tables: &'t [Arc<RouteTable>],
        messages: &[Message<'_>],
        failed: &[BrokerName],
        now: Duration,
    ) -> Result<Option<Picks<'t>>> {
        let mut places = Vec::with_capacity(messages.len());
        // The first is the broker that a message is bound to, and the second that of the first pick.
        let (mut bound, mut preferred) = (None::<BrokerName>, None);
        for ((topic, choice), message) in self.choices.iter_mut().zip(messages) {
            let pick = tables[*topic].pick(choice, slice::from_ref(message), failed, now)?;
            let Some((member, queue)) = pick else { return Ok(None) };
            let broker = member.holder.name;
            preferred.get_or_insert(broker);
            if !choice.is_unordered() && *bound.get_or_insert(broker) != broker {
                return Err(split_over_brokers());
            }
            places.push(Place { topic: *topic, queue });
        }
        let members_on = |broker: BrokerName| {
            tables.iter().map(|table| table.member(&broker)).collect::<Option<Vec<&Member>>>()
        };
        let others = tables.iter().take(1).flat_map(|table| table.up().map(|it| it.holder.name));
        let members = match bound {
            Some(broker) => members_on(broker),
            None => preferred.into_iter().chain(others).find_map(members_on),
        };
        let members = members.ok_or_else(split_over_brokers)?;
        // A message that could go anywhere may have picked a broker that has more queues.
        for place in &mut places {
            let queues = members[place.topic].holder.queues;
            if place.queue.0 >= queues {
                place.queue.0 %= queues;
            }
        }
        Ok(Some(Picks { members, places }))
    }
}

fn split_over_brokers() -> Error {
    let rule = "its messages belong to different brokers, and only one store can commit it".into();
    Error::InvalidSetting { setting: "transaction", rule }
}

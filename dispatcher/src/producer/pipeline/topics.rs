//! The topics that a producer has sends or a route for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::context::Context;
use super::topic::TopicPipeline;

#[derive(Default)]
pub(super) struct Topics {
    by_name: BTreeMap<Arc<str>, Box<TopicPipeline>>,
    /// Where each topic's round robin starts.
    first_position: u32,
    /// The transactions that have been found next in the line of some topic.
    candidates: BTreeSet<u64>,
}

impl Topics {
    pub fn new(first_position: u32) -> Self {
        Self { first_position, ..Self::default() }
    }

    /// Passes an event to a topic, and starts the jobs that the topic then needs.
    pub fn with<T>(
        &mut self,
        name: &Arc<str>,
        cx: &mut Context,
        event: impl FnOnce(&mut TopicPipeline, &mut Context) -> T,
    ) -> T {
        let new = || Box::new(TopicPipeline::new(name.clone(), self.first_position));
        let topic = self.by_name.entry(name.clone()).or_insert_with(new);
        let result = event(topic, cx);
        topic.plan(cx);
        cx.actions.expire_by(topic.next_deadline());
        self.candidates.extend(topic.next_transaction());
        if topic.is_blank() {
            self.by_name.remove(name);
        }
        result
    }

    /// Passes the same event to each of these topics.
    pub fn with_each(
        &mut self,
        names: &[Arc<str>],
        cx: &mut Context,
        event: impl Fn(&mut TopicPipeline, &mut Context),
    ) {
        names.iter().for_each(|name| self.with(name, cx, &event));
    }

    pub fn get(&self, name: &str) -> Option<&TopicPipeline> {
        self.by_name.get(name).map(Box::as_ref)
    }

    pub fn all(&self) -> impl Iterator<Item = &TopicPipeline> {
        self.by_name.values().map(Box::as_ref)
    }

    pub fn names_where(&self, is_wanted: impl Fn(&TopicPipeline) -> bool) -> Vec<Arc<str>> {
        let wanted = self.by_name.iter().filter(|(_, topic)| is_wanted(topic));
        wanted.map(|(name, _)| name.clone()).collect()
    }

    pub fn remove_where(&mut self, is_unwanted: impl Fn(&TopicPipeline) -> bool, cx: &mut Context) {
        for name in self.names_where(is_unwanted) {
            cx.actions.drop_later(self.by_name.remove(&name));
            cx.actions.tables.push((name, None));
        }
    }

    /// A transaction whose turn may have come since the last call.
    pub fn take_candidate(&mut self) -> Option<u64> {
        self.candidates.pop_first()
    }
}

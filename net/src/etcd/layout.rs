//! Deciding, once, which queues a topic's keys are spread over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ferrylog::{TopicOptions, check_topic_name};
use serde_json::Map;

use super::clients::Clients;
use super::gateway::{Gateway, Write};
use super::mirror::Mirror;
use super::view::{CLAIMS, LAYOUTS, Layout, MEMBERS, Share, View, decode, encode, holdings_of};
use crate::api::TopicInfo;
use crate::{Code, Error, Result, runtime};

const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Layouts {
    gateway: Arc<Gateway>,
    mirror: Mirror,
    clients: Arc<Clients>,
}

impl Layouts {
    pub fn new(gateway: Arc<Gateway>, mirror: Mirror, clients: Arc<Clients>) -> Self {
        Self { gateway, mirror, clients }
    }

    /// Returns a view in which the topic has a layout. The first to write one decides it for good.
    pub fn lay_out(
        &self,
        topic: &str,
        create: Option<TopicOptions>,
        deadline: Instant,
    ) -> Result<View> {
        loop {
            let view = self.read_about(topic)?;
            if let Some(layout) = self.get(&view, topic)? {
                return check_stays(&layout, topic).map(|()| view);
            }
            let layout = self.propose(&view, topic, create, deadline)?;
            self.write(&view, topic, &[Write::put(layout_key(topic), encode(&layout))])?;
        }
    }

    fn propose(
        &self,
        view: &View,
        topic: &str,
        create: Option<TopicOptions>,
        deadline: Instant,
    ) -> Result<Layout> {
        let (mut holders, mut found) = (view.holders(topic), None);
        let (mut has_answer, mut silences) = (false, BTreeMap::new());
        for (name, answer) in self.ask_about(view, topic, deadline) {
            match answer {
                Ok(TopicInfo { options, .. }) => {
                    if holders.insert(name, options.get_queues()).is_none() {
                        self.await_holding(topic, name, deadline)?;
                    }
                    found = found.or(Some(options));
                }
                Err(error) if error.code() == Code::TopicNotFound => drop(holders.remove(name)),
                Err(error) => {
                    silences.insert(name, error);
                    continue;
                }
            }
            has_answer = true;
        }
        let none_alive =
            || Error::new(Code::Unreachable, format!("no broker is alive in {}", self.gateway));
        let options = match (found, holders.keys().next()) {
            _ if !has_answer => {
                return Err(silences.into_values().next().unwrap_or_else(none_alive));
            }
            (Some(options), _) => options,
            (None, Some(away)) => {
                let cause = format!("only broker {away:?} has topic {topic:?}, and it is away");
                return Err(Error::new(Code::Unreachable, cause));
            }
            (None, None) => {
                let options = create.ok_or_else(|| not_found(topic))?;
                for name in view.ready_brokers() {
                    // As when it has just been killed, and its lease has yet to lapse.
                    match silences.get(name).filter(|error| error.code() == Code::Unreachable) {
                        Some(error) => {
                            tracing::warn!("{error}; it gets no keys of topic {topic:?}")
                        }
                        None => drop(holders.insert(name, options.get_queues())),
                    }
                }
                options
            }
        };
        let keys = holders.into_iter().map(|(name, queues)| Share {
            broker: name.into(),
            queues,
            later: Map::new(),
        });
        let settings = Layout::settings_of(options);
        Ok(Layout { keys: keys.collect(), settings, deleting: false, later: Map::new() })
    }

    /// A broker that has a topic which etcd does not list may also remember a layout that etcd has
    /// lost. It puts that back before it lists the topic, and a new one is then not written.
    fn await_holding(&self, topic: &str, broker: &str, deadline: Instant) -> Result<()> {
        loop {
            let view = self.read_about(topic)?;
            if view.holders(topic).contains_key(broker) || self.get(&view, topic)?.is_some() {
                return Ok(());
            }
            if Instant::now() + 2 * LOOK_EVERY >= deadline {
                let cause =
                    format!("broker {broker:?} has topic {topic:?}, but has yet to tell etcd");
                return Err(Error::new(Code::Busy, cause));
            }
            thread::sleep(LOOK_EVERY);
        }
    }

    /// What etcd has of a broker's topics may be a second old, so those that are alive are asked.
    fn ask_about<'v>(
        &self,
        view: &'v View,
        topic: &str,
        deadline: Instant,
    ) -> BTreeMap<&'v str, Result<TopicInfo>> {
        let by = Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2;
        thread::scope(|scope| {
            let ask = |name: &'v str| {
                let client = self.clients.get(view, name.parse().ok()?);
                let asking = thread::Builder::new();
                Some((name, asking.spawn_scoped(scope, move || client.topic_by(topic, by)).ok()?))
            };
            let asked = Vec::from_iter(view.ready_brokers().filter_map(ask));
            asked
                .into_iter()
                .filter_map(|(name, asking)| Some((name, asking.join().ok()?)))
                .collect()
        })
    }

    /// The mirror, once every broker that is alive has the topic, or at the deadline.
    pub fn once_everywhere(&self, topic: &str, deadline: Instant) -> Result<Arc<View>> {
        let is_everywhere = |view: &View| {
            let holders = view.holders(topic);
            view.entries.contains_key(&layout_key(topic))
                && view.ready_brokers().all(|name| holders.contains_key(name))
        };
        // The route must be back before the producer gives up on it.
        let patience = deadline.saturating_duration_since(Instant::now()) * 3 / 4;
        runtime::block_on(self.mirror.view(patience, is_everywhere))?
    }

    pub fn read_about(&self, topic: &str) -> Result<View> {
        check_topic_name(topic)?;
        let keys = [&layout_key(topic), &holdings_of(topic), MEMBERS, CLAIMS];
        runtime::block_on(self.gateway.read(&keys))?
    }

    pub fn write(&self, seen: &View, topic: &str, writes: &[Write]) -> Result<bool> {
        runtime::block_on(self.gateway.write_if(seen, &layout_key(topic), writes))?
    }

    /// One that cannot be read is an error, since a new one would move keys.
    pub fn get(&self, view: &View, topic: &str) -> Result<Option<Layout>> {
        let found = view.entries.get(&layout_key(topic)).map(|entry| decode(&entry.value));
        found.transpose().map_err(|cause| self.unreadable(topic, &cause))
    }

    pub fn unreadable(&self, topic: &str, cause: &str) -> Error {
        let key = self.gateway.full_name(&layout_key(topic));
        Error::new(Code::Failed, format!("cannot read {key:?} in etcd: {cause}"))
    }
}

pub(super) fn layout_key(topic: &str) -> String {
    format!("{LAYOUTS}{topic}")
}

pub(super) fn check_stays(layout: &Layout, topic: &str) -> Result<()> {
    let refusal = format!("topic {topic:?} is being deleted; if that has stopped, delete it again");
    if layout.deleting { Err(Error::new(Code::Conflict, refusal)) } else { Ok(()) }
}

pub(super) fn not_found(topic: &str) -> Error {
    ferrylog::Error::TopicNotFound { topic: topic.to_owned() }.into()
}

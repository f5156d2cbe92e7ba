//! Where a topic is: in one store, or on all the brokers of an etcd.

use anyhow::Result;
use ferrylog_net::Etcd;
use ferrylog_net::api::{TopicInfo, TopicSettings};

use crate::location::Location;
use crate::session::Session;

pub enum Place {
    Store(Box<Session>),
    Cluster(Etcd),
}

impl Place {
    pub fn open(location: &Location, store: impl FnOnce() -> Result<Session>) -> Result<Self> {
        Ok(match location.cluster()? {
            Some(etcd) => Self::Cluster(etcd),
            None => Self::Store(store()?.into()),
        })
    }

    pub fn topic(&mut self, topic: &str) -> Result<TopicInfo> {
        match self {
            Self::Store(session) => session.call(|store| store.topic(topic)),
            Self::Cluster(etcd) => Ok(etcd.topic(topic)?),
        }
    }

    pub fn topic_or_create(&mut self, topic: &str, settings: &TopicSettings) -> Result<TopicInfo> {
        match self {
            Self::Store(session) => session.call(|store| store.topic_or_create(topic, settings)),
            Self::Cluster(etcd) => Ok(etcd.topic_or_create(topic, settings)?),
        }
    }

    pub fn change_topic(&mut self, topic: &str, settings: &TopicSettings) -> Result<TopicInfo> {
        match self {
            Self::Store(session) => session.call(|store| store.change_topic(topic, settings)),
            Self::Cluster(etcd) => Ok(etcd.change_topic(topic, settings)?),
        }
    }

    pub fn delete_topic(&mut self, topic: &str) -> Result<()> {
        match self {
            Self::Store(session) => session.call(|store| store.delete_topic(topic)),
            Self::Cluster(etcd) => Ok(etcd.delete_topic(topic)?),
        }
    }

    pub fn close(self) -> Result<()> {
        match self {
            Self::Store(mut session) => session.close(),
            Self::Cluster(_) => Ok(()),
        }
    }
}

//! A topic's route, from its layout and from who is alive.

use std::sync::Arc;
use std::time::Instant;

use ferrylog::broker::{Holder, Lookup, NameServer, Route, RouteChanges};
use ferrylog::{Error, Result, check_topic_name};

use super::Etcd;
use super::view::{Layout, View};
use crate::{Code, runtime};

impl NameServer for Etcd {
    fn route(&self, lookup: &Lookup) -> Result<Route> {
        let Lookup { topic, create, timeout, .. } = lookup;
        check_topic_name(topic)?;
        let deadline = Instant::now() + *timeout;
        let find = || {
            let mut view = runtime::block_on(self.0.mirror.view(*timeout, |_| true))??;
            if self.0.layouts.get(&view, topic)?.is_none() {
                self.0.layouts.lay_out(topic, *create, deadline)?;
                view = self.0.layouts.once_everywhere(topic, deadline)?;
            }
            let layout = self.0.layouts.get(&view, topic)?;
            let late = || crate::Error::new(Code::Busy, "etcd has not told of it yet");
            Ok((layout.ok_or_else(late)?, view))
        };
        let (layout, view) = find().map_err(|error: crate::Error| match error.code() {
            Code::TopicNotFound => Error::TopicNotFound { topic: topic.clone() },
            _ => Error::Unavailable { what: format!("topic {topic:?}"), detail: error.to_string() },
        })?;
        if layout.deleting {
            return Err(Error::TopicNotFound { topic: topic.clone() });
        }
        self.route_in(&view, topic, &layout).map_err(|cause| Error::Unavailable {
            what: format!("topic {topic:?}"),
            detail: format!("its layout in etcd has an {cause}"),
        })
    }

    fn follow(&self, changes: RouteChanges) {
        self.0.mirror.add_follower(changes);
    }
}

impl Etcd {
    fn route_in(&self, view: &View, topic: &str, layout: &Layout) -> Result<Route> {
        let holders = view.holders(topic);
        let holder = |broker: &str, queues: u32| {
            let name = broker.parse()?;
            let holder = Holder::new(name, Arc::new(self.0.clients.get(view, name)), queues);
            let is_up = view.is_ready(broker) && holders.get(broker) == Some(&queues);
            Ok(if is_up { holder } else { holder.down() })
        };
        let keyed = layout.keys.iter().map(|share| holder(&share.broker, share.queues));
        let later = (holders.iter().filter(|(broker, _)| layout.queues_of(broker).is_none()))
            .filter_map(|(broker, &queues)| holder(broker, queues).ok())
            .map(|holder| Ok(holder.without_keys()));
        keyed.chain(later).collect::<Result<Vec<Holder>>>().map(Route::new)
    }
}

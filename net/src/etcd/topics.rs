//! Creating, changing and deleting a topic on every broker.

use std::time::{Duration, Instant};

use ferrylog::TopicOptions;

use super::Etcd;
use super::gateway::Write;
use super::layout::{check_stays, layout_key, not_found};
use super::view::{LAYOUTS, Layout, MEMBERS, Member, View, encode, holdings_of};
use crate::api::{GroupStats, Running, TopicInfo, TopicSettings};
use crate::{Access, Client, Code, Error, Result, runtime};

/// For the brokers to say what they have, and to make what they lack.
const PATIENCE: Duration = Duration::from_secs(5);

impl Etcd {
    /// The topics that every broker is to have, by name, with the settings that one gets there.
    pub fn topics(&self) -> Result<Vec<TopicInfo>> {
        let view = runtime::block_on(self.0.gateway.snapshot())??;
        view.under(LAYOUTS).map(|(topic, _)| self.info(&view, topic)).collect()
    }

    /// One of those.
    pub fn topic(&self, topic: &str) -> Result<TopicInfo> {
        self.info(&self.0.layouts.read_about(topic)?, topic)
    }

    /// The topic as it is, or a new one with these settings, whose keys are spread over the brokers
    /// that are alive. If some brokers have it already, they alone get its keys, and it keeps the
    /// settings of the first.
    pub fn topic_or_create(&self, topic: &str, settings: &TopicSettings) -> Result<TopicInfo> {
        let deadline = Instant::now() + PATIENCE;
        let view = self.0.layouts.lay_out(
            topic,
            Some(settings.apply_to(TopicOptions::new())?),
            deadline,
        )?;
        // A broker that is late gets no send without a key until it has the topic.
        drop(self.0.layouts.once_everywhere(topic, deadline));
        self.info(&view, topic)
    }

    /// Changes the settings that are given, for every broker that has the topic or joins later.
    /// After an error some may have changed, and it can be called again.
    pub fn change_topic(&self, topic: &str, settings: &TopicSettings) -> Result<TopicInfo> {
        let (view, layout) = self.change_layout(topic, |layout| {
            check_stays(layout, topic)?;
            let old = self.options(topic, layout)?;
            let (new, queues) = (settings.apply_to(old)?, old.get_queues());
            if new.get_queues() != queues {
                let refusal = format!("topic {topic:?} has {queues} queues, and that is fixed");
                return Err(Error::new(Code::Conflict, refusal));
            }
            layout.settings = Layout::settings_of(new);
            Ok(())
        })?;
        self.at_each(&view, topic, |client| client.change_topic(topic, settings).map(drop))?;
        Ok(TopicInfo { name: topic.to_owned(), options: self.options(topic, &layout)? })
    }

    /// Deletes the topic from every broker, with its messages and groups. It is refused, and deletes
    /// nothing, if one that has it is not alive or has consumers of it.
    ///
    /// If one fails all the same, the topic is left marked: it takes no sends until this is repeated.
    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        let view = self.0.layouts.read_about(topic)?;
        let layout = self.0.layouts.get(&view, topic)?.ok_or_else(|| not_found(topic))?;
        let keyed = layout.keys.iter().map(|share| &*share.broker);
        let members = keyed.filter(|name| view.get::<Member>(MEMBERS, name).is_some());
        let mut holders = view.holders(topic).into_keys().chain(members);
        if let Some(away) = holders.find(|name| !view.is_ready(name)) {
            let refusal = format!("broker {away:?} has topic {topic:?}, and is not alive");
            return Err(Error::new(Code::Conflict, refusal));
        }
        self.at_each(&view, topic, |client| check_unused(client, topic))?;

        // Without the mark, a producer would lay it out afresh over the brokers that still had it.
        let (mut view, _) = self.change_layout(topic, |layout| {
            layout.deleting = true;
            Ok(())
        })?;
        self.at_each(&view, topic, |client| client.delete_topic(topic)).map_err(|error| {
            let rest =
                "the others may have deleted it, and it takes no sends until it is deleted again";
            Error::new(error.code(), format!("{error}; {rest}"))
        })?;
        while self.0.layouts.get(&view, topic)?.is_some_and(|layout| layout.deleting) {
            let writes = [layout_key(topic), holdings_of(topic)].map(Write::delete);
            self.0.layouts.write(&view, topic, &writes)?;
            view = self.0.layouts.read_about(topic)?;
        }
        Ok(())
    }

    /// Returns the first error, after trying every broker that has the topic or is alive.
    fn at_each(
        &self,
        view: &View,
        topic: &str,
        work: impl Fn(&Client) -> Result<()>,
    ) -> Result<()> {
        let mut names = view.holders(topic);
        names.extend(view.ready_brokers().map(|name| (name, 0)));
        let at = |name: &str| match work(&self.0.clients.get(view, name.parse()?)) {
            Err(error) if error.code() != Code::TopicNotFound => {
                Err(Error::new(error.code(), format!("on broker {name:?}: {error}")))
            }
            _ => Ok(()),
        };
        Vec::from_iter(names.into_keys().map(at)).into_iter().collect()
    }

    /// Returns a view that has the new layout.
    fn change_layout(
        &self,
        topic: &str,
        change: impl Fn(&mut Layout) -> Result<()>,
    ) -> Result<(View, Layout)> {
        loop {
            let view = self.0.layouts.read_about(topic)?;
            let mut layout = self.0.layouts.get(&view, topic)?.ok_or_else(|| not_found(topic))?;
            let old = encode(&layout);
            change(&mut layout)?;
            if encode(&layout) == old {
                return Ok((view, layout));
            }
            self.0.layouts.write(
                &view,
                topic,
                &[Write::put(layout_key(topic), encode(&layout))],
            )?;
        }
    }

    fn info(&self, view: &View, topic: &str) -> Result<TopicInfo> {
        let layout = self.0.layouts.get(view, topic)?.ok_or_else(|| not_found(topic))?;
        Ok(TopicInfo { name: topic.to_owned(), options: self.options(topic, &layout)? })
    }

    fn options(&self, topic: &str, layout: &Layout) -> Result<TopicOptions> {
        layout.options().map_err(|cause| self.0.layouts.unreadable(topic, &cause))
    }
}

fn check_unused(client: &Client, topic: &str) -> Result<()> {
    for GroupStats { name, in_flight, .. } in client.topic_stats(topic)?.groups {
        let is_in_use = |group: Running| group.pushed || group.waiting_consumers + in_flight > 0;
        if client.live(topic, &name)?.running.is_some_and(is_in_use) {
            return Err(Error::new(Code::GroupInUse, format!("group {name:?} is in use")));
        }
    }
    Ok(())
}

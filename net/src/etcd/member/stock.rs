//! Making the topics that a broker lacks, and telling etcd which it has.

use std::collections::{BTreeMap, BTreeSet};

use ferrylog::Topic;

use super::broker::Broker;
use crate::etcd::gateway::Write;
use crate::etcd::layout::layout_key;
use crate::etcd::view::{CLAIMS, Holding, LAYOUTS, Layout, View, decode, encode, holdings_of};
use crate::{Code, Error, Result, runtime};

/// etcd takes 128 unless it is told otherwise.
const WRITES_AT_ONCE: usize = 64;

/// How many queues each of its topics has.
pub(super) fn on_hand(broker: &Broker) -> ferrylog::Result<BTreeMap<String, u32>> {
    let count = |topic: Topic| (topic.name().to_owned(), topic.options().get_queues());
    Ok(broker.service.0.store.topics()?.into_iter().map(count).collect())
}

/// Returns what is wrong with single topics, which holds up no other.
pub(super) fn take(broker: &Broker, view: &View) -> Result<BTreeSet<String>> {
    let (before, mut complaints) = (on_hand(broker)?, BTreeSet::new());
    for (topic, entry) in view.under(LAYOUTS) {
        let wanted =
            || decode(&entry.value).ok().and_then(|all: Layout| all.queues_of(&broker.name));
        match before.get(topic) {
            None => match make(broker, topic) {
                Err(outage) if outage.code() == Code::Unreachable => return Err(outage),
                made => complaints
                    .extend(made.err().map(|bad| format!("cannot make topic {topic:?}: {bad}"))),
            },
            Some(&queues) => {
                complaints.extend(wanted().filter(|&all| all != queues).map(|wanted| {
                    format!("topic {topic:?} has {queues} queues here, but its keys need {wanted}")
                }))
            }
        }
    }
    publish(broker, view).map(|()| complaints)
}

/// It asks etcd itself, since the mirror may not know yet that the topic is being deleted.
fn make(broker: &Broker, topic: &str) -> Result<()> {
    let (etcd, key) = (&broker.etcd, layout_key(topic));
    let view = runtime::block_on(etcd.gateway.read(&[&key]))??;
    let Some(layout) = etcd.layouts.get(&view, topic)?.filter(|layout| !layout.deleting) else {
        return Ok(());
    };
    let options = layout.options().map_err(|cause| Error::new(Code::Invalid, cause))?;
    let options = layout.queues_of(&broker.name).map_or(options, |queues| options.queues(queues));
    Ok(broker.service.0.store.topic_or_create(topic, options).map(drop)?)
}

/// Only while the name is claimed as in `view`. If it is not, another view is on its way.
fn publish(broker: &Broker, view: &View) -> Result<()> {
    let key = |topic: &str| format!("{}{}", holdings_of(topic), broker.name);
    let (mut unsaid, mut writes) = (on_hand(broker)?, Vec::new());
    for (topic, entry) in view.topics_of(&broker.name) {
        match unsaid.get(topic) {
            Some(&queues) if decode(&entry.value) == Ok(Holding { queues }) => unsaid.remove(topic),
            Some(_) => None,
            None => {
                writes.push(Write::delete(key(topic)));
                None
            }
        };
    }
    let put = |(topic, queues): (String, u32)| Write::put(key(&topic), encode(&Holding { queues }));
    writes.extend(unsaid.into_iter().map(put));
    let claim = format!("{CLAIMS}{}", broker.name);
    let is_own = view.entries.get(&claim).is_some_and(|held| broker.holds(held));
    for some in writes.chunks(WRITES_AT_ONCE).filter(|_| is_own) {
        runtime::block_on(broker.etcd.gateway.write_if(view, &claim, some))??;
    }
    Ok(())
}

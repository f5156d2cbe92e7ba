//! Keeps the subscriptions that run in line with those that the file asks for.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use anyhow::Result;
use ferrylog::{Dispatcher, Error, Store, SubscriptionHandle};
use ferrylog_net::{Managed, Service};

use crate::delivery::{Delivery, Handler};
use crate::exit;
use crate::units::counted;

pub struct Subscriptions {
    dispatcher: Dispatcher,
    service: Service,
    /// By topic and group.
    groups: BTreeMap<(String, String), Pushed>,
    /// Those that could not be started at the last try, with why.
    complaints: Vec<String>,
}

struct Pushed {
    managed: Managed,
    /// What it was started with, until it is told to stop.
    delivery: Option<Delivery>,
    handle: Option<SubscriptionHandle>,
}

impl Subscriptions {
    pub fn new(store: &Store, service: &Service) -> Self {
        let (dispatcher, service) = (Dispatcher::new(store), service.clone());
        Self { dispatcher, service, groups: BTreeMap::new(), complaints: Vec::new() }
    }

    /// One that has changed is stopped, and started again once its last call has returned. So call
    /// this again and again. One that an error has stopped stays so, unless it is changed.
    pub fn follow(&mut self, wanted: &[(Delivery, Handler)]) {
        self.groups.retain(|(topic, group), _| {
            wanted.iter().any(|(other, _)| (&other.topic, &other.group) == (topic, group))
        });
        let complain = |(delivery, handler): &(Delivery, Handler)| {
            let (Delivery { topic, group, .. }, error) =
                (delivery, self.keep(delivery, handler).err()?);
            Some(format!("cannot subscribe group {group:?} of topic {topic:?} for now: {error}"))
        };
        let complaints: Vec<String> = wanted.iter().filter_map(complain).collect();
        complaints.iter().filter(|line| !self.complaints.contains(line)).for_each(exit::report);
        self.complaints = complaints;
    }

    fn keep(&mut self, delivery: &Delivery, handler: &Handler) -> Result<()> {
        let pushed = match self.groups.entry((delivery.topic.clone(), delivery.group.clone())) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let managed = self.service.manage(&delivery.topic, &delivery.group)?;
                entry.insert(Pushed { managed, delivery: None, handle: None })
            }
        };
        if pushed.delivery.as_ref() == Some(delivery) {
            return Ok(());
        }
        pushed.delivery = None;
        if let Some(old) = &pushed.handle {
            old.unsubscribe();
            if let Err(Error::TimedOut { .. }) = old.wait_stopped(Duration::ZERO) {
                return Ok(());
            }
        }
        pushed.handle = Some(pushed.managed.start(delivery.subscription(), |subscription| {
            handler.clone().subscribe(&self.dispatcher, self.service.clone(), subscription)
        })?);
        pushed.delivery = Some(delivery.clone());
        Ok(())
    }

    /// On the calls that the service's drain has not seen the end of.
    pub fn give_up(self) -> Result<()> {
        let left = self.dispatcher.shutdown(Duration::ZERO)?.still_running.len();
        if left > 0 {
            let calls = counted(left, "call");
            exit::report(format_args!("gave up on {calls}, at no cost in attempts"));
        }
        Ok(())
    }
}

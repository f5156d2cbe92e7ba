//! Keeps the subscriptions that run in line with those that the file asks for.

use std::time::Duration;

use anyhow::Result;
use ferrylog::{Dispatcher, Store, SubscriptionHandle};
use ferrylog_net::Service;

use crate::delivery::{Delivery, Handler};
use crate::exit;
use crate::units::counted;

pub struct Subscriptions {
    dispatcher: Dispatcher,
    service: Service,
    running: Vec<(Delivery, SubscriptionHandle)>,
    /// Those that could not be started at the last try, with why.
    complaints: Vec<String>,
}

impl Subscriptions {
    pub fn new(store: &Store, service: &Service) -> Self {
        let (dispatcher, service) = (Dispatcher::new(store), service.clone());
        Self { dispatcher, service, running: Vec::new(), complaints: Vec::new() }
    }

    /// One that has changed is stopped, and started again once its last call has returned. So call
    /// this again and again.
    pub fn follow(&mut self, wanted: &[(Delivery, Handler)]) {
        let is_wanted = |delivery: &Delivery| wanted.iter().any(|(other, _)| other == delivery);
        for (_, handle) in self.running.iter().filter(|(delivery, _)| !is_wanted(delivery)) {
            handle.unsubscribe();
        }
        // One that an error has stopped stays so, unless it is changed.
        self.running.retain(|(delivery, handle)| match handle.wait_stopped(Duration::ZERO) {
            Ok(()) => false,
            Err(ferrylog::Error::TimedOut { .. }) => true,
            Err(_) => is_wanted(delivery),
        });
        let mut complaints: Vec<String> = Vec::new();
        for (delivery, handler) in wanted {
            let Delivery { topic, group, .. } = delivery;
            if !self.running.iter().any(|(other, _)| (&other.topic, &other.group) == (topic, group))
            {
                match self.start(delivery, handler.clone()) {
                    Ok(handle) => self.running.push((delivery.clone(), handle)),
                    Err(error) => complaints.push(format!(
                        "cannot subscribe group {group:?} of topic {topic:?} for now: {error}"
                    )),
                }
            }
        }
        complaints.iter().filter(|line| !self.complaints.contains(line)).for_each(exit::report);
        self.complaints = complaints;
    }

    fn start(&self, delivery: &Delivery, handler: Handler) -> Result<SubscriptionHandle> {
        let subscribe = |subscription| {
            self.dispatcher.subscribe(subscription, move |call| handler.handle(&call.into()))
        };
        Ok(self.service.manage(
            &delivery.topic,
            &delivery.group,
            delivery.subscription(),
            subscribe,
        )?)
    }

    pub fn shut_down(self, timeout: Duration) -> Result<()> {
        let left = self.dispatcher.shutdown(timeout)?.still_running.len();
        if left > 0 {
            exit::report(format_args!(
                "gave up on {}, at no cost in attempts",
                counted(left, "call")
            ));
        }
        Ok(())
    }
}

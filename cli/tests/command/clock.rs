//! Sends to the store `s` as if at another time.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ferrylog::{Clock, Message, StoreOptions, TopicOptions};

use crate::Shell;

#[derive(Debug)]
struct Stopped(SystemTime);

impl Clock for Stopped {
    fn wall(&self) -> SystemTime {
        self.0
    }

    fn monotonic(&self) -> Instant {
        Instant::now()
    }
}

impl Shell {
    pub fn send_at(&self, time: SystemTime, body: &str) {
        let options = StoreOptions::new().clock(Arc::new(Stopped(time)));
        let store = options.open(self.0.path().join("s")).unwrap();
        let topic = store.topic_or_create("t", TopicOptions::new()).unwrap();
        topic.queues()[0].append(Message::new(body)).unwrap();
        store.close().unwrap();
    }
}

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
        self.send_message_at(time, Message::new(body));
    }

    pub fn send_message_at(&self, time: SystemTime, message: Message<'_>) {
        let options = StoreOptions::new().clock(Arc::new(Stopped(time)));
        let store = options.open(self.0.path().join("s")).unwrap();
        let topic = store.topic_or_create("t", TopicOptions::new()).unwrap();
        topic.queues()[0].append(message).unwrap();
        store.close().unwrap();
    }
}

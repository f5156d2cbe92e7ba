//! A name server that answers as a test tells it to.

use std::sync::{Arc, Mutex, OnceLock};

use ferrylog::Result;
use ferrylog::broker::{Lookup, NameServer, Route, RouteChanges};
use ferrylog_tests::staged::unreachable_peer;

type Answer = Arc<dyn Fn(&Lookup) -> Result<Route> + Send + Sync>;

pub struct Directory {
    answer: Mutex<Answer>,
    lookups: Mutex<usize>,
    changes: OnceLock<RouteChanges>,
}

impl Directory {
    /// It is down until it is given an answer.
    pub fn new() -> Arc<Self> {
        let answer: Answer = Arc::new(|_| Err(unreachable_peer()));
        Arc::new(Self {
            answer: Mutex::new(answer),
            lookups: Mutex::default(),
            changes: OnceLock::new(),
        })
    }

    pub fn set(&self, answer: Result<Route>) {
        self.set_with(move |_| answer.clone());
    }

    pub fn set_with(&self, answer: impl Fn(&Lookup) -> Result<Route> + Send + Sync + 'static) {
        *self.answer.lock().unwrap() = Arc::new(answer);
    }

    /// Lookups hang until the result is dropped.
    #[must_use]
    pub fn freeze(&self) -> impl Sized {
        self.answer.lock().unwrap()
    }

    /// Those of its first producer.
    pub fn changes(&self) -> &RouteChanges {
        self.changes.get().unwrap()
    }

    /// How many have begun.
    pub fn lookups(&self) -> usize {
        *self.lookups.lock().unwrap()
    }
}

impl NameServer for Directory {
    fn route(&self, lookup: &Lookup) -> Result<Route> {
        *self.lookups.lock().unwrap() += 1;
        let answer = self.answer.lock().unwrap().clone();
        answer(lookup)
    }

    fn follow(&self, changes: RouteChanges) {
        self.changes.get_or_init(|| changes);
    }
}

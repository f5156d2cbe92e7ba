//! What comes out of the pipeline, for the driver to carry out.

use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::internals::Commit;
use ferrylog_storage::{Appended, Error, Result};
use futures_channel::oneshot::Sender;

use crate::broker::BrokerName;
use crate::producer::shared_commit::SharedCommit;
use crate::routing::RouteTable;

pub(crate) type SendOutcome = Result<(BrokerName, Vec<Appended>)>;

/// Work that may block. The pipeline does not ask for a job again before it has heard how it went.
#[derive(Clone)]
pub(crate) enum Job {
    Step(Arc<str>, JobKind),
    Callbacks,
    /// A commit has ended, for sends of this topic, or with `None` of the direct path. The thread
    /// that led it must not end them, since that may run the user's code or close the store.
    Committed(Option<Arc<str>>),
    /// It is the turn of the transaction that has this number.
    Transaction(u64),
    TransactionCommitted(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum JobKind {
    Fetch,
    Write(BrokerName),
}

#[derive(Default)]
pub(crate) struct Actions {
    pub jobs: Vec<Job>,
    /// Each of these jobs is to run once its commit has ended.
    pub after_commits: Vec<(Commit, Job)>,
    /// The changes to the route cache.
    pub tables: Vec<(Arc<str>, Option<Arc<RouteTable>>)>,
    pub replies: Vec<(Sender<SendOutcome>, SendOutcome)>,
    pub signals: Vec<Sender<()>>,
    /// The futures of these are to be woken.
    pub timed_out: Vec<Arc<SharedCommit>>,
    /// These failures have no future left to report them.
    pub unheard: Vec<Error>,
    pub garbage: Vec<Box<dyn Send>>,
    /// When to call `Pipeline::expire`, unless an earlier event has asked for a sooner call.
    pub deadline: Option<Duration>,
    /// No send is left and none can come, so the name server is to be dropped.
    pub is_finished: bool,
}

impl Actions {
    pub fn expire_by(&mut self, time: Option<Duration>) {
        self.deadline = self.deadline.into_iter().chain(time).min();
    }

    /// Takes a value whose destructor may be the user's code, and so must not run under the lock.
    pub fn drop_later(&mut self, value: impl Send + 'static) {
        self.garbage.push(Box::new(value));
    }
}

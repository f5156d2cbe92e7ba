//! Which of a topic's settings a caller has given.

/// It has a flag for each setting of [`TopicOptions`](crate::TopicOptions).
#[derive(Debug, Clone, Copy, Default, Eq)]
pub struct Stated {
    pub queues: bool,
    pub durability: bool,
    pub segment_bytes: bool,
    pub max_body_bytes: bool,
    pub max_bytes: bool,
    pub when_full: bool,
    pub keep_for: bool,
    pub keep_bytes: bool,
    pub dedup_for: bool,
    pub dedup_ids: bool,
}

impl Stated {
    pub(crate) const ALL: Self = Self {
        queues: true,
        durability: true,
        segment_bytes: true,
        max_body_bytes: true,
        max_bytes: true,
        when_full: true,
        keep_for: true,
        keep_bytes: true,
        dedup_for: true,
        dedup_ids: true,
    };
}

/// All are equal, so that options compare by their values alone.
impl PartialEq for Stated {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

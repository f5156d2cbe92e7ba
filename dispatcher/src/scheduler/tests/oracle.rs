//! What may happen, told from the store alone and by brute force.

use std::time::SystemTime;

use super::stored::{Entry, Stored};
use crate::types::Order;

pub struct Oracle<'a> {
    pub stored: &'a Stored,
    pub order: Order,
}

impl Oracle<'_> {
    pub fn share_order(&self, one: &Entry, other: &Entry) -> bool {
        one.place.queue == other.place.queue
            && match self.order {
                Order::Key => one.key.is_some() && one.key == other.key,
                Order::Queue => true,
                Order::None => false,
            }
    }

    /// The messages of its key that are to be finished before this one is tried.
    pub fn before<'a>(&'a self, message: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        let rank =
            |entry: &Entry| (entry.due.unwrap_or(entry.sent), entry.due.is_none(), entry.place);
        let queue = self.stored.queues[message.place.queue.index()].iter();
        queue.filter(move |other| {
            !message.place.is_letter
                && !other.is_filtered_out
                && self.share_order(other, message)
                && rank(other) < rank(message)
        })
    }

    pub fn is_held(&self, message: &Entry) -> bool {
        let mut others = self.stored.all_of(message.place.queue);
        others.any(|other| {
            other.is_holder()
                && self.share_order(other, message)
                && (!message.place.is_letter || other.origin < message.origin)
        })
    }

    /// A redriven letter of its key that is to go first.
    pub fn letter_before(&self, message: &Entry) -> Option<&Entry> {
        self.stored.letters[message.place.queue.index()].iter().find(|letter| {
            self.is_pending(letter)
                && self.share_order(letter, message)
                && (!message.place.is_letter || letter.origin < message.origin)
        })
    }

    pub fn is_pending(&self, entry: &Entry) -> bool {
        if entry.place.is_letter { entry.status.is_redriven() } else { !entry.status.is_settled() }
    }

    /// Whether nothing in the store, other than a backoff, keeps it waiting.
    pub fn is_free(&self, message: &Entry, now: SystemTime) -> bool {
        let mut letters = self.stored.letters[message.place.queue.index()].iter();
        self.is_pending(message)
            && !message.is_filtered_out
            && message.due.is_none_or(|due| due <= now)
            && !self.is_held(message)
            && self.before(message).all(|other| other.status.is_settled())
            && !letters.any(|letter| {
                letter.place != message.place
                    && self.is_pending(letter)
                    && self.share_order(letter, message)
            })
    }
}

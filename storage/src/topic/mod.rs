//! Open topics: their logs, settings and groups.
//!
//! A [`TopicView`] reads a topic, and is all that a read-only store has. The store's owner has an
//! [`OwnedTopic`], whose groups, settings and segments change only under its [`Maintenance`] lock.

mod catalog;
mod finishes;
mod groups;
mod maintenance;
mod owned;
mod view;

pub(crate) use catalog::{Catalog, OpenTopic};
pub(crate) use finishes::RewriteKind;
pub(crate) use groups::Ledgers;
pub(crate) use maintenance::Maintenance;
pub(crate) use owned::OwnedTopic;
pub(crate) use view::TopicView;

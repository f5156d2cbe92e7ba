//! Parts of a request that are refused as soon as they are too long, since each item takes many
//! times its text in memory.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_with::de::DeserializeAsWrap;
use serde_with::{DeserializeAs, Same};

pub(crate) const MAX_ITEMS: usize = 100_000;
const MAX_TAGS_BYTES: usize = 4 << 10;

/// A list of items that are read as `As` says.
pub(super) struct Bounded<As = Same>(PhantomData<As>);

impl<'de, T, As: DeserializeAs<'de, T>> DeserializeAs<'de, Vec<T>> for Bounded<As> {
    fn deserialize_as<D: Deserializer<'de>>(from: D) -> Result<Vec<T>, D::Error> {
        list(from, "leases, keys, ids or offsets", DeserializeAsWrap::<T, As>::into_inner, |_| 1)
    }
}

/// `count` says how many of `what` an item is.
pub(super) fn list<'de, D: Deserializer<'de>, Read: Deserialize<'de>, T>(
    from: D,
    what: &'static str,
    convert: fn(Read) -> T,
    count: fn(&T) -> usize,
) -> Result<Vec<T>, D::Error> {
    from.deserialize_seq(List { what, convert, count })
}

struct List<Read, T> {
    what: &'static str,
    convert: fn(Read) -> T,
    count: fn(&T) -> usize,
}

impl<'de, Read: Deserialize<'de>, T> Visitor<'de> for List<Read, T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        // Most parcels have one message, and would otherwise get room for four.
        let (mut items, mut count) = (Vec::with_capacity(1), 0);
        while let Some(item) = list.next_element()?.map(self.convert) {
            count += (self.count)(&item);
            if count > MAX_ITEMS {
                let what = self.what;
                return Err(A::Error::custom(format!("a request has at most 100,000 {what}")));
            }
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(items)
    }
}

pub(super) fn tags<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match Option::<String>::deserialize(from)? {
        Some(tags) if tags.len() > MAX_TAGS_BYTES => {
            Err(D::Error::custom("a tag expression has at most 4 KiB"))
        }
        tags => Ok(tags),
    }
}

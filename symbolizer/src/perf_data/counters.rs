//! The events that a perf.data has samples of, and what perf calls them.

use super::attr::{Attr, Identity};
use super::header::Header;
use super::layout::feature;
use crate::profile::{Counter, Event};

pub(super) struct Counters {
    identities: Vec<Identity>,
    pub list: Vec<Counter>,
}

impl Counters {
    /// Those that are `sampled`, in the order of perf's command line.
    pub(super) fn new(header: &Header, sampled: impl Fn(Identity) -> bool) -> Self {
        let names = names(header).chain(std::iter::repeat(None));
        let (mut identities, mut list) = (Vec::new(), Vec::new());
        for (attr, name) in header.attrs.iter().zip(names) {
            let identity = attr.identity();
            if sampled(identity) && !identities.contains(&identity) && list.len() <= u8::MAX.into()
            {
                identities.push(identity);
                list.push(Counter {
                    name: name.unwrap_or_else(|| attr.name()),
                    frequency: attr.frequency(),
                });
            }
        }
        Self { identities, list }
    }

    pub(super) fn event(&self, attr: &Attr) -> Option<Event> {
        let position = self.identities.iter().position(|&it| it == attr.identity());
        Some(Event::Counter(position?.try_into().ok()?))
    }
}

/// One for each attr, as far as the header has them.
fn names(header: &Header) -> impl Iterator<Item = Option<String>> {
    let mut fields = header.feature(feature::EVENT_DESC);
    let (count, attr_size) = fields.u32().zip(fields.u32()).unwrap_or_default();
    (0..count).map_while(move |_| {
        let ids = fields.bytes(attr_size.into()).and(fields.u32())?;
        let name = fields.string()?;
        fields.words(ids.into())?;
        Some((!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned()))
    })
}

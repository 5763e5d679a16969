//! OTLP, the protocol of OpenTelemetry: profiles as requests, and the backend that takes them.

mod attributes;
mod backend;
mod dictionary;
mod endpoint;
mod proto;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;

use indexmap::IndexSet;
use prost::Message as _;

pub(crate) use self::attributes::Labelling;
pub(crate) use self::backend::{Answer, Backend, Backoff};
use self::dictionary::Dictionary;
pub(crate) use self::variables::Variables;
use super::signed;
use crate::profile::{CodeKind, Event, Selection, StackEnd, StackId, StoredSample, Unit};

/// What is a whole request's is also the most that each of its profiles has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Of different stacks and labels.
    pub samples: usize,
    /// A request passes it by its last sample.
    pub bytes: usize,
}

impl Limits {
    /// Pyroscope takes 16,000 samples in a profile, and 2 MB at once.
    pub(crate) const BACKEND: Self = Self {
        samples: 16_000,
        bytes: 1 << 20,
    };
    pub(crate) const NONE: Self = Self {
        samples: usize::MAX,
        bytes: usize::MAX,
    };
}

pub(crate) struct Request {
    pub body: Vec<u8>,
    /// How many of jitsym's samples it stands for.
    pub samples: u64,
    pub profiles: u64,
    /// Its size, as [`Limits::bytes`] counts it.
    pub size: usize,
}

/// What a profile's values are. The first two are spelled as Pyroscope and Parca expect.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// Counts of samples of CPU time, each of so many nanoseconds.
    Cpu(u64),
    OffCpu,
    /// The periods of one of perf's events.
    Counter(u8),
}

/// The samples that are sent as one. The positions are in [`Sums::labels`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    resource: usize,
    kind: Kind,
    stack: StackId,
    end: StackEnd,
    attributes: usize,
}

#[derive(Default)]
struct Sums {
    labels: IndexSet<Vec<proto::KeyValue>>,
    /// The number of samples, and their weight.
    rows: BTreeMap<Row, (u64, u64)>,
}

impl Sums {
    fn of(selection: &Selection, labelling: &Labelling) -> Self {
        let (profile, run) = (selection.profile, selection.profile.run());
        let (stacks, mut sums) = (profile.stacks(), Self::default());
        let is_kernels = |stored: &StoredSample| {
            let process = profile.process(profile.thread(stored.thread).process);
            let mut frames = stacks.frames_of(stored.stack);
            process.binaries.is_empty() && frames.all(|it| it.kind() == CodeKind::Kernel)
        };
        let is_clock = |at| run.counter(at).is_some_and(|it| it.is_clock());
        let mut labels = foldhash::HashMap::default();
        for stored in profile.samples(&selection.filter) {
            let kind = match stored.event {
                Event::Wait(_) => Kind::OffCpu,
                Event::Counter(at) if !is_clock(at) || selection.measure.unit == Unit::Periods => {
                    Kind::Counter(at)
                }
                Event::Cpu | Event::Counter(_) => Kind::Cpu(stored.weight),
            };
            let entry = labels.entry((stored.thread, stored.event, is_kernels(&stored)));
            let [resource, attributes] =
                *entry.or_insert_with_key(|&(thread, event, is_kernel)| {
                    let thread = profile.thread(thread);
                    let process = profile.process(thread.process);
                    let resource = labelling.resource(run, process, is_kernel);
                    [resource, labelling.sample(process, thread, event)]
                        .map(|list| sums.labels.insert_full(list).0)
                });
            let row = Row {
                resource,
                kind,
                stack: stored.stack,
                end: stored.end,
                attributes,
            };
            let (count, weight) = sums.rows.entry(row).or_default();
            (*count, *weight) = (*count + 1, weight.saturating_add(stored.weight));
        }
        sums
    }
}

/// The values of one profile, by their stacks and their attributes in the dictionary.
type Values = BTreeMap<(i32, Vec<i32>), u64>;

/// A request that is being filled.
struct Draft<'a> {
    selection: &'a Selection<'a>,
    labels: &'a IndexSet<Vec<proto::KeyValue>>,
    dictionary: Dictionary<'a>,
    resources: BTreeMap<usize, BTreeMap<Kind, Values>>,
    samples: u64,
    /// How many values it has, and the size of all but the dictionary.
    values: usize,
    bytes: usize,
}

impl<'a> Draft<'a> {
    fn new(selection: &'a Selection, labels: &'a IndexSet<Vec<proto::KeyValue>>) -> Self {
        Self {
            selection,
            labels,
            dictionary: Dictionary::new(selection.profile),
            resources: BTreeMap::new(),
            samples: 0,
            values: 0,
            bytes: 0,
        }
    }

    fn add(&mut self, row: &Row, (count, weight): (u64, u64)) {
        const PER_RESOURCE: usize = 160;
        const PER_ATTRIBUTE: usize = 10;
        let stack = self.dictionary.stack(row.stack, row.end);
        let attributes = self.labels[row.attributes].iter().cloned();
        let attributes = attributes.map(|it| self.dictionary.attribute(it)).collect();
        let profiles = self.resources.entry(row.resource).or_insert_with(|| {
            let sizes = self.labels[row.resource].iter().map(|it| it.encoded_len());
            self.bytes += PER_RESOURCE + sizes.sum::<usize>();
            BTreeMap::new()
        });
        let value = profiles.entry(row.kind).or_default();
        let value = value.entry((stack, attributes)).or_insert_with_key(|key| {
            self.values += 1;
            self.bytes += self.dictionary.stack_bytes(stack) + PER_ATTRIBUTE * (1 + key.1.len());
            0
        });
        *value = value.saturating_add(match row.kind {
            Kind::Cpu(_) => count,
            Kind::OffCpu | Kind::Counter(_) => weight,
        });
        self.samples += count;
    }

    fn size(&self) -> usize {
        self.bytes + self.dictionary.bytes()
    }

    fn is_full(&self, limits: Limits) -> bool {
        self.values >= limits.samples || self.size() >= limits.bytes
    }

    fn profile(&mut self, kind: Kind, values: Values) -> proto::Profile {
        let (run, span) = (self.selection.profile.run(), self.selection.span());
        let (sample_type, period_type, period) = match kind {
            Kind::Cpu(period) => (["samples", "count"], ["cpu", "nanoseconds"], period),
            Kind::OffCpu => (["off_cpu", "nanoseconds"], ["", ""], 0),
            Kind::Counter(at) => {
                let counter = run.counter(at);
                let names = match counter.is_some_and(|it| it.is_clock()) {
                    true => ["cpu", "nanoseconds"],
                    false => [counter.map_or("events", |it| &it.name), "count"],
                };
                (names, names, 1)
            }
        };
        let [sample_type, period_type] = [sample_type, period_type].map(|names| {
            let [kind, unit] = names.map(|name| self.dictionary.string(name));
            proto::ValueType { kind, unit }
        });
        let samples = values
            .into_iter()
            .map(|((stack, attributes), value)| proto::Sample {
                stack,
                attributes,
                values: vec![signed(value)],
            });
        proto::Profile {
            sample_type,
            samples: samples.collect(),
            time_unix_nano: run.unix_ns(span.start).unwrap_or(0),
            duration_nano: span.end.0.saturating_sub(span.start.0).max(1),
            period_type,
            period: signed(period),
            // A retry has the same id, so a backend can tell that it has had the profile.
            profile_id: fastrand::u128(1..).to_le_bytes().into(),
        }
    }

    fn finish(mut self) -> Request {
        let (size, resources) = (self.size(), std::mem::take(&mut self.resources));
        let profiles = resources.values().map(BTreeMap::len).sum::<usize>() as u64;
        let resources = resources.into_iter().map(|(resource, profiles)| {
            let profiles = profiles.into_iter();
            proto::ResourceProfiles {
                resource: proto::Resource {
                    attributes: self.labels[resource].clone(),
                },
                scope_profiles: proto::ScopeProfiles {
                    scope: proto::Scope {
                        name: env!("CARGO_PKG_NAME").into(),
                        version: env!("CARGO_PKG_VERSION").into(),
                    },
                    profiles: profiles.map(|(kind, it)| self.profile(kind, it)).collect(),
                },
            }
        });
        let request = proto::Request {
            resource_profiles: resources.collect(),
            dictionary: self.dictionary.finish(),
        };
        Request {
            body: request.encode_to_vec(),
            samples: self.samples,
            profiles,
            size,
        }
    }
}

/// Each of the selection's samples is in one of the requests. With no samples, there are none.
pub(crate) fn requests<'a>(
    selection: &'a Selection,
    labelling: &Labelling,
    limits: Limits,
) -> impl Iterator<Item = Request> + use<'a> {
    let Sums { labels, rows } = Sums::of(selection, labelling);
    let mut rows = rows.into_iter();
    std::iter::from_fn(move || {
        let mut draft = Draft::new(selection, &labels);
        while !draft.is_full(limits)
            && let Some((row, sum)) = rows.next()
        {
            draft.add(&row, sum);
        }
        (draft.samples > 0).then(|| draft.finish())
    })
}

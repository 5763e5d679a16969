//! Stacks merged by their labels, with each process's name as the outermost frame.

use std::hash::Hash;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::category::{Category, Classifier, names};
use crate::profile::Selection;

pub(super) struct Flame<L> {
    pub labels: Vec<L>,
    /// Parents come before their children. The first is the root, labelled as a process `all`.
    pub nodes: Vec<Node>,
}

#[derive(Default)]
pub(super) struct Node {
    pub label: usize,
    /// The samples that end here.
    pub samples: u64,
    pub children: Vec<usize>,
}

impl<L: Clone + Eq + Hash> Flame<L> {
    /// `label` is given a name that is not yet printable, and no category for a process.
    pub(super) fn of(selection: &Selection, label: impl Fn(&str, Option<Category>) -> L) -> Self {
        let (mut labels, mut label_ids) = (Vec::new(), HashMap::default());
        let mut intern = |name: &str, category| {
            let entry = label_ids.entry(label(name, category));
            *entry.or_insert_with_key(|label| {
                labels.push(label.clone());
                labels.len() - 1
            })
        };
        let node = |label| Node {
            label,
            ..Node::default()
        };
        let (mut nodes, mut node_ids) = (vec![node(intern("all", None))], HashMap::default());
        let mut classifier = Classifier::new(selection.profile);
        let mut frames: HashMap<_, SmallVec<[usize; 2]>> = HashMap::default();
        let mut places: Vec<usize> = Vec::new();
        for visit in selection.visits() {
            let process = visit.caller.is_none().then(|| {
                let comm = &selection.profile.process(selection.process(visit)).comm;
                intern(if comm.is_empty() { "[unknown]" } else { comm }, None)
            });
            let chain = frames.entry(visit.frame).or_insert_with(|| {
                let category = Some(classifier.category(visit.frame));
                let names = names(selection.frame(visit));
                names.map(|name| intern(&name, category)).collect()
            });
            let mut place = visit.caller.map_or(0, |caller| places[caller as usize]);
            for &label in process.iter().chain(&*chain) {
                place = *node_ids.entry((place, label)).or_insert_with(|| {
                    let child = nodes.len();
                    nodes.push(node(label));
                    nodes[place].children.push(child);
                    child
                });
            }
            nodes[place].samples += visit.weight.own;
            places.push(place);
        }
        Self { labels, nodes }
    }
}

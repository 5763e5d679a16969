//! Stacks merged by their labels, with the name of their group as the outermost frame.

use std::hash::Hash;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::labels::{self, Label, Labeller};
use crate::profile::{Selection, Tiers};

pub(super) struct Flame<L> {
    pub labels: Vec<L>,
    /// Parents come before their children. The first is the root, labelled as a group `all`.
    pub nodes: Vec<Node>,
    label_ids: HashMap<L, usize>,
    node_ids: HashMap<(usize, usize), usize>,
}

#[derive(Default)]
pub(super) struct Node {
    pub label: usize,
    pub children: Vec<usize>,
}

/// What a box stands for. Nothing here is printable yet.
#[derive(Clone, Copy)]
pub(super) enum BoxContent<'a> {
    Group(&'a str),
    Function(&'a Label<'a>),
}

impl<L: Clone + Eq + Hash> Flame<L> {
    pub(super) fn new(label: impl Fn(BoxContent) -> L) -> Self {
        Self {
            labels: vec![label(BoxContent::Group("all"))],
            nodes: vec![Node::default()],
            label_ids: HashMap::default(),
            node_ids: HashMap::default(),
        }
    }

    /// Adds the stacks of `selection`, under `roots` by group. Returns the weight that ends in each node so far.
    pub(super) fn add(
        &mut self,
        selection: &Selection,
        (tiers, roots): (Tiers, &[Option<String>]),
        label: impl Fn(BoxContent) -> L,
    ) -> Vec<u64> {
        let roots = roots
            .iter()
            .map(|name| Some(self.intern(label(BoxContent::Group(name.as_ref()?)))));
        let roots: Vec<_> = roots.collect();
        let mut labeller = Labeller::new(selection.profile, tiers);
        let mut frames: HashMap<_, SmallVec<[usize; 2]>> = HashMap::default();
        let (mut places, mut weights) = (Vec::new(), vec![0; self.nodes.len()]);
        for visit in selection.visits() {
            let chain = frames.entry(visit.frame).or_insert_with(|| {
                let labels = labeller.of(visit.frame);
                labels
                    .iter()
                    .map(|it| self.intern(label(BoxContent::Function(it))))
                    .collect()
            });
            let (start, root) = match visit.caller() {
                Some(caller) => (places[caller], None),
                None => (0, roots[visit.group.index()]),
            };
            let place =
                (root.iter().chain(&*chain)).fold(start, |at, &label| self.child(at, label));
            weights.resize(self.nodes.len(), 0);
            weights[place] += visit.weight.own;
            places.push(place);
        }
        weights
    }

    /// The graph of one selection, with the weight that ends in each node.
    pub(super) fn of(
        selection: &Selection,
        tiers: Tiers,
        label: impl Fn(BoxContent) -> L,
    ) -> (Self, Vec<u64>) {
        let mut flame = Self::new(&label);
        let weights = flame.add(selection, (tiers, &labels::roots(selection)), label);
        (flame, weights)
    }

    fn intern(&mut self, label: L) -> usize {
        *self.label_ids.entry(label).or_insert_with_key(|label| {
            self.labels.push(label.clone());
            self.labels.len() - 1
        })
    }

    fn child(&mut self, parent: usize, label: usize) -> usize {
        *self.node_ids.entry((parent, label)).or_insert_with(|| {
            let (child, children) = (self.nodes.len(), Vec::new());
            self.nodes.push(Node { label, children });
            self.nodes[parent].children.push(child);
            child
        })
    }

    /// The weight in each node and in all that stand on it.
    pub(super) fn totals(&self, own: &[u64]) -> Vec<u64> {
        let mut totals = own.to_vec();
        totals.resize(self.nodes.len(), 0);
        for (at, node) in self.nodes.iter().enumerate().rev() {
            totals[at] += node
                .children
                .iter()
                .map(|&child| totals[child])
                .sum::<u64>();
        }
        totals
    }
}

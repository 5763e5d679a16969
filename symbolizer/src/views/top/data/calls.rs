//! The tree that a flame graph draws.

use std::hash::BuildHasher as _;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::table::{Key, Table};
use crate::profile::{CodeKind, Functions};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::views::top) enum Node {
    All,
    /// A position in the table's groups.
    Group(usize),
    /// A position in the table's rows.
    Function(usize),
}

pub(in crate::views::top) struct Call {
    pub node: Node,
    /// Stands for the whole path from the root.
    pub key: Key,
    /// The root is its own.
    pub parent: usize,
    /// In order of name, so that they keep their places as their widths change.
    pub children: Vec<usize>,
    pub depth: usize,
    pub weight: u64,
}

/// The root comes first, then the groups, and every call after its parent.
pub(in crate::views::top) struct Calls(pub Vec<Call>);

impl Calls {
    /// With `only`, the calls of other kinds are left out, and their callees move up.
    pub(super) fn new(functions: &Functions, table: &Table, only: Option<CodeKind>) -> Self {
        let mut calls = Self(vec![Call {
            node: Node::All,
            key: 0,
            parent: 0,
            children: Vec::new(),
            depth: 0,
            weight: table.overview.total,
        }]);
        for (position, group) in table.groups.iter().enumerate() {
            let root = calls.push(0, Node::Group(position), group.key);
            calls.0[root].weight = group.weight;
        }
        let (mut known, mut innermost) = (HashMap::default(), Vec::new());
        for visit in functions.selection.visits() {
            let mut parent = match visit.caller() {
                Some(caller) => innermost[caller],
                None => 1 + visit.group.index(),
            };
            for id in functions.of(visit) {
                let (node, row) = (Node::Function(id.index()), &table.rows[id.index()]);
                if only.is_none_or(|kind| kind == row.kind) {
                    let entry = known.entry((parent, node));
                    parent = *entry.or_insert_with(|| calls.push(parent, node, row.key));
                    calls.0[parent].weight += visit.weight.total;
                }
            }
            innermost.push(parent);
        }
        for position in 0..calls.0.len() {
            let mut children = std::mem::take(&mut calls.0[position].children);
            children.sort_by_cached_key(|&child| {
                let name = match calls.0[child].node {
                    Node::All => "",
                    Node::Group(group) => &table.groups[group].name,
                    Node::Function(row) => &table.rows[row].name,
                };
                (name, calls.0[child].key)
            });
            calls.0[position].children = children;
        }
        calls
    }

    fn push(&mut self, parent: usize, node: Node, key: Key) -> usize {
        let position = self.0.len();
        self.0[parent].children.push(position);
        self.0.push(Call {
            node,
            key: FixedState::default().hash_one((self.0[parent].key, key)),
            parent,
            children: Vec::new(),
            depth: self.0[parent].depth + 1,
            weight: 0,
        });
        position
    }

    pub(in crate::views::top) fn find(&self, key: Key) -> Option<usize> {
        self.0.iter().position(|call| call.key == key)
    }

    /// `position`, then its parent, and so on to the root.
    pub(in crate::views::top) fn ancestry(&self, position: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(position), |&at| (at > 0).then(|| self.0[at].parent))
    }
}

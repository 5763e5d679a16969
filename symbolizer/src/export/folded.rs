//! Folded stacks: one `COMM;root;...;leaf COUNT` line for each distinct stack, sorted bytewise.

use std::io::{self, Write};

use foldhash::HashMap;

use crate::model::{CodeKind, Frame, SymbolId};
use crate::profile::{Selection, unknown};
use crate::text::printable;

/// Stacks merged by their text. Node 0 is the root, and holds none.
struct Tree {
    labels: Vec<String>,
    label_ids: HashMap<String, usize>,
    symbol_labels: HashMap<SymbolId, usize>,
    nodes: Vec<Node>,
    node_ids: HashMap<(usize, usize), usize>,
}

#[derive(Default)]
struct Node {
    label: usize,
    samples: u64,
    children: Vec<usize>,
}

impl Tree {
    fn label(&mut self, name: &str, suffix: &str) -> usize {
        let text = printable(name).replace(';', ":") + suffix;
        *self.label_ids.entry(text).or_insert_with_key(|text| {
            self.labels.push(text.clone());
            self.labels.len() - 1
        })
    }

    /// The frame's function, then those inlined there.
    fn frame_labels(&mut self, frame: &Frame) -> Vec<usize> {
        let suffix = if frame.kind() == CodeKind::Kernel {
            "_[k]"
        } else {
            ""
        };
        let module = frame.placement.as_ref().map(|placement| &*placement.module);
        let mut labels = vec![match &frame.symbol {
            Ok(symbol) => self
                .symbol_labels
                .get(&symbol.id)
                .copied()
                .unwrap_or_else(|| {
                    let label = self.label(&symbol.name, suffix);
                    self.symbol_labels.insert(symbol.id, label);
                    label
                }),
            Err(reason) => self.label(&unknown(*reason, module), suffix),
        }];
        labels.extend(
            frame
                .inlined
                .iter()
                .map(|call| self.label(&call.name, suffix)),
        );
        labels
    }

    fn child(&mut self, parent: usize, label: usize) -> usize {
        *self.node_ids.entry((parent, label)).or_insert_with(|| {
            let child = self.nodes.len();
            self.nodes.push(Node {
                label,
                ..Node::default()
            });
            self.nodes[parent].children.push(child);
            child
        })
    }

    fn of(selection: &Selection) -> Self {
        let (labels, label_ids, symbol_labels, node_ids) = Default::default();
        let mut tree = Self {
            labels,
            label_ids,
            symbol_labels,
            nodes: vec![Node::default()],
            node_ids,
        };
        let mut frames = HashMap::default();
        let mut places: Vec<usize> = Vec::new();
        for visit in selection.visits() {
            let mut node = match visit.caller {
                Some(caller) => places[caller as usize],
                None => {
                    let comm = &selection.profile.process(selection.process(visit)).comm;
                    let label = tree.label(if comm.is_empty() { "[unknown]" } else { comm }, "");
                    tree.child(0, label)
                }
            };
            let labels = frames.entry(visit.frame);
            for &label in &*labels.or_insert_with(|| tree.frame_labels(selection.frame(visit))) {
                node = tree.child(node, label);
            }
            tree.nodes[node].samples += visit.weight.own;
            places.push(node);
        }
        tree
    }
}

/// Holds one line at a time: the text can be far larger than the profile.
pub(crate) fn write(out: &mut impl Write, selection: &Selection) -> io::Result<()> {
    let tree = Tree::of(selection);
    let mut line = String::new();
    // Each step keeps so much of `line`, adds a piece, and then either descends or prints.
    let mut steps = vec![(0, String::new(), Some(0))];
    while let Some((kept, piece, below)) = steps.pop() {
        line.truncate(kept);
        line.push_str(&piece);
        let Some(parent) = below else {
            writeln!(out, "{line}")?;
            continue;
        };
        let first = steps.len();
        for &child in &tree.nodes[parent].children {
            let Node {
                label,
                samples,
                children,
            } = &tree.nodes[child];
            let label = &tree.labels[*label];
            if *samples > 0 {
                steps.push((line.len(), format!("{label} {samples}"), None));
            }
            if !children.is_empty() {
                steps.push((line.len(), format!("{label};"), Some(child)));
            }
        }
        // No label holds a `;`, so the order of the pieces is the order of their lines.
        steps[first..].sort_unstable_by(|a, b| b.1.cmp(&a.1));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::testing::{every_kind, jit, profile_of, sample};
    use crate::profile::{Filter, Profile};

    fn folded(profile: &Profile) -> String {
        let mut out = Vec::new();
        write(&mut out, &profile.select(&Filter::default())).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn each_kind_of_frame_has_its_spelling() {
        let text = folded(&profile_of(every_kind()));
        let start = "node;[unknown: no-symbol libc.so.6];main;run";
        let expected = [
            "a:b\\n;[unknown: no-jit-file] 1".to_owned(),
            format!("{start};JS:*hot /app/hot.js:3:13 2"),
            format!("{start};JS:*hot /app/hot.js:3:13;do_syscall_64_[k] 1"),
            format!("{start};JS:^hot /app/hot.js:3:13 1"),
            format!("{start};late:\\u{{1b}}[2J漢 1"),
        ];
        assert_eq!(text.lines().collect::<Vec<_>>(), expected);
    }

    proptest! {
        #[test]
        fn lines_are_sorted_and_lose_no_sample(
            stacks in prop::collection::vec(prop::collection::vec("[a 1;<]{0,3}", 1..4), 1..30),
        ) {
            let text = folded(&profile_of(stacks.iter().map(|names| {
                sample(1, 0, &names.iter().map(|name| jit(name, 1)).collect::<Vec<_>>())
            })));
            prop_assert!(text.lines().is_sorted());
            let (mut samples, mut frames) = (0, 0);
            for line in text.lines() {
                let count: usize = line.rsplit_once(' ').unwrap().1.parse().unwrap();
                samples += count;
                frames += count * line.matches(';').count();
            }
            prop_assert_eq!((samples, frames), (stacks.len(), stacks.concat().len()));
        }
    }
}

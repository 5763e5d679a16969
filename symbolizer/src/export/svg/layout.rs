//! Where each box of a flame graph goes.

use crate::export::flame::Flame;

/// One box. Distances across are weights.
pub(super) struct Bar {
    pub node: usize,
    pub depth: usize,
    pub start: u64,
    pub weight: u64,
}

pub(super) struct Layout {
    /// Depth first, with siblings in the order of their labels. The root is always there.
    pub bars: Vec<Bar>,
    /// Boxes that weigh no more than this were left out.
    pub cutoff: u64,
}

/// The root and the widest boxes, `limit` at most. `totals` are by node.
pub(super) fn arrange<L: Ord>(flame: &Flame<L>, totals: &[u64], limit: usize) -> Layout {
    let nodes = &flame.nodes;
    let cutoff = match nodes.len().checked_sub(limit + 1) {
        Some(rank) => *totals.to_vec().select_nth_unstable(rank).1,
        None => 0,
    };
    let mut bars = Vec::new();
    let mut waiting = vec![(0, 0, 0)];
    while let Some((at, depth, start)) = waiting.pop() {
        bars.push(Bar {
            node: at,
            depth,
            start,
            weight: totals[at],
        });
        let mut children = nodes[at].children.clone();
        children.sort_unstable_by_key(|&child| &flame.labels[nodes[child].label]);
        let mut next = start + children.iter().map(|&child| totals[child]).sum::<u64>();
        for child in children.into_iter().rev() {
            next -= totals[child];
            if totals[child] > cutoff {
                waiting.push((child, depth + 1, next));
            }
        }
    }
    Layout { bars, cutoff }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::flame::BoxContent;
    use crate::profile::testing::{jit, profile_of, sample};
    use crate::profile::{Filter, Tiers};

    #[test]
    fn the_narrowest_boxes_go_first_and_the_rest_keep_their_places() {
        let stacks = [
            &["c", "top"][..],
            &["c", "top"],
            &["b", "top"],
            &["b", "top"],
            &["a", "top"],
            &["top"],
        ];
        let profile = profile_of(stacks.map(|names| {
            sample(
                1,
                0,
                &names.iter().map(|name| jit(name, 1)).collect::<Vec<_>>(),
            )
        }));
        let selection = profile.select(&Filter::default());
        let (flame, own) = Flame::of(&selection, Tiers::Split, |subject| match subject {
            BoxContent::Group(name) => name.to_owned(),
            BoxContent::Function(label) => label.name.to_string(),
        });
        let boxes = |limit| {
            let bars = arrange(&flame, &flame.totals(&own), limit).bars.into_iter();
            let boxes = bars.map(|bar| {
                format!(
                    "{} {} {}+{}",
                    bar.depth, flame.labels[flame.nodes[bar.node].label], bar.start, bar.weight
                )
            });
            boxes.collect::<Vec<_>>().join(", ")
        };
        let trunk = "0 all 0+6, 1 main 0+6, 2 top 0+6";
        assert_eq!(boxes(6), format!("{trunk}, 3 a 0+1, 3 b 1+2, 3 c 3+2"));
        assert_eq!(boxes(5), format!("{trunk}, 3 b 1+2, 3 c 3+2"));
        assert_eq!(boxes(4), trunk);
    }
}

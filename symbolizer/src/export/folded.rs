//! Folded stacks: one `GROUP;root;...;leaf COUNT` line for each distinct stack, sorted bytewise.

use std::io::{self, Write};

use super::flame::{BoxContent, Flame, Node};
use super::labels::Category;
use crate::profile::{Selection, Tiers};
use crate::text::printable;

fn label(subject: BoxContent) -> String {
    let (name, suffix) = match subject {
        BoxContent::Group(name) => (name, ""),
        BoxContent::Function(it) if it.category == Category::Kernel => (&*it.name, "_[k]"),
        BoxContent::Function(it) => (&*it.name, ""),
    };
    printable(name).replace(';', ":") + suffix
}

/// Holds one line at a time: the text can be far larger than the profile.
pub(crate) fn write(out: &mut impl Write, selection: &Selection, tiers: Tiers) -> io::Result<()> {
    let (tree, weights) = Flame::of(selection, tiers, label);
    let (mut line, mut sum) = (String::new(), 0);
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
            let Node { label, children } = &tree.nodes[child];
            let label = &tree.labels[*label];
            // Rounding the running sum keeps the total, however small each weight is.
            let before = selection.measure.count(sum);
            sum += weights[child];
            if let count @ 1.. = selection.measure.count(sum) - before {
                steps.push((line.len(), format!("{label} {count}"), None));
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
        write(&mut out, &profile.select(&Filter::default()), Tiers::Split).unwrap();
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

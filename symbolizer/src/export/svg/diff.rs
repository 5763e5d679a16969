//! A differential flame graph: the later profile's shape, coloured by how each box's share has changed.

use std::io::{self, Write};

use super::{Paint, Picture, Text};
use crate::export::flame::{BoxContent, Flame};
use crate::profile::{GroupBy, Selection, Tiers};
use crate::text::printable;
use crate::views::diff::{Noise, lasting_name};
use crate::views::label;

/// Classes, with their meanings.
const KEYS: [(&str, &str); 5] = [
    ("soared", "Rose by half or more"),
    ("rose", "Rose"),
    ("steady", "Within sampling error"),
    ("fell", "Fell"),
    ("plunged", "Fell by a third or more"),
];
const MUCH: f64 = 1.5;

/// Files and lines are left out, since they move between releases.
fn text(subject: BoxContent) -> Text {
    match subject {
        BoxContent::Group(name) => Text::new(name, name, None),
        BoxContent::Function(label) => {
            let name = lasting_name(&label.function);
            Text::new(&name, &name, None)
        }
    }
}

/// `selections` are the earlier profile and the later.
pub(crate) fn write(out: &mut impl Write, selections: [&Selection; 2]) -> io::Result<()> {
    let mut flame = Flame::new(text);
    let own = selections.map(|selection| {
        let is_grouped = selection.filter.group_by != Some(GroupBy::None);
        let name = |row| is_grouped.then(|| label::lasting_group(selection.profile, row));
        let roots: Vec<_> = selection.groups().iter().map(name).collect();
        flame.add(selection, (Tiers::Merged, &roots), text)
    });
    let [before, after] = [&own[0], &own[1]].map(|own| flame.totals(own));
    let noise = Noise::new(selections, flame.labels.len());
    let paint = |node: usize| {
        let [was, is] = [&before, &after].map(|it| it[node] as f64 / it[0].max(1) as f64);
        let key = match is - was {
            change if change.abs() <= noise.error(was, is) => 2,
            0.0.. => usize::from(is < was * MUCH),
            _ => 3 + usize::from(was >= is * MUCH),
        };
        Paint {
            class: KEYS[key].0,
            remark: format!(", was {:.1}% ({:+.1})", was * 100.0, (is - was) * 100.0),
        }
    };
    let gone = own[0].iter().zip(&after).filter(|(_, after)| **after == 0);
    let gone = label::percent(gone.map(|(before, _)| before).sum(), before[0]);
    let [was, is] = selections.map(|it| label::amount(it.measure, it.total()));
    let picture = Picture {
        title: format!(
            "Change in {}",
            printable(&selections[1].profile.run().target)
        ),
        note: format!(
            "Widths are after ({is}). Of before ({was}), {gone} is in stacks that are gone, and not drawn"
        ),
        keys: KEYS.into(),
        measure: selections[1].measure,
    };
    picture.write(out, &flame, &after, paint)
}

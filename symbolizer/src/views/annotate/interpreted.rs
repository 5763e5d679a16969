//! The rows of an interpreted function, which has source lines and no instructions.

use std::collections::BTreeMap;

use super::model::{Row, Source};
use crate::profile::{Selection, SourceLine, Symbol, Visit, Weight};

/// Between two lines that have code, up to so many that have none are shown.
const MAX_GAP: u32 = 8;

/// In the order of its lines.
pub(super) fn rows(selection: &Selection, symbol: &Symbol) -> Vec<Row> {
    let line_of = |visit: &Visit| {
        let frame = selection.frame(visit);
        (frame.symbol.as_deref() == Ok(symbol)).then(|| frame.line.clone())
    };
    let table = symbol.jit.iter().flat_map(|detail| &detail.lines);
    let with_code = table.filter_map(|row| Some((Some(row.source.clone()?), Weight::default())));
    let lines: BTreeMap<_, _> = with_code.chain(selection.weigh(line_of)).collect();
    let row = |place, weight| {
        Row::Source(Source {
            place,
            text: None,
            weight: Some(weight),
        })
    };
    let (mut rows, mut previous) = (Vec::new(), u32::MAX);
    for (place, weight) in lines {
        if let Some(SourceLine { file, line }) = &place {
            let gap = previous.saturating_add(1)..*line;
            let shown = gap.clone().filter(|_| gap.len() <= MAX_GAP as usize);
            let places = shown.map(|line| SourceLine {
                file: file.clone(),
                line,
            });
            rows.extend(places.map(|place| row(Some(place), Weight::default())));
            previous = *line;
        }
        rows.push(row(place, weight));
    }
    rows
}

//! Repeated measurements, and the rows that show them.

use std::collections::BTreeMap;

/// Measurements by name.
#[derive(Default)]
pub(crate) struct Figures(BTreeMap<String, Vec<f64>>);

/// About three significant digits.
pub(crate) fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

impl Figures {
    pub(crate) fn add(&mut self, name: &str, value: f64) {
        let values = self.0.entry(name.to_owned()).or_default();
        values.insert(values.partition_point(|&it| it < value), value);
    }

    /// Adds the lines of `KEY VALUE` that a program printed.
    pub(crate) fn add_lines(&mut self, text: &str) {
        for (name, value) in text.lines().filter_map(|line| line.rsplit_once(' ')) {
            self.add(name, value.parse().expect("a number"));
        }
    }

    /// Not a number if it was never measured.
    pub(crate) fn median(&self, name: &str) -> f64 {
        self.0.get(name).map_or(f64::NAN, |values| {
            values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
        })
    }

    /// `12.3 ms (11.9 to 14.0)`: the median, the least and the most.
    pub(crate) fn show(&self, name: &str, unit: &str) -> String {
        let median = rounded(self.median(name));
        match self.0.get(name).map(Vec::as_slice) {
            Some(&[least, .., most]) => {
                format!("{median}{unit} ({} to {})", rounded(least), rounded(most))
            }
            Some(_) => format!("{median}{unit}"),
            None => "not run".to_owned(),
        }
    }

    /// Like [`Self::show`], with how many times `peer` is as much.
    pub(crate) fn versus(&self, name: &str, peer: &str, unit: &str) -> String {
        match self.median(peer) / self.median(name) {
            ratio @ 0.0.. => format!("{}, {} times less", self.show(name, unit), rounded(ratio)),
            _ => self.show(name, unit),
        }
    }
}

pub(crate) fn row(measure: &str, jitsym: &str, baseline: &str) {
    println!("| {measure} | {jitsym} | {baseline} |");
}

//! A flame graph in one file. It is a whole picture as it stands, and a script adds search and zoom.

mod diff;
mod layout;

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar as _, UnicodeWidthStr as _};

use super::flame::{BoxContent, Flame};
use super::labels::Category;
use crate::profile::{Events, Measure, Selection, Tiers, Unit};
use crate::text::printable;
use crate::views::clock;
use crate::views::label;
use crate::views::shorten::shorten;
pub(crate) use diff::write as write_diff;
use layout::{Bar, Layout};

/// More boxes than this make a browser crawl.
const MAX_BARS: usize = 30_000;
/// A name is repeated in each of its boxes, so it is cut to this many columns.
const MAX_NAME: usize = 1000;
/// A name that does not fit in fewer columns than this loses its scopes and parameters.
const NARROW: usize = 60;
/// Without the script, the picture ends a few rows above the highest box with this part of the
/// samples. Hairline towers would otherwise leave most of it blank.
const VISIBLE_PART: u64 = 200;
const SPARE_ROWS: usize = 3;

// In pixels. The script reads those that it needs from the root element.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const PADDING: f64 = 3.0;
/// The width of a character in the style sheet's monospace font.
const COLUMN: f64 = 6.7;
const ROW: usize = 16;
const HEADER: usize = 76;
const FOOTER: usize = 28;

/// What is written in a box. It is printable.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Text {
    name: String,
    /// For a narrow box.
    short: String,
    /// `None` for a group.
    category: Option<Category>,
}

impl Text {
    fn new(name: &str, function: &str, category: Option<Category>) -> Self {
        let short = shorten(function, 0);
        let short = short.trim_start_matches("…::").trim_start_matches('…');
        let [name, short] = [name, short].map(|it| fit(&printable(it), MAX_NAME));
        Self {
            name,
            short,
            category,
        }
    }

    fn of(subject: BoxContent) -> Self {
        match subject {
            BoxContent::Group(name) => Self::new(name, name, None),
            BoxContent::Function(it) => Self::new(&it.name, &it.function, Some(it.category)),
        }
    }
}

/// How a box is coloured, and what its tooltip says of that.
struct Paint {
    class: &'static str,
    remark: String,
}

/// All that is not a box.
struct Picture {
    title: String,
    note: String,
    /// Classes, with their meanings. Those that no box has are left out.
    keys: Vec<(&'static str, &'static str)>,
    measure: Measure,
}

pub(crate) fn write(out: &mut impl Write, selection: &Selection, tiers: Tiers) -> io::Result<()> {
    let (flame, own) = Flame::of(selection, tiers, Text::of);
    let categories: BTreeSet<_> = flame.labels.iter().filter_map(|it| it.category).collect();
    let picture = Picture {
        title: printable(&selection.profile.run().target).into(),
        note: describe(selection),
        keys: Vec::from_iter(categories.iter().map(|&it| (class(Some(it)), it.title()))),
        measure: selection.measure,
    };
    picture.write(out, &flame, &flame.totals(&own), |node| {
        let category = flame.labels[flame.nodes[node].label].category;
        Paint {
            class: class(category),
            remark: category.map_or_else(String::new, |it| format!(", {}", it.title())),
        }
    })
}

fn describe(selection: &Selection) -> String {
    let (run, filter) = (selection.profile.run(), &selection.filter);
    let mut note = label::amount(selection.measure, selection.total());
    if filter.events != Events::Main || !run.counters.is_empty() {
        note += &format!(" of {}", printable(filter.events.name(run)));
    }
    note.extend(filter.narrows().then_some(" after filtering"));
    let seconds = selection.length().as_secs_f64();
    note += &format!(", from {seconds:.1} s{}", label::rate(run.frequency));
    note.extend(clock::span(run, &selection.span()).map(|it| format!(", {it}")));
    note
}

impl Picture {
    /// `totals` and `paint` are by node.
    fn write(
        &self,
        out: &mut impl Write,
        flame: &Flame<Text>,
        totals: &[u64],
        paint: impl Fn(usize) -> Paint,
    ) -> io::Result<()> {
        let (layout, total) = (layout::arrange(flame, totals, MAX_BARS), totals[0]);
        let rows_of = |least: u64| {
            let wide = layout.bars.iter().filter(|bar| bar.weight >= least);
            wide.map(|bar| bar.depth + 1).max().unwrap_or(1)
        };
        let floor = HEADER + rows_of(0) * ROW;
        let cropped =
            rows_of(0).saturating_sub(rows_of(total.div_ceil(VISIBLE_PART)) + SPARE_ROWS) * ROW;
        let (full_height, height) = (floor + FOOTER, floor + FOOTER - cropped);
        writeln!(
            out,
            r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" data-height="{full_height}" data-narrow="{NARROW}" data-margin="{MARGIN}" data-padding="{PADDING}" data-column="{COLUMN}" data-counted="{}">
<title>Flame graph of {}</title>
<style>
{}</style>
<rect class="paper" width="100%" height="100%"/>
<g id="bars" transform="translate(0 -{cropped})">"#,
            self.measure.unit == Unit::Samples,
            Xml(&self.title),
            include_str!("flame.css"),
        )?;
        let mut classes = BTreeSet::new();
        for bar in &layout.bars {
            let (text, paint) = (&flame.labels[flame.nodes[bar.node].label], paint(bar.node));
            self.write_bar(out, bar, (text, &paint), floor, total)?;
            classes.insert(paint.class);
        }
        writeln!(out, "</g>")?;
        self.write_header(out, &layout, &classes)?;
        writeln!(
            out,
            r#"<g id="footer" class="live"><rect class="paper" y="{floor}" width="100%" height="{FOOTER}"/><text id="detail" x="{MARGIN}" y="{}"/></g>
<script><![CDATA[
{}]]></script>
</svg>"#,
            floor + 18,
            include_str!("flame.js"),
        )
    }

    fn write_bar(
        &self,
        out: &mut impl Write,
        bar: &Bar,
        (Text { name, short, .. }, paint): (&Text, &Paint),
        floor: usize,
        total: u64,
    ) -> io::Result<()> {
        let (depth, start, weight) = (bar.depth, bar.start, bar.weight);
        let share = |weight: u64| weight as f64 / total.max(1) as f64;
        let span = WIDTH - 2.0 * MARGIN;
        let (x, width) = (MARGIN + share(start) * span, share(weight) * span);
        let y = floor - (depth + 1) * ROW;
        let columns = ((width - 2.0 * PADDING) / COLUMN) as usize;
        let is_crowded = name.width() > columns && columns < NARROW;
        let shown = fit(if is_crowded { short } else { name }, columns);
        let short = (short != name).then(|| format!(r#" data-short="{}""#, Xml(short)));
        writeln!(
            out,
            r#"<g class="{}" data-depth="{depth}" data-start="{start}" data-samples="{weight}"{}><title>{}
{}, {:.1}%{}</title><rect x="{x:.2}" y="{y}" width="{:.2}" height="{}"/><text x="{:.2}" y="{}">{}</text></g>"#,
            paint.class,
            short.unwrap_or_default(),
            Xml(name),
            label::amount(self.measure, weight),
            share(weight) * 100.0,
            paint.remark,
            width - (width / 4.0).min(1.0),
            ROW - 1,
            x + PADDING,
            y + 11,
            Xml(&shown),
        )
    }

    fn write_header(
        &self,
        out: &mut impl Write,
        layout: &Layout,
        classes: &BTreeSet<&str>,
    ) -> io::Result<()> {
        let mut note = self.note.clone();
        if layout.cutoff > 0 {
            let cutoff = label::amount(self.measure, layout.cutoff);
            note += &format!("; boxes of up to {cutoff} are left out");
        }
        writeln!(
            out,
            r#"<g id="header"><rect class="paper" width="100%" height="{}"/>
<text id="heading" x="{MARGIN}" y="22">{}</text>
<text class="note" x="{MARGIN}" y="40">{}</text>"#,
            HEADER - 6,
            Xml(&fit(&self.title, 90)),
            Xml(&note),
        )?;
        let mut x = MARGIN;
        for (class, title) in self.keys.iter().filter(|key| classes.contains(key.0)) {
            writeln!(
                out,
                r#"<g class="key {class}"><rect x="{x:.0}" y="51" width="12" height="12"/><text x="{:.0}" y="61">{title}</text></g>"#,
                x + 17.0,
            )?;
            x += 34.0 + title.len() as f64 * COLUMN;
        }
        writeln!(
            out,
            r#"<g id="controls" class="live"><foreignObject x="-260" y="6" width="260" height="28"><input xmlns="http://www.w3.org/1999/xhtml" id="search" type="search" placeholder="Search (regular expression)" spellcheck="false"/></foreignObject><text id="matched" class="note" y="46"/><text id="reset" y="62">Reset zoom</text></g>
</g>"#
        )
    }
}

fn class(category: Option<Category>) -> &'static str {
    match category {
        None => "process",
        Some(Category::Interpreted) => "interpreted",
        Some(Category::Baseline) => "baseline",
        Some(Category::Optimized) => "optimized",
        Some(Category::Stub) => "stub",
        Some(Category::Jit) => "jit",
        Some(Category::Native) => "native",
        Some(Category::Kernel) => "kernel",
        Some(Category::Unnamed) => "unnamed",
    }
}

/// As much of `text` as fits in `columns`, or nothing if that is too little to read.
fn fit(text: &str, columns: usize) -> String {
    if text.width() <= columns && text.chars().count() <= columns {
        return text.into();
    }
    if columns < 3 {
        return String::new();
    }
    let mut used = 1;
    let fitting = text.chars().take_while(|c| {
        used += c.width().unwrap_or(1).max(1);
        used <= columns
    });
    fitting.chain(['…']).collect()
}

/// Printable text as an element's content or an attribute's value.
struct Xml<'a>(&'a str);

impl fmt::Display for Xml<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '"' => f.write_str("&quot;"),
            '>' => f.write_str("&gt;"),
            _ => fmt::Write::write_char(f, c),
        })
    }
}

//! A flame graph in one file. It is a whole picture as it stands, and a script adds search and zoom.

mod layout;

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar as _, UnicodeWidthStr as _};

use super::category::Category;
use super::flame::Flame;
use crate::profile::Selection;
use crate::text::printable;
use crate::views::report::label;
use crate::views::report::shorten;
use layout::{Bar, Layout};

/// More boxes than this make a browser crawl.
const MAX_BARS: usize = 30_000;
/// A name is repeated in each of its boxes, so it is cut to this many columns.
const MAX_NAME: usize = 1000;
/// A native name that does not fit in fewer columns than this loses its scopes and parameters.
const NARROW: usize = 60;
/// Without the script, the picture ends a few rows above the highest box with this part of the
/// samples. Hairline towers would otherwise leave most of it blank.
const VISIBLE_PART: u64 = 200;
const SPARE_ROWS: usize = 3;

// In pixels. The script reads those that it needs from the root element.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const PADDING: f64 = 3.0;
/// The width of a character in the style list view's monospace font.
const COLUMN: f64 = 6.7;
const ROW: usize = 16;
const HEADER: usize = 76;
const FOOTER: usize = 28;

/// A printable name, and no category for a process.
type Label = (String, Option<Category>);

pub(crate) fn write(out: &mut impl Write, selection: &Selection) -> io::Result<()> {
    let flame = Flame::of(selection, |name, category| {
        (fit(&printable(name), MAX_NAME), category)
    });
    let layout = layout::arrange(&flame, MAX_BARS);
    let total = selection.total();
    let rows_of = |least: u64| {
        let wide = layout.bars.iter().filter(|bar| bar.samples >= least);
        wide.map(|bar| bar.depth + 1).max().unwrap_or(1)
    };
    let floor = HEADER + rows_of(0) * ROW;
    let cropped =
        rows_of(0).saturating_sub(rows_of(total.div_ceil(VISIBLE_PART)) + SPARE_ROWS) * ROW;
    let (full_height, height) = (floor + FOOTER, floor + FOOTER - cropped);
    let title = printable(&selection.profile.run().target);
    writeln!(
        out,
        r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" data-height="{full_height}" data-narrow="{NARROW}" data-margin="{MARGIN}" data-padding="{PADDING}" data-column="{COLUMN}">
<title>Flame graph of {}</title>
<style>
{}</style>
<rect class="paper" width="100%" height="100%"/>
<g id="bars" transform="translate(0 -{cropped})">"#,
        Xml(&title),
        include_str!("flame.css"),
    )?;
    for bar in &layout.bars {
        write_bar(out, bar, &flame.labels[bar.label], floor, total)?;
    }
    writeln!(out, "</g>")?;
    write_header(out, selection, &flame, &layout)?;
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
    out: &mut impl Write,
    bar: &Bar,
    label: &Label,
    floor: usize,
    total: u64,
) -> io::Result<()> {
    let (name, category) = label;
    let (depth, start, samples) = (bar.depth, bar.start, bar.samples);
    let share = |samples: u64| samples as f64 / total.max(1) as f64;
    let span = WIDTH - 2.0 * MARGIN;
    let (x, width) = (MARGIN + share(start) * span, share(samples) * span);
    let y = floor - (depth + 1) * ROW;
    let columns = ((width - 2.0 * PADDING) / COLUMN) as usize;
    let short = match category {
        Some(Category::Native) => shorten(name, 0),
        _ => name.into(),
    };
    let short = short.trim_start_matches("…::");
    let shown = if name.width() > columns && columns < NARROW {
        short
    } else {
        name
    };
    let short = (short != name).then(|| format!(r#" data-short="{}""#, Xml(short)));
    let kind = category.map(|category| format!(", {}", category.title()));
    writeln!(
        out,
        r#"<g class="{}" data-depth="{depth}" data-start="{start}" data-samples="{samples}"{}><title>{}
{}, {:.1}%{}</title><rect x="{x:.2}" y="{y}" width="{:.2}" height="{}"/><text x="{:.2}" y="{}">{}</text></g>"#,
        class(*category),
        short.unwrap_or_default(),
        Xml(name),
        count(samples),
        share(samples) * 100.0,
        kind.unwrap_or_default(),
        width - (width / 4.0).min(1.0),
        ROW - 1,
        x + PADDING,
        y + 11,
        Xml(&fit(shown, columns)),
    )
}

fn write_header(
    out: &mut impl Write,
    selection: &Selection,
    flame: &Flame<Label>,
    layout: &Layout,
) -> io::Result<()> {
    let run = selection.profile.run();
    let mut updates = count(selection.total());
    if selection.filter != Default::default() {
        updates += " after filtering";
    }
    let span = selection.span();
    let seconds = span.end.since(span.start).as_secs_f64();
    updates += &format!(", from {seconds:.1} s{}", label::rate(run.frequency));
    if layout.cutoff > 0 {
        updates += &format!("; boxes of up to {} are left out", count(layout.cutoff));
    }
    writeln!(
        out,
        r#"<g id="header"><rect class="paper" width="100%" height="{}"/>
<text id="heading" x="{MARGIN}" y="22">{}</text>
<text class="note" x="{MARGIN}" y="40">{updates}</text>"#,
        HEADER - 6,
        Xml(&fit(&printable(&run.target), 90)),
    )?;
    let categories = layout
        .bars
        .iter()
        .filter_map(|bar| flame.labels[bar.label].1);
    let mut x = MARGIN;
    for category in categories.collect::<BTreeSet<_>>() {
        let (class, title) = (class(Some(category)), category.title());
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

fn count(samples: u64) -> String {
    label::count(samples, "sample")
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

//! Numbers and names as the views spell them.

use std::borrow::Cow;
use std::time::Duration;

use unicode_width::{UnicodeWidthChar as _, UnicodeWidthStr as _};

use crate::profile::CodeKind;
pub(super) use crate::views::report::label::{count, percent};

pub(super) fn duration(time: Duration) -> String {
    match time.as_secs() {
        ..9 => format!("{:.1} s", time.as_secs_f64()),
        9..120 => format!("{:.0} s", time.as_secs_f64()),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

pub(super) fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

/// Tells kinds of code apart where there is no colour.
pub(super) fn mark(kind: CodeKind) -> &'static str {
    match kind {
        CodeKind::Jit => "j",
        CodeKind::Native => ".",
        CodeKind::Kernel => "k",
    }
}

/// How many bytes of `chars` fit in `width` cells.
fn bytes_within(chars: impl Iterator<Item = char>, width: usize) -> usize {
    let mut used = 0;
    let fitting = chars.take_while(|c| {
        used += c.width().unwrap_or(0);
        used <= width
    });
    fitting.map(char::len_utf8).sum()
}

/// The start of `text`, in at most `width` cells.
pub(super) fn head(text: &str, width: usize) -> Cow<'_, str> {
    match width {
        _ if text.width() <= width => text.into(),
        0 => "".into(),
        _ => format!("{}…", &text[..bytes_within(text.chars(), width - 1)]).into(),
    }
}

/// The end of `text`, in at most `width` cells.
pub(super) fn tail(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width || width == 0 {
        return head(text, width);
    }
    let kept = bytes_within(text.chars().rev(), width - 1);
    format!("…{}", &text[text.len() - kept..]).into()
}

/// Breaks `text` into lines of at most `width` cells, at spaces where it can.
pub(super) fn wrap(text: &str, width: usize) -> Vec<&str> {
    let (mut lines, mut rest) = (Vec::new(), text);
    loop {
        let fits = bytes_within(rest.chars(), width).max(rest.ceil_char_boundary(1));
        if fits >= rest.len() {
            lines.push(rest);
            return lines;
        }
        let space = rest[..rest.ceil_char_boundary(fits + 1)].rfind(' ');
        let (line, next) = rest.split_at(space.filter(|&at| at > fits / 2).unwrap_or(fits));
        lines.push(line);
        rest = next.strip_prefix(' ').unwrap_or(next);
    }
}

/// Words that must all be found, in any case of ASCII.
pub(super) struct Search(Vec<String>);

impl Search {
    pub(super) fn new(text: &str) -> Self {
        Self(
            text.split_whitespace()
                .map(str::to_ascii_lowercase)
                .collect(),
        )
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `places` are in lower case.
    pub(super) fn finds(&self, places: &[&str]) -> bool {
        let is_found = |word: &String| places.iter().any(|place| place.contains(word));
        self.0.iter().all(is_found)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn text_is_cut_at_either_end_or_wrapped() {
        assert_eq!(head("漢字漢字", 6), "漢字…");
        assert_eq!(tail("/app/hot.js:3", 9), "…hot.js:3");
        assert_eq!(wrap("one two three", 7), ["one two", "three"]);
    }

    proptest! {
        #[test]
        fn nothing_is_wider_than_asked_and_wrapping_loses_only_spaces(text in "[a é漢😀]{0,40}", width in 0..20usize) {
            prop_assert!(head(&text, width).width() <= width && tail(&text, width).width() <= width);
            let lines = wrap(&text, width);
            prop_assert!(lines.iter().all(|line| line.width() <= width.max(2)));
            prop_assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
        }
    }
}

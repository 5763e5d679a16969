//! Cuts text to a number of a terminal's cells.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar as _, UnicodeWidthStr as _};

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
pub(crate) fn head(text: &str, width: usize) -> Cow<'_, str> {
    match width {
        _ if text.width() <= width => text.into(),
        0 => "".into(),
        _ => format!("{}…", &text[..bytes_within(text.chars(), width - 1)]).into(),
    }
}

/// The end of `text`, in at most `width` cells.
pub(crate) fn tail(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width || width == 0 {
        return head(text, width);
    }
    let kept = bytes_within(text.chars().rev(), width - 1);
    format!("…{}", &text[text.len() - kept..]).into()
}

/// Breaks `text` into lines of at most `width` cells, at spaces where it can.
pub(crate) fn wrap(text: &str, width: usize) -> Vec<&str> {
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

/// The width of the terminal that standard output goes to, if it goes to one.
pub(crate) fn terminal_width() -> Option<usize> {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok()?;
    Some(size.ws_col.into()).filter(|&columns| columns > 0)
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

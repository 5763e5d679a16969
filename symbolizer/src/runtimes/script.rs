//! `FUNCTION FILE:LINE:COLUMN`, which the JavaScript engines share.

use std::borrow::Cow;

use super::name::{JitName, trailing_number};

/// A function that begins to the right of this column is taken to be in minified code, where one
/// line holds many functions of one name.
const WIDEST_WRITTEN_LINE: u32 = 120;

#[derive(Clone, Copy)]
pub(super) struct Position {
    line: u32,
    column: Option<u32>,
}

/// Takes `:LINE` or `:LINE:COLUMN` off the end of `text`.
pub(super) fn strip_position(text: &str) -> Option<(&str, Position)> {
    let (head, last) = trailing_number(text, ':')?;
    let (head, line, column) = match trailing_number(head, ':') {
        Some((head, line)) => (head, line, Some(last)),
        None => (head, last, None),
    };
    Some((head, Position { line, column }))
}

/// The column joins the function's name where the name and line may not be enough.
pub(super) fn function_at<'a>(function: &'a str, file: &'a str, position: Position) -> JitName<'a> {
    let function: Cow<'_, str> = match (function, position.column) {
        ("", None) => "(anonymous)".into(),
        ("", Some(column)) => format!("(anonymous, column {column})").into(),
        (_, Some(column)) if column > WIDEST_WRITTEN_LINE => {
            format!("{function} (column {column})").into()
        }
        _ => function.into(),
    };
    JitName::new(function).at(file, Some(position.line))
}

/// Reads `FUNCTION FILE:LINE[:COLUMN]`. Both names may be empty or hold spaces, so the file starts
/// at the first word that looks like an absolute path or a URL, or else is the last word.
pub(super) fn split_spaced(text: &str) -> Option<JitName<'_>> {
    let (head, position) = strip_position(text)?;
    let (function, file) = head
        .match_indices(' ')
        .filter_map(|(at, _)| Some((head.get(..at)?, head.get(at + 1..)?)))
        .find(|(function, file)| function.is_empty() || starts_a_path(file))
        .or_else(|| head.rsplit_once(' '))?;
    Some(function_at(function, file, position))
}

fn starts_a_path(text: &str) -> bool {
    let after_scheme = text.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '-');
    text.starts_with('/') || after_scheme.starts_with("://")
}

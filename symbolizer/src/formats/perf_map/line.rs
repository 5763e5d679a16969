//! One line of a perf map.

use crate::formats::DamageKind;
use crate::formats::limits::MAX_NAME;
use crate::formats::names::without_position;

/// Linux maps nothing lower by default (`vm.mmap_min_addr`).
const LOWEST_CODE: u64 = 0x1_0000;

pub(super) struct Fields<'a> {
    pub start: u64,
    pub size: u64,
    pub name: &'a [u8],
}

impl<'a> Fields<'a> {
    /// Parses a line that has lost its newline.
    pub(super) fn parse(mut line: &'a [u8]) -> Result<Self, DamageKind> {
        while let [rest @ .., b'\r'] = line {
            line = rest;
        }
        let (start, rest) = number(line)?;
        let (size, name) = number(rest)?;
        if name.trim_ascii_start().is_empty() {
            Err(DamageKind::BadLine)
        } else if name.len() > MAX_NAME {
            Err(DamageKind::NameTooLong)
        } else if start.checked_add(size).is_none() {
            Err(DamageKind::BadRange)
        } else {
            Ok(Self { start, size, name })
        }
    }
}

/// A hexadecimal number, and what follows the one blank that ends it.
fn number(text: &[u8]) -> Result<(u64, &[u8]), DamageKind> {
    let digits = match text.trim_ascii_start() {
        [b'0', b'x' | b'X', digits @ ..] | digits => digits,
    };
    let mut value = 0u64;
    for (index, &byte) in digits.iter().enumerate() {
        let digit = match byte {
            b'0'..=b'9' => byte - b'0',
            b'a'..=b'f' => byte - b'a' + 10,
            b'A'..=b'F' => byte - b'A' + 10,
            b' ' | b'\t' if index > 0 => return Ok((value, &digits[index + 1..])),
            _ => break,
        };
        value = value.checked_mul(16).ok_or(DamageKind::BadRange)? | u64::from(digit);
    }
    Err(DamageKind::BadLine)
}

/// What the last entry says of the next line. V8 and CPython write a name's newlines as they are,
/// so the next line can be the rest of the name, and can look like an entry.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Previous {
    #[default]
    Closed,
    /// Its name holds text from the program.
    FreeText,
    /// It is a JavaScript function's, and lacks the `:LINE:COLUMN` that would end it.
    Unfinished,
}

impl Previous {
    pub(super) fn of(entry: &Fields<'_>) -> Self {
        if entry.start < LOWEST_CODE {
            return Self::Closed;
        }
        match tag(entry.name) {
            Some(b"JS" | b"LazyCompile" | b"Function" | b"Script" | b"Eval") => {
                without_position(entry.name).map_or(Self::Unfinished, |_| Self::FreeText)
            }
            Some(b"RegExp" | b"py") => Self::FreeText,
            _ => Self::Closed,
        }
    }

    /// Whether `next` is the rest of the last entry's name.
    pub(super) fn continues_in(self, next: &Fields<'_>) -> bool {
        let is_no_code = next.start < LOWEST_CODE || next.size > i32::MAX as u64;
        match self {
            Self::Closed => false,
            Self::FreeText => is_no_code,
            Self::Unfinished => {
                is_no_code || (tag(next.name).is_none() && without_position(next.name).is_some())
            }
        }
    }
}

/// The word that starts a name such as `JS:*f` or `RegExp.> src: 'a'`, if it has one.
fn tag(name: &[u8]) -> Option<&[u8]> {
    let end = name.iter().position(|byte| !byte.is_ascii_alphabetic())?;
    match name.split_at(end) {
        (word @ b"RegExp", _) => Some(word),
        // In `script:1:19` the word is a file's name.
        (_, [b':', b'0'..=b'9', ..]) => None,
        (word, [b':', ..]) => Some(word),
        _ => None,
    }
}

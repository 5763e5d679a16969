//! What the runtimes' readers of names have in common.

pub(super) use crate::profile::{JitName, Tier};

/// The tier of the first prefix that `text` has, and what follows it.
pub(super) fn strip_tier<'a>(text: &'a str, prefixes: &[(&str, Tier)]) -> Option<(Tier, &'a str)> {
    prefixes
        .iter()
        .find_map(|(prefix, tier)| Some((*tier, text.strip_prefix(prefix)?)))
}

pub(super) fn is_decimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Splits `text` into what precedes its last `separator` and the number that follows it.
pub(super) fn trailing_number(text: &str, separator: char) -> Option<(&str, u32)> {
    let (head, digits) = text.rsplit_once(separator)?;
    is_decimal(digits).then_some((head, digits.parse().ok()?))
}

//! Fits a function's name into a column.

use std::borrow::Cow;

use unicode_width::UnicodeWidthStr as _;

use super::cells::{head, tail};

/// Template arguments up to this long, such as `<false>`, tell instances apart and are kept.
const SHORT_ARGUMENTS: usize = 8;

/// `name` if it fits. Otherwise it loses its return type, parameters and template arguments, and
/// then as many outer scopes as it must. The function's own name is never cut, nor a package's class.
pub(crate) fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width || name.starts_with('[') {
        return name.into();
    }
    let bare = strip(&name.replace("(anonymous namespace)::", ""));
    let excess = bare.width().saturating_sub(width);
    let scopes = scopes(&bare);
    match scopes.iter().find(|&&at| at > excess).or(scopes.last()) {
        Some(&at) if excess > 0 => format!("…{}", &bare[at..]).into(),
        _ => bare.into(),
    }
}

/// The same, but cut to the width if it has to be.
pub(crate) fn fit(name: &str, width: usize) -> String {
    let short = shorten(name, width);
    match short.contains(['.', ':']) && !short.starts_with('[') {
        true => tail(&short, width).into(),
        false => head(&short, width).into(),
    }
}

/// Where what may be left of `name` can start.
fn scopes(name: &str) -> Vec<usize> {
    // A C compiler numbers its copies of a function, as in `wait.constprop.0`.
    let is_copy = name.split('.').any(|part| part.parse::<u32>().is_ok());
    let own_start = name
        .find("::")
        .or_else(|| name.rfind('.').filter(|_| !is_copy))
        .unwrap_or(0);
    // `Package.Class.method` and `Namespace.Class::Method` keep their classes.
    let after_packages = name[..own_start].match_indices('.').map(|(at, _)| at + 1);
    match Vec::from_iter(after_packages) {
        none if none.is_empty() => name.match_indices("::").map(|(at, _)| at).collect(),
        after_packages => after_packages,
    }
}

fn strip(name: &str) -> String {
    let (mut out, mut rest, mut has_parameters) = (String::new(), name, false);
    while let Some(next) = rest.chars().next() {
        let follows_name = out.ends_with(|c: char| c.is_alphanumeric() || "_>)]".contains(c));
        let is_operator = out.trim_end_matches('<').ends_with("operator");
        if !matches!(next, '<' | '(' | '[') || !follows_name || is_operator {
            out.push(next);
            rest = &rest[next.len_utf8()..];
            continue;
        }
        let Some((group, after)) = split_group(rest) else {
            return out + rest;
        };
        rest = after;
        if next == '[' {
            out += if group.len() <= SHORT_ARGUMENTS {
                group
            } else {
                "[…]"
            };
            continue;
        }
        if next == '<' {
            let is_short = group.len() <= SHORT_ARGUMENTS && !group.contains(' ');
            out += if is_short { group } else { "<…>" };
            continue;
        }
        rest = rest.strip_prefix(" const").unwrap_or(rest);
        if !std::mem::replace(&mut has_parameters, true) {
            let before_operator = out.find("operator").unwrap_or(out.len());
            out.drain(..out[..before_operator].rfind(' ').map_or(0, |at| at + 1));
        }
    }
    out
}

/// Splits after the bracket that closes the one that `text` begins with.
fn split_group(text: &str) -> Option<(&str, &str)> {
    let (open, close) = match text.chars().next()? {
        '<' => ('<', '>'),
        '[' => ('[', ']'),
        _ => ('(', ')'),
    };
    let mut depth = 0_usize;
    let end = text.find(|c| {
        depth = depth + usize::from(c == open) - usize::from(c == close);
        depth == 0
    })?;
    Some(text.split_at(end + 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_least_telling_parts_go_first() {
        for (name, expected) in [
            ("int ns::fits(char*)", "int ns::fits(char*)"),
            (
                "ns::Result ns::Json::Put<false>(ns::Handle<ns::Object>, bool) const",
                "ns::Json::Put<false>",
            ),
            (
                "ns::(anonymous namespace)::Base<ns::Traits<(ns::Kind)7> >::Get(int)",
                "ns::Base<…>::Get",
            ),
            (
                "bool ns::Matrix::operator()(unsigned long, unsigned long)",
                "ns::Matrix::operator()",
            ),
            (
                "outermost::middle::innermost::Type::method(int)",
                "…::innermost::Type::method",
            ),
            (
                "<Ring<Vec<Sample>, Global> as Drop>::drop",
                "<Ring<…> as Drop>::drop",
            ),
            (
                "org.example.shop.web.Cart.add(java.lang.String, int)",
                "…example.shop.web.Cart.add",
            ),
            (
                "System.Linq.Sorter`2[System.__Canon,System.Int32]::Sort(class System.Object[])",
                "…Linq.Sorter`2[…]::Sort",
            ),
            (
                "a.AVeryLongNameForAnyClass.andItsMethod()",
                "…AVeryLongNameForAnyClass.andItsMethod",
            ),
            (
                "__new_sem_wait_slow64.constprop.0",
                "__new_sem_wait_slow64.constprop.0",
            ),
            (
                "Builtins_CEntry_Return1_ArgvOnStack",
                "Builtins_CEntry_Return1_ArgvOnStack",
            ),
        ] {
            assert_eq!(shorten(name, 28), expected);
        }
    }

    proptest! {
        #[test]
        fn any_name_is_taken_and_none_gains_brackets(name in "([a漢 <>():.\\[\\]]|operator){0,30}") {
            prop_assert!(fit(&name, 5).width() <= 5);
            prop_assert!(shorten(&name, 5).matches('<').count() <= name.matches('<').count());
        }
    }
}

//! Finds each function of one profile in the other.
//!
//! Pids, addresses and tiers differ between any two runs. Between two releases, so do directories and
//! lines. So a function is known by its name and its file's name, and by more only where it has namesakes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::profile::{CodeKind, FunctionId, Functions, ProfiledFunction, file_name};
use crate::views::label;

/// Before, then after.
pub(super) type Pair = [Vec<FunctionId>; 2];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key<'a> {
    name: String,
    kind: CodeKind,
    group: String,
    file: Option<&'a str>,
    path: Option<&'a str>,
    line: Option<u32>,
}

/// A name without the address that a JVM gives to a lambda's class: `Main$$Lambda/0x7f12.run()`.
pub(crate) fn lasting_name(name: &str) -> Cow<'_, str> {
    match name.split_once("/0x") {
        Some((class, rest)) if class.contains("$$Lambda") => {
            let class = class.trim_end_matches(|c: char| c.is_ascii_digit() || c == '$');
            let rest = rest.trim_start_matches(|c: char| c.is_ascii_hexdigit());
            format!("{class}{rest}").into()
        }
        _ => name.into(),
    }
}

fn home<'a>(function: &ProfiledFunction<'a>) -> Option<&'a str> {
    let file = function.file.and_then(|path| path.rsplit('/').next());
    function.module.map(file_name).or(file)
}

/// Each function with its group's name, in a repeatable order.
pub(super) fn pairs<'a>(sides: [&'a Functions<'a>; 2]) -> Vec<(String, Pair)> {
    let homes = sides.map(|side| HashSet::from_iter(side.iter().filter_map(|(_, it)| home(it))));
    let mut pairs: BTreeMap<Key, Pair> = BTreeMap::new();
    for (side, functions) in sides.into_iter().enumerate() {
        let selection = functions.selection;
        let groups = selection.groups().iter();
        let groups = groups.map(|row| label::lasting_group(selection.profile, row));
        let groups: Vec<_> = groups.collect();
        for (id, function) in functions.iter() {
            let key = Key {
                name: lasting_name(&label::name(function)).into(),
                kind: function.kind,
                group: groups[function.group_id.index()].clone(),
                // A file that only one side has may have been renamed.
                file: home(function).filter(|file| homes[1 - side].contains(file)),
                path: None,
                line: None,
            };
            pairs.entry(key).or_default()[side].push(id);
        }
    }
    let by_path = |key: &mut Key<'a>, it: &ProfiledFunction<'a>| key.path = it.file;
    let by_line = |key: &mut Key<'a>, it: &ProfiledFunction<'a>| key.line = it.line;
    let pairs = split(sides, split(sides, pairs, by_path), by_line).into_iter();
    pairs.map(|(key, pair)| (key.group, pair)).collect()
}

/// Tells namesakes apart by what `refine` adds to their key, if the two sides agree on that.
fn split<'a>(
    sides: [&'a Functions<'a>; 2],
    pairs: BTreeMap<Key<'a>, Pair>,
    refine: impl Fn(&mut Key<'a>, &ProfiledFunction<'a>),
) -> BTreeMap<Key<'a>, Pair> {
    let mut refined = BTreeMap::new();
    for (key, pair) in pairs {
        let mut parts: HashMap<Key, Pair> = HashMap::default();
        for (side, functions) in pair.iter().enumerate() {
            for &function in functions {
                let mut key = key.clone();
                refine(&mut key, &sides[side][function]);
                parts.entry(key).or_default()[side].push(function);
            }
        }
        let lacks = |side: usize| parts.values().any(|it| it[side].is_empty());
        // If each side has one that the other lacks, they may have moved.
        if lacks(0) && lacks(1) {
            refined.insert(key, pair);
        } else {
            refined.extend(parts);
        }
    }
    refined
}

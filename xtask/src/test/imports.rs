//! Checks that jitsym's top-level modules import each other one way only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Result, bail};

use crate::{host, tree};

type Graph = BTreeMap<String, BTreeSet<String>>;

pub(super) fn check() -> Result<()> {
    let mut graph = Graph::new();
    for file in tree::files()? {
        // A module's tests may use the modules above it.
        let path = file.strip_prefix("symbolizer/src/");
        let Some(path) = path.filter(|it| it.ends_with(".rs") && !it.contains("test")) else {
            continue;
        };
        let module = path.split(['/', '.']).next().unwrap_or_default();
        let source = fs::read_to_string(host::root().join(&file))?;
        let others = imported(&source).into_iter().filter(|it| it != module);
        graph.entry(module.into()).or_default().extend(others);
    }
    match cycle(graph) {
        modules if modules.is_empty() => Ok(()),
        modules => bail!("these modules import each other: {}", modules.join(", ")),
    }
}

/// The top-level modules that `source` names, outside its tests.
fn imported(source: &str) -> Vec<String> {
    let tests = ["#[cfg(test)]\nmod tests {", "#[cfg(test)]\n#[test]"].map(|it| source.find(it));
    let code = &source[..tests.into_iter().flatten().min().unwrap_or(source.len())];
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let paths = code.split("crate::").skip(1).flat_map(|rest| {
        let group = rest.strip_prefix('{').and_then(|it| it.split_once('}'));
        group.map_or(vec![rest], |(list, _)| list.split(',').collect())
    });
    let names = paths.filter_map(|path| path.trim_start().split(|c| !is_word(c)).next());
    names.map(String::from).collect()
}

/// What is left once every module that imports nothing, or that nothing imports, is taken away.
fn cycle(mut graph: Graph) -> Vec<String> {
    loop {
        let before = graph.clone();
        graph.retain(|module, imports| {
            imports.iter().any(|it| before.contains_key(it))
                && before.values().any(|it| it.contains(module))
        });
        if graph.len() == before.len() {
            return graph.into_keys().collect();
        }
    }
}

#[cfg(test)]
#[test]
fn only_the_modules_of_a_cycle_are_named() {
    let graph = |c| {
        let sources = [
            ("a", "use crate::{b, d};"),
            ("b", "crate::c::f()"),
            ("c", c),
        ];
        let imports = |source| imported(source).into_iter().collect();
        Graph::from(sources.map(|(name, source)| (name.into(), imports(source))))
    };
    assert_eq!(cycle(graph("use crate::b::B;")), ["b", "c"]);
    assert!(cycle(graph("#[cfg(test)]\nmod tests { use crate::b::B; }")).is_empty());
}

//! Gives functions their files, and frames their lines, for which the crate has no calls.
//!
//! The crate is given a number in place of each frame's name. Here each thread's table of functions is
//! made anew from what those numbers stand for.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct FirefoxFunction {
    pub name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub is_js: bool,
}

/// The samples, which are most of it, are passed on unparsed.
type Object = BTreeMap<String, Box<RawValue>>;

/// `frames` has the function and the line for each number.
pub(super) fn write(
    out: &mut impl Write,
    profile: fxprof_processed_profile::Profile,
    frames: &[(FirefoxFunction, Option<u32>)],
) -> io::Result<()> {
    let mut root: Object = serde_json::from_slice(&serde_json::to_vec(&profile)?)?;
    drop(profile);
    let mut threads: Vec<Object> = serde_json::from_str(root["threads"].get())?;
    for thread in &mut threads {
        complete(thread, frames)?;
    }
    root.insert("threads".into(), to_raw_value(&threads)?);
    Ok(serde_json::to_writer(out, &root)?)
}

fn complete(
    thread: &mut Object,
    frames: &[(FirefoxFunction, Option<u32>)],
) -> serde_json::Result<()> {
    let parse = |key: &str| serde_json::from_str::<Value>(thread[key].get());
    let (numbers, old) = (parse("stringArray")?, parse("funcTable")?);
    let mut table = parse("frameTable")?;
    let of_row = |function: &Value| {
        let name = old["name"][function.as_u64()? as usize].as_u64()?;
        frames.get(numbers[name as usize].as_str()?.parse::<usize>().ok()?)
    };
    let rows = table["func"].as_array().into_iter().flatten();
    let rows: Vec<_> = rows.filter_map(of_row).collect();
    let (functions, positions) = distinct(rows.iter().map(|(function, _)| function));
    let (names, files) = (
        functions.iter().map(|it| &it.name),
        functions.iter().flat_map(|it| &it.file),
    );
    let (strings, places) = distinct(names.chain(files));
    let (names, mut files) = (&places[..functions.len()], places[functions.len()..].iter());
    table["func"] = positions.into();
    table["line"] = rows.iter().map(|(_, line)| *line).collect();
    let length = functions.len();
    let functions = json!({
        "length": length,
        "name": names,
        "isJS": Vec::from_iter(functions.iter().map(|it| it.is_js)),
        "relevantForJS": vec![false; length],
        "resource": vec![-1; length],
        "fileName": Vec::from_iter(functions.iter().map(|it| it.file.as_ref().and_then(|_| files.next()))),
        "lineNumber": Vec::from_iter(functions.iter().map(|it| it.line)),
        "columnNumber": vec![(); length],
    });
    thread.insert("funcTable".into(), to_raw_value(&functions)?);
    thread.insert("frameTable".into(), to_raw_value(&table)?);
    thread.insert("stringArray".into(), to_raw_value(&strings)?);
    Ok(())
}

/// Each item once, and where among those each of `items` is.
fn distinct<T: Copy + Eq + std::hash::Hash>(
    items: impl Iterator<Item = T>,
) -> (Vec<T>, Vec<usize>) {
    let (mut list, mut known) = (Vec::new(), HashMap::default());
    let positions = items.map(|item| {
        *known.entry(item).or_insert_with(|| {
            list.push(item);
            list.len() - 1
        })
    });
    let positions = positions.collect();
    (list, positions)
}

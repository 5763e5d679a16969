//! Gives source rows their text.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::files::{Found, Refusal, unless_stalled};
use super::model::{Row, Source};
use crate::profile::{Process, Profile};
use crate::text::printable;

const MAX_FILES: usize = 100;
/// In characters. Minified code has lines of megabytes.
const MAX_LINE: usize = 160;

/// A line's number, whether it keeps its indentation, and where its text goes.
type Wanted<'a> = (u32, bool, &'a mut Option<String>);

/// Returns a note on each file that is withheld or in doubt, and one on all that are missing.
pub(super) fn fill(rows: &mut [Row], profile: &Profile, process: &Process) -> Vec<String> {
    let mut files: BTreeMap<Arc<str>, Vec<Wanted>> = BTreeMap::new();
    for row in rows {
        if let Row::Source(Source {
            place: Some(place),
            text,
            weight,
        }) = row
        {
            files
                .entry(place.file.clone())
                .or_default()
                .push((place.line, weight.is_some(), text));
        }
    }
    let (mut notes, mut missing, mut shown) = (Vec::new(), Vec::new(), false);
    if files.len() > MAX_FILES {
        notes.push(format!(
            "only {MAX_FILES} of its {} source files were looked for",
            files.len()
        ));
    }
    for (name, wanted) in files.into_iter().take(MAX_FILES) {
        let path = PathBuf::from(name.strip_prefix("file://").unwrap_or(&name));
        let is_relative = path.is_relative();
        let read =
            move || Found::at(&path).and_then(|file| Ok((file.read_source()?, file.modified())));
        match unless_stalled(read) {
            Ok((content, modified)) => {
                shown = true;
                copy_lines(&content, wanted);
                if is_relative {
                    notes.push(format!(
                        "{name} is a relative name, and its text is from the working directory"
                    ));
                }
                if is_after(modified, profile) {
                    notes.push(format!(
                        "{name} has changed since the recording, so its text may not match"
                    ));
                }
            }
            Err(Refusal::Missing) => missing.push(name),
            Err(why) => notes.push(format!("the text of {name} is withheld: {why}")),
        }
    }
    match &missing[..] {
        [] => {}
        [only] => notes.push(format!("the source file {only} is not on this machine")),
        [first, rest @ ..] => notes.push(format!(
            "the source files {first} and {} more are not on this machine",
            rest.len()
        )),
    }
    if shown && process.container().is_some() {
        notes.push("the process ran in a container, and the source shown is from this machine's files of the same names".into());
    }
    notes
        .iter()
        .map(|note| printable(note).into_owned())
        .collect()
}

fn is_after(since_1970: Duration, profile: &Profile) -> bool {
    let started = profile.run().started_unix_ns;
    started > 0 && since_1970 > Duration::from_nanos(started) + profile.duration()
}

fn copy_lines(content: &[u8], mut wanted: Vec<Wanted>) {
    wanted.sort_unstable_by_key(|(number, ..)| *number);
    let mut wanted = wanted
        .into_iter()
        .skip_while(|(number, ..)| *number == 0)
        .peekable();
    for (number, line) in (1..).zip(content.split(|&byte| byte == b'\n')) {
        let line = match wanted.peek() {
            None => break,
            Some((next, ..)) if *next != number => continue,
            Some((_, true, _)) => line.trim_ascii_end(),
            Some(_) => line.trim_ascii(),
        };
        let line = String::from_utf8_lossy(line).replace('\t', " ");
        let text = match line.char_indices().nth(MAX_LINE) {
            Some((end, _)) => format!("{}...", printable(&line[..end])),
            None => printable(&line).into_owned(),
        };
        while let Some((.., slot)) = wanted.next_if(|(next, ..)| *next == number) {
            *slot = Some(text.clone());
        }
    }
}

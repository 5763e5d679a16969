//! A directory that stock perf opens: a perf.data, and the ELF files that its mappings point to.

mod directory;
mod dumps;
mod dwarf;
mod elf;
mod interrupt;
mod jitted;
mod mappings;
mod native;
mod rewrite;
mod sampled;
mod samples;
mod targets;
#[cfg(test)]
mod tests;
mod unwind;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use indicatif::ProgressBar;

pub(crate) use self::directory::Directory;
use self::jitted::Jitted;
use self::sampled::Sampled;
use self::targets::Targets;
use super::labels::Labeller;
use crate::perf_data::layout::feature;
use crate::perf_data::{Attr, Files, Header, Kernel, PerfData, Writer};
use crate::profile::{CodeKind, Frame, Profile, Selection, Tiers};

pub(crate) const DATA_FILE: &str = "perf.data";

pub(crate) enum Origin<'a> {
    Recording,
    /// Its records are kept.
    PerfData(&'a PerfData, &'a Kernel),
}

pub(crate) struct Options<'a> {
    pub origin: Origin<'a>,
    /// Whether functions that were not sampled get files too.
    pub all_code: bool,
    pub files: Files,
}

pub(crate) struct Summary {
    pub functions: u64,
    pub warnings: Vec<String>,
}

pub(crate) fn write(
    path: &Path,
    selection: &Selection,
    options: &Options<'_>,
    progress: &ProgressBar,
) -> io::Result<Summary> {
    let (mut directory, mut jitted) = (Directory::stage(path)?, Jitted::default());
    let sampled = Sampled::of(selection);
    // The dumps go first, so that repeated indexes are numbered in the order of their records.
    let warnings = match options.all_code {
        true => dumps::write_all(
            &mut directory,
            &mut jitted,
            &sampled,
            &options.files,
            progress,
        )?,
        false => Vec::new(),
    };
    let run = selection.profile.run();
    let header = match options.origin {
        Origin::PerfData(data, _) => data.header.clone(),
        Origin::Recording => {
            let mut header = Header::default();
            match selection.filter.events {
                events if events.has_waits() => {
                    header.set_event(Attr::cpu_clock(run.frequency), events.name(run))
                }
                _ => header.attrs.push(Attr::cpu_clock(run.frequency)),
            }
            header.set_text(feature::OSRELEASE, &run.kernel_release);
            header.set_text(feature::ARCH, "x86_64");
            header
        }
    };
    let mut targets = Targets::new(&mut directory, header);
    targets.add_jit(&sampled, &mut jitted, progress)?;
    match options.origin {
        Origin::Recording => targets.add_native(&sampled, &options.files)?,
        Origin::PerfData(_, kernel) => targets.cache_native(&sampled, &options.files, kernel)?,
    }
    let (mut header, places) = targets.finish();
    // The records were inflated when they were read.
    header.features.remove(&feature::COMPRESSED);
    let attr = header.attrs[0].clone();
    let mut out = Writer::new(directory.create(DATA_FILE)?, header)?;
    match options.origin {
        Origin::Recording => samples::write(&mut out, &attr, &sampled, &places, progress)?,
        Origin::PerfData(data, _) => rewrite::write(&mut out, data, &sampled, &places, progress)?,
    }
    out.finish()?;
    directory.commit()?;
    let functions = jitted.count();
    Ok(Summary {
        functions,
        warnings,
    })
}

/// Gives all versions of a JIT function one name, by which `perf report --sort sym` adds them up.
pub(crate) fn merge_tiers(profile: &mut Profile) {
    let (mut labeller, mut symbols) = (Labeller::new(profile, Tiers::Merged), HashMap::default());
    for id in profile.stacks().frame_ids() {
        if let Ok(old) = &profile.stacks().frame(id).symbol
            && old.kind == CodeKind::Jit
        {
            symbols.entry(old.id).or_insert_with(|| {
                let name = labeller.of(id).swap_remove(0).name;
                Arc::new(old.renamed(&name))
            });
        }
    }
    profile.rename_frames(|frame| {
        let symbol = symbols.get(&frame.symbol.as_ref().ok()?.id)?;
        Some(Frame {
            symbol: Ok(Arc::clone(symbol)),
            ..frame.clone()
        })
    });
}

/// Writes a file for every function of a jitdump. If it has none, nothing is made.
pub(crate) fn write_dump(
    path: &Path,
    (dump, name): (&File, &Path),
    progress: &ProgressBar,
) -> io::Result<Option<Summary>> {
    let (mut directory, mut jitted) = (Directory::stage(path)?, Jitted::default());
    let losses = dumps::write(&mut directory, &mut jitted, dump, progress)?;
    let functions @ 1.. = jitted.count() else {
        return Ok(None);
    };
    directory.commit()?;
    let warnings = losses.warning(name).into_iter().collect();
    Ok(Some(Summary {
        functions,
        warnings,
    }))
}

//! `jitsym export --format perf`.

use std::fs::File;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use super::Args;
use super::output::cannot_write;
use crate::cli::{filter, say, warn};
use crate::export::perf::{self, Directory, Options, Origin};
use crate::input::{self, Input};
use crate::perf_data::Files;
use crate::perf_data::layout::feature;
use crate::profile::Events;
use crate::views::label::count;

pub(super) fn run(args: &Args, path: &Path) -> anyhow::Result<ExitCode> {
    let lens = args.view.lens();
    check(args, path)?;
    let (first, mut data) = (&args.files[0], None);
    let is_one = args.files.len() == 1 && !first.is_dir();
    let (mut profile, filter) = match is_one.then(|| input::identify(first)).transpose()? {
        None => args.filter.open(&args.files, false)?,
        Some(Input::Recording(profile)) => args.filter.apply_to(*profile, first)?,
        Some(Input::Jitdump(dump)) => return write_dump(args, &dump, first, path),
        Some(Input::PerfData(found)) => {
            ensure!(
                !found.header.features.contains_key(&feature::AUXTRACE),
                "this perf.data holds a hardware trace, which jitsym does not decode; use `perf inject --jit`"
            );
            ensure!(
                !lens.only_jit && !args.view.merge_tiers,
                "a perf.data's records are copied as they are; leave out --only and --merge-tiers, or choose another format"
            );
            let (profile, kernel) = input::symbolize(&found, first)?;
            data = Some((found, kernel));
            args.filter.apply_to(profile, first)?
        }
    };
    ensure!(
        data.is_some() || profile.run().counters.is_empty(),
        "--format perf copies the records of one perf.data; name one such file"
    );
    let mut filter = args.view.filter(profile.run(), filter)?;
    if data.is_some() && !args.view.event.is_set() {
        filter.events = Events::All;
    }
    lens.apply(&mut profile);
    if args.view.merge_tiers {
        perf::merge_tiers(&mut profile);
    }
    let selection = filter::select(&profile, &filter)?;
    let options = Options {
        origin: data.as_ref().map_or(Origin::Recording, |(data, kernel)| {
            Origin::PerfData(data, kernel)
        }),
        all_code: args.all_code,
        files: Files::new(input::directory(first).as_deref()),
    };
    let summary = perf::write(path, &selection, &options, &input::progress("writing"));
    let summary = summary.map_err(|error| cannot_write(path, &error))?;
    say(format_args!(
        "wrote {} samples and {}; open them with `perf report -i {}`",
        selection.sample_count(),
        count(summary.functions, "JIT function"),
        path.join(perf::DATA_FILE).display()
    ));
    summary.warnings.iter().for_each(warn);
    filter::advise(&selection);
    Ok(ExitCode::SUCCESS)
}

fn check(args: &Args, path: &Path) -> anyhow::Result<()> {
    ensure!(
        path != "-",
        "--format perf writes a directory; name one with -o"
    );
    ensure!(
        args.view.group_by().is_none(),
        "perf groups samples itself, with `perf report --sort`; leave out --group-by"
    );
    let target = path.canonicalize().ok();
    let mut homes = args.files.iter().filter_map(|file| input::directory(file));
    ensure!(
        target.is_none_or(|target| !homes.any(|home| home.starts_with(&target))),
        "{} holds other files, the input among them; choose a new or empty directory with -o",
        path.display()
    );
    Directory::check(path).map_err(|error| cannot_write(path, &error))
}

fn write_dump(args: &Args, dump: &File, name: &Path, path: &Path) -> anyhow::Result<ExitCode> {
    ensure!(
        !args.filter.is_set(),
        "a jitdump has no samples to filter; leave out --pid, --tid, --time, --from and --to"
    );
    let summary = perf::write_dump(path, (dump, name), &input::progress("writing"));
    let summary = summary.map_err(|error| cannot_write(path, &error))?;
    let summary = summary.with_context(|| {
        format!(
            "{} lists no whole function; let the runtime exit, or flush it, first",
            name.display()
        )
    })?;
    say(format_args!(
        "wrote {} to {}",
        count(summary.functions, "JIT function"),
        path.display()
    ));
    summary.warnings.iter().for_each(warn);
    Ok(ExitCode::SUCCESS)
}

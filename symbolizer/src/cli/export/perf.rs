//! `jitsym export --format perf`.

use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use super::Args;
use super::output::cannot_write;
use crate::cli::input::{self, Input};
use crate::cli::{filter, say, warn};
use crate::export::perf::{self, Directory, Options, Origin};
use crate::perf_data::layout::feature;
use crate::perf_data::{Events, Files};
use crate::views::report::label::count;

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let path = &args.output;
    ensure!(
        path != "-",
        "--format perf writes a directory; name one with -o"
    );
    let home = input::directory(&args.file);
    let holds_input = home.as_ref().zip(path.canonicalize().ok());
    ensure!(
        holds_input.is_none_or(|(home, target)| !home.starts_with(target)),
        "{} holds other files, the input among them; choose a new or empty directory with -o",
        path.display()
    );
    let failed = |error| cannot_write(path, &error);
    Directory::check(path).map_err(failed)?;
    let (profile, data) = match input::identify(&args.file)? {
        Input::Recording(profile) => (input::completed(*profile, &args.file, false), None),
        Input::PerfData(data) => {
            ensure!(
                !data.header.features.contains_key(&feature::AUXTRACE),
                "this perf.data holds a hardware trace, which jitsym does not decode; use `perf inject --jit`"
            );
            let (profile, kernel) = input::symbolize(&data, Events::All, &args.file)?;
            (profile, Some((data, kernel)))
        }
        Input::Jitdump(dump) => {
            ensure!(
                !args.filter.is_set(),
                "a jitdump has no samples to filter; leave out --pid, --tid and --time"
            );
            let summary = perf::write_dump(path, (&dump, &args.file), &input::progress("writing"))
                .map_err(failed)?;
            let summary = summary.with_context(|| {
                format!(
                    "{} lists no whole function; let the runtime exit, or flush it, first",
                    args.file.display()
                )
            })?;
            say(format_args!(
                "wrote {} to {}",
                count(summary.functions, "JIT function"),
                path.display()
            ));
            summary.warnings.iter().for_each(warn);
            return Ok(ExitCode::SUCCESS);
        }
    };
    let selection = args.filter.select(&profile)?;
    let options = Options {
        origin: data.as_ref().map_or(Origin::Recording, |(data, kernel)| {
            Origin::PerfData(data, kernel)
        }),
        all_code: args.all_code,
        files: Files::new(home.as_deref()),
    };
    let summary =
        perf::write(path, &selection, &options, &input::progress("writing")).map_err(failed)?;
    say(format_args!(
        "wrote {} samples and {}; open them with `perf report -i {}`",
        selection.total(),
        count(summary.functions, "JIT function"),
        path.join(perf::DATA_FILE).display()
    ));
    summary.warnings.iter().for_each(warn);
    filter::advise(&selection);
    Ok(ExitCode::SUCCESS)
}

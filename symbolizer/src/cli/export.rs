//! `jitsym export`.

pub(super) mod output;
mod perf;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use super::view::ViewArgs;
use super::{filter, input};
use crate::export::{firefox, folded, pprof, svg};
use crate::profile::{Selection, Tiers};

/// Convert a recording for other tools
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsym export -o flame.svg                            A flame graph of profile.jitsym
  jitsym export --only jit --merge-tiers -o flame.svg   The same, with a box for each of the program's functions
  jitsym export -o profile.json.gz                      A timeline for the Firefox Profiler
  jitsym export app.jitsym --format folded -o - | less  Folded stacks, to a pipe
  jitsym export --pid 4242 --time 5..10 -o part.pprof   Five seconds of one process, for pprof
  jitsym export --format perf -o out                    For `perf report -i out/perf.data`
  jitsym export perf.data --format perf -o out          In place of `perf inject --jit`")]
pub(super) struct Args {
    /// Recordings or perf.data files, directories of them, or - for standard input. For --format perf, also a jitdump
    #[arg(value_name = "FILE|DIR", default_value = input::DEFAULT_FILE)]
    files: Vec<PathBuf>,
    /// What to write [default: by the extension of PATH]
    #[arg(short, long)]
    format: Option<Format>,
    /// Where to write it, or - for standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// With --format perf, also write the functions that were not sampled
    #[arg(long)]
    all_code: bool,
    #[command(flatten)]
    filter: filter::FilterArgs,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One line for each stack, for flame graph tools (.folded, .collapsed)
    Folded,
    /// A flame graph with search and zoom, for a web browser (.svg)
    Svg,
    /// For `go tool pprof` (.pprof, .pb, .pb.gz)
    Pprof,
    /// For the Firefox Profiler and `samply load` (.json, .json.gz)
    Firefox,
    /// A directory with a perf.data, and an ELF file for each JIT function
    Perf,
}

fn is_gzip(path: &Path) -> bool {
    path.extension()
        .is_some_and(|last| last.eq_ignore_ascii_case("gz"))
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        let gzip = is_gzip(path);
        let path = if gzip {
            Path::new(path.file_stem()?)
        } else {
            path
        };
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "folded" | "collapsed" if !gzip => Some(Self::Folded),
            "svg" if !gzip => Some(Self::Svg),
            "pprof" | "pb" => Some(Self::Pprof),
            "json" => Some(Self::Firefox),
            _ => None,
        }
    }
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = &args.output;
    let format = args.format.or_else(|| Format::of(path)).with_context(|| {
        format!(
            "the name `{}` implies no format; choose one with --format, such as --format folded",
            path.display()
        )
    })?;
    output::check_apart(Some(path), &args.files)?;
    ensure!(
        !args.all_code || matches!(format, Format::Perf),
        "only --format perf holds code; leave out --all-code"
    );
    let write: fn(&mut BufWriter<&mut dyn Write>, &Selection, Tiers) -> io::Result<()> =
        match format {
            Format::Perf => return perf::run(&args),
            Format::Folded => |out, selection, tiers| folded::write(out, selection, tiers),
            Format::Svg => |out, selection, tiers| svg::write(out, selection, tiers),
            Format::Pprof => |out, selection, tiers| pprof::write(out, selection, tiers),
            Format::Firefox if is_gzip(path) => {
                |out, selection, tiers| firefox::write_gzip(out, selection, tiers)
            }
            Format::Firefox => |out, selection, tiers| firefox::write(out, selection, tiers),
        };
    let (mut profile, filter) = args.filter.open(&args.files, false)?;
    let filter = args.view.filter(profile.run(), filter)?;
    args.view.lens().apply(&mut profile);
    let selection = filter::select(&profile, &filter)?;
    let tiers = match args.view.merge_tiers {
        true => Tiers::Merged,
        false => Tiers::Split,
    };
    output::write(path, |out| write(out, &selection, tiers))?;
    filter::advise(&selection);
    Ok(ExitCode::SUCCESS)
}

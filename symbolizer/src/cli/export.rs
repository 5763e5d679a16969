//! `jitsym export`.

mod otlp;
pub(super) mod output;
mod perf;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use super::filter;
use super::view::ViewArgs;
use crate::export::{firefox, folded, pprof, svg};
use crate::input;
use crate::profile::{Filter, Profile, Selection, Tiers};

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
  jitsym export perf.data --format perf -o out          In place of `perf inject --jit`
  jitsym export --otlp http://127.0.0.1:4318            To an OpenTelemetry backend")]
pub(super) struct Args {
    /// Recordings or perf.data files, directories of them, or - for standard input. For --format perf, also a jitdump
    #[arg(value_name = "FILE|DIR", default_value = input::DEFAULT_FILE)]
    files: Vec<PathBuf>,
    /// What to write [default: by the extension of PATH]
    #[arg(short, long)]
    format: Option<Format>,
    /// Where to write it, or - for standard output
    #[arg(short, long, value_name = "PATH", required_unless_present = "otlp")]
    output: Option<PathBuf>,
    /// Send it to the OpenTelemetry backend with this base address
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// With --format otlp, also label by pid and thread id
    #[arg(long)]
    with_ids: bool,
    /// With --format perf, also write the functions that were not sampled
    #[arg(long)]
    all_code: bool,
    #[command(flatten)]
    filter: filter::FilterArgs,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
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
    /// The body of a request to an OpenTelemetry backend (.otlp, .otlp.gz)
    Otlp,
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
            "otlp" => Some(Self::Otlp),
            "json" => Some(Self::Firefox),
            _ => None,
        }
    }
}

impl Args {
    fn format(&self, path: &Path) -> anyhow::Result<Format> {
        let implied = Format::of(path).or(self.otlp.as_ref().map(|_| Format::Otlp));
        let format = self.format.or(implied).with_context(|| {
            format!(
                "the name `{}` implies no format; choose one with --format, such as --format folded",
                path.display()
            )
        })?;
        ensure!(
            !self.all_code || format == Format::Perf,
            "only --format perf holds code; leave out --all-code"
        );
        ensure!(
            (self.otlp.is_none() && !self.with_ids) || format == Format::Otlp,
            "--otlp and --with-ids go with --format otlp; leave them out, or change the format"
        );
        Ok(format)
    }

    fn open(&self) -> anyhow::Result<(Profile, Filter)> {
        let (mut profile, filter) = self.filter.open(&self.files, false)?;
        let filter = self.view.filter(profile.run(), filter)?;
        self.view.lens().apply(&mut profile);
        Ok((profile, filter))
    }
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Only a request that is sent needs no path.
    let path = args.output.as_deref().unwrap_or(Path::new(""));
    let format = args.format(path)?;
    output::check_apart(Some(path), &args.files)?;
    let write: fn(&mut BufWriter<&mut dyn Write>, &Selection, Tiers) -> io::Result<()> =
        match format {
            Format::Perf => return perf::run(&args, path),
            Format::Otlp => return otlp::run(&args).map(|()| ExitCode::SUCCESS),
            Format::Folded => |out, selection, tiers| folded::write(out, selection, tiers),
            Format::Svg => |out, selection, tiers| svg::write(out, selection, tiers),
            Format::Pprof => |out, selection, tiers| pprof::write(out, selection, tiers),
            Format::Firefox if is_gzip(path) => {
                |out, selection, tiers| firefox::write_gzip(out, selection, tiers)
            }
            Format::Firefox => |out, selection, tiers| firefox::write(out, selection, tiers),
        };
    let (profile, filter) = args.open()?;
    let selection = filter::select(&profile, &filter)?;
    let tiers = match args.view.merge_tiers {
        true => Tiers::Merged,
        false => Tiers::Split,
    };
    output::write(path, |out| write(out, &selection, tiers))?;
    filter::advise(&selection);
    Ok(ExitCode::SUCCESS)
}

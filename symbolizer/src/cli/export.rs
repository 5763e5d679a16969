//! `jitsym export`.

pub(super) mod output;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use super::report::input;
use crate::export::{firefox, folded, pprof, svg};

/// Convert a recording for other tools
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsym export -o flame.svg                            A flame graph of profile.jitsym
  jitsym export -o profile.json.gz                      A timeline for the Firefox Profiler
  jitsym export app.jitsym --format folded -o - | less  Folded stacks, to a pipe
  jitsym export --pid 4242 --time 5..10 -o part.pprof   Five seconds of one process, for pprof")]
pub(super) struct Args {
    /// The recording, or - for standard input
    #[arg(default_value = input::DEFAULT_FILE)]
    file: PathBuf,
    /// What to write [default: by the extension of PATH]
    #[arg(short, long)]
    format: Option<Format>,
    /// Where to write it, or - for standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    filter: input::FilterArgs,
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
    ensure!(
        !output::is_same_file(&args.file, path),
        "{} is the recording itself; choose another path with -o",
        path.display()
    );
    let profile = input::open(&args.file)?;
    let selection = args.filter.select(&profile)?;
    match format {
        Format::Folded => output::write(path, |out| folded::write(out, &selection))?,
        Format::Svg => output::write(path, |out| svg::write(out, &selection))?,
        Format::Pprof => output::write(path, |out| pprof::write(out, &selection))?,
        Format::Firefox if is_gzip(path) => {
            output::write(path, |out| firefox::write_gzip(out, &selection))?
        }
        Format::Firefox => output::write(path, |out| firefox::write(out, &selection))?,
    }
    input::advise(&selection);
    Ok(ExitCode::SUCCESS)
}

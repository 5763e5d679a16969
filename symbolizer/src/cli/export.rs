//! `jitsym export`.

pub(super) mod output;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use super::report::input;
use crate::export::folded;

/// Convert a recording for other tools
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsym export -o stacks.folded                        Folded stacks of profile.jitsym
  jitsym export app.jitsym --format folded -o - | less  The same, to a pipe
  jitsym export --pid 4242 --time 5..10 -o part.folded  Five seconds of one process")]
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
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "folded" | "collapsed" => Some(Self::Folded),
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
    }
    input::advise(&selection);
    Ok(ExitCode::SUCCESS)
}

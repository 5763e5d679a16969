//! `jitsym annotate`.

use std::io::{self, BufWriter, Write as _};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};

use super::view::EventArg;
use super::{filter, say, warn};
use crate::input;
use crate::profile::{FunctionId, Functions, Tiers};
use crate::runtimes;
use crate::views::annotate;
use crate::views::cells::terminal_width;
use crate::views::lens::Lens;
use crate::views::{label, report};

/// Disassemble a function, with each instruction's share of its samples
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsym annotate parse                     The hottest version of parse in profile.jitsym
  jitsym annotate parse --all-versions      Every compilation of it that was sampled
  jitsym annotate parse --time 10.. -p 42   What ran in one process after ten seconds
  jitsym annotate memcpy --syntax att       Native code, in AT&T syntax")]
pub(super) struct Args {
    /// A whole name, or else part of one
    function: String,
    /// A recording or perf.data, a directory of them, or - for standard input. It can be repeated [default: profile.jitsym]
    #[arg(short, long, value_name = "FILE|DIR")]
    input: Vec<PathBuf>,
    /// More of them
    #[arg(value_name = "FILE|DIR")]
    more: Vec<PathBuf>,
    /// How to spell instructions
    #[arg(long, default_value = "intel")]
    syntax: Syntax,
    /// Show the Nth of the functions that match, as they are listed without this flag
    #[arg(long, value_name = "N")]
    candidate: Option<NonZeroUsize>,
    /// Show the Nth compiled version to be sampled [default: the hottest]
    #[arg(long, value_name = "N")]
    version: Option<NonZeroUsize>,
    /// Show every version that was sampled
    #[arg(long, conflicts_with = "version")]
    all_versions: bool,
    #[command(flatten)]
    filter: filter::FilterArgs,
    #[command(flatten)]
    event: EventArg,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Syntax {
    Intel,
    Att,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut paths = [&args.input[..], &args.more].concat();
    paths.extend(paths.is_empty().then(|| input::DEFAULT_FILE.into()));
    let (mut profile, mut filter) = args.filter.open(&paths, false)?;
    filter.events = args.event.events(profile.run())?;
    Lens::default().apply(&mut profile);
    let selection = filter::select(&profile, &filter)?;
    let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
    let name = &args.function;
    let candidates = report::find(&functions, name);
    let id = match (&candidates[..], args.candidate) {
        ([], _) => {
            filter::advise(&selection);
            bail!(
                "no sampled function has `{name}` in its name; `jitsym report --limit 0` lists them"
            )
        }
        (_, Some(number)) => *candidates.get(number.get() - 1).with_context(|| {
            format!(
                "there is no candidate {number}; choose one from 1 to {}",
                candidates.len()
            )
        })?,
        ([only], None) => *only,
        (_, None) => {
            say(format_args!(
                "error: {} functions match `{name}`; choose one with --candidate N, more of its name, or --pid",
                candidates.len()
            ));
            annotate::write_candidates(
                &mut io::stderr(),
                &functions,
                &candidates,
                terminal_width(),
            )?;
            return Ok(ExitCode::FAILURE);
        }
    };
    let shown = show(&args, &functions, id);
    for notice in profile.notices_for(&selection.filter) {
        warn(&notice.text);
    }
    shown.map(|()| ExitCode::SUCCESS)
}

fn show(args: &Args, functions: &Functions, id: FunctionId) -> anyhow::Result<()> {
    let (name, versions) = (label::name(&functions[id]), functions.versions(id));
    let syntax = match args.syntax {
        Syntax::Intel => annotate::Syntax::Intel,
        Syntax::Att => annotate::Syntax::Att,
    };
    let chosen = match args.version {
        Some(number) => vec![Some(number.get() - 1)],
        None if args.all_versions => (0..versions.len()).map(Some).collect(),
        // The name as the runtime wrote it may single out a tier.
        None => vec![annotate::hottest(functions, id, |symbol| {
            *symbol.name == args.function
        })],
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut notes, mut is_first) = (Vec::new(), true);
    for &version in &chosen {
        let listing = match annotate::listing(functions, id, version, syntax) {
            Ok(listing) => listing,
            Err(error) if chosen.len() == 1 => bail!("cannot annotate {name}: {error}"),
            Err(error) => {
                warn(format_args!(
                    "version {} is left out: {error}",
                    version.unwrap_or(0) + 1
                ));
                continue;
            }
        };
        let gap = if std::mem::take(&mut is_first) {
            ""
        } else {
            "\n"
        };
        write!(out, "{gap}")
            .and_then(|()| annotate::write_text(&mut out, functions, &listing, !args.all_versions))
            .and_then(|()| out.flush())
            .context("cannot write the listing")?;
        for note in listing.notes {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
    ensure!(
        !is_first,
        "cannot annotate {name}: none of its versions has code"
    );
    notes
        .iter()
        .for_each(|note| say(format_args!("note: {note}")));
    Ok(())
}

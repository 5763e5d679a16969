//! `jitsym diff`.

use std::io::{self, BufWriter, Write as _};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, ensure};

use super::export::output;
use super::view::ViewArgs;
use super::{filter, warn};
use crate::export::svg;
use crate::input;
use crate::profile::{Filter, Functions, GroupBy, Profile, Selection, Tiers};
use crate::runtimes;
use crate::views::cells::terminal_width;
use crate::views::diff::{self, Diff, Share};

const DEFAULT_ROWS: usize = 20;

/// Show which functions rose and fell between two recordings
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsym diff old.jitsym new.jitsym                  What takes more of the CPU, and what less
  jitsym diff monday/ tuesday/ --only jit            Two directories, in the program's own functions
  jitsym diff old.jitsym new.jitsym --event off-cpu  Where it waits more
  jitsym diff old.jitsym new.jitsym -o change.svg    A flame graph, red where time has grown")]
pub(super) struct Args {
    /// The earlier recording, directory of recordings, or perf.data
    before: PathBuf,
    /// The later one
    after: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write a differential flame graph
    #[arg(short, long, value_name = "FILE.svg")]
    output: Option<PathBuf>,
    /// Which share to compare
    #[arg(short, long, value_name = "KEY", default_value = "charged")]
    sort: Share,
    /// Show at most N rows, or all for 0 [default: 20, and all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    view: ViewArgs,
}

impl Args {
    fn open(&self, path: &Path) -> anyhow::Result<Profile> {
        let (mut profile, _) = input::open(&[path.to_owned()], Default::default(), false)?;
        self.view.lens().apply(&mut profile);
        Ok(profile)
    }

    fn select<'a>(&self, path: &Path, profile: &'a Profile) -> anyhow::Result<Selection<'a>> {
        let selection = || {
            let mut filter = self.view.filter(profile.run(), Filter::default())?;
            filter.group_by.get_or_insert(GroupBy::None);
            filter::select(profile, &filter)
        };
        selection().with_context(|| format!("cannot compare {}", path.display()))
    }
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (paths, graph) = ([&args.before, &args.after], args.output.as_deref());
    output::check_apart(graph, paths)?;
    let profiles = [args.open(paths[0])?, args.open(paths[1])?];
    let before = args.select(paths[0], &profiles[0])?;
    let after = args.select(paths[1], &profiles[1])?;
    let [first, second] = [&before, &after].map(|it| it.filter.events.name(it.profile.run()));
    let are_times = [&before, &after]
        .iter()
        .all(|it| it.measure.time(1).is_some());
    ensure!(
        first == second || are_times,
        "{} has the event {first} and {} has {second}; choose one that both have with --event",
        paths[0].display(),
        paths[1].display()
    );
    if let Some(path) = graph {
        output::write(path, |out| svg::write_diff(out, [&before, &after]))?;
    }
    if graph.is_none_or(|path| path != "-") {
        let sides =
            [&before, &after].map(|it| Functions::new(it, Tiers::Merged, runtimes::splitter));
        print(&args, &Diff::new(sides.each_ref(), args.sort))
            .context("cannot write the comparison")?;
    }
    for (path, selection) in paths.into_iter().zip([&before, &after]) {
        for notice in selection.profile.notices_for(&selection.filter) {
            warn(format_args!("{}: {}", path.display(), notice.text));
        }
    }
    filter::hint_for(&after);
    Ok(ExitCode::SUCCESS)
}

fn print(args: &Args, diff: &Diff) -> io::Result<()> {
    let limit = super::view::row_limit(args.limit, args.json, DEFAULT_ROWS);
    let mut out = BufWriter::new(io::stdout().lock());
    match args.json {
        true => diff::write_json(&mut out, diff, limit)?,
        false => diff::write_text(&mut out, diff, limit, limit.and(terminal_width()))?,
    }
    out.flush()
}

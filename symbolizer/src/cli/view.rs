//! The arguments that say how samples are shown, in `top`, `report`, `export` and `diff` alike.

use anyhow::bail;

use crate::profile::{Event, Events, Filter, GroupBy, Order, Run, Tiers};
use crate::text::printable;
use crate::views::lens::Lens;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct EventArg {
    /// What to add up: cpu, off-cpu (waits), wall (both), one kind of wait, or an event of a perf.data [default: cpu]
    #[arg(short, long, value_name = "NAME", help_heading = "View")]
    event: Option<String>,
}

impl EventArg {
    pub(super) fn is_set(&self) -> bool {
        self.event.is_some()
    }

    pub(super) fn events(&self, run: &Run) -> anyhow::Result<Events> {
        let (Some(name), known) = (self.event.as_deref(), Events::of(run)) else {
            return Ok(Events::Main);
        };
        let find = |test: &dyn Fn(Events) -> bool| known.iter().copied().find(|&it| test(it));
        // perf spells an event with its unit and its modifiers, as in `cpu_core/cycles/P`.
        let has_word = |it: Events| it.name(run).split(['/', ':']).any(|word| word == name);
        let is_cpu = |it: Events| match it.single(run) {
            Some(Event::Counter(at)) => {
                name == "cpu"
                    && run
                        .counter(at)
                        .is_some_and(|it| it.frequency > 0 || it.is_clock())
            }
            _ => false,
        };
        let found = find(&|it| it.name(run) == name).or_else(|| find(&is_cpu));
        if let Some(events) = found.or_else(|| find(&has_word)) {
            return Ok(events);
        }
        let with_waits = Run {
            has_waits: true,
            ..Run::default()
        };
        if Events::of(&with_waits)
            .iter()
            .any(|it| it.has_waits() && it.name(run) == name)
        {
            bail!("--event {name} needs waits, and there are none; record with --off-cpu");
        }
        let names: Vec<_> = known.iter().map(|it| printable(it.name(run))).collect();
        bail!(
            "there are no samples of an event `{name}`; choose from {}",
            names.join(", ")
        )
    }
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "View")]
pub(super) struct ViewArgs {
    #[command(flatten)]
    pub event: EventArg,
    /// Keep only the functions of runtimes, and charge native and kernel time to the nearest
    #[arg(long, value_name = "CODE")]
    only: Option<Only>,
    /// Whose samples share a row, or a root of a flame graph
    #[arg(long, value_name = "KEY")]
    group_by: Option<Grouping>,
    /// Give all compilation tiers of a function one name, as tables do anyway
    #[arg(long)]
    pub merge_tiers: bool,
    /// Leave out the waits of threads that have no work
    #[arg(long)]
    no_idle: bool,
    /// Only the threads that have this in their names
    #[arg(long, value_name = "NAME")]
    thread: Vec<String>,
    /// Leave out the samples that have this in the name of a function on their stacks
    #[arg(long, value_name = "FUNCTION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    ignore: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Only {
    Jit,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Grouping {
    Process,
    Program,
    Container,
    Thread,
    None,
}

impl ViewArgs {
    pub(super) fn lens(&self) -> Lens {
        Lens {
            only_jit: self.only.is_some(),
            ignored: self.ignore.clone(),
        }
    }

    pub(super) fn group_by(&self) -> Option<GroupBy> {
        self.group_by.map(|by| match by {
            Grouping::Process => GroupBy::Process,
            Grouping::Program => GroupBy::Program,
            Grouping::Container => GroupBy::Container,
            Grouping::Thread => GroupBy::Thread,
            Grouping::None => GroupBy::None,
        })
    }

    /// `filter`, with what these arguments add to it for this run.
    pub(super) fn filter(&self, run: &Run, filter: Filter) -> anyhow::Result<Filter> {
        Ok(Filter {
            events: self.event.events(run)?,
            hides_idle: self.no_idle,
            thread_names: self.thread.clone(),
            group_by: self.group_by(),
            ..filter
        })
    }
}

/// The rows to show for `--limit`, or `None` for all. A table has so many by `default`, and JSON has all.
pub(super) fn row_limit(limit: Option<usize>, is_json: bool, default: usize) -> Option<usize> {
    limit.or((!is_json).then_some(default)).filter(|&it| it > 0)
}

/// How functions are ranked in a table.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct RankArgs {
    /// What to rank by
    #[arg(short, long, value_name = "KEY", default_value = "self")]
    sort: Sort,
    /// Give each compilation tier of a function its own row
    #[arg(long, conflicts_with = "merge_tiers")]
    split_tiers: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    #[value(name = "self")]
    Own,
    Total,
}

impl From<Sort> for Order {
    fn from(sort: Sort) -> Self {
        match sort {
            Sort::Own => Self::Own,
            Sort::Total => Self::Total,
        }
    }
}

impl RankArgs {
    pub(super) fn order(&self) -> Order {
        self.sort.into()
    }

    pub(super) fn tiers(&self) -> Tiers {
        match self.split_tiers {
            true => Tiers::Split,
            false => Tiers::Merged,
        }
    }
}

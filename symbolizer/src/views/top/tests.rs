use std::os::unix::fs::PermissionsExt as _;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers, MouseEvent, MouseEventKind};
use ratatui::style::Modifier;
use serde_json::{Value, json};

use super::data::{Cost, Extra, SampleWindow, Scope, Snapshot, Span, Table, save};
use super::screen::harness::Harness;
use super::*;
use crate::profile::testing::{
    SECOND, every_kind, jit, named, profile_of, sample, unnamed, weighed,
};
use crate::profile::{
    self, CodeKind, CodeOrigin, Filter, Frame, Functions, HookSet, JitDetail, JitFile, JitFormat,
    LineRow, Losses, Notice, Process, Reason, Record, Run, SourceLine, Status, Symbol,
};
use crate::runtimes;
use crate::units::{Address, Pid, ProcessId, Timestamp};

const WINDOW: Duration = Duration::from_secs(10);
const TENTH: u64 = SECOND / 10;

fn live() -> SampleWindow {
    let run = Run {
        started_unix_ns: 1_700_000_000 * SECOND,
        frequency: 10,
        target: "all processes".into(),
        hooks: Some(HookSet::Fentry),
        ..Run::default()
    };
    SampleWindow::live(&run, WINDOW, true)
}

fn process(pid: u32, comm: &str, loads: Option<u64>) -> Process {
    let file = |loads| JitFile {
        path: format!("/tmp/perf-{pid}.map"),
        format: JitFormat::PerfMap,
        bytes_read: 0,
        loads,
        damaged: 0,
        written: None,
    };
    Process {
        id: ProcessId(pid.into()),
        pid: Pid(pid),
        comm: comm.into(),
        jit_files: loads.map(file).into_iter().collect(),
        ..Process::default()
    }
}

fn status(time: u64, samples: u64) -> Record {
    Record::Status(Status {
        time: Timestamp(time),
        lost: Losses {
            samples,
            ..Losses::default()
        },
        ..Status::default()
    })
}

/// A frame in a loop, compiled at `second`.
fn parse(second: u64) -> Arc<Frame> {
    let start = 0x1000 * (second + 1);
    let mut symbol = Symbol::new(CodeKind::Jit, "JS:*parse /no/app.js:3:1", start, 7);
    symbol.code = Box::<[u8]>::from([0x31, 0xc0, 0xff, 0xc0, 0x75, 0xfc, 0xc3]).into();
    let lines = [(0, 4), (2, 5)].map(|(offset, line)| {
        let file = "/no/app.js".into();
        let source = Some(SourceLine { file, line });
        LineRow { offset, source }
    });
    symbol.jit = Some(JitDetail {
        origin: CodeOrigin::File(JitFormat::Jitdump),
        writer_pid: Pid(1),
        index: second,
        loaded: Timestamp(second * SECOND),
        lines: lines.into(),
        unwind: None,
    });
    Arc::new(Frame::new(Address(start + 2), Ok(Arc::new(symbol))))
}

/// Ten seconds of a contained Node that keeps recompiling, of CPython, and of a JVM with no map.
fn host() -> SampleWindow {
    let frame = |kind, name, address| Arc::new(named(kind, name, address));
    let main = frame(CodeKind::Native, "main", 1);
    let eval = frame(CodeKind::Native, "_PyEval_EvalFrameDefault", 2);
    let copy = frame(CodeKind::Kernel, "copy_page", 3);
    let (serve, odd) = (jit("JS:^serve /no/app.js:9:1", 4), jit("漢字\x1b[2J", 5));
    let (score, lost) = (
        jit("py::score:/no/rank.py", 6),
        unnamed(Reason::NoJitFile, 7),
    );
    let node = |loads| Process {
        deployment: crate::profile::testing::in_container(),
        inner_pid: Some(Pid(1)),
        ..process(41, "node", Some(loads))
    };
    let others = [process(42, "python3", Some(7)), process(43, "java", None)];
    let mut records: Vec<_> = others.map(|it| Record::Process(it.into())).into();
    for second in 0..10 {
        let (parse, start) = (parse(second), second * SECOND);
        records.push(status(start, 0));
        records.push(Record::Process(node(100 + 3 * second).into()));
        for step in 1..=10 {
            let mut add = |pid, frames: &[&Arc<Frame>]| {
                let frames: Vec<_> = frames.iter().copied().cloned().collect();
                let sample = sample(pid, start + step * TENTH, &frames);
                records.push(weighed(sample, profile::Event::Cpu, TENTH));
            };
            match step {
                1 => add(41, &[&copy, &parse, &serve, &main]),
                2 => add(41, &[&odd, &serve, &main]),
                _ => add(41, &[&parse, &serve, &main]),
            }
            if step <= second {
                add(42, &[&eval, &score, &main]);
            }
            if step <= 3 {
                add(43, &[&lost]);
            }
        }
    }
    let (process, text) = (None, "a dump is damaged".into());
    records.extend([
        Record::Notice(Notice { process, text }),
        status(10 * SECOND, 0),
    ]);
    let mut sample_window = live();
    sample_window.absorb(records);
    sample_window
}

impl Harness {
    /// Presses a key for each character, where `\n` is Enter and `~` is Escape.
    fn keys(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '\n' => KeyCode::Enter,
                '~' => KeyCode::Esc,
                _ => KeyCode::Char(key),
            };
            self.send(&Event::Key(code.into()));
            self.settle();
        }
        self
    }

    fn text(&self) -> String {
        self.terminal.backend().to_string()
    }

    /// The highlighted text below the header.
    fn selected(&self) -> String {
        let buffer = self.terminal.backend().buffer();
        let cells = buffer
            .content
            .iter()
            .skip(3 * usize::from(buffer.area.width));
        let cells = cells.filter(|cell| cell.modifier.contains(Modifier::REVERSED));
        cells.map(|cell| cell.symbol()).collect()
    }
}

fn screen() -> Harness {
    Harness::new(host(), 80, 24)
}

fn table(sample_window: &SampleWindow, span: Span) -> Table {
    let scope = Scope {
        span,
        ..Scope::default()
    };
    let filtered = sample_window.filtered(&scope);
    let selection = filtered.select();
    Table::new(
        sample_window,
        &scope,
        &Functions::new(&selection, scope.tiers, runtimes::splitter),
        None,
    )
}

#[test]
fn each_view_at_80_by_24() {
    for (name, keys) in [
        ("functions", ""),
        ("filtered", "/PYTHON\n"),
        ("processes", "2G"),
        ("threads", "2\n"),
        ("details", "\n"),
        ("code", "a"),
        ("flame", "3"),
        ("flame_searched_and_zoomed", "3/serve\n\n"),
        ("log", "4"),
        ("timeline", "5vjj"),
        ("narrowed_in_time", "5vjj\n1"),
        ("help", "?"),
    ] {
        insta::assert_snapshot!(name, screen().keys(keys).text());
    }
    insta::assert_snapshot!("wide", Harness::new(host(), 130, 18).text());
}

fn printed(json: bool) -> String {
    let options = Options {
        filter: Filter::default(),
        lens: Default::default(),
        pace: Pace {
            delay: WINDOW,
            eager: false,
        },
        refreshes: None,
        window: WINDOW,
        order: Order::Own,
        tiers: Tiers::Merged,
    };
    let format = plain::Format {
        json,
        limit: Some(6),
        width: 200,
    };
    let cost = Cost {
        cpu: 0.25,
        resident_bytes: 30 << 20,
    };
    let (page, _) = plain::refresh(&host(), &options, format, Some(cost)).unwrap();
    String::from_utf8(page).unwrap()
}

#[test]
fn plain_text() {
    insta::assert_snapshot!(printed(false));
}

#[test]
fn json_is_a_report_of_the_window_on_one_line() {
    let line = printed(true);
    assert_eq!(line.find('\n'), Some(line.len() - 1));
    let object: Value = serde_json::from_str(&line).unwrap();
    assert_eq!(object["version"], 1);
    assert_eq!(object["functions"][0]["name"], "parse");
    let node = json!({ "pid": 41, "cpu": 100.0, "compilations_per_second": 2.7 });
    assert_eq!(object["refresh"]["processes"][0], node);
    assert_eq!(object["refresh"]["to"], 10.0);
}

#[test]
fn advice_is_given_once_although_its_numbers_change() {
    let (mut sample_window, mut advised) = (host(), super::advice::Advised::default());
    sample_window.absorb(vec![status(10 * SECOND, 5)]);
    let news = advised.news(&table(&sample_window, Span::Recent).overview);
    let starts: Vec<_> = news.iter().map(|line| &line[..5]).collect();
    assert_eq!(starts, ["warni", "warni", "hint:", "     "]);
    sample_window.absorb(vec![status(11 * SECOND, 9)]);
    assert_eq!(
        advised.news(&table(&sample_window, Span::Recent).overview),
        [""; 0]
    );
}

#[test]
fn the_selection_stays_on_its_function_when_rows_move() {
    let mut screen = screen();
    assert!(screen.keys("j").selected().contains("score"));
    let (mut sample_window, risen) = (host(), [jit("risen", 9)]);
    let one = |_| weighed(sample(41, 10 * SECOND, &risen), profile::Event::Cpu, TENTH);
    sample_window.absorb((0..500).map(one).collect());
    screen.app.show(Snapshot {
        query: screen.app.query(),
        table: table(&sample_window, Span::Recent).into(),
        extra: Extra::Nothing,
    });
    screen.draw();
    assert!(screen.selected().contains("score"), "{}", screen.text());
    screen.send(&Event::Mouse(MouseEvent {
        kind: MouseEventKind::ScrollUp,
        column: 0,
        row: 0,
        modifiers: KeyModifiers::NONE,
    }));
    assert!(screen.selected().contains("risen"));
}

#[test]
fn narrowing_holds_in_every_view_until_escape() {
    let mut screen = screen();
    let text = screen.keys("2j\n\n").text();
    assert!(text.contains("[python3 42] [thread 42]") && text.contains("score"));
    for keys in ["", "3", "1~"] {
        assert!(!screen.keys(keys).text().contains("parse"));
    }
    assert!(screen.keys("~").text().contains("parse"));
}

#[test]
fn the_flame_graph_is_walked_and_can_show_one_kind_of_code() {
    let mut screen = screen();
    assert!(screen.keys("3G").text().contains("(10 samples) copy_page"));
    assert!(screen.keys("gjl").selected().contains("python3"));
    assert!(screen.keys("cj").selected().contains("score"));
    assert!(screen.keys("d").text().contains("Callees (none sampled)"));
    assert!(screen.keys("ccc").text().contains("Callees (1)"));
}

#[test]
fn details_of_one_kind_of_code_see_through_the_others() {
    let mut screen = screen();
    assert!(screen.keys("/copy\n\n").selected().contains("parse"));
    assert!(screen.keys("cc").selected().contains("main"));
}

#[test]
fn tiers_split_and_a_recording_keeps_its_filter() {
    let pids = vec![Pid(42)];
    let filter = Filter {
        pids,
        ..Filter::default()
    };
    let sample_window = SampleWindow::recorded(profile_of(every_kind()), filter, WINDOW);
    let mut screen = Harness::new(sample_window, 120, 24);
    assert!(!screen.text().contains("sparkplug") && !screen.text().contains("no-jit-file"));
    assert!(screen.keys("t").text().contains("sparkplug"));
}

#[test]
fn the_window_moves_on_and_the_whole_run_stays_until_a_reset() {
    let (mut sample_window, frames) = (live(), [jit("f", 1)]);
    for second in 1..=100 {
        let lost = second.min(50);
        sample_window.absorb(vec![
            sample(1, second * SECOND, &frames),
            status(second * SECOND, lost),
        ]);
    }
    let counts = |sample_window: &SampleWindow, span| {
        let overview = table(sample_window, span).overview;
        (overview.counts.total, overview.lost)
    };
    assert_eq!(counts(&sample_window, Span::Recent), (11, 0));
    assert_eq!(counts(&sample_window, Span::Whole), (100, 50));
    sample_window.reset();
    sample_window.absorb(
        [99, 101]
            .map(|second| sample(1, second * SECOND, &frames))
            .into(),
    );
    assert_eq!(counts(&sample_window, Span::Whole), (1, 0));
    assert_eq!(sample_window.emptiness(), None);
}

#[test]
fn saving_makes_a_new_private_file_of_the_samples_in_view() {
    let directory = tempfile::tempdir().unwrap();
    let [taken, new] = ["top-1.jitsym", "top-2.jitsym"].map(|name| directory.path().join(name));
    std::os::unix::fs::symlink("elsewhere", &taken).unwrap();
    let scope = Scope {
        process: Some(ProcessId(42)),
        ..Scope::default()
    };
    save(&host(), &scope, directory.path()).unwrap();
    assert_eq!(crate::Recording::open(&new).unwrap().samples().count(), 45);
    assert_eq!(new.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!taken.exists());
    assert!(
        save(&host(), &scope, &taken)
            .unwrap_err()
            .contains("writable")
    );
    assert!(
        save(&live(), &scope, directory.path())
            .unwrap_err()
            .contains("no samples")
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn any_keys_at_any_size_draw_no_control_character(
        steps in prop::collection::vec(("[1-4jjklhgGnsctmpad?/\n\n~漢]{1,3}", 0..40u16, 0..16u16), 1..12),
        is_empty in prop::bool::weighted(0.1),
    ) {
        let mut screen = Harness::new(if is_empty { live() } else { host() }, 80, 24);
        for (keys, width, height) in steps {
            screen.terminal.backend_mut().resize(width, height);
            screen.keys(&keys);
            let cells = &screen.terminal.backend().buffer().content;
            prop_assert!(!cells.iter().any(|cell| cell.symbol().contains(char::is_control)));
        }
    }
}

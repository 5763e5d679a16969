//! `export --format perf`, as perf and binutils see it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use jitsym_tests::{
    Jit, Judge, Lab, NODE_HOT, Outcome, Recorder, Session, Stack, require, test_jit_path,
};

/// Runs a tool to its end. perf keeps its cache in the lab.
#[track_caller]
pub(crate) fn tool(lab: &Lab, program: &str, arguments: &[&str]) -> Outcome {
    let mut command = lab.command(program);
    command.args(arguments).env("HOME", lab.path("home"));
    // In a UTF-8 locale, readelf prints only the first byte of a wide character.
    command.env("LC_ALL", "C");
    lab.spawn(&mut command).finish().success()
}

#[track_caller]
pub(crate) fn export(lab: &Lab, arguments: &[&str]) -> Outcome {
    lab.jitsym(&[&["export", "--format", "perf"], arguments].concat())
}

/// A sample as `perf script` shows it.
pub(crate) struct PerfSample {
    pub comm: String,
    pub time: String,
    /// Each frame's name and file, outermost first.
    pub frames: Vec<(String, String)>,
}

impl PerfSample {
    /// `options` are perf's own, and come before `script`.
    #[track_caller]
    pub(crate) fn all(lab: &Lab, options: &[&str], data: &str) -> Vec<Self> {
        let script = [
            "script",
            "--no-inline",
            "--no-demangle",
            "--ns",
            "-F",
            "comm,time,ip,sym,dso",
            "-i",
            data,
        ];
        let shown = tool(lab, "perf", &[options, &script].concat());
        assert_eq!(shown.stderr, "", "perf has a complaint");
        let parse = |block: &str| {
            let mut lines = block.lines();
            let (comm, time) = lines.next()?.trim().rsplit_once(' ')?;
            let frames = lines.rev().map(|line| {
                let (name, file) = line.trim().split_once(' ')?.1.rsplit_once(" (")?;
                Some((name.to_owned(), file.trim_end_matches(')').to_owned()))
            });
            Some(Self {
                comm: comm.trim().into(),
                time: time.into(),
                frames: frames.collect::<Option<_>>()?,
            })
        };
        let blocks = shown.stdout.split_terminator("\n\n");
        blocks
            .map(|block| parse(block).unwrap_or_else(|| panic!("a strange sample: {block}")))
            .collect()
    }

    pub(crate) fn jit_names(&self) -> impl Iterator<Item = &str> {
        let jitted = self
            .frames
            .iter()
            .filter(|(_, file)| file.contains("/jitted-"));
        jitted.map(|(name, _)| name.as_str())
    }

    /// Spelled as in folded output, except that perf has no reason for an unnamed frame.
    pub(crate) fn stack(&self) -> Stack {
        let frames = self.frames.iter().map(|(name, file)| match file.as_str() {
            "//anon" if name == "[unknown]" => "[unknown: perf]".into(),
            "[kernel.kallsyms]" => format!("{name}_[k]"),
            _ if file.ends_with("/kernel.ko") => format!("{name}_[k]"),
            _ => name.replace(';', ":"),
        });
        Stack {
            comm: self.comm.clone(),
            frames: frames.collect(),
            count: 1,
        }
    }
}

pub(crate) fn perf_stacks(samples: &[PerfSample]) -> Vec<Stack> {
    samples.iter().map(PerfSample::stack).collect()
}

/// Counts stacks by their kernel frames, unnamed JIT frames and those that are `wanted`. In a
/// library, perf may prefer another of a function's names.
pub(crate) fn tally(stacks: &[Stack], wanted: impl Fn(&str) -> bool) -> BTreeMap<Vec<String>, u64> {
    let mut counts = BTreeMap::new();
    for stack in stacks {
        let frames = stack
            .frames
            .iter()
            .filter_map(|frame| match frame.strip_prefix("[unknown") {
                Some(_) if frame.ends_with("_[k]") => None,
                Some(rest) => (rest.matches(' ').count() == 1).then(|| "[unknown]".into()),
                None => (wanted(frame) || frame.ends_with("_[k]")).then(|| frame.clone()),
            });
        *counts.entry(frames.collect()).or_default() += stack.count;
    }
    counts
}

pub(crate) fn jitted_files(lab: &Lab, directory: &str) -> BTreeSet<String> {
    let entries = fs::read_dir(lab.path(directory)).expect("the export is there");
    let names = entries.map(|entry| {
        entry
            .expect("an entry")
            .file_name()
            .to_string_lossy()
            .into_owned()
    });
    names.filter(|name| name.starts_with("jitted-")).collect()
}

/// Asserts that readelf and objdump read the files without a warning, and returns what they say.
#[track_caller]
fn inspect(lab: &Lab, files: &[String]) -> String {
    let files: Vec<_> = files.iter().map(String::as_str).collect();
    let outputs = [("readelf", "-aWw"), ("objdump", "-dlW")].map(|(program, flags)| {
        let outcome = tool(lab, program, &[&[flags], &files[..]].concat());
        assert_eq!(outcome.stderr, "", "{program} has a complaint");
        outcome.stdout
    });
    outputs.concat()
}

/// Asserts that `perf report` and `perf annotate` say of the hottest version of a function what
/// `jitsym annotate` says: its samples, where its instructions start, and the samples of each.
#[track_caller]
fn assert_same_annotation(lab: &Lab, options: &[&str], data: &str, function: &str) {
    let ours = lab.jitsym(&["annotate", function]).success().stdout;
    let mut lines = ours
        .lines()
        .skip_while(|line| !line.ends_with("INSTRUCTION"));
    let heading = lines.next().expect("a table");
    let end_of = |column: &str| heading.find(column).expect("a column") + column.len();
    let instructions: Vec<(u64, u64)> = lines
        .filter_map(|line| {
            let cell =
                |from, to| Some(line.get(end_of(from)..end_of(to))?.trim_matches([' ', '>']));
            let offset = u64::from_str_radix(cell("CALLED", "OFFSET")?, 16).ok()?;
            Some((offset, cell("SELF", "SAMPLES")?.parse().unwrap_or(0)))
        })
        .collect();
    let total: u64 = instructions.iter().map(|(_, samples)| samples).sum();
    assert!(total > 0, "{ours}");

    let perf = |arguments: &[&str]| {
        tool(
            lab,
            "perf",
            &[options, arguments, &["--stdio", "-i", data]].concat(),
        )
        .stdout
    };
    let report = perf(&[
        "report",
        "--no-children",
        "-g",
        "none",
        "-F",
        "sample,dso,sym",
    ]);
    let row = report
        .lines()
        .find(|line| line.contains(function))
        .expect("a row");
    let [samples, file] = [0, 1].map(|at| row.split_whitespace().nth(at).expect("a cell"));
    assert_eq!(samples, total.to_string(), "{report}");

    let theirs = perf(&["annotate", "--show-nr-samples", "--dsos", file]);
    let mut rows: Vec<_> = theirs.lines().collect();
    // jitsym shows a run of padding as one instruction.
    rows.dedup_by(|next, last| next.ends_with("int3") && last.ends_with("int3"));
    let rows = rows.iter().filter_map(|line| {
        let mut cells = line.split(':').map(str::trim);
        let samples: u64 = cells.next()?.parse().ok()?;
        Some((u64::from_str_radix(cells.next()?, 16).ok()?, samples))
    });
    let rows: Vec<_> = rows.collect();
    let rows = rows
        .iter()
        .map(|(address, samples)| (address - rows[0].0, *samples));
    // Data may follow the last instruction that ran, and disassemblers differ on it.
    let ran = 1 + instructions
        .iter()
        .rposition(|(_, samples)| *samples > 0)
        .expect("a sample");
    assert_eq!(
        rows.take(ran).collect::<Vec<_>>(),
        instructions[..ran],
        "{ours}\n{theirs}"
    );
}

/// As the test JIT takes it, and as it is shown. A line of a map cannot hold a newline.
fn odd_name(file: &str) -> (String, String) {
    let newline = if file == "map" { "" } else { r"\n" };
    let common = format!(r#"<script>"../x'{newline}"#);
    (
        format!(r"a\x3bb\s{common}\x1b[2J\xff"),
        format!("a:b {common}\\u{{1b}}[2J\u{fffd}"),
    )
}

/// Records a copy of the test JIT, which is then removed, and checks the export and a moved one.
fn agrees_on_the_test_jit(file: &str, moving: &str) {
    require!(root, "perf", "readelf", "objdump", "addr2line");
    let lab = Lab::new();
    fs::copy(test_jit_path(), lab.path("doomed")).expect("the lab is writable");
    let (odd, odd_shown) = odd_name(file);
    let steps = format!(
        "say START $pid; open {file}; for round 0 2 {{ for g 0 3 {{ load $g; spin $g 30 }} }}
         load 3 at=0x1000; spin 3 50; {moving}; spin 3 50; load 4 at=0x1000; spin 4 200
         load 5 at=0x3000 size=0x400; spin 5 50; load 6 at=0x3100 size=0x80; spin 6 50; spin 5 50
         load 7 at=0x4000 to=none; spin 7 50
         load 8 at=0x5000 name={odd}; thread {{ spin 8 50 }}; join; sleep 700
         exec {{ open {file}; load 9; spin 9 100 }}"
    );
    let profile = Recorder::start(&lab, &["--", "./doomed", "run", &steps]).finish();
    fs::remove_file(lab.path("doomed")).expect("it is there");
    // perf would take a path that starts like this for a perf map.
    let first = tempfile::Builder::new()
        .prefix("perf-")
        .tempdir_in("/tmp")
        .expect("a directory");
    let first = first.path().to_str().expect("text");
    export(&lab, &["-o", first]).success();

    let is_own = |name: &str| {
        ["gen_", "caller_", "a:b"]
            .iter()
            .any(|it| name.starts_with(it))
    };
    let check = |options: &[&str], directory: &str| {
        let data = format!("{directory}/perf.data");
        let stacks = perf_stacks(&PerfSample::all(&lab, options, &data));
        assert_eq!(tally(&stacks, is_own), tally(&profile.stacks, is_own));
        let verdict = Judge::new(stacks).naming(8, &odd_shown).verdict();
        verdict.assert_seen([0, 1, 2, 3, 4, 5, 6, 8, 9]);
        verdict.assert_unnamed(7, &["perf"]);
        assert_same_annotation(&lab, options, &data, "gen_04");
    };
    check(&[], first);
    tool(&lab, "cp", &["-r", first, "moved"]);
    fs::remove_dir_all(first).expect("it is there");
    check(&["--buildid-dir", "moved/.debug"], "moved");

    let found = tool(
        &lab,
        "find",
        &[
            "moved", "-name", "jitted-*", "-o", "-name", "doomed", "-o", "-name", "*.ko",
        ],
    );
    assert!(found.stdout.contains("/doomed"), "{found}");
    inspect(
        &lab,
        &found.stdout.lines().map(String::from).collect::<Vec<_>>(),
    );
}

/// `hot.js 0 SECONDS` runs until it has had the CPU time to be optimised, and then for SECONDS.
pub(crate) fn write_warming_script(lab: &Lab) {
    let rest = "while (process.cpuUsage().user < 8e5) driver(0.05);
        require('fs').writeSync(1, 'WARM\\n');
        driver(Number(process.argv[3]));";
    lab.write("hot.js", [NODE_HOT, rest].concat());
}

fn agrees_on_node(flag: &str) {
    require!(root, "node", "perf", "readelf", "objdump");
    let lab = Lab::new();
    write_warming_script(&lab);
    let node = lab.spawn_urgent(lab.command("node").args([flag, "hot.js", "0", "100"]));
    node.await_stdout("WARM");
    // Node outlives the recording, so a map's functions can be read from its memory.
    Recorder::start(&lab, &["--pid", &node.pid().to_string(), "--duration", "1"]).finish();
    drop(node);
    export(&lab, &["-o", "out"]).success();
    let samples = PerfSample::all(&lab, &[], "out/perf.data");
    let names: BTreeSet<_> = samples.iter().flat_map(PerfSample::jit_names).collect();
    let is_jit = |name: &str| names.contains(name) || name.starts_with("JS:");
    assert_eq!(
        tally(&perf_stacks(&samples), is_jit),
        tally(&Stack::export(&lab, &[]), is_jit)
    );
    assert_same_annotation(&lab, &[], "out/perf.data", "hot_a");
    let files = jitted_files(&lab, "out")
        .into_iter()
        .map(|name| format!("out/{name}"));
    let said = inspect(&lab, &files.collect::<Vec<_>>());
    let has_detail = said.contains("hot.js:3\n") && said.contains("DW_CFA_def_cfa_register");
    assert_eq!(
        has_detail,
        flag == "--perf-prof",
        "only a dump has lines and unwind data"
    );
}

cases! {
    perf_agrees_on_reused_and_moved_code_from_a_dump: agrees_on_the_test_jit("dump debug=before unwind", "move 3 at=0x2000");
    perf_agrees_on_reused_code_from_a_map: agrees_on_the_test_jit("map", "load 3 at=0x2000");
    perf_agrees_on_node_with_a_dump: agrees_on_node("--perf-prof");
    perf_agrees_on_node_with_a_map: agrees_on_node("--perf-basic-prof");
}

/// Has the test JIT write a dump and exit, and returns its pid.
fn make_dump(lab: &Lab, steps: &str) -> String {
    let mut jit = Jit::start(lab, steps);
    jit.finish();
    jit.pid
}

#[test]
fn a_bare_dump_gives_a_file_for_every_load() {
    require!(root, "readelf", "objdump", "addr2line");
    let lab = Lab::new();
    let pid = make_dump(
        &lab,
        r"open dump debug=after unwind; load 0 index=7; load 0 index=7 name=twin
          load 1 index=8 no-code; raw dump \x00\x00\x00\x00\x99\x00",
    );
    let outcome = export(&lab, &[&format!("jit-{pid}.dump"), "-o", "out"]).success();
    assert!(
        matches!(outcome.warnings()[..], [it] if it.contains("damaged")),
        "{outcome}"
    );
    assert!(!lab.path("out/perf.data").exists());
    let names = ["7", "7-2", "8"].map(|index| format!("jitted-{pid}-{index}.so"));
    assert_eq!(jitted_files(&lab, "out"), names.clone().into());

    let files = names.map(|name| format!("out/{name}"));
    let said = inspect(&lab, &files);
    let ids: BTreeSet<_> = said
        .lines()
        .filter(|line| line.contains("Build ID"))
        .collect();
    assert_eq!(ids.len(), 3, "equal code under two names has two ids");
    assert!(
        said.contains("pc=0000000000000110..0000000000000210"),
        "{said}"
    );
    for (file, name) in files.iter().zip(["gen_00", "twin"]) {
        let found = tool(
            &lab,
            "addr2line",
            &["-fpe", file, "110", "18f", "190", "20f"],
        );
        let expected =
            [10, 10, 20, 20].map(|line| format!("{name} at /src/generated/program.toy:{line}\n"));
        assert_eq!(
            (found.stdout, found.stderr),
            (expected.concat(), String::new())
        );
    }
    lab.jitsym(&["report", &format!("jit-{pid}.dump")])
        .assert_error(&["jitdump", "--format perf"]);
}

#[test]
fn all_code_comes_only_from_the_dump_that_was_recorded() {
    require!(root);
    let lab = Lab::new();
    let session = Session::start(&lab, "open dump; flood 20; load 0 at=0x80000", &[]);
    let dump = format!("jit-{}.dump", session.jit.pid);
    session.finish("spin 0 100");
    let written = |flags: &[&str]| {
        let outcome = export(&lab, &[flags, &["-o", "out"]].concat()).success();
        let is_missed = outcome.warnings().iter().any(|it| it.contains(&dump));
        (jitted_files(&lab, "out").len(), is_missed)
    };
    assert_eq!(written(&["--all-code"]), (21, false));
    assert_eq!(written(&[]), (1, false));
    let other = make_dump(&lab, "open dump; flood 30");
    fs::rename(lab.path(&format!("jit-{other}.dump")), lab.path(&dump)).expect("it is there");
    assert_eq!(written(&["--all-code"]), (1, true));
    fs::remove_file(lab.path(&dump)).expect("it is there");
    tool(&lab, "mkfifo", &[&dump]);
    assert_eq!(written(&["--all-code"]), (1, true));
}

#[test]
fn a_failed_export_changes_nothing() {
    require!(root, "unshare");
    let lab = Lab::new();
    let dump = format!("jit-{}.dump", make_dump(&lab, "open dump; flood 200"));
    export(&lab, &[&dump, "-o", "out"]).success();
    lab.write("out/notes", "mine");
    export(&lab, &[&dump, "-o", "out"]).assert_error(&["out", "other files", "notes"]);
    assert_eq!(jitted_files(&lab, "out").len(), 200);
    export(&lab, &[&dump, "-o", "."]).assert_error(&["other files"]);
    export(&lab, &[&dump, "-o", "-"]).assert_error(&["directory"]);
    export(&lab, &[&dump, "-o", "absent/out"]).assert_error(&["create its directory"]);

    let script = r#"mount -t tmpfs -o size=64k none out && { "$0" export "$1" -f perf -o out/new; ls -A out; }"#;
    let jitsym = jitsym_tests::jitsym_path();
    let full = tool(
        &lab,
        "unshare",
        &["-m", "sh", "-c", script, &jitsym.to_string_lossy(), &dump],
    );
    assert!(
        full.stderr.contains("free some space") && full.stdout.is_empty(),
        "{full}"
    );
}

//! Holds the hottest functions to those of each runtime's own profiler, which samples the same process at
//! the same time.

use std::collections::{HashMap, HashSet};
use std::fs;

use jitsym_tests::Stack;
use jitsym_tests::tools::Tool;
use serde_json::Value;

use super::program::{Program, Switches};

/// The first ten all lie near the root, and say little.
const COMPARED: usize = 100;

/// In how many samples each function is, and how many samples there are.
struct Totals(HashMap<String, u64>, f64);

impl Totals {
    /// Of the stacks that have a function which starts with `within`. `name` picks and spells the functions.
    fn of(stacks: Vec<Stack>, within: &str, name: impl Fn(&str) -> Option<String>) -> Self {
        let mut totals = Self(HashMap::new(), 0.0);
        for stack in stacks {
            // A peer's stacks do not start with a process's name.
            let frames = [stack.comm].into_iter().chain(stack.frames);
            let functions: HashSet<_> = frames.filter_map(|it| name(&it)).collect();
            if functions.iter().any(|it| it.starts_with(within)) {
                totals.1 += stack.count as f64;
                for function in functions {
                    *totals.0.entry(function).or_default() += stack.count;
                }
            }
        }
        totals
    }
}

pub(super) fn py_spy(program: Option<Program>) {
    let (Some(program), Some(py_spy)) = (program, Tool::PySpy.find_or_skip()) else {
        return;
    };
    // py-spy goes by the wall clock, so a higher rate would count one wait for a CPU several times.
    let program = program.env("ROUNDS", "80");
    let options = "--format raw --nolineno --full-filenames --rate 97 --output spy.txt";
    let spy = format!("{} record {options} --pid", py_spy.display());
    let script = format!(r#""$@" & sleep 0.1; {spy} $!; wait $!"#);
    program.lab.write("spy.sh", script);
    program.record("sh spy.sh", Switches::NONE);
    // py-spy attaches while the program starts, so only its requests are compared.
    let within = "Client.request (";
    let ours = Totals::of(Stack::export(&program.lab, &[]), within, |frame| {
        let (name, file) = frame.strip_prefix("py::")?.split_once(':')?;
        Some(format!("{name} ({file})"))
    });
    let theirs = fs::read_to_string(program.lab.path("spy.txt")).expect("py-spy wrote it");
    // That frame is a shim of the interpreter's, which Python's own tracebacks leave out too.
    let theirs = theirs.replace(";__init__ (__init__)", "");
    compare(
        ours,
        Totals::of(Stack::parse(&theirs), within, |it| Some(it.into())),
        COMPARED,
    );
}

pub(super) fn async_profiler(program: Option<Program>) {
    let (Some(program), Some(library)) = (program, Tool::AsyncProfiler.find_or_skip()) else {
        return;
    };
    let options = "start,event=cpu,interval=1100us,dot,collapsed,file=peer.txt";
    let agent = format!("-agentpath:{}={options}", library.display());
    let program = program.env("JAVA_TOOL_OPTIONS", agent);
    program.record("", Switches::NONE);
    // The two spell a lambda's class differently, and neither spelling is the source's.
    let is_compared =
        |name: &&str| name.starts_with("com.sun.tools.") && !name.contains("$$Lambda");
    let within = "com.sun.tools.javac.main.Main.compile";
    let ours = Totals::of(Stack::export(&program.lab, &[]), within, |frame| {
        let (qualified, _) = frame.split_once(' ')?.1.split_once('(')?;
        Some(qualified).filter(is_compared).map(Into::into)
    });
    let theirs = fs::read_to_string(program.lab.path("peer.txt")).expect("async-profiler wrote it");
    compare(
        ours,
        Totals::of(Stack::parse(&theirs), within, |it| {
            Some(it).filter(is_compared).map(Into::into)
        }),
        COMPARED,
    );
}

/// The stacks of a `.cpuprofile`. Each function is spelled `NAME FILE:LINE`.
fn cpu_profile(profile: &Value) -> Vec<Stack> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let (mut paths, mut stacks) = (HashMap::<String, Vec<String>>::new(), Vec::new());
    for node in items(&profile["nodes"]) {
        let mut frames = paths.remove(&node["id"].to_string()).unwrap_or_default();
        let [name, file] =
            ["functionName", "url"].map(|it| node["callFrame"][it].as_str().unwrap_or(""));
        let line = node["callFrame"]["lineNumber"].as_i64().unwrap_or(0) + 1;
        frames.push(format!(
            "{name} {}:{line}",
            file.trim_start_matches("file://")
        ));
        paths.extend(
            items(&node["children"])
                .iter()
                .map(|id| (id.to_string(), frames.clone())),
        );
        let count = node["hitCount"].as_u64().unwrap_or(0);
        stacks.push(Stack {
            comm: String::new(),
            frames,
            count,
        });
    }
    stacks
}

/// The peer misplaces inlined calls: with them, a function's share may triple from one run to the next. So
/// only the first ten are compared, unless inlining is off.
pub(super) fn cpu_prof(program: Option<Program>, inlines: bool) {
    const OPTIONS: &[&str] = &[
        "--no-turbo-inlining",
        "--cpu-prof",
        "--cpu-prof-name=peer.json",
        "--cpu-prof-interval=2900",
    ];
    let Some(program) = program else { return };
    let options = &OPTIONS[usize::from(inlines)..];
    program.record(
        "",
        Switches {
            options,
            ..Switches::NONE
        },
    );
    let mut ours = Stack::export(&program.lab, &[]);
    // The peer gives a collection no callers, and has stopped when it writes its file.
    let is_unseen =
        |frame: &String| frame.contains("Heap::CollectGarbage") || frame.contains("exit node:");
    ours.retain(|it| !it.frames.iter().any(is_unseen));
    let within = "executeCommandLine ";
    let ours = Totals::of(ours, within, |frame| {
        let (name, _column) = frame.strip_prefix("JS:")?.rsplit_once(':')?;
        Some(name.trim_start_matches(['~', '^', '+', '*']).into())
    });
    let theirs = fs::read(program.lab.path("peer.json")).expect("Node wrote it");
    let theirs = cpu_profile(&serde_json::from_slice(&theirs).expect("it is JSON"));
    compare(
        ours,
        Totals::of(theirs, within, |it| {
            (!it.is_empty() && !it.ends_with(":0")).then(|| it.into())
        }),
        if inlines { 10 } else { COMPARED },
    );
}

fn compare(ours: Totals, theirs: Totals, count: usize) {
    assert!(
        ours.1 >= 300.0 && theirs.1 >= 100.0,
        "{} and {} samples",
        ours.1,
        theirs.1
    );

    let mut worst = 0.0_f64;
    for Totals(totals, _) in [&ours, &theirs] {
        let mut hottest: Vec<_> = totals.iter().collect();
        hottest.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        for (function, _) in hottest.into_iter().take(count) {
            let [a, b] = [&ours, &theirs].map(|it| it.0.get(function).copied().unwrap_or(0) as f64);
            let pooled = (a + b + 1.0) / (ours.1 + theirs.1 + 2.0);
            let error = (pooled * (1.0 - pooled) * (1.0 / ours.1 + 1.0 / theirs.1)).sqrt();
            let errors = (a / ours.1 - b / theirs.1).abs() / error;
            assert!(
                errors < 4.5,
                "{function}: {a} of {}, and for the peer {b} of {}",
                ours.1,
                theirs.1
            );
            worst = worst.max(errors);
        }
    }
    println!(
        "FIGURES {} and {} samples, {worst:.1} standard errors apart at most",
        ours.1, theirs.1
    );
}

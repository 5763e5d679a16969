//! Holds the hottest Python functions to py-spy's, which samples the same process at the same time.

use std::collections::{HashMap, HashSet};
use std::fs;

use jitsym_tests::Stack;
use jitsym_tests::tools::Tool;

use super::program::{Program, Switches};

/// The first ten all lie near the root, and say little.
const COMPARED: usize = 100;

/// In how many samples each function is, by its name and its file, and how many samples there are.
fn totals(stacks: impl Iterator<Item = (Vec<String>, u64)>) -> (HashMap<String, u64>, f64) {
    let (mut totals, mut samples) = (HashMap::new(), 0);
    // py-spy attaches while the program starts, so only its requests are compared.
    let is_request = |it: &String| it.starts_with("Client.request (");
    for (functions, count) in stacks.filter(|(functions, _)| functions.iter().any(is_request)) {
        samples += count;
        for function in HashSet::<String>::from_iter(functions) {
            *totals.entry(function).or_default() += count;
        }
    }
    (totals, samples as f64)
}

/// `NAME (FILE)`, as py-spy has it.
fn as_py_spy(frame: &str) -> Option<String> {
    let (name, file) = frame.strip_prefix("py::")?.split_once(':')?;
    Some(format!("{name} ({file})"))
}

pub(super) fn check(program: Option<Program>) {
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
    let ours = Stack::export(&program.lab, &[]).into_iter();
    let ours = totals(ours.map(|it| {
        (
            it.frames.iter().filter_map(|it| as_py_spy(it)).collect(),
            it.count,
        )
    }));
    let theirs = fs::read_to_string(program.lab.path("spy.txt")).expect("py-spy wrote it");
    // That frame is a shim of the interpreter's, which Python's own tracebacks leave out too.
    let theirs = theirs.replace(";__init__ (__init__)", "");
    let theirs = Stack::parse(&theirs).into_iter();
    let theirs = totals(theirs.map(|it| ([vec![it.comm], it.frames].concat(), it.count)));
    assert!(
        ours.1 >= 300.0 && theirs.1 >= 100.0,
        "{} and {} samples",
        ours.1,
        theirs.1
    );

    let mut worst = 0.0_f64;
    for (totals, _) in [&ours, &theirs] {
        let mut hottest: Vec<_> = totals.iter().collect();
        hottest.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        for (function, _) in hottest.into_iter().take(COMPARED) {
            let [a, b] = [&ours, &theirs].map(|it| it.0.get(function).copied().unwrap_or(0) as f64);
            let pooled = (a + b + 1.0) / (ours.1 + theirs.1 + 2.0);
            let error = (pooled * (1.0 - pooled) * (1.0 / ours.1 + 1.0 / theirs.1)).sqrt();
            let errors = (a / ours.1 - b / theirs.1).abs() / error;
            assert!(
                errors < 4.5,
                "{function}: {a} of {}, and for py-spy {b} of {}",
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

//! The names in the C# compiler, which is nearly all precompiled.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jitsym::RecordedFrame;
use linux_perf_data::jitdump::{JitDumpReader, JitDumpRecord};

use super::{newest, sources};
use crate::marks;
use crate::runtimes::Bench;

fn record_compiler(bench: &Bench, flags: &[&str], first: &str) {
    let mut record = bench
        .lab
        .jitsym_command(&[&["record", "-F", "1999"], flags, &["--", "env"]].concat());
    record.args(bench.variables()).args(["sh", "-c"]);
    record.arg(format!("{first} exec sh build.sh Churn"));
    bench.lab.spawn(&mut record).finish().success();
}

/// The precompiled methods that the runtime has announced: each end and name, by its start.
fn announced(dump: &Path) -> BTreeMap<u64, (u64, String)> {
    let dump = std::fs::File::open(dump).expect("the runtime has written it");
    let mut dump = JitDumpReader::new(dump).expect("it is a jitdump");
    let mut methods = BTreeMap::new();
    while let Some(record) = dump.next_record().expect("a record") {
        if let JitDumpRecord::CodeLoad(load) = record.parse().expect("it is sound") {
            let name = String::from_utf8_lossy(&load.function_name.as_slice()).into_owned();
            let end = load.code_addr + load.code_bytes.len() as u64;
            methods.insert(load.code_addr, (end, name));
        }
    }
    methods.retain(|_, (_, name)| name.ends_with("[PreJIT]"));
    methods
}

fn names_are_the_runtime_s_own(dotnet: Option<PathBuf>) {
    let Some(dotnet) = dotnet else { return };
    let bench = sources(&dotnet)
        .env("DOTNET_PerfMapEnabled", "2")
        .env("DOTNET_PerfMapStubGranularity", "2");
    // Under this name, jitsym does not take it for a jitdump.
    record_compiler(&bench, &[], "ln -s $PWD/oracle /tmp/jit-$$.dump &&");
    let methods = announced(&bench.lab.path("oracle"));
    let recording = marks::open(&bench.lab);
    let (mut confirmed, mut unlisted) = (BTreeSet::new(), BTreeSet::new());
    for frame in recording.samples().flat_map(|sample| sample.frames()) {
        let holder = methods.range(..=frame.address()).next_back();
        let given = frame.name().ok().filter(|name| name.ends_with("[PreJIT]"));
        match holder.filter(|(_, (end, _))| frame.address() < *end) {
            Some((_, (_, name))) => {
                assert_eq!(given, Some(&**name), "at {:#x}", frame.address());
                confirmed.insert(name);
            }
            // The runtime leaves out those that only call native code.
            None => unlisted.extend(given),
        }
    }
    let (count, others) = (confirmed.len(), unlisted.len());
    println!("FIGURES {count} precompiled methods are named as .NET names them, and {others} more");
    assert!(
        count >= 200 && others <= count / 10,
        "{count}: {unlisted:#?}"
    );
    assert!(
        confirmed
            .iter()
            .any(|name| name.contains("[System.__Canon"))
    );
    assert!(
        methods
            .values()
            .all(|(_, name)| !unlisted.contains(&**name))
    );

    let report = bench.report(&["--limit", "0"]);
    let mut rows = report["functions"].as_array().expect("a list").iter();
    let hottest = rows.find(|row| row["tiers"][0] == "PreJIT");
    let hottest = hottest.and_then(|row| row["name"].as_str());
    let annotated = bench
        .lab
        .jitsym(&["annotate", hottest.expect("one is precompiled")]);
    assert!(annotated.success().stdout.contains(" mov "));
}

fn managed_frames_are_named(dotnet: Option<PathBuf>, flags: &[&str]) {
    let Some(dotnet) = dotnet else { return };
    let bench = sources(&dotnet);
    record_compiler(&bench, flags, "");
    let recording = marks::open(&bench.lab);
    let frames = recording.samples().flat_map(|sample| sample.frames());
    let names: Vec<_> = frames
        .filter(RecordedFrame::is_jit)
        .map(|it| it.name())
        .collect();
    let (named, all) = (names.iter().flatten().count(), names.len());
    println!("FIGURES {named} of {all} managed frames are named");
    assert!(100 * named >= 95 * all, "{named} of {all}");

    // Precompiled methods alone come close to that, so the rest is held to more, from when it is listed.
    let is_compiled = |name: &str| name.ends_with("[QuickJitted]");
    let later = names.iter().skip_while(|name| !name.is_ok_and(is_compiled));
    let compiled = later
        .clone()
        .flatten()
        .filter(|name| is_compiled(name))
        .count();
    let unnamed = later.filter(|name| name.is_err()).count();
    assert!(
        compiled >= 100 && 10 * unnamed <= compiled,
        "{unnamed} beside {compiled}"
    );
}

const ASK: &[&str] = &["--no-switches", "--ask-dotnet"];

cases! {
    precompiled_methods_are_named_as_10_names_them: names_are_the_runtime_s_own(newest());
    csc_is_named_on_request_on_10: managed_frames_are_named(newest(), ASK);
}

#[cfg(feature = "full")]
cases! {
    precompiled_methods_are_named_as_8_names_them: names_are_the_runtime_s_own(super::version_8());
    csc_is_named_on_request_on_8: managed_frames_are_named(super::version_8(), ASK);
    csc_is_named_as_a_command_on_8: managed_frames_are_named(super::version_8(), &[]);
    csc_is_named_as_a_command_on_10: managed_frames_are_named(newest(), &[]);
}

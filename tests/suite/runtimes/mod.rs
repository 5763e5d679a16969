//! Real runtimes, in each format that they write.
//!
//! Every workload has `driver` call `hot_a` and `hot_b` at 3:1, for a given CPU time. Each test
//! prints a line of `FIGURES`, from which the table in docs/runtimes.md is made.

mod bench;
mod live;
mod measured;

use std::path::{Path, PathBuf};

use jitsym_tests::tools::Tool;
use jitsym_tests::{require, skip, tool};

pub(crate) use self::bench::Bench;
use self::measured::Reach;
pub(crate) use self::measured::{commonest, totals, unnamed_jit};

fn node_bench(node: &Path, flags: &str) -> Bench {
    let bench = Bench::with(&["node/hot.js", "node/cpu-time.js"]);
    bench.command(node, &format!("{flags} --require ./cpu-time.js hot.js"))
}

fn node(tool: Tool, flag: &str) {
    require!(root, "perf");
    let flags = format!("{flag} --interpreted-frames-native-stack");
    let measured = node_bench(&tool!(tool), &flags).measure();
    measured.check(Reach::Driver);
    if flag == "--perf-prof" {
        measured.check_top_line(&["/hot.js:3."]);
    }
}

fn python_bench(python: &Path, option: &str) -> Bench {
    Bench::with(&["python/hot.py"]).command(python, &format!("-X {option} hot.py"))
}

fn python(tool: Tool, option: &str) {
    require!(root, "perf");
    let mut bench = python_bench(&tool!(tool), option);
    if tool == Tool::Python313 {
        bench = bench.perf_unwinds();
    }
    bench.measure().check(Reach::Driver);
}

/// Debian's JVM, which every user can run. If there is none, the test is skipped.
pub(crate) fn java_17() -> Option<PathBuf> {
    let java = Path::new("/usr/lib/jvm/java-17-openjdk-amd64/bin/java");
    if java.with_file_name("javac").exists() {
        return Some(java.to_owned());
    }
    skip("Debian's openjdk-17-jdk-headless is not installed");
    None
}

/// Each export has `hot_a`, and perf counts the same samples in it. Its frames have `spelling` in them.
pub(crate) fn assert_exported(
    lab: &jitsym_tests::Lab,
    profile: &jitsym_tests::Profile,
    spelling: &str,
) {
    for name in ["out.svg", "out.json", "out.pb.gz"] {
        lab.jitsym(&["export", "-o", name]).success();
        lab.shell(&format!("gzip -cdf {name} | grep -aq hot_a"));
    }
    lab.jitsym(&["export", "--format", "perf", "-o", "out"])
        .success();
    let script = lab.shell("HOME=. perf script --no-inline -i out/perf.data -F ip,sym");
    let in_perf = script.matches(spelling).count() as u64;
    assert_eq!(in_perf, profile.samples_through(&[spelling]));
}

/// A bench that holds Hot.class.
pub(crate) fn java_bench(java: &Path) -> Bench {
    let options = "-J-XX:TieredStopAtLevel=1 -Xlint:all -Werror Hot.java";
    Bench::with(&["java/Hot.java"]).build(java.with_file_name("javac"), options)
}

/// An interpreted `driver` would be shown as `Interpreter`, so it is compiled from the start.
fn jvm(java: Option<PathBuf>) {
    require!(root, "perf");
    let Some(java) = java else { return };
    let flags = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit \
        -Xcomp -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Hot::* \
        -XX:CompileCommand=dontinline,Hot::hot_* Hot";
    java_bench(&java)
        .command(&java, flags)
        .measure()
        .check(Reach::Driver);
}

/// With no `output`, the variable is left to jitsym. So it is with the flags of the others.
fn dotnet(tool: Tool, output: Option<&str>) {
    require!(root, "perf");
    let mut bench = crate::dotnet::bench(&tool!(tool), "Hot");
    if let Some(output) = output {
        bench = bench
            .env("DOTNET_PerfMapEnabled", output)
            .env("DOTNET_PerfMapStubGranularity", "2");
    }
    bench.measure().check(Reach::Driver);
}

fn erlang(flags: &str) {
    require!(root, "perf");
    let erl = tool!(Tool::Erlang);
    let flags = format!("{flags} +sbwt none -noshell -run hot main");
    Bench::with(&["erlang/hot.erl"])
        .env("ERLC_EMULATOR", &erl)
        .build(erl.with_file_name("erlc"), "-Wall -Werror hot.erl")
        .command(erl, &flags)
        .measure()
        .check(Reach::AsPerf)
        .check_few_are_cut();
}

fn wasmtime(output: &str) {
    require!(root, "perf");
    let python = tool!(Tool::Wasmtime);
    let bench = Bench::with(&["wasmtime/hot.py"]).command(python, &format!("hot.py {output}"));
    bench.measure().check(Reach::Driver);
}

fn julia() {
    require!(root, "perf");
    let julia = tool!(Tool::Julia);
    Bench::with(&["julia/hot.jl"])
        .env("JITDUMPDIR", "/tmp")
        .env("JULIA_DEPOT_PATH", "/tmp/depot:")
        .env("OPENBLAS_NUM_THREADS", "1")
        .command(julia, "--startup-file=no --depwarn=error hot.jl")
        .measure()
        .check(Reach::Driver)
        // The loop's operators are inlined from int.jl, and the dump has only the innermost line.
        .check_top_line(&["/hot.jl:4.", "/int.jl:"]);
}

fn php(mode: &str, output: &str) {
    require!(root, "perf", "php");
    let flags = format!(
        "-d opcache.enable_cli=1 -d opcache.jit_buffer_size=16M -d opcache.file_update_protection=0 \
         -d opcache.jit={mode} -d opcache.jit_debug={output} hot.php"
    );
    let bench = Bench::with(&["php/hot.php"]).build("php", "-d error_reporting=-1 -l hot.php");
    bench.command("php", &flags).measure().check(Reach::AsPerf);
}

fn ruby(flags: &str) {
    require!(root, "perf");
    let ruby = tool!(Tool::Ruby);
    let bench = Bench::with(&["ruby/hot.rb"]).build(&ruby, "-w -c hot.rb");
    bench
        .command(ruby, &format!("{flags} hot.rb"))
        .measure()
        .check(Reach::AsPerf);
}

fn qemu_bench(flag: &str) -> Option<Bench> {
    let (qemu, gcc) = (Tool::Qemu.find_or_skip()?, Tool::CrossGcc.find_or_skip()?);
    let bench = Bench::with(&["qemu/hot.c"]).build(gcc, "-O1 -g -static -o hot hot.c");
    Some(bench.command(qemu, &format!("{flag} hot")))
}

fn qemu(flag: &str) {
    require!(root, "perf");
    let Some(bench) = qemu_bench(flag) else {
        return;
    };
    bench.measure().check(Reach::AsPerf);
}

cases! {
    node_20_map: node(Tool::Node20, "--perf-basic-prof");
    node_20_dump: node(Tool::Node20, "--perf-prof");
    python_3_15_map: python(Tool::Python315, "perf");
    python_3_15_dump: python(Tool::Python315, "perf_jit");
    java_17_map: jvm(java_17());
    dotnet_map: dotnet(Tool::Dotnet, None);
    dotnet_dump: dotnet(Tool::Dotnet, Some("2"));
    erlang_map: erlang("+JPperf map +JPperf fp");
    erlang_dump: erlang("");
    wasmtime_map: wasmtime("perfmap");
    wasmtime_dump: wasmtime("jitdump");
    julia_dump: julia();
    php_map: php("tracing", "0x10");
    php_dump: php("function", "0x20");
    ruby_yjit_map: ruby("--yjit --yjit-perf");
    ruby_zjit_map: ruby("--zjit --zjit-perf");
    qemu_map: qemu("");
    qemu_dump: qemu("-jitdump");
}

/// `cargo xtask test --full` fetches these runtimes and turns these tests on.
#[cfg(feature = "full")]
mod full {
    use super::*;

    fn luajit() {
        require!(root, "perf");
        let luajit = tool!(Tool::LuaJit);
        let bench = Bench::with(&["luajit/hot.lua"]).command(luajit, "hot.lua");
        bench
            .measure()
            .check_named(["hot.lua:6", "hot.lua:11"], Reach::AsPerf);
    }

    fn mesa() {
        require!(root, "perf", "gcc");
        let driver = tool!(Tool::Mesa);
        Bench::with(&["mesa/hot.c"])
            .build("gcc", "-O1 -fno-omit-frame-pointer -o hot hot.c -lEGL -lGL")
            .env("LIBGL_DRIVERS_PATH", driver.with_file_name(""))
            .env("LIBGL_ALWAYS_SOFTWARE", "1")
            .env("LP_NUM_THREADS", "0")
            .env("MESA_SHADER_CACHE_DISABLE", "true")
            .env("PERF_BUILDID_DIR", ".")
            .command("./hot", "")
            .measure()
            .check_named(["fs_variant_whole"; 2], Reach::AsPerf);
    }

    cases! {
        node_22_dump: node(Tool::Node22, "--perf-prof");
        node_24_dump: node(Tool::Node24, "--perf-prof");
        node_newest_map: node(Tool::Node, "--perf-basic-prof");
        node_newest_dump: node(Tool::Node, "--perf-prof");
        python_3_13_map: python(Tool::Python313, "perf");
        python_3_13_dump: python(Tool::Python313, "perf_jit");
        java_newest_map: jvm(Tool::Java.find_or_skip());
        luajit_map: luajit();
        mesa_map: mesa();
    }
}

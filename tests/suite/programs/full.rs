//! The programs that `cargo xtask test --full` adds. Each gives nothing if a tool is missing.

use std::fs;
use std::path::{Path, PathBuf};

use jitsym_tests::tools::Tool;

use super::program::{Program, Switches};
use super::{NODE, check, peers, python, usual};

const JAVA_WITH_FRAME_POINTERS: Switches = Switches {
    options: &["-J-XX:+PreserveFramePointer"],
    ..Switches::NONE
};

/// An Express server answers requests for JSON and for files, on loopback.
fn express() -> Option<Program> {
    let (node, modules) = (Tool::Node.find_or_skip()?, Tool::Express.find_or_skip()?);
    let program = Program::new(&node).env("NODE_PATH", modules);
    let program = program.file("server.js").file("load.js").arg("server.js");
    Some(program.client(move |lab, server| {
        let line = server.await_stdout("PORT ");
        let mut load = lab.command(&node);
        load.args(["load.js", line.trim_start_matches("PORT "), "4000"]);
        lab.spawn(&mut load).finish().success();
    }))
}

/// javac compiles the JDK's own HTTP server.
fn javac() -> Option<Program> {
    let java = Tool::Java.find_or_skip()?;
    let sources = java.parent()?.with_file_name("lib/src.zip");
    let program = Program::new(java.with_file_name("javac"));
    let program = program.prepare(java.with_file_name("jar"), |jar| {
        jar.arg("xf").arg(sources).arg("jdk.httpserver/")
    });
    Some(program.args("-nowarn -d classes --module-source-path . --module jdk.httpserver"))
}

/// Django serves the pages of its admin site, from a database in memory.
fn django(scripts: &str) -> Option<Program> {
    let (python, django) = (
        Tool::Python313.find_or_skip()?,
        Tool::Django.find_or_skip()?,
    );
    let program = Program::new(python).env("PYTHONPATH", django.parent()?);
    let program = program.file("admin_site.py").file("traced.py");
    // Every run compiles its modules afresh, so the first is like the rest.
    Some(program.arg("-B").args(scripts))
}

/// The only entry of a folder that is named for a version.
fn only_entry(folder: &Path) -> PathBuf {
    let entry = fs::read_dir(folder).ok().and_then(|mut it| it.next()?.ok());
    entry.expect("the SDK has it").path()
}

/// The C# compiler builds the program with which npm looks for Visual Studio.
fn csc() -> Option<Program> {
    let (dotnet, node) = (Tool::Dotnet.find_or_skip()?, Tool::Node20.find_or_skip()?);
    let source = "lib/node_modules/npm/node_modules/node-gyp/lib/Find-VisualStudio.cs";
    let compiler = only_entry(&dotnet.with_file_name("sdk")).join("Roslyn/bincore/csc.dll");
    let framework = only_entry(&dotnet.with_file_name("shared/Microsoft.NETCore.App"));
    let program = Program::new(dotnet)
        .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
        .env("DOTNET_CLI_TELEMETRY_OPTOUT", "1")
        .arg(compiler)
        .arg(format!("-lib:{}", framework.display()))
        .args("-nologo -optimize -target:library -out:out.dll -r:System.Private.CoreLib.dll")
        .args("-r:System.Runtime.dll -r:System.Console.dll");
    Some(program.arg(node.parent()?.with_file_name(source)))
}

/// PostgreSQL runs pgbench's transactions, in a cluster of its own that listens on no port.
fn postgres() -> Option<Program> {
    // PostgreSQL refuses to run as root. In this namespace root has another number, and can still
    // read the tools in its home directory.
    const AS_USER: &str = "--user --map-user=1 --map-group=1";
    let postgres = Tool::Postgres.find_or_skip()?;
    let program = Program::new("unshare").prepare("unshare", |unshare| {
        unshare
            .args(AS_USER.split(' '))
            .arg(postgres.with_file_name("initdb"));
        unshare.args("--no-sync --no-locale --auth=trust --username=bench data".split(' '))
    });
    let program = program.args(AS_USER).arg(&postgres);
    // The lab's /tmp is its own. Nothing is put in /dev/shm, where a killed server would leave it.
    let program =
        program.args("-D data -F -k /tmp -c listen_addresses= -c dynamic_shared_memory_type=mmap");
    Some(program.client(move |lab, server| {
        server.await_stderr("ready to accept connections");
        let pgbench = postgres.with_file_name("pgbench");
        for work in ["--initialize", "--client=2 --transactions=1500"] {
            let mut pgbench = lab.command(&pgbench);
            pgbench.args("-h /tmp -p 5432 -U bench postgres".split(' '));
            lab.spawn(pgbench.args(work.split(' '))).finish().success();
        }
        lab.shell("kill -INT $(head -n 1 data/postmaster.pid)");
    }))
}

cases! {
    express_under_load: check("Express, Node 26", express, Switches::NONE);
    express_with_a_perf_map: check("Express, Node 26, perf map", express, NODE);
    tsc_is_as_cpu_prof_has_it: peers::cpu_prof(usual::tsc(), true);
    tsc_without_inlining_is_as_cpu_prof_has_it: peers::cpu_prof(usual::tsc(), false);
    javac_with_frame_pointers: check("javac 25, PreserveFramePointer", javac, JAVA_WITH_FRAME_POINTERS);
    javac_without_frame_pointers: check("javac 25", javac, Switches::NONE);
    javac_is_as_async_profiler_has_it: peers::async_profiler(javac());
    django_admin: check("Django, CPython 3.13", || django("admin_site.py"), Switches::NONE);
    django_is_as_py_spy_has_it: peers::py_spy(django("admin_site.py"));
    django_edges_are_in_cprofile: python::check(django("traced.py admin_site.py"));
    csharp_compiler: check("csc, .NET 10", csc, Switches::NONE);
    postgres_under_pgbench: check("PostgreSQL 18", postgres, Switches::NONE);
}

//! The programs that tests need and Debian lacks. `fetch-tools` puts them in the user's cache.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::environment::skip;

/// Yields the path of a [`Tool`]'s program, or ends the test and says that it is missing.
#[macro_export]
macro_rules! tool {
    ($tool:expr) => {
        match $crate::tools::Tool::find_or_skip($tool) {
            Some(program) => program,
            None => return,
        }
    };
}

/// A program at a pinned version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// The newest `go`.
    Go,
    /// Go 1.17, whose table of functions holds pointers.
    Go117,
    /// Go 1.21, whose first name is also that of an inlined call.
    Go121,
    /// `samply`.
    Samply,
    /// QEMU's user-mode emulator for AArch64.
    Qemu,
    /// `gcc` for AArch64, with a C library.
    CrossGcc,
    /// Node 20.
    Node20,
    /// Node 22.
    Node22,
    /// Node 24, the last to damage its debug records.
    Node24,
    /// The newest Node.
    Node,
    /// CPython 3.9, which jitsym does not read.
    Python39,
    /// CPython 3.10, which runs each function in a call of its own.
    Python310,
    /// CPython 3.11, the last whose code has no version.
    Python311,
    /// CPython 3.12, the first that can write a perf map.
    Python312,
    /// CPython 3.13, which is built without frame pointers.
    Python313,
    /// CPython 3.14.
    Python314,
    /// CPython 3.15, which is built with them.
    Python315,
    /// CPython 3.14 with no global lock, which jitsym does not read.
    PythonFreeThreaded,
    /// CPython 3.11, built on musl with a shared libpython.
    PythonMusl,
    /// A `python` that can import `greenlet`.
    Greenlet,
    /// `py-spy`.
    PySpy,
    /// OpenJDK 8's `java`.
    Java8,
    /// OpenJDK 11's.
    Java11,
    /// OpenJDK 21's, the first with virtual threads.
    Java21,
    /// OpenJDK 24's, which jitsym does not read.
    Java24,
    /// The newest OpenJDK's.
    Java,
    /// async-profiler's library.
    AsyncProfiler,
    /// `dotnet`, with its SDK.
    Dotnet,
    /// That of .NET 8.
    Dotnet8,
    /// `erl`.
    Erlang,
    /// That of OTP 23, which has no JIT.
    Erlang23,
    /// `julia`.
    Julia,
    /// `ruby`, with YJIT.
    Ruby,
    /// A `python` that can import `wasmtime`.
    Wasmtime,
    /// `luajit`, built to write a perf map.
    LuaJit,
    /// Mesa's llvmpipe driver, built to write a perf map.
    Mesa,
    /// The TypeScript compiler's `tsc.js`.
    TypeScript,
    /// The `node_modules` that holds Express.
    Express,
    /// The Python package `django`, beside those that it imports.
    Django,
    /// `postgres`, beside its other programs.
    Postgres,
    /// A `python` that can import OpenTelemetry's classes for OTLP.
    OtlpDecoder,
    /// An OpenTelemetry Collector.
    Collector,
}

/// Where a tool comes from.
#[derive(Clone, Copy)]
pub enum Origin {
    /// A package of conda-forge.
    CondaForge,
    /// A package of PyPI, in a virtual environment.
    PyPi,
    /// A package of PyPI in pure Python, in a folder that any interpreter can import from.
    PyPiLibrary,
    /// A package of npm. Its install scripts are not run.
    Npm,
    /// A jar of Maven Central, in this group. It is unpacked.
    Maven(&'static str),
    /// A source package of Debian 12, built here.
    DebianSource,
    /// The modules that tests/collector pins, built here with [`Tool::Go`].
    GoModules,
}

/// What is fetched for a tool.
pub struct Pin {
    /// Who has the package.
    pub origin: Origin,
    /// The package's name there.
    pub package: &'static str,
    /// Its exact version.
    pub version: &'static str,
    /// The file that tests want, from the top of the tool's folder.
    pub program: &'static str,
}

impl Tool {
    /// The tools that `cargo xtask test` always fetches.
    pub const USUAL: &[Self] = &[
        Self::Go,
        Self::Samply,
        Self::Qemu,
        Self::CrossGcc,
        Self::Node20,
        Self::Node22,
        Self::Node,
        Self::Python39,
        Self::Python310,
        Self::Python311,
        Self::Python312,
        Self::Python313,
        Self::Python314,
        Self::Python315,
        Self::PythonFreeThreaded,
        Self::Greenlet,
        Self::PySpy,
        Self::Java,
        Self::Dotnet,
        Self::Erlang,
        Self::Julia,
        Self::Ruby,
        Self::Wasmtime,
        Self::TypeScript,
        Self::OtlpDecoder,
    ];

    /// What `--full` adds: the other versions, most real programs, and the tools that take minutes to build.
    pub const FULL: &[Self] = &[
        Self::Go117,
        Self::Go121,
        Self::Node24,
        Self::PythonMusl,
        Self::Java8,
        Self::Java11,
        Self::Java21,
        Self::Java24,
        Self::AsyncProfiler,
        Self::Dotnet8,
        Self::Erlang23,
        Self::LuaJit,
        Self::Mesa,
        Self::Express,
        Self::Django,
        Self::Postgres,
        Self::Collector,
    ];

    /// What `--bench` adds.
    pub const BENCH: &[Self] = &[Self::AsyncProfiler, Self::Express];

    /// What is fetched for this tool.
    pub fn pin(self) -> Pin {
        use Origin::{CondaForge, DebianSource, GoModules, Maven, Npm, PyPi, PyPiLibrary};
        let (origin, package, version, program) = match self {
            Self::Go => (CondaForge, "go-nocgo", "1.26.3", "bin/go"),
            Self::Go117 => (CondaForge, "go-nocgo", "1.17.8", "bin/go"),
            Self::Go121 => (CondaForge, "go-nocgo", "1.21.13", "bin/go"),
            Self::Samply => (CondaForge, "samply", "0.13.1", "bin/samply"),
            Self::Qemu => (
                CondaForge,
                "qemu-execve-aarch64",
                "10.2.2",
                "bin/qemu-execve-aarch64",
            ),
            Self::CrossGcc => (
                CondaForge,
                "gcc_impl_linux-aarch64",
                "15.2.0",
                "bin/aarch64-conda-linux-gnu-gcc",
            ),
            Self::Node20 => (CondaForge, "nodejs", "20.20.2", "bin/node"),
            Self::Node22 => (CondaForge, "nodejs", "22.22.3", "bin/node"),
            Self::Node24 => (CondaForge, "nodejs", "24.16.0", "bin/node"),
            Self::Node => (CondaForge, "nodejs", "26.10.0", "bin/node"),
            Self::Python39 => (CondaForge, "python", "3.9.23", "bin/python"),
            Self::Python310 => (CondaForge, "python", "3.10.22", "bin/python"),
            Self::Python311 => (CondaForge, "python", "3.11.17", "bin/python"),
            Self::Python312 => (CondaForge, "python", "3.12.15", "bin/python"),
            Self::Python313 => (CondaForge, "python", "3.13.16", "bin/python"),
            Self::Python314 => (CondaForge, "python", "3.14.8", "bin/python"),
            Self::Python315 => (CondaForge, "python", "3.15.1", "bin/python"),
            Self::PythonFreeThreaded => {
                (CondaForge, "python-freethreading", "3.14.3", "bin/python")
            }
            Self::PythonMusl => (DebianSource, "python3.11", "3.11.2", "bin/python3.11"),
            Self::Greenlet => (PyPi, "greenlet", "3.5.6", "bin/python"),
            Self::PySpy => (PyPi, "py-spy", "0.4.4", "bin/py-spy"),
            Self::Java8 => (CondaForge, "openjdk", "8.0.472", "bin/java"),
            Self::Java11 => (CondaForge, "openjdk", "11.0.30", "lib/jvm/bin/java"),
            Self::Java21 => (CondaForge, "openjdk", "21.0.10", "lib/jvm/bin/java"),
            Self::Java24 => (CondaForge, "openjdk", "24.0.2", "lib/jvm/bin/java"),
            Self::AsyncProfiler => (
                Maven("tools.profiler"),
                "async-profiler",
                "4.6",
                "linux-x64/libasyncProfiler.so",
            ),
            Self::Java => (CondaForge, "openjdk", "25.0.2", "lib/jvm/bin/java"),
            Self::Dotnet => (CondaForge, "dotnet-sdk", "10.0.401", "lib/dotnet/dotnet"),
            Self::Dotnet8 => (CondaForge, "dotnet-sdk", "8.0.408", "lib/dotnet/dotnet"),
            Self::Erlang => (CondaForge, "erlang", "29.0.1", "bin/erl"),
            Self::Erlang23 => (CondaForge, "erlang", "23.3.4.10", "bin/erl"),
            Self::Julia => (CondaForge, "julia", "1.12.5", "bin/julia"),
            Self::Ruby => (CondaForge, "ruby", "4.0.6", "bin/ruby"),
            Self::Wasmtime => (PyPi, "wasmtime", "51.0.0", "bin/python"),
            Self::LuaJit => (
                DebianSource,
                "luajit",
                "2.1.0~beta3+git20220320+dfsg",
                "luajit",
            ),
            Self::Mesa => (DebianSource, "mesa", "22.3.6", "swrast_dri.so"),
            Self::TypeScript => (
                Npm,
                "typescript",
                "5.9.3",
                "node_modules/typescript/lib/tsc.js",
            ),
            Self::Express => (Npm, "express", "5.3.0", "node_modules"),
            Self::Django => (PyPiLibrary, "django", "5.2.20", "django"),
            Self::Postgres => (CondaForge, "postgresql", "18.6", "bin/postgres"),
            Self::OtlpDecoder => (PyPi, "opentelemetry-proto", "1.46.2", "bin/python"),
            Self::Collector => (GoModules, "otelcol", "0.165.0", "otelcol"),
        };
        Pin {
            origin,
            package,
            version,
            program,
        }
    }

    /// The name of the tool's folder in the cache.
    pub fn name(self) -> String {
        let pin = self.pin();
        format!("{}-{}", pin.package, pin.version)
    }

    /// The file in `cache` that says that the tool's folder is complete.
    pub fn seal(self, cache: &Path) -> PathBuf {
        cache.join(format!("{}.done", self.name()))
    }

    /// The tool's program, if `cache` holds all of the tool.
    pub fn find_in(self, cache: &Path) -> Option<PathBuf> {
        let program = cache.join(self.name()).join(self.pin().program);
        (self.seal(cache).exists() && program.exists()).then_some(program)
    }

    /// The tool's program. If there is none, says that the current test is skipped.
    pub fn find_or_skip(self) -> Option<PathBuf> {
        // The cache may hold it from an earlier `--full`, where a new machine's would not.
        assert!(
            cfg!(feature = "full") || Self::USUAL.contains(&self),
            "only --full fetches {self:?}: add it to `Tool::USUAL`, or put the test under the feature `full`"
        );
        let mut caches = cache().into_iter().chain(cache_of_sudo_user());
        let program = caches.find_map(|cache| self.find_in(&cache));
        if program.is_none() {
            let needs = match self.pin().origin {
                Origin::CondaForge | Origin::GoModules => ", with micromamba on PATH",
                Origin::Npm => ", with npm on PATH",
                Origin::Maven(_) => ", with mvn on PATH",
                Origin::PyPi | Origin::PyPiLibrary | Origin::DebianSource => "",
            };
            let full = if Self::FULL.contains(&self) {
                " -- --full"
            } else {
                ""
            };
            let name = self.name();
            skip(&format!(
                "{name} is not fetched: run `cargo run -p jitsym-tests --bin fetch-tools{full}`{needs}"
            ));
        }
        program
    }
}

/// The folder that holds the tools: `${XDG_CACHE_HOME:-~/.cache}/jitsym`.
pub fn cache() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let chosen = chosen.filter(|path| path.is_absolute());
    let home = chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(home.join("jitsym"))
}

/// sudo changes the home directory, and the tools were fetched before that.
fn cache_of_sudo_user() -> Option<PathBuf> {
    let user = env::var("SUDO_USER").ok()?;
    let users = fs::read_to_string("/etc/passwd").ok()?;
    let mut entries = users.lines();
    let entry = entries.find(|entry| entry.split(':').next() == Some(&user))?;
    Some(Path::new(entry.split(':').nth(5)?).join(".cache/jitsym"))
}

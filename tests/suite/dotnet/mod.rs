//! .NET processes that were started with no variables.

mod asking;
mod precompiled;

use std::path::{Path, PathBuf};

use jitsym_tests::tools::Tool;

use crate::runtimes::Bench;

fn newest() -> Option<PathBuf> {
    Tool::Dotnet.find_or_skip()
}

#[cfg(feature = "full")]
fn version_8() -> Option<PathBuf> {
    Tool::Dotnet8.find_or_skip()
}

/// A bench that holds tests/workloads/dotnet, and in which `dotnet` can run.
fn sources(dotnet: &Path) -> Bench {
    let files = [
        "dotnet/build.sh",
        "dotnet/Hot.cs",
        "dotnet/Churn.cs",
        "dotnet/Bundle.cs",
    ];
    Bench::with(&files)
        .env("DOTNET_ROOT", dotnet.with_file_name(""))
        .env("DOTNET_CLI_TELEMETRY_OPTOUT", "1")
        .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
}

/// The same with the program `name` built, and set as the workload.
pub(crate) fn bench(dotnet: &Path, name: &str) -> Bench {
    let bench = sources(dotnet).build("sh", &format!("build.sh {name}"));
    bench.command(dotnet, &format!("{name}.dll"))
}

//! .NET's CoreCLR. A perf map names what its JIT compiles, and a running process can be asked for one.
//! Precompiled methods are named from their assemblies, as binaries are.

mod asker;
mod diagnostics;

pub(crate) use self::asker::{DotnetAsker, DotnetRequests};
use super::command_line::CommandLine;
use super::library::Library;
use super::name::{JitName, Tier, is_decimal};
use super::runtime::{FramePointers, Runtime};
use super::switches::ASK_DOTNET;
use super::variables::Variables;
use crate::profile::{Process, Reason};

const LIBRARY: &str = "libcoreclr.so";
/// What holds its JIT code. It gives away a single-file program, which has the runtime linked in.
const CODE_MEMORY: &str = "memfd:doublemapper";

pub(super) static DOTNET: Runtime = Runtime {
    keyword: Some("dotnet"),
    command_line: Some(CommandLine {
        naming: "",
        valued: "--depsfile --runtimeconfig --additionalprobingpath --fx-version --roll-forward",
        plain: "",
        inline: "",
        extensions: "dll",
    }),
    library: Some(Library {
        has: |name| {
            let assembly = name.file.unwrap_or_default();
            assembly.starts_with("System.") || assembly.starts_with("Microsoft.")
        },
        idlers: &["HostingAbstractionsHostExtensions::Run"],
    }),
    is_program: |name| name == "dotnet",
    libraries: &[LIBRARY, CODE_MEMORY],
    // Version 10 gives up on its jitdump at the first block of stubs that is not yet committed.
    missing_code: Some(
        "set DOTNET_PerfMapEnabled=1 and DOTNET_PerfMapStubGranularity=2, or .NET 10 stops its jitdump",
    ),
    switches: &["DOTNET_PerfMapEnabled=1", "DOTNET_PerfMapStubGranularity=2"],
    variables: Some(Variables {
        names: &["DOTNET_PerfMapEnabled"],
        value: "3",
        choices: &["COMPlus_PerfMapEnabled"],
    }),
    instead,
    split_unmistakable: |name| split_stub(name).or_else(|| split_method(name)),
    frame_pointers: FramePointers::Kept,
    ..Runtime::new(
        ".NET",
        "run jitsym with --ask-dotnet, or set DOTNET_PerfMapEnabled=3",
    )
};

fn instead(process: &Process, reason: Reason) -> Option<&'static str> {
    process.has_switch(ASK_DOTNET).then_some(match reason {
        Reason::NotAnnounced => {
            ".NET does not list the stubs that it made before it was asked; start it with DOTNET_PerfMapEnabled=3"
        }
        _ => {
            "jitsym has asked .NET for its map, and got none; a warning says why, unless it ended too soon"
        }
    })
}

const TIERS: &[Tier] = &[
    Tier::baseline("PreJIT"),
    Tier::baseline("MinOptJitted"),
    Tier::baseline("QuickJitted"),
    Tier::baseline("InstrumentedTier"),
    Tier::optimized("InstrumentedTierOptimized"),
    Tier::optimized("Optimized"),
    Tier::optimized("OptimizedTier1"),
    Tier::optimized("OptimizedTier1OSR"),
];

/// `stub KIND<OWNER>`, or up to version 9 `stub<SERIAL> KIND<OWNER>`.
fn split_stub(name: &str) -> Option<JitName<'_>> {
    let (serial, kind) = name.strip_prefix("stub")?.split_once(' ')?;
    let is_serial = serial.is_empty() || is_decimal(serial.strip_prefix('<')?.strip_suffix('>')?);
    (is_serial && kind.ends_with('>'))
        .then(|| JitName::new(format!("stub {kind}")).in_tier(Tier::STUB))
}

/// `RESULT [ASSEMBLY] TYPE::METHOD(PARAMETERS)[TIER]`, where the tier may be absent.
fn split_method(name: &str) -> Option<JitName<'_>> {
    let (signature, tier) = match name.strip_suffix(']') {
        Some(rest) => {
            let (signature, word) = rest.rsplit_once('[')?;
            (signature, TIERS.iter().copied().find(|t| t.name() == word))
        }
        None => (name, None),
    };
    if !signature.ends_with(')') {
        return None;
    }
    // Types in the result have brackets too, but never with a space on both sides.
    let (result, assembly, method) = signature.match_indices(" [").find_map(|(at, _)| {
        let (result, rest) = signature.split_at_checked(at)?;
        let (assembly, rest) = rest.strip_prefix(" [")?.split_once(']')?;
        Some((result, assembly, rest.strip_prefix(' ')?))
    })?;
    let (_, member) = method.split_once("::")?;
    // Conversions are the only methods that are overloaded on their result.
    let conversions = ["op_Implicit(", "op_Explicit(", "op_CheckedExplicit("];
    let parts = if conversions.iter().any(|start| member.starts_with(start)) {
        JitName::new(format!("{method} to {result}"))
    } else {
        JitName::new(method)
    };
    Some(parts.at(assembly, None).in_tier(tier))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        None,
        &[
            (
                "int32 [app] A::f(int32)[QuickJitted]",
                "A::f(int32)|app||QuickJitted",
            ),
            (
                "int32 [app] A::f(int32)[OptimizedTier1]",
                "A::f(int32)|app||OptimizedTier1",
            ),
            ("int32 [app] A::f(int64)[PreJIT]", "A::f(int64)|app||PreJIT"),
            ("string[] [app] A::f(string[])", "A::f(string[])|app||"),
            ("void [app] A::f()[Unknown]", "A::f()|app||"),
            (
                "class [io]W [app] L`1[T]::f()[PreJIT]",
                "L`1[T]::f()|app||PreJIT",
            ),
            (
                "int8 [app] A::op_Explicit(A)",
                "A::op_Explicit(A) to int8|app||",
            ),
            (
                "stub<12> Allocate<Precode>",
                "stub Allocate<Precode>|||stub",
            ),
            ("stub Allocate<Precode>", "stub Allocate<Precode>|||stub"),
            ("stub for f", "stub for f|||"),
        ],
    );
}

//! Real programs that nobody here wrote, each sampled by jitsym and by perf's two modes at once.
//!
//! At least 97% of jitsym's stacks must be whole, and no fewer than perf's. No call edge may be
//! impossible. Each test prints a `ROW`, from which the table in docs/stacks.md is made:
//!
//! | Cell | Meaning |
//! |---|---|
//! | Program, samples | Samples with no user stack are left out. |
//! | Whole, as claimed | The stacks that jitsym does not count as cut |
//! | Whole: jitsym, perf fp, perf dwarf | The stacks that [end in a root](wholeness) |
//! | Edges checked | The distinct edges that [an oracle](calls) judged |
//! | Edges confirmed | Those where it knows the callee too, and agrees |
//! | Edges impossible | Those that it rules out |

mod binary;
mod calls;
mod edges;
mod frame;
#[cfg(feature = "full")]
mod full;
mod measured;
#[cfg(feature = "full")]
mod peers;
#[cfg_attr(
    not(feature = "full"),
    expect(dead_code, reason = "the usual programs need no setting up")
)]
mod program;
#[cfg(feature = "full")]
mod python;
mod reach;
mod samples;
mod usual;
mod wholeness;

use jitsym_tests::require;

use self::measured::Measured;
use self::program::{Program, Switches};

const NODE: Switches = Switches {
    options: &["--perf-basic-prof", "--interpreted-frames-native-stack"],
    ..Switches::NONE
};

fn check(name: &str, program: impl FnOnce() -> Option<Program>, switches: Switches) {
    require!(root, "perf");
    if let Some(program) = program() {
        Measured::of(&program, switches).check(name);
    }
}

cases! {
    typescript_compiler: check("tsc, Node 20", usual::tsc, Switches::NONE);
    typescript_compiler_with_a_perf_map: check("tsc, Node 20, perf map", usual::tsc, NODE);
    gofmt: check("gofmt", usual::gofmt, Switches::NONE);
    openssl_speed: check("openssl speed", usual::openssl, Switches::NONE);
}

//! Erlang and Elixir, on the BEAM's JIT.

use super::name::{JitName, Tier, trailing_number};
use super::runtime::Runtime;
use super::variables::Variables;
use crate::unwind::Role;

pub(super) static ERLANG: Runtime = Runtime {
    frame_type: Some("beam"),
    is_program: |name| name == "beam" || name.starts_with("beam.") && name.ends_with(".smp"),
    whole_stacks: Some("run erl with +JPperf true, which also keeps frame pointers from OTP 25"),
    // An emulator with no JIT would refuse to start, so not `ERL_FLAGS`, which those before 24 read too.
    // Each release reads its own of these, ahead of all the user's flags.
    variables: Some(Variables {
        names: &[
            "ERL_OTP24_FLAGS",
            "ERL_OTP25_FLAGS",
            "ERL_OTP26_FLAGS",
            "ERL_OTP27_FLAGS",
            "ERL_OTP28_FLAGS",
            "ERL_OTP29_FLAGS",
        ],
        value: "+JPperf true",
        choices: &["+JPperf", "-emu_flavor"],
    }),
    split_ambiguous: split,
    respells: |map_name, dump_name| map_name.strip_prefix('$') == Some(dump_name),
    ..Runtime::new("Erlang", "run erl with +JPperf true")
};

/// Every Erlang process has a stack of its own, at whose root it returns to the same code.
pub(super) fn role(name: &str) -> Option<Role> {
    let name = name.strip_prefix('$').unwrap_or(name);
    name.starts_with("erts_beamasm:normal_exit/0")
        .then_some(Role::Root)
}

/// `MODULE:FUNCTION/ARITY`, its prologue, or `MODULE::STUB`. The map puts `$` before each.
fn split(name: &str) -> Option<JitName<'_>> {
    let name = name.strip_prefix('$').unwrap_or(name);
    let function = name.strip_suffix("-CodeInfoPrologue").unwrap_or(name);
    let is_stub = trailing_number(function, '/').is_none() && function.contains("::");
    Some(JitName::new(function).in_tier(is_stub.then_some(Tier::STUB)))
}

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        Some(&ERLANG),
        &[
            ("m:f/2", "m:f/2|||"),
            ("$m:f/2", "m:f/2|||"),
            ("$m:f/2-CodeInfoPrologue", "m:f/2|||"),
            ("m:f/3", "m:f/3|||"),
            ("$m:'-f/2-lc$^0/1-0-'/2", "m:'-f/2-lc$^0/1-0-'/2|||"),
            ("$global::apply", "global::apply|||stub"),
        ],
    );
}

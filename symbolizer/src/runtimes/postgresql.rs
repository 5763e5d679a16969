//! PostgreSQL's LLVM JIT. Its names, such as `evalexpr_0_1`, stay whole: the numbers are all that
//! tells one expression from another.

use super::runtime::{Runtime, is_one_of};

pub(super) static POSTGRESQL: Runtime = Runtime {
    is_program: |name| is_one_of(name, &["postgres", "postmaster"]),
    ..Runtime::new(
        "PostgreSQL",
        "set jit_profiling_support = on in postgresql.conf, reload, and connect again",
    )
};

#[cfg(test)]
#[test]
fn names_are_split() {
    super::testing::assert_splits(
        Some(&POSTGRESQL),
        &[
            ("evalexpr_0_1", "evalexpr_0_1|||"),
            ("deform_2_3", "deform_2_3|||"),
        ],
    );
}

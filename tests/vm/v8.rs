//! The reader of V8, whose kernel program each kernel's verifier must accept.

#[path = "../suite/v8/judge.rs"]
mod judge;

use std::path::Path;

use jitsym_tests::Lab;

fn node(lab: &Lab) -> judge::Node<'_> {
    judge::Node {
        lab,
        node: Path::new("node"),
        options: "",
    }
}

#[test]
fn collected_functions_keep_their_names() {
    judge::check_churn(node(&crate::lab()));
}

#[test]
fn each_thread_has_its_own_callers() {
    judge::check_calls(node(&crate::lab()));
}

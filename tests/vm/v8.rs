//! The reader of V8, whose kernel program each kernel's verifier must accept.

#[path = "../suite/v8/judge.rs"]
mod judge;

fn check<T>(judge: impl FnOnce(judge::Node<'_>) -> T) {
    let lab = &crate::lab();
    if let Some(node) = judge::installed() {
        judge(judge::Node {
            lab,
            node,
            options: "",
        });
    }
}

#[test]
fn collected_functions_keep_their_names() {
    check(|it| judge::check_churn(it, 30));
}

#[test]
fn each_thread_has_its_own_callers() {
    check(judge::check_calls);
}

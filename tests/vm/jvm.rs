//! The reader of HotSpot, whose kernel program each kernel's verifier must accept.

#[path = "../suite/jvm/judge.rs"]
mod judge;

use std::path::Path;

use jitsym_tests::Lab;

fn jvm(lab: &Lab) -> judge::Jvm<'_> {
    judge::Jvm {
        lab,
        java: Path::new("/opt/java/bin/java"),
        classes: Path::new("/opt/java/classes"),
        // Emulation is slow, and the second compiler would take all of the time.
        options: "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xmx32m",
    }
}

#[test]
fn unloaded_classes_keep_their_names() {
    judge::check_churn(jvm(&crate::lab()), &[]);
}

#[test]
fn each_thread_has_its_own_callers() {
    judge::check_calls(jvm(&crate::lab()));
}

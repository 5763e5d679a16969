//! What an engineer on call does first: `jitsym top`, on services that nobody has prepared.

use std::time::Instant;

use jitsym_tests::tools::Tool;
use jitsym_tests::{eventually, require};
use serde_json::Value;

use crate::runtimes::{java_17, java_bench};

#[test]
fn top_names_a_jvm_a_python_and_a_node_in_a_container() {
    require!(root, "unshare");
    let (Some(java), Some(node), Some(python)) = (
        java_17(),
        Tool::Node.find_or_skip(),
        Tool::Python313.find_or_skip(),
    ) else {
        return;
    };
    let lab = java_bench(&java).lab;
    lab.write("hot.js", jitsym_tests::NODE_HOT);
    lab.write("hot.py", include_str!("../workloads/python/hot.py"));
    // The container has Node at a path that the host lacks.
    let script = r#"mkdir node; mount --bind "${0%/bin/*}" node; exec node/bin/node hot.js 600"#;
    let mut contained = lab.command("unshare");
    contained.args("--pid --mount-proc --kill-child sh -ec".split(' '));
    let services = [
        lab.spawn(contained.arg(script).arg(node)),
        lab.spawn(lab.command(java).args(["Hot", "600"])),
        lab.spawn(lab.command(python).args(["hot.py", "600"])),
    ];
    services
        .iter()
        .for_each(|it| drop(it.await_stdout("START")));

    let start = Instant::now();
    let mut top = lab.spawn(&mut lab.jitsym_command(&["top", "--json", "-d", "0.2"]));
    // The JVM may have inlined the hot function in its caller.
    for (file, functions) in [
        ("hot.js", &["hot_a"][..]),
        ("hot.py", &["hot_a"]),
        ("Hot.java", &["hot_a", "driver"]),
    ] {
        let is_hot = |row: &Value| {
            row["file"].to_string().contains(file)
                && functions
                    .iter()
                    .any(|it| row["name"].to_string().contains(it))
        };
        eventually(&format!("top to name a function of {file}"), || {
            let output = top.stdout();
            let mut reports = output.lines().flat_map(serde_json::from_str::<Value>);
            reports
                .any(|it| {
                    it["functions"]
                        .as_array()
                        .is_some_and(|rows| rows.iter().any(is_hot))
                })
                .then_some(())
        });
    }
    println!("FIGURES all three are named after {:.1?}", start.elapsed());
    top.signal(libc::SIGINT);
    top.finish().success();
}

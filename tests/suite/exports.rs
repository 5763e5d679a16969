//! Each viewer's format holds the same stacks as the folded one, whatever the names are.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{Read as _, Write as _};
use std::net::TcpStream;
use std::process::Command;

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Profile, Session, require, tool};
use serde_json::Value;

/// As the test JIT's script spells each name, and as it must be shown.
const NAMES: [(&str, &str); 5] = [
    (
        r"<script>alert(1)</script>]]>&amp\x3b",
        "<script>alert(1)</script>]]>&amp;",
    ),
    (r#"a\x3bb\s"c"\s'd'\s../e"#, r#"a;b "c" 'd' ../e"#),
    (r"line\nbreak\x1b[2J\xff", "line\\nbreak\\u{1b}[2J\u{fffd}"),
    (r"JS:*hot\s/app/a.js:3:1", "JS:*hot /app/a.js:3:1"),
    (r"JS:^hot\s/app/a.js:3:1", "JS:^hot /app/a.js:3:1"),
];

/// Samples by process name and then frames, outermost first.
type Stacks = BTreeMap<Vec<String>, u64>;

/// Every name runs at one address, and a second thread runs the last.
fn record(lab: &Lab) -> Profile {
    let mut steps = String::from("comm <a&b>; open dump debug=before");
    for (number, (name, _)) in NAMES.iter().enumerate() {
        steps += &format!("; load {number} name={name}; spin {number} 60");
    }
    Session::start(lab, "", &[])
        .finish(&(steps + "; thread { put /proc/thread-self/comm helper; spin 4 60 }; join"))
}

#[track_caller]
fn assert_same_as_folded(profile: &Profile, stacks: &Stacks) {
    for (_, name) in NAMES {
        let is_leaf = |stack: &Vec<String>| stack.last().is_some_and(|leaf| leaf == name);
        assert!(stacks.keys().any(is_leaf), "no `{name}` in {stacks:#?}");
    }
    let (mut expected, mut found) = (Stacks::new(), Stacks::new());
    for stack in &profile.stacks {
        let names = [&stack.comm].into_iter().chain(&stack.frames);
        let names = names.map(|name| name.trim_end_matches("_[k]").into());
        *expected.entry(names.collect()).or_default() += stack.count;
    }
    for (stack, count) in stacks {
        let names = stack.iter().map(|name| name.replace(';', ":"));
        *found.entry(names.collect()).or_default() += count;
    }
    assert_eq!(found, expected);
}

/// Runs `command` with no time limit, since Go compiles pprof when it is first used.
#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).expect("its output is UTF-8")
}

/// Parses `pprof -traces`: after each rule come labels, and then a count and frames, leaf first.
fn parse_traces(text: &str) -> Stacks {
    let mut stacks = Stacks::new();
    for trace in text.split("-----------+").skip(1) {
        let (mut names, mut comm, mut count) = (Vec::new(), "", 0);
        for line in trace.lines().skip(1) {
            let (head, rest) = line.split_at(13);
            match head.trim() {
                "comm:" => comm = rest,
                label if label.ends_with(':') => {}
                number => {
                    count += number.parse().unwrap_or(0);
                    names.push(rest.trim_end_matches(" (inline)").to_owned());
                }
            }
        }
        if count > 0 {
            names.push(comm.into());
            names.reverse();
            *stacks.entry(names).or_default() += count;
        }
    }
    stacks
}

#[test]
fn go_reads_the_pprof_file_and_the_totals_agree() {
    require!(root);
    let (go, lab) = (tool!(Tool::Go), Lab::new());
    let profile = record(&lab);
    lab.jitsym(&["export", "-o", "out.pb.gz"]).success();
    let pprof = |flags: &[&str]| {
        let mut command = lab.command(&go);
        command.env("GOTOOLCHAIN", "local").env_remove("GOROOT");
        command.args(["tool", "pprof", "-symbolize=none", "-sample_index=samples"]);
        output_of(command.args(flags).arg("out.pb.gz"))
    };
    assert_same_as_folded(&profile, &parse_traces(&pprof(&["-traces"])));

    let top = pprof(&["-top", "-lines"]);
    let total = format!("of {} total", profile.number("/samples/total"));
    for text in [
        &total,
        "File: test-jit",
        "Build ID: ",
        "/src/generated/program.toy:20",
    ] {
        assert!(top.contains(text), "no `{text}` in:\n{top}");
    }
    let threads = profile.report["threads"].as_array().expect("a list");
    let helper = threads.iter().find(|thread| thread["name"] == "helper");
    let helper = helper.expect("the second thread was sampled");
    let focus = pprof(&[
        "-traces",
        "-tagfocus=thread=helper",
        &format!("-tagignore=tid={}", helper["pid"]),
    ]);
    assert_eq!(
        parse_traces(&focus).values().sum::<u64>(),
        helper["samples"]
    );
}

/// Has samply serve `file` on the loopback interface, and fetches it as the profiler's page would.
fn through_samply(lab: &Lab, samply: &std::path::Path, file: &str) -> Vec<u8> {
    let mut command = lab.command(samply);
    let server = lab.spawn(command.args(["load", "--no-open", "--address", "127.0.0.1", file]));
    let link = server.await_stdout("from-url/");
    let url = link
        .split('/')
        .find_map(|part| part.strip_prefix("http%3A%2F%2F127.0.0.1%3A"));
    let url = url.expect("a loopback address").replace("%2F", "/");
    let (port, path) = url.split_once('/').expect("a port and a path");
    let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).expect("samply listens");
    write!(stream, "GET /{path} HTTP/1.0\r\n\r\n").expect("samply reads");
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).expect("samply answers");
    assert!(reply.starts_with(b"HTTP/1.0 200"));
    let head = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n");
    reply.split_off(head.expect("a whole reply") + 4)
}

#[test]
fn samply_serves_the_firefox_file_and_its_tables_hold_the_same_stacks() {
    require!(root, "gzip");
    let (samply, lab) = (tool!(Tool::Samply), Lab::new());
    let profile = record(&lab);
    for file in ["out.json", "out.json.gz"] {
        lab.jitsym(&["export", "-o", file]).success();
    }
    let plain = through_samply(&lab, &samply, "out.json");
    lab.write("served.gz", through_samply(&lab, &samply, "out.json.gz"));
    assert!(output_of(lab.command("gzip").args(["-dc", "served.gz"])).as_bytes() == plain);

    let json: Value = serde_json::from_slice(&plain).expect("it is JSON");
    let index = |value: &Value| value.as_u64().map(|index| index as usize);
    let text = |value: &Value| value.as_str().expect("a string").to_owned();
    let list = |value: &Value| value.as_array().expect("a list").clone();
    let (mut stacks, mut categories) = (Stacks::new(), HashMap::new());
    let threads = list(&json["threads"]);
    for thread in &threads {
        let cell = |table: &str, column: &str, row: usize| index(&thread[table][column][row]);
        for leaf in list(&thread["samples"]["stack"]) {
            let ancestry =
                std::iter::successors(index(&leaf), |&at| cell("stackTable", "prefix", at));
            let names = ancestry.map(|stack| {
                let frame = cell("stackTable", "frame", stack)?;
                let name = cell("funcTable", "name", cell("frameTable", "func", frame)?)?;
                let name = text(&thread["stringArray"][name]);
                let category = &json["meta"]["categories"][cell("frameTable", "category", frame)?];
                categories.insert(name.clone(), text(&category["name"]));
                Some(name)
            });
            let mut names: Vec<_> = names.collect::<Option<_>>().expect("whole tables");
            names.push(text(&thread["processName"]));
            names.reverse();
            *stacks.entry(names).or_default() += 1;
        }
        let deltas = list(&thread["samples"]["timeDeltas"]);
        let last: f64 = deltas.iter().filter_map(Value::as_f64).sum();
        let duration = profile.report["run"]["duration"].as_f64().expect("seconds");
        assert!(
            (250.0..duration * 1000.0 + 1.0).contains(&last),
            "{last} ms of {duration} s"
        );
    }
    assert_same_as_folded(&profile, &stacks);
    let track = |thread: &Value| (text(&thread["name"]), thread["isMainThread"] == true);
    let tracks: BTreeMap<_, _> = threads.iter().map(track).collect();
    assert_eq!(
        tracks,
        [("<a&b>".into(), true), ("helper".into(), false)].into()
    );
    let kinds = [NAMES[3].1, NAMES[4].1, NAMES[0].1, "caller_00"].map(|name| &categories[name]);
    assert_eq!(kinds, ["Optimized JIT", "Baseline JIT", "JIT", "Native"]);
}

/// Prints how many scripts the file has, and then each box's depth, samples, class and name.
const READ_SVG: &str = r#"
import json, xml.etree.ElementTree as tree
svg = tree.parse("out.svg")
boxes = [
    [int(box.get("data-depth")), int(box.get("data-samples")), box.get("class"), box[0].text.split("\n")[0]]
    for box in svg.find("*[@id='bars']")
]
print(json.dumps([len(svg.findall(".//{*}script")), boxes]))
"#;

#[test]
fn the_flame_graph_is_well_formed_and_holds_the_same_stacks() {
    require!(root, "python3");
    let lab = Lab::new();
    let profile = record(&lab);
    lab.jitsym(&["export", "-o", "out.svg"]).success();
    let parsed = output_of(lab.command("python3").args(["-c", READ_SVG]));
    let (scripts, boxes): (u32, Vec<(usize, u64, String, String)>) =
        serde_json::from_str(&parsed).expect("it is JSON");
    assert_eq!(scripts, 1);
    let (mut stacks, mut path) = (Stacks::new(), Vec::new());
    for (depth, samples, _, name) in &boxes[1..] {
        path.truncate(depth - 1);
        stacks.entry(path.clone()).and_modify(|own| *own -= samples);
        path.push(name.clone());
        *stacks.entry(path.clone()).or_default() += samples;
    }
    stacks.retain(|_, own| *own > 0);
    assert_same_as_folded(&profile, &stacks);
    for (name, class) in [
        (NAMES[3].1, "optimized"),
        (NAMES[4].1, "baseline"),
        ("caller_00", "native"),
    ] {
        assert!(
            boxes
                .iter()
                .any(|found| found.2 == class && found.3 == name),
            "{name}"
        );
    }
    let svg = fs::read_to_string(lab.path("out.svg")).expect("it is UTF-8");
    assert!(svg.contains(">Optimized JIT</text>") && !svg.contains("href"));
}

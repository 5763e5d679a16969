//! Servers that were started with no flags, and wait for a lock, a socket or the disk.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Stack};
use serde_json::Value;

use super::judge::{assert_throughout, length, waited_in};
use crate::runtimes::{Bench, java_17};

const CLIENTS: usize = 2;
const MAX_REQUESTS: usize = 100_000;

/// Answers each line after a while, until the tests end. Returns its port.
fn start_backend() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port is free");
    let port = listener.local_addr().expect("it is bound").port();
    let answer = |stream: TcpStream| {
        for _ in BufReader::new(&stream).lines().map_while(Result::ok) {
            thread::sleep(Duration::from_millis(40));
            let _ = (&stream).write_all(b"!\n");
        }
    };
    thread::spawn(move || {
        for stream in listener.incoming().flatten().take(MAX_REQUESTS) {
            thread::spawn(move || answer(stream));
        }
    });
    port
}

fn request(port: u16, path: &str) {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect("the server is up");
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").expect("it takes a request");
    let mut answer = String::new();
    stream.read_to_string(&mut answer).expect("it answers");
    assert!(answer.contains(" 204 "), "{answer}");
}

fn report(lab: &Lab, flags: &[&str]) -> Value {
    let report = lab.jitsym(&[&["report", "--json", "--event", "off-cpu"], flags].concat());
    serde_json::from_str(&report.success().stdout).expect("it is JSON")
}

fn check(lab: &Lab, command: &mut Command) {
    let server = lab.spawn(command.arg(start_backend().to_string()));
    let port = server.await_stdout("PORT ").replace("PORT ", "");
    let (port, pid) = (
        port.trim().parse().expect("a port"),
        server.pid().to_string(),
    );
    for (path, guilty, kind) in [
        ("/lock", "take_lock", "sleeping"),
        ("/socket", "ask_backend", "sleeping"),
        ("/disk", "write_journal", "uninterruptible"),
    ] {
        (0..CLIENTS).for_each(|_| request(port, path));
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let requests = || (0..MAX_REQUESTS).take_while(|_| !is_over.load(Ordering::Relaxed));
            for _ in 0..CLIENTS {
                scope.spawn(move || requests().for_each(|_| request(port, path)));
            }
            let outcome = lab.jitsym(&["record", "--off-cpu", "--duration", "2", "--pid", &pid]);
            is_over.store(true, Ordering::Relaxed);
            outcome.success();
        });
        let of_requests = report(lab, &["--thread", "request"]);
        let (first, event) = (&of_requests["functions"][0], &of_requests["event"]);
        println!(
            "FIGURES {path}: {} has {} of {event}",
            first["name"], first["self"]
        );
        assert!(
            first["name"].as_str().is_some_and(|it| it.contains(guilty)),
            "{first}"
        );
        let of_kind = Stack::export(lab, &["--event", kind]);
        assert!(waited_in(&of_kind, guilty) > 0, "{event}");
    }

    let stacks = Stack::export(lab, &["--event", "off-cpu"]);
    assert_throughout(lab, waited_in(&stacks, "stuck"), 1, Duration::from_secs(2));
    let [all, busy] = [&[][..], &["--no-idle"]].map(|flags| report(lab, flags));
    // A wait may end before the runtime has been recognised.
    let [cut, total] = ["cut", "total"].map(|it| all["samples"][it].as_u64().expect("a count"));
    assert!(cut <= total / 50, "{:#}", all["cuts"]);
    // Two threads that serve, the one that holds the lock and the one that is stuck. Java's takes requests.
    let threads =
        [&all, &busy].map(|it| it["event"]["total"].as_u64().expect("a total") / length(lab));
    assert!(
        threads[0] >= 8 && (2..=4).contains(&threads[1]),
        "{threads:?}"
    );
    let busy = Stack::export(lab, &["--event", "off-cpu", "--no-idle"]);
    assert_throughout(lab, waited_in(&busy, "stuck"), 1, Duration::from_secs(2));
}

fn check_script(file: &str, interpreter: Option<std::path::PathBuf>) {
    let lab = Bench::in_lab(Lab::new(), &[file]).lab;
    if let Some(interpreter) = interpreter {
        check(
            &lab,
            lab.command(interpreter).args(file.split('/').next_back()),
        );
    }
}

fn check_java() {
    let Some(java) = java_17() else { return };
    let arguments = "-J-XX:TieredStopAtLevel=1 -Xlint:all -Werror Server.java";
    let lab = Bench::in_lab(Lab::new(), &["java/Server.java"])
        .build(java.with_file_name("javac"), arguments)
        .lab;
    check(&lab, lab.command(java).arg("Server"));
}

cases! {
    in_python: check_script("python/server.py", Some("/usr/bin/python3".into()));
    in_node: check_script("node/server.js", Tool::Node.find_or_skip());
    in_java: check_java();
}

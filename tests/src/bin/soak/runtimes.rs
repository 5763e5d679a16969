//! Runs Node, Python and Java with no flags, each making and dropping functions.

use std::path::PathBuf;

use jitsym::RecordedSample;
use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Process};

const FILES: [(&str, &str); 3] = [
    ("churn.js", include_str!("../../../workloads/node/churn.js")),
    (
        "churn.py",
        include_str!("../../../workloads/python/churn.py"),
    ),
    (
        "Churn.java",
        include_str!("../../../workloads/java/Churn.java"),
    ),
];

pub(crate) struct Runtime {
    pub name: &'static str,
    tool: Tool,
    arguments: &'static str,
    /// What stands before the number in the name of a function that it makes.
    prefix: &'static str,
    digits: usize,
    /// Which word of the thread's name is that number.
    word: usize,
}

pub(crate) const RUNTIMES: [Runtime; 3] = [
    Runtime {
        name: "Node",
        tool: Tool::Node20,
        arguments: "churn.js 6 20",
        prefix: "outer",
        digits: 4,
        word: 1,
    },
    Runtime {
        name: "Python",
        tool: Tool::Python313,
        arguments: "-S -B churn.py 30 8",
        prefix: ".run",
        digits: 3,
        word: 2,
    },
    Runtime {
        name: "Java",
        tool: Tool::Java,
        arguments: "-cp . Churn 10 15",
        prefix: "outer",
        digits: 3,
        word: 1,
    },
];

impl Runtime {
    fn program(&self) -> PathBuf {
        self.tool.find_or_skip().expect("the runtime is fetched")
    }

    /// For a sample in a function that this runtime made, whether that is the one that the thread's name gives.
    pub(crate) fn is_right(&self, sample: RecordedSample<'_>) -> Option<bool> {
        let named = sample.frames().find_map(|frame| {
            let (_, rest) = frame.name().ok()?.split_once(self.prefix)?;
            let digits = rest.split(|it: char| !it.is_ascii_digit()).next()?;
            digits
                .parse::<u32>()
                .ok()
                .filter(|_| digits.len() == self.digits)
        })?;
        let truth = sample.thread_name().split(' ').nth(self.word);
        Some(truth.and_then(|it| it.parse().ok()) == Some(named))
    }
}

/// The parent of the runtimes, which runs them in turn.
pub(crate) struct Shell {
    pub process: Process,
    runs: usize,
}

impl Shell {
    pub(crate) fn start(lab: &Lab) -> Self {
        for (name, text) in FILES {
            lab.write(name, text);
        }
        let javac = RUNTIMES[2].program().with_file_name("javac");
        lab.shell(&format!("'{}' Churn.java", javac.display()));
        let mut process = lab.spawn(lab.command("sh").arg("-e"));
        process.send("echo pid $$ ready");
        process.await_stdout("ready");
        Self { process, runs: 0 }
    }

    /// In the lab's namespace.
    pub(crate) fn pid(&self) -> String {
        let words = self.process.stdout();
        words.split(' ').nth(1).expect("it gave its pid").into()
    }

    pub(crate) fn run_next(&mut self) {
        let runtime = &RUNTIMES[self.runs % RUNTIMES.len()];
        self.runs += 1;
        let (program, done) = (runtime.program(), format!("done {}.", self.runs));
        self.process.send(&format!(
            "'{}' {} </dev/null >/dev/null; echo {done}",
            program.display(),
            runtime.arguments
        ));
        self.process.await_stdout(&done);
    }
}

//! The screen of `top` and `report --tui`, driven through tmux.

use std::fs;
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::os::unix::process::CommandExt as _;

use jitsym_tests::{Jit, Lab, NODE_HOT, Process, eventually, hooks, jitsym_path, require};

const PROMPT: &str = "ready>";

/// A shell on an 80x24 terminal, in a tmux server of its own.
struct Terminal<'a> {
    lab: &'a Lab,
    _server: Process,
}

impl<'a> Terminal<'a> {
    fn open(lab: &'a Lab) -> Self {
        lab.write("tmux.conf", "set -g status off\nset -g escape-time 0\n");
        let mut server = lab.command("tmux");
        server.args(["-D", "-S", "socket", "-f", "tmux.conf"]);
        server.env("LC_ALL", "C.UTF-8").env_remove("NO_COLOR");
        let _server = lab.spawn(&mut server);
        eventually("tmux to start", || {
            lab.path("socket").exists().then_some(())
        });
        let terminal = Self { lab, _server };
        let shell = format!("PS1='{PROMPT}' HISTFILE= exec bash --norc --noediting");
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", &shell]);
        terminal.shows(PROMPT);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut client = self.lab.command("tmux");
        client.args(["-u", "-S", "socket"]).args(arguments);
        self.lab.spawn(&mut client).finish().success().stdout
    }

    fn press(&self, keys: &[&str]) -> &Self {
        self.tmux(&[&["send-keys"], keys].concat());
        self
    }

    /// Runs jitsym with `variables` set. It leaves its pid in the file `pid`.
    fn jitsym(&self, variables: &str, arguments: &str) -> &Self {
        let hooks = hooks().map(|hooks| format!("top --hooks {hooks}"));
        let arguments = arguments.replacen(
            "top ",
            &format!("{} ", hooks.as_deref().unwrap_or("top")),
            1,
        );
        let program = jitsym_path().display().to_string();
        let script = format!("echo $$ >pid; {variables} exec '{program}' {arguments}");
        self.lab.write("run", script);
        // What an earlier run left on the screen must not pass for this one's.
        self.press(&["clear", "Enter"]);
        self.until("an empty screen", |screen| screen.trim() == PROMPT);
        self.press(&["stty -g >before; sh run", "Enter"])
    }

    fn signal(&self, signal: i32) {
        let pid = fs::read_to_string(self.lab.path("pid")).expect("jitsym has started");
        // SAFETY: the call has no preconditions.
        unsafe { libc::kill(pid.trim().parse().expect("a pid"), signal) };
    }

    /// A screen may be caught half drawn, so `test` must ask for all that is expected of it.
    #[track_caller]
    fn until(&self, what: &str, test: impl Fn(&str) -> bool) -> String {
        let mut last = LastScreen(String::new());
        eventually(what, || {
            // One space follows the mark of JIT code, or two if the names on the screen leave room.
            last.0 = self.tmux(&["capture-pane", "-p"]).replace(" j  ", " j ");
            test(&last.0).then(|| last.0.clone())
        })
    }

    #[track_caller]
    fn shows(&self, text: &str) -> String {
        self.until(text, |screen| screen.contains(text))
    }

    /// Waits for the shell to be back on an untouched terminal, and returns the screen.
    #[track_caller]
    fn is_restored_with(&self, status: u8) -> String {
        self.until("a new prompt", |screen| screen.trim_end().ends_with(PROMPT));
        self.press(&[
            "echo status $? $(stty -g | cmp - before && echo same).",
            "Enter",
        ]);
        let screen = self.shows(&format!("status {status} same."));
        let modes = "#{alternate_on}#{mouse_any_flag}#{cursor_flag}";
        assert_eq!(self.tmux(&["display", "-p", modes]).trim(), "001");
        screen
    }
}

impl Drop for Terminal<'_> {
    /// The shell has a session of its own, and ends its jobs when it is hung up on.
    fn drop(&mut self) {
        let mut client = self.lab.command("tmux");
        let _ = client
            .args(["-S", "socket", "kill-server"])
            .process_group(0)
            .status();
    }
}

/// Printed if the test fails.
struct LastScreen(String);

impl Drop for LastScreen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the screen\n{}", self.0);
        }
    }
}

/// The count in the header.
fn samples(screen: &str) -> u32 {
    let count = || {
        screen
            .split_once(" samples")?
            .0
            .rsplit(' ')
            .next()?
            .parse()
            .ok()
    };
    count().unwrap_or(0)
}

#[test]
fn node_is_filtered_opened_annotated_graphed_and_written() {
    require!(root, "tmux", "node");
    let lab = Lab::new();
    lab.write("hot.js", NODE_HOT);
    lab.write("top-1.jitsym", "mine");
    let node = lab.spawn_urgent(lab.command("node").args(["--perf-prof", "hot.js", "600"]));
    node.await_stdout("START");
    let terminal = Terminal::open(&lab);
    let sudo = "SUDO_UID=65534 SUDO_GID=65534";
    terminal.jitsym(sudo, &format!("top --pid {}", node.pid()));
    terminal.until("both functions, optimised", |screen| {
        let is_optimised = |name| {
            screen
                .lines()
                .any(|row| row.contains(name) && row.contains("turbofan"))
        };
        is_optimised("j hot_a") && is_optimised("j hot_b") && samples(screen) >= 100
    });
    terminal.press(&["p"]).shows("PAUSED");
    node.pause();

    terminal.press(&["/", "hot_b", "Enter"]);
    terminal.until("only hot_b", |it| {
        it.contains("[/hot_b]") && !it.contains("hot_a") && it.contains("hot.js:6")
    });
    terminal.press(&["Enter"]).until("its details", |it| {
        it.contains("Callers (") && !it.contains("Callers (none") && it.contains("Versions")
    });
    terminal.press(&["a"]).until("its code and source", |it| {
        it.contains("imul    ") && it.contains("hot.js:7  for (let i")
    });

    terminal.press(&["3"]).shows("▏all");
    terminal.press(&["/", "hot_a", "Enter", "Enter"]);
    terminal.until("a zoom on hot_a", |it| {
        it.contains("[zoomed]") && it.contains("▏j hot_a") && !it.contains("hot_b")
    });

    terminal.press(&["w"]).shows("wrote top-2.jitsym");
    terminal.press(&["q"]);
    terminal.is_restored_with(0);
    let written = lab.path("top-2.jitsym").metadata().unwrap();
    assert_eq!(
        (written.uid(), written.permissions().mode() & 0o777),
        (65534, 0o600)
    );
    assert_eq!(fs::read(lab.path("top-1.jitsym")).unwrap(), b"mine");

    terminal
        .jitsym("", "report --tui top-2.jitsym")
        .shows("j hot_a");
    terminal
        .press(&["/", "hot_a", "C-j", "a"])
        .shows("imul    ");
    terminal.press(&["C-c"]);
    terminal.is_restored_with(0);
}

#[test]
fn the_screen_survives_resizing_and_suspension_and_goes_on_a_signal() {
    require!(root, "tmux");
    let lab = Lab::new();
    let mut jit = Jit::start(&lab, "open map; load 0");
    jit.send("spin 0 input");
    let terminal = Terminal::open(&lab);
    terminal.jitsym("NO_COLOR=1", &format!("top --pid {}", jit.pid));
    terminal.shows("j gen_00");
    terminal.press(&["3"]).shows("▏all");
    let styled = terminal.tmux(&["capture-pane", "-p", "-e"]);
    assert!(
        styled.contains("7m") && !styled.contains("8;5;"),
        "{styled:?}"
    );

    terminal.tmux(&["resize-window", "-x", "5", "-y", "2"]);
    terminal.press(&["1"]).shows("%");
    terminal.tmux(&["resize-window", "-x", "100", "-y", "30"]);
    // The rule may say how many rows are out of sight.
    let is_wide_rule = |line: &str| line.ends_with('─') && line.chars().count() == 100;
    terminal.until("a wider rule", |screen| screen.lines().any(is_wide_rule));

    terminal.press(&["C-z"]);
    terminal.is_restored_with(128 + libc::SIGTSTP as u8);
    terminal.press(&["clear; fg", "Enter"]).shows("j gen_00");
    terminal.press(&["?"]).shows("Move sideways");
    terminal.signal(libc::SIGTERM);
    terminal.is_restored_with(0);
}

#[test]
fn a_command_prints_into_the_log_and_gives_its_status() {
    require!(root, "tmux");
    let lab = Lab::new();
    let terminal = Terminal::open(&lab);
    let command = r#"sh -c 'printf "\033[31mone\n"; echo two >&2; exit 3'"#;
    let screen = terminal
        .jitsym("", &format!("top -- {command}"))
        .shows("ENDED");
    assert!(!screen.contains("\ntwo"), "{screen}");
    terminal.press(&["4"]).shows("two\n\\u{1b}[31mone");
    terminal.press(&["q"]);
    terminal.is_restored_with(3);
    // If the command happened to be sampled, its table has pushed these lines off the screen.
    let printed = terminal.tmux(&["capture-pane", "-p", "-S", "-"]);
    assert!(printed.contains("one\ntwo\n"), "{printed}");
}

#[test]
fn waits_are_a_key_away_and_a_recording_is_narrowed_in_time() {
    require!(root, "tmux");
    let lab = Lab::new();
    let long_name = "x".repeat(120);
    let script = format!("import time\ndef nap_{long_name}(): time.sleep(0.01)\n");
    lab.write(
        "nap.py",
        script + &format!("for _ in range(60000): nap_{long_name}()"),
    );
    let python = lab.spawn(lab.command("/usr/bin/python3").arg("nap.py"));
    let terminal = Terminal::open(&lab);
    terminal.jitsym("", &format!("top --off-cpu --pid {}", python.pid()));
    terminal.shows("e event");
    terminal.press(&["e"]).until("its waits", |screen| {
        let first = screen.lines().nth(4).unwrap_or_default();
        screen.contains("off-cpu 1.0 threads") && first.contains("j nap_x") && samples(screen) > 200
    });
    terminal.press(&["w"]).shows("wrote top-1.jitsym");
    terminal.press(&["q"]);
    terminal.is_restored_with(0);

    terminal.jitsym("", "report --tui -e off-cpu top-1.jitsym");
    let all = samples(&terminal.shows("j nap_x"));
    terminal.press(&["5"]).shows("MOSTLY IN");
    terminal.press(&["v", "Down", "Down", "Enter", "1"]);
    terminal.until("three steps", |it| {
        (1..all).contains(&samples(it)) && it.contains("j nap_x")
    });
    terminal
        .press(&["Escape"])
        .until("all of it", |it| samples(it) == all);
    terminal.press(&["q"]);
    terminal.is_restored_with(0);

    terminal.jitsym("", "report -e off-cpu top-1.jitsym");
    let screen = terminal.is_restored_with(0);
    let row = screen.lines().find(|it| it.contains("nap_x")).unwrap();
    assert!(row.contains('…') && row.contains("nap.py:2"), "{screen}");
}

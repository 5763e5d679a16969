//! Takes over the terminal, and gives it back however jitsym ends or stops.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal as _};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd as _;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event as Input, KeyCode, KeyModifiers};
use ratatui::crossterm::{cursor, execute, style::Print, terminal};
use ratatui::{Frame, Terminal};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;

use super::aggregator::Event;

/// Buttons and the wheel, without the stream of movements that crossterm would ask for too.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";
/// How long a stalled terminal can delay the exit after a signal. A launched command may take four
/// seconds to end.
const EXIT_GRACE: Duration = Duration::from_secs(6);

static IS_HELD: AtomicBool = AtomicBool::new(false);
static IS_SIGNALLED: AtomicBool = AtomicBool::new(false);

/// Whether there is a terminal to draw on, and a keyboard.
pub(crate) fn is_available() -> bool {
    io::stdout().is_terminal()
        && (io::stdin().is_terminal() || File::open("/dev/tty").is_ok())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Whether a signal came that also stops a session.
pub(super) fn was_signalled() -> bool {
    IS_SIGNALLED.load(SeqCst)
}

/// Standard output without its lock, which a stalled write would hold.
fn output() -> io::Result<BufWriter<File>> {
    let file = io::stdout().as_fd().try_clone_to_owned()?;
    Ok(BufWriter::with_capacity(1 << 16, file.into()))
}

fn restore() {
    if IS_HELD.swap(false, SeqCst) {
        let _ = terminal::disable_raw_mode();
        if let Ok(mut out) = output() {
            let leave = terminal::LeaveAlternateScreen;
            let _ = execute!(out, Print(MOUSE_OFF), leave, cursor::Show);
        }
    }
}

pub(super) struct Screen {
    /// Dropping it would print, and so panic, on a terminal that has hung up.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<File>>>>,
    has_colour: bool,
}

impl Screen {
    /// Keys and signals go to `events` from now on.
    pub(super) fn open(events: Sender<Event>) -> io::Result<Self> {
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report_panic(panic);
        }));
        let signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT])?;
        let named = |name: &str| thread::Builder::new().name(name.into());
        let sender = events.clone();
        named("jitsym-signals").spawn(move || forward_signals(signals, &sender))?;
        let mut screen = Self {
            terminal: ManuallyDrop::new(Terminal::new(CrosstermBackend::new(output()?))?),
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        };
        screen.enter()?;
        named("jitsym-keys").spawn(move || forward_input(&events))?;
        Ok(screen)
    }

    /// Also mends a terminal that a shell has used while jitsym was stopped.
    pub(super) fn enter(&mut self) -> io::Result<()> {
        if !IS_HELD.swap(true, SeqCst) {
            execute!(self.terminal.backend_mut(), terminal::EnterAlternateScreen)?;
        }
        terminal::disable_raw_mode()?;
        terminal::enable_raw_mode()?;
        execute!(self.terminal.backend_mut(), Print(MOUSE_ON))?;
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())
    }

    /// Stops until the shell continues the job.
    pub(super) fn suspend(&mut self, whole_job: bool) -> io::Result<()> {
        restore();
        // SAFETY: zeros are the default action, and the handler is put back as it was found.
        unsafe {
            let (default, mut handler) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigaction(SIGTSTP, &default, &mut handler);
            libc::kill(if whole_job { 0 } else { libc::getpid() }, SIGTSTP);
            libc::sigaction(SIGTSTP, &handler, std::ptr::null_mut());
        }
        self.enter()
    }

    /// Returns false if a panic in another thread has given the terminal back.
    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<bool> {
        if !IS_HELD.load(SeqCst) {
            return Ok(false);
        }
        self.terminal.draw(|frame| {
            draw(frame);
            if !self.has_colour {
                let (area, none) = (frame.area(), ratatui::style::Color::Reset);
                let style = ratatui::style::Style::new().fg(none).bg(none);
                frame.buffer_mut().set_style(area, style);
            }
        })?;
        Ok(true)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn forward_input(events: &Sender<Event>) {
    loop {
        let event = match event::read() {
            Ok(Input::Key(key)) if key.modifiers == KeyModifiers::CONTROL => match key.code {
                KeyCode::Char('z') => Event::Suspend { whole_job: true },
                KeyCode::Char('l') => Event::Resume,
                // The terminal makes this of an Enter that was typed before jitsym took it over.
                KeyCode::Char('j') => Event::Input(Input::Key(KeyCode::Enter.into())),
                _ => Event::Input(Input::Key(key)),
            },
            Ok(input) => Event::Input(input),
            Err(_) => Event::Quit,
        };
        let is_last = matches!(event, Event::Quit);
        if events.send(event).is_err() || is_last {
            return;
        }
    }
}

fn forward_signals(mut signals: Signals, events: &Sender<Event>) {
    for signal in &mut signals {
        let _ = events.send(match signal {
            SIGTSTP => Event::Suspend { whole_job: false },
            SIGCONT => Event::Resume,
            _ => {
                IS_SIGNALLED.store(signal != SIGQUIT, SeqCst);
                let _ = events.send(Event::Quit);
                thread::sleep(EXIT_GRACE);
                let _ = terminal::disable_raw_mode();
                signal_hook::low_level::exit(128 + signal);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read as _;
    use std::process::Command;
    use std::sync::mpsc;

    use rustix::pty::{self, OpenptFlags};
    use rustix::termios::{self, Winsize};

    use super::*;

    /// Set in the copy of a test that runs on a terminal.
    const IS_COPY: &str = "JITSYM_TEST_ON_TERMINAL";
    const MESSAGE: &str = "a fault on purpose";

    /// The two ends of a new terminal: the emulator's and the program's.
    fn open_terminal() -> io::Result<(File, File)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let outer = pty::openpt(flags)?;
        pty::unlockpt(&outer)?;
        let size = Winsize {
            ws_row: 24,
            ws_col: 80,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        termios::tcsetwinsize(&outer, size)?;
        let inner = pty::ioctl_tiocgptpeer(&outer, flags)?;
        Ok((outer.into(), inner.into()))
    }

    /// Exits without dropping the screen, as a build that aborts on a panic does.
    fn panic_behind_the_screen() -> ! {
        let (sender, _events) = mpsc::channel();
        let mut screen = Screen::open(sender).unwrap();
        assert!(screen.draw(|_| {}).unwrap());
        thread::spawn(|| panic!("{MESSAGE}")).join().unwrap_err();
        assert!(!screen.draw(|_| {}).unwrap());
        std::process::exit(0)
    }

    #[test]
    fn a_panic_gives_the_terminal_back_before_its_message() -> io::Result<()> {
        if std::env::var_os(IS_COPY).is_some() {
            panic_behind_the_screen();
        }
        let (mut outer, inner) = open_terminal()?;
        let before = termios::tcgetattr(&outer)?;
        let mut copy = Command::new(std::env::current_exe()?)
            .args(["--exact", "--nocapture", thread::current().name().unwrap()])
            .env(IS_COPY, "1")
            .stdin(inner.try_clone()?)
            .stdout(inner.try_clone()?)
            .stderr(inner)
            .spawn()?;
        let mut shown = String::new();
        // A terminal's output ends in an error.
        outer.read_to_string(&mut shown).unwrap_err();
        assert!(copy.wait()?.success(), "{shown:?}");

        let (leave, show_cursor) = ("\x1b[?1049l", "\x1b[?25h");
        let steps = [MOUSE_ON, MOUSE_OFF, leave, show_cursor, MESSAGE];
        let places = steps.map(|step| shown.rfind(step));
        assert!(places[0].is_some() && places.is_sorted(), "{shown:?}");
        let after = termios::tcgetattr(&outer)?;
        assert_eq!(
            (after.local_modes, after.input_modes, after.output_modes),
            (before.local_modes, before.input_modes, before.output_modes)
        );
        Ok(())
    }
}

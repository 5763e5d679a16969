//! Running other programs.

use std::io::{self, BufRead as _, BufReader, Read, Write as _};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context as _, Result, ensure};

/// Ways to run a command that make its failure an error, which names it.
pub(crate) trait Run {
    /// Runs the command on this process's streams.
    fn run(&mut self) -> Result<()>;

    /// Runs the command and returns its standard output.
    fn read(&mut self) -> Result<String>;

    /// Runs the command, printing each line of both its output streams and passing it to `see`.
    fn watch(&mut self, see: impl FnMut(&str)) -> Result<()>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        succeeded(self, status)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| cannot_start(self))?;
        succeeded(self, output.status)?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn watch(&mut self, mut see: impl FnMut(&str)) -> Result<()> {
        let (reader, writer) = io::pipe()?;
        let child = self.stdout(writer.try_clone()?).stderr(writer).spawn();
        // The command holds the pipe open until its streams are replaced.
        self.stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = child.with_context(|| cannot_start(self))?;
        for line in lines(reader) {
            echo(&line);
            see(&line);
        }
        succeeded(self, child.wait()?)
    }
}

/// The lines of a stream that need not be UTF-8, without their endings.
pub(crate) fn lines(stream: impl Read) -> impl Iterator<Item = String> {
    let lines = BufReader::new(stream).split(b'\n').map_while(Result::ok);
    lines.map(|line| String::from_utf8_lossy(&line).trim_end().to_owned())
}

/// Prints a line. A closed pipe must not stop a task before it has ended its children.
pub(crate) fn echo(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub(crate) fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

fn succeeded(command: &Command, status: ExitStatus) -> Result<()> {
    let words = [command.get_program()].into_iter();
    let words = words
        .chain(command.get_args())
        .map(|it| it.to_string_lossy());
    let line = words.collect::<Vec<_>>().join(" ");
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

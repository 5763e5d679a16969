//! `jitsym completions` and `jitsym man`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context as _;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

const EXAMPLES: &str = "Examples:";

/// Print a script that completes jitsym's arguments in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(jitsym completions bash)                                 For this session
  jitsym completions zsh > ~/.zfunc/_jitsym                         With ~/.zfunc in fpath
  jitsym completions fish > ~/.config/fish/completions/jitsym.fish  For every session")]
pub(super) struct CompletionsArgs {
    /// The shell to write it for
    shell: Shell,
}

pub(super) fn completions(args: CompletionsArgs, mut command: Command) -> anyhow::Result<ExitCode> {
    // The generator panics if it cannot write.
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(args.shell, &mut command, name, &mut script);
    print(&script)
}

/// Print the manual page, which covers every command
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jitsym man | man -l -                                      Read it
  jitsym man | sudo tee /usr/local/share/man/man1/jitsym.1   Install it")]
pub(super) struct ManArgs {}

pub(super) fn man(_: ManArgs, command: Command) -> anyhow::Result<ExitCode> {
    print(page(command)?.as_bytes())
}

fn print(bytes: &[u8]) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    let written = out.write_all(bytes).and_then(|()| out.flush());
    written.context("cannot write to standard output")?;
    Ok(ExitCode::SUCCESS)
}

/// One page, with a section for each command.
fn page(command: Command) -> io::Result<String> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let (whole, mut page) = (Man::new(command.clone()), Vec::new());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_options_section(&mut page)?;
    write_examples(&command, &mut page)?;
    let mut page = String::from_utf8_lossy(&page).into_owned();
    for subcommand in command.get_subcommands() {
        let (part, mut text) = (Man::new(subcommand.clone()), Vec::new());
        part.render_synopsis_section(&mut text)?;
        part.render_description_section(&mut text)?;
        part.render_options_section(&mut text)?;
        write_examples(subcommand, &mut text)?;
        page += &format!(".SH \"JITSYM {}\"\n", subcommand.get_name().to_uppercase());
        page += &String::from_utf8_lossy(&text).replace("\n.SH ", "\n.SS ");
    }
    Ok(page)
}

/// Each example is a command, two or more spaces, and what it does.
fn write_examples(command: &Command, out: &mut impl Write) -> io::Result<()> {
    let help = command.get_after_help().map(ToString::to_string);
    let help = help.unwrap_or_default();
    let (notes, examples) = help.rsplit_once(EXAMPLES).unwrap_or((&help, ""));
    let mut roff = Roff::new();
    for note in notes.split("\n\n").filter(|note| !note.trim().is_empty()) {
        roff.control("PP", []).text([roman(note.trim())]);
    }
    roff.control("SH", ["EXAMPLES"]);
    for line in examples.trim().lines().map(str::trim) {
        let (example, meaning) = line.split_once("  ").unwrap_or((line, ""));
        roff.control("TP", []).text([roman(example)]);
        roff.text([roman(meaning.trim())]);
    }
    roff.to_writer(out)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory as _;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_help_ends_with_examples_of_its_command() {
        let root = Cli::command();
        let mut lacking = Vec::new();
        for mut command in root.get_subcommands().cloned().chain([root.clone()]) {
            let name = command.get_name().to_owned();
            let has_examples = [command.render_help(), command.render_long_help()].map(|help| {
                let help = help.to_string();
                let last = help.trim_end().rsplit("\n\n").next().unwrap().to_owned();
                last.starts_with(EXAMPLES) && last.contains(&format!(" {name}"))
            });
            lacking.extend((has_examples != [true; 2]).then_some(name));
        }
        assert_eq!(lacking, [""; 0]);
    }

    #[test]
    fn the_page_has_a_section_for_each_command_with_its_flags_and_examples() {
        let page = page(Cli::command()).unwrap();
        assert_eq!(page.matches("\n.TH ").count(), 1);
        let sections: Vec<_> = page.split(".SH \"JITSYM ").skip(1).collect();
        assert_eq!(sections.len(), Cli::command().get_subcommands().count());
        for text in [
            r"\-\-batch",
            r"\-\-cgroup",
            ".SS EXAMPLES\n.TP\nsudo jitsym top\n",
        ] {
            assert!(sections[0].contains(text), "{text}");
        }
    }
}

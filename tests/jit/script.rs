//! Splits a script into steps. `steps.txt` describes the language.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

/// A verb, its arguments, and the text between its braces.
#[derive(Clone, Debug, Default)]
pub(crate) struct Step {
    pub words: Vec<String>,
    pub block: String,
}

pub(crate) fn parse(script: &str) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    let (mut head, mut block, mut depth) = (String::new(), String::new(), 0_u32);
    for c in script.chars().chain(['\n']) {
        if c == '}' {
            depth = depth.checked_sub(1).context("a `}` closes nothing")?;
        }
        match c {
            _ if depth > 0 => block.push(c),
            '{' => {}
            ';' | '\n' | '}' => {
                let words: Vec<_> = head.split_whitespace().map(String::from).collect();
                let block = std::mem::take(&mut block);
                head.clear();
                if !words.is_empty() {
                    steps.push(Step { words, block });
                }
            }
            _ => head.push(c),
        }
        depth += u32::from(c == '{');
    }
    ensure!(depth == 0, "a `{{` is never closed");
    Ok(steps)
}

impl Step {
    /// The word at `position`, where the verb is 0.
    pub(crate) fn word(&self, position: usize) -> Result<&str> {
        let word = self.words.get(position);
        Ok(word.context("an argument is missing")?)
    }

    pub(crate) fn number(&self, position: usize) -> Result<u64> {
        number(self.word(position)?)
    }

    pub(crate) fn bytes(&self, position: usize) -> Result<Vec<u8>> {
        bytes(self.word(position)?)
    }

    pub(crate) fn path(&self, position: usize) -> Result<PathBuf> {
        path(self.word(position)?)
    }

    /// Every word from `position` on.
    pub(crate) fn paths(&self, position: usize) -> Result<Vec<PathBuf>> {
        self.words.iter().skip(position).map(|w| path(w)).collect()
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.words.iter().skip(1).any(|word| word == name)
    }

    /// The value of `name=value`.
    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        let mut words = self.words.iter();
        words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    pub(crate) fn number_or(&self, name: &str, default: u64) -> Result<u64> {
        self.option(name).map_or(Ok(default), number)
    }
}

fn number(word: &str) -> Result<u64> {
    match word.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => word.parse(),
    }
    .with_context(|| format!("`{word}` is not a number"))
}

pub(crate) fn path(word: &str) -> Result<PathBuf> {
    Ok(OsString::from_vec(bytes(word)?).into())
}

/// `word` with its variables and escapes replaced.
pub(crate) fn bytes(word: &str) -> Result<Vec<u8>> {
    let mut word = word.replace("$pid", &std::process::id().to_string());
    if word.contains("$outer") {
        let outer = std::fs::read_link("/proc/self")?;
        word = word.replace("$outer", &outer.to_string_lossy());
    }
    let (mut input, mut output) = (word.bytes(), Vec::new());
    while let Some(byte) = input.next() {
        output.push(match byte {
            b'\\' => match input.next() {
                Some(b's') => b' ',
                Some(b'n') => b'\n',
                Some(b'r') => b'\r',
                Some(b'x') => {
                    let digits: String = input.by_ref().take(2).map(char::from).collect();
                    u8::from_str_radix(&digits, 16)?
                }
                _ => bail!("`{word}` has an unknown escape"),
            },
            _ => byte,
        });
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_nest_and_are_kept_as_text() {
        let steps = parse("a 1; fork { b; thread { c } }\nd").unwrap();
        let verbs: Vec<_> = steps.iter().map(|step| step.word(0).unwrap()).collect();
        assert_eq!(verbs, ["a", "fork", "d"]);
        assert_eq!(steps[1].block, " b; thread { c } ");
        assert!(parse("fork {").is_err());
    }

    #[test]
    fn escapes_become_bytes() {
        assert_eq!(bytes(r"a\sb\xff\n").unwrap(), b"a b\xff\n");
    }
}

//! The variables that turn a runtime's output on in a command that jitsym starts.
//!
//! Every descendant inherits them, so none may change what a program does, or slow it much.

use std::ffi::OsString;

use super::RUNTIMES;

#[derive(Debug)]
pub(super) struct Variables {
    /// Each gets `value`.
    pub names: &'static [&'static str],
    pub value: &'static str,
    /// Parts of a variable or an argument by which the user has already chosen this runtime's output.
    pub choices: &'static [&'static str],
}

/// What is added to one command's environment.
#[derive(Debug, Default)]
pub(crate) struct Additions(Vec<&'static Variables>);

impl Additions {
    /// For a command with these arguments, which would otherwise have `environment`.
    pub(crate) fn choose(
        arguments: &[OsString],
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Self {
        let variables = environment.flat_map(<[_; 2]>::from);
        let words = variables.chain(arguments.iter().cloned());
        let words: Vec<_> = words
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        let is_free = |variables: &&Variables| {
            let mut taken = variables.names.iter().chain(variables.choices);
            !taken.any(|part| words.iter().any(|word| word.contains(part)))
        };
        let all = RUNTIMES.iter().filter_map(|it| it.variables.as_ref());
        Self(all.filter(is_free).collect())
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let all = self.0.iter();
        all.flat_map(|it| it.names.iter().map(|name| (*name, it.value)))
    }

    /// One line for the user, unless there is nothing to add.
    pub(crate) fn describe(&self) -> Option<String> {
        let each = self
            .0
            .iter()
            .map(|Variables { names, value, .. }| match names {
                [first, .., last] => format!("{first}..{last}='{value}'"),
                _ => format!("{}={value}", names.concat()),
            });
        let list = each.collect::<Vec<_>>().join(" ");
        (!list.is_empty()).then(|| format!("the command gets {list}; --no-switches turns that off"))
    }
}

#[cfg(test)]
#[test]
fn a_runtime_is_left_alone_where_the_user_has_chosen() {
    let left_alone = |argument: &str, (name, value): (&str, &str)| {
        let environment = [(name.into(), value.into())].into_iter();
        let Additions(chosen) = Additions::choose(&[argument.into()], environment);
        let is_left = |own: &Variables| chosen.iter().all(|it| it.names != own.names);
        let others = RUNTIMES
            .iter()
            .filter(|it| it.variables.as_ref().is_some_and(is_left));
        others.map(|it| it.name).collect::<Vec<_>>()
    };
    let plain = ("PATH", "/bin");
    assert_eq!(left_alone("app", plain), [""; 0]);
    assert_eq!(left_alone("app", ("ERL_FLAGS", "+S 2")), [""; 0]);
    assert_eq!(left_alone("app", ("DOTNET_PerfMapEnabled", "0")), [".NET"]);
    assert_eq!(left_alone("app", ("COMPlus_PerfMapEnabled", "2")), [".NET"]);
    assert_eq!(left_alone("COMPlus_PerfMapEnabled=2", plain), [".NET"]);
    assert_eq!(left_alone("app", ("ENABLE_JITPROFILING", "")), ["Julia"]);
    assert_eq!(left_alone("app", ("ERL_FLAGS", "+JPperf map")), ["Erlang"]);
    assert_eq!(left_alone("app", ("ERL_OTP27_FLAGS", "+S 2")), ["Erlang"]);
    assert_eq!(left_alone("-jitdump", plain), ["QEMU"]);
}

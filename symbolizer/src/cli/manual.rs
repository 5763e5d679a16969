//! `jitsym completions` and `jitsym man`.

#[derive(clap::Args)]
pub(super) struct CompletionsArgs {}

pub(super) fn completions(
    _: CompletionsArgs,
    _: clap::Command,
) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("completions is not built yet")
}

#[derive(clap::Args)]
pub(super) struct ManArgs {}

pub(super) fn man(_: ManArgs, _: clap::Command) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("man is not built yet")
}

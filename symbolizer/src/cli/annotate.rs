//! `jitsym annotate`.

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("annotate is not built yet")
}

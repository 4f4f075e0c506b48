//! `ottla completions`.

use anyhow::Result;

use crate::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_: Args, _: clap::Command, _: &mut Output) -> Result<()> {
    Ok(())
}

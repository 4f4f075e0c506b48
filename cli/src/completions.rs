//! `ottla completions`.

use std::io::Write;

use anyhow::Result;
use clap_complete::Shell;
use serde_json::json;

use crate::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    shell: Shell,
}

pub(crate) fn run(args: Args, mut command: clap::Command, out: &mut Output) -> Result<()> {
    // Not straight to the output: the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "ottla", &mut script);
    if out.json {
        let script = String::from_utf8(script)?;
        return Ok(out.json_line(&json!({ "shell": args.shell.to_string(), "script": script }))?);
    }
    Ok(out.writer.write_all(&script)?)
}

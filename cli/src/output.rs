//! Standard output as tables or JSON lines, and notes on standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Result, anyhow};
use unicode_width::UnicodeWidthStr;

use crate::destination::Destination;
use crate::text::{MOST_NAMED, join, printable};

pub(crate) struct Output {
    pub(crate) json: bool,
    pub(crate) is_terminal: bool,
    pub(crate) writer: BufWriter<Destination>,
}

impl Output {
    pub(crate) fn new(json: bool, needs_reader: bool) -> Self {
        let stdout = io::stdout();
        Self {
            json,
            is_terminal: stdout.is_terminal(),
            writer: BufWriter::with_capacity(1 << 16, Destination::new(stdout, needs_reader)),
        }
    }

    pub(crate) fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.writer, "{}", printable(&text.to_string()))
    }

    pub(crate) fn json_line(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        if !self.is_terminal {
            serde_json::to_writer(&mut self.writer, value)?;
            return self.writer.write_all(b"\n");
        }
        // JSON may leave the controls from U+007F on as they are, and terminals obey some.
        for c in serde_json::to_string(value)?.chars() {
            match c.is_control() {
                true => write!(self.writer, "\\u{:04x}", c as u32)?,
                false => write!(self.writer, "{c}")?,
            }
        }
        self.writer.write_all(b"\n")
    }

    /// One or the other, as `--json` says.
    pub(crate) fn either(&mut self, json: serde_json::Value, text: impl Display) -> io::Result<()> {
        if self.json { self.json_line(&json) } else { self.line(text) }
    }

    pub(crate) fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> io::Result<()> {
        let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned()));
        let rows = Vec::from_iter(std::iter::once(header.map(str::to_owned)).chain(rows));
        let widths: [usize; N] =
            std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
        for row in &rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(widths) {
                line.extend([cell.as_str(), &" ".repeat(width - cell.width() + 2)]);
            }
            writeln!(self.writer, "{}", line.trim_end())?;
        }
        Ok(())
    }

    /// A table, or a JSON line for each of its rows, as `--json` says.
    pub(crate) fn rows<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = (serde_json::Value, [String; N])>,
    ) -> io::Result<()> {
        match self.json {
            true => rows.into_iter().try_for_each(|(json, _)| self.json_line(&json)),
            false => self.table(header, rows.into_iter().map(|(_, cells)| cells)),
        }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    pub(crate) fn destination(&self) -> &Destination {
        self.writer.get_ref()
    }
}

/// A broken socket comes wrapped in the library's error, so a bare one is standard output's.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

/// Prints one line on standard error. If that is closed, there is nobody to tell.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Lets a command show the items that worked, and then fail for those that did not.
#[derive(Default)]
pub(crate) struct Failures(Vec<ottla::Error>);

impl Failures {
    pub(crate) fn sift<T>(&mut self, result: ottla::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    /// The items whose results are good.
    pub(crate) fn keep<I, T>(&mut self, items: Vec<I>, results: Vec<ottla::Result<T>>) -> Vec<I> {
        let kept = items.into_iter().zip(results);
        kept.filter_map(|(item, result)| self.sift(result).map(|_| item)).collect()
    }

    pub(crate) fn finish(self) -> Result<()> {
        match &self.0[..] {
            [] => Ok(()),
            [only] => Err(only.clone().into()),
            all if all.len() <= MOST_NAMED => Err(anyhow!(join(all, "; "))),
            all => {
                let (named, rest) = all.split_at(MOST_NAMED);
                Err(anyhow!("{} (and {} more)", join(named, "; "), rest.len()))
            }
        }
    }
}

#[test]
fn anyhow_shows_each_cause_of_a_library_error_once() {
    let error = ottla::Properties::from_file("no/such/file").unwrap_err();
    let root = error.find_cause::<io::Error>().unwrap().to_string();
    let shown = format!("{:#}", anyhow::Error::new(error).context("starting"));
    assert_eq!(shown, format!("starting: cannot read no/such/file: {root}"));
}

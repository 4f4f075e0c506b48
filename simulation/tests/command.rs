//! The `simulate` program.

use std::process::Command;

fn simulate(arguments: &str) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_simulate")).args(arguments.split(' ')).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

/// The trace without its last line, which holds totals.
fn trace(first: u64, seeds: u64) -> Vec<String> {
    let output = simulate(&format!("--from {first} --seeds {seeds} --trace --trace"));
    let mut lines: Vec<_> = output.lines().map(str::to_owned).collect();
    lines.pop();
    lines
}

#[test]
fn a_seed_gives_the_same_trace_alone_and_after_others() {
    let together = trace(0, 24);
    let alone: Vec<_> = (0..24).flat_map(|seed| trace(seed, 1)).collect();
    assert!(together.iter().any(|line| line.contains("fault: DropReply")));
    together.iter().zip(&alone).for_each(|(one, other)| assert_eq!(one, other));
    assert_eq!(together.len(), alone.len());
}

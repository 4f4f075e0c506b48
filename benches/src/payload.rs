//! Record values that compress about as well as real logs do.

use fastrand::Rng;

const LEVELS: [&str; 6] = ["INFO", "INFO", "INFO", "DEBUG", "WARN", "ERROR"];
const SERVICES: [&str; 5] = ["billing", "checkout", "gateway", "inventory", "search"];
const WORDS: [&str; 24] = [
    "request",
    "completed",
    "failed",
    "retrying",
    "order",
    "payment",
    "user",
    "session",
    "cache",
    "miss",
    "hit",
    "upstream",
    "timeout",
    "after",
    "for",
    "from",
    "accepted",
    "queued",
    "item",
    "reserved",
    "token",
    "expired",
    "query",
    "returned",
];
const END: &str = "\"}";

/// An endless run of JSON log lines of one length. A seed always gives the same lines.
#[derive(Clone, Debug)]
pub struct LogLines {
    rng: Rng,
    len: usize,
    now_ms: u64,
}

impl LogLines {
    /// Lines of exactly `len` bytes. Below 100, a line may be cut too short to be valid JSON.
    pub fn new(seed: u64, len: usize) -> Self {
        Self { rng: Rng::with_seed(seed), len, now_ms: 1_750_000_000_000 }
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }
}

impl Iterator for LogLines {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        self.now_ms += self.rng.u64(..5);
        let (level, service) = (self.pick(&LEVELS), self.pick(&SERVICES));
        let (ts, trace) = (self.now_ms, self.rng.u32(..));
        let mut line = format!(
            r#"{{"ts":{ts},"level":"{level}","service":"{service}","trace":"{trace:08x}","msg":""#
        );
        while line.len() < self.len {
            match self.rng.u8(..8) {
                0 => line += &self.rng.u32(..1_000_000).to_string(),
                _ => line += self.pick(&WORDS),
            }
            line.push(' ');
        }
        line.truncate(self.len.saturating_sub(END.len()));
        line += END;
        line.truncate(self.len);
        Some(line.into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_have_the_length_asked_for_and_follow_the_seed() {
        for len in [0, 1, 100, 1024] {
            let lines = || LogLines::new(1, len).take(200);
            assert!(lines().all(|line| line.len() == len));
            assert!(lines().eq(lines()));
        }
        let mut lines = LogLines::new(1, 100).take(200).flat_map(String::from_utf8);
        assert!(lines.all(|line| line.contains(r#""msg":""#) && line.ends_with(END)));
    }
}

//! A subscription's regular expression, which must match a topic's whole name.

use regex_lite::{Regex, RegexBuilder};

use crate::base::error::{Error, Result};

const NAMED_MISSES: usize = 5;

pub(crate) struct Pattern {
    text: String,
    whole: Regex,
    /// Matches anywhere in a name and in either case.
    loose: Regex,
}

impl Pattern {
    pub(super) fn new(text: &str) -> Result<Self> {
        let invalid = |cause| {
            Error::config(format!("the topic pattern {text:?} is not valid")).with_source(cause)
        };
        // Compiled alone first, so that it cannot close the group that anchors it.
        let loose = RegexBuilder::new(text).case_insensitive(true).build().map_err(invalid)?;
        let whole = Regex::new(&format!("^(?:{text})$")).map_err(invalid)?;
        Ok(Self { text: text.to_owned(), whole, loose })
    }

    pub(super) fn is_match(&self, topic: &str) -> bool {
        self.whole.is_match(topic)
    }

    /// For when it matches none of `topics`.
    pub(super) fn explain_miss<'a>(&self, topics: impl Iterator<Item = &'a str>) -> String {
        let text = &self.text;
        let stem = text.trim_start_matches('^').trim_end_matches(['.', '*', '+', '$']);
        let is_slip = |topic: &str| {
            let start = topic.get(..stem.len()).unwrap_or(topic);
            stem.len() >= 5 && strsim::osa_distance(stem, start) <= 1
        };
        let near = topics.filter(|topic| self.loose.is_match(topic) || is_slip(topic));
        match Vec::from_iter(near.take(NAMED_MISSES))[..] {
            [] => format!("the pattern {text:?} matches no topic that this client may see"),
            ref near => format!(
                "the pattern {text:?} matches no topic, but nearly matches {near:?}; it must match \
                 a whole name, so a prefix ends in .*"
            ),
        }
    }
}

#[test]
fn a_miss_names_the_topics_that_were_probably_meant() {
    let topics = || ["audit", "orders.eu", "orders.us"].into_iter();
    for text in ["^orders", "orders*", "ORDERS.*", "odrers.*"] {
        let pattern = Pattern::new(text).unwrap();
        assert!(!topics().any(|topic| pattern.is_match(topic)), "{text}");
        assert!(pattern.explain_miss(topics()).contains(r#"["orders.eu", "orders.us"]"#), "{text}");
    }
    assert!(!Pattern::new("billing.*").unwrap().explain_miss(topics()).contains("nearly"));
}

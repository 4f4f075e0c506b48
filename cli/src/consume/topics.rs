//! Which topics are read: the values of `-t`. One that starts with `^` is a pattern, as for kcat.

use anyhow::{Context, Result, bail, ensure};

use crate::connect::Connected;
use crate::output::note;
use crate::text::whole_name;

pub(super) struct Topics {
    /// Those that are named, and those that match now.
    pub(super) names: Vec<String>,
    /// For a group, which also follows new topics. It covers the named ones too.
    pub(super) pattern: Option<String>,
}

impl Topics {
    pub(super) async fn find(
        given: &[String],
        is_followed: bool,
        connected: &Connected,
    ) -> Result<Self> {
        let (patterns, mut names): (Vec<_>, Vec<_>) =
            given.iter().cloned().partition(|it| it.starts_with('^'));
        if let Some(name) = names.iter().find(|it| it.contains('*')) {
            bail!("{name:?} is no topic's name; a pattern starts with ^");
        }
        if patterns.is_empty() {
            return Ok(Self { names, pattern: None });
        }
        let all = connected.client.admin().list_topics().await?;
        let each = patterns
            .iter()
            .map(|it| format!("(?:{it})"))
            .chain(names.iter().map(|it| regex_lite::escape(it)));
        let pattern = Vec::from_iter(each).join("|");
        for text in &patterns {
            let whole = whole_name(text)
                .with_context(|| format!("the topic pattern {text:?} is not valid"))?;
            let matching = all.iter().filter(|it| !it.is_internal() && whole.is_match(it.name()));
            let before = names.len();
            names.extend(matching.map(|it| it.name().to_owned()));
            if names.len() == before {
                let miss = format!(
                    "{text:?} matches no topic; it must match a whole name, so a prefix ends in .*"
                );
                ensure!(is_followed, miss);
                note(format_args!("warning: {miss}"));
            }
        }
        names.sort();
        names.dedup();
        Ok(Self { names, pattern: Some(pattern).filter(|_| is_followed) })
    }
}

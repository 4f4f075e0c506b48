//! Keys that cannot be honoured, kept until the part that they belong to is used.

use std::collections::BTreeMap;
use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::base::error::{Error, Result};

/// What a key is for, if a client can do without that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Tls,
    Sasl,
    OAuth,
    Kerberos,
    Aws,
    Producer,
    Consumer,
    /// A producer or a consumer.
    Role,
    Registry,
}

impl Part {
    /// `None` for a key whose fault is an error as soon as it is read.
    pub(super) fn of(key: &str) -> Option<Self> {
        const PREFIXES: [(&str, Part); 10] = [
            ("ssl. enable.ssl.", Part::Tls),
            ("sasl.oauthbearer. enable.sasl.oauthbearer. https.", Part::OAuth),
            ("sasl.kerberos.", Part::Kerberos),
            ("sasl.aws.", Part::Aws),
            ("sasl.", Part::Sasl),
            ("partitioner.class enable.gapless. transaction.two.phase.", Part::Producer),
            ("partition.assignment. topic.blacklist", Part::Consumer),
            ("interceptor. plugin.", Part::Role),
            (
                "schema.registry. basic.auth. bearer.auth. auto.register. use.latest. json.",
                Part::Registry,
            ),
            (
                "normalize. use.schema. key.subject. value.subject. key.schema. value.schema.",
                Part::Registry,
            ),
        ];
        let covers = |prefixes: &str| prefixes.split(' ').any(|prefix| key.starts_with(prefix));
        PREFIXES.into_iter().find(|(prefixes, _)| covers(prefixes)).map(|(_, part)| part)
    }
}

/// By key. `None` hides an earlier refusal.
#[derive(Clone, Default)]
pub(crate) struct Refusals(BTreeMap<String, Option<Error>>);

// These errors are only text, and never change. So `Properties` can cross `catch_unwind`.
impl UnwindSafe for Refusals {}
impl RefUnwindSafe for Refusals {}

impl Refusals {
    pub(crate) fn set(&mut self, key: &str, refusal: Option<Error>) {
        self.0.insert(key.to_owned(), refusal);
    }

    pub(crate) fn merge(&mut self, later: &Self) {
        self.0.extend(later.0.clone());
    }

    pub(crate) fn check(&self, used: Part) -> Result<()> {
        let is_role = matches!(used, Part::Producer | Part::Consumer);
        let is_used = |part| part == used || (part == Part::Role && is_role);
        let found = self.iter().find(|(key, _)| Part::of(key).is_some_and(is_used));
        found.map_or(Ok(()), |(_, refusal)| Err(refusal.clone()))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(key, _)| key)
    }

    fn iter(&self) -> impl Iterator<Item = (&str, &Error)> {
        self.0.iter().filter_map(|(key, refusal)| Some((key.as_str(), refusal.as_ref()?)))
    }
}

#[test]
fn properties_cross_catch_unwind() {
    let properties = super::Properties::from_pairs([("acks", "-1")]).unwrap();
    assert!(std::panic::catch_unwind(|| properties.get("acks") == Some("all")).unwrap());
    assert!(std::panic::catch_unwind(move || properties.warnings().is_empty()).unwrap());
}

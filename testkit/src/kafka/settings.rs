//! The choices that come from the builder or else from the environment.

use std::env::{self, VarError};
use std::fmt;

use crate::Error;

const DEFAULT_VERSION: &str = "4.4.0";

/// What runs the brokers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// JVM processes on this machine, from Maven Central's jars. Needs Java 17 and Maven.
    Jvm,
    /// A container for each cluster. Needs Docker or Podman, and the cargo feature `containers`.
    Containers,
}

impl Backend {
    pub(super) fn from_env() -> Result<Option<Self>, Error> {
        choice("OTTLA_KAFKA_BACKEND", [("jvm", Self::Jvm), ("containers", Self::Containers)])
    }
}

/// Which image the containers run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Image {
    Official,
    Built,
}

impl Image {
    /// Apache has no image of the releases before 3.7.
    pub(super) fn from_env(version: Version) -> Result<Self, Error> {
        let usual = if version < Version([3, 7, 0]) { Self::Built } else { Self::Official };
        let choices = [("official", Self::Official), ("built", Self::Built)];
        Ok(choice("OTTLA_KAFKA_IMAGE", choices)?.unwrap_or(usual))
    }
}

/// A release of Kafka that testkit can run. It is safe in a path, a tag and XML.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version([u16; 3]);

impl Version {
    pub(super) fn choose(asked: Option<&str>) -> Result<Self, Error> {
        const VARIABLE: &str = "OTTLA_KAFKA_VERSION";
        match asked {
            Some(text) => Self::parse("the Kafka version", text),
            None => {
                Self::parse(VARIABLE, variable(VARIABLE)?.as_deref().unwrap_or(DEFAULT_VERSION))
            }
        }
    }

    fn parse(origin: &str, text: &str) -> Result<Self, Error> {
        let numbers: Option<Vec<u16>> = text.split('.').map(|part| part.parse().ok()).collect();
        match numbers.and_then(|numbers| numbers.try_into().ok()).map(Self) {
            Some(version) if version >= Self([2, 8, 0]) => Ok(version),
            Some(_) => {
                Err(Error::new(format!("{origin} is {text}, but testkit runs Kafka from 2.8.0 on")))
            }
            None => Err(Error::new(format!(
                "{origin} is {text:?}, but must be three numbers, such as {DEFAULT_VERSION}"
            ))),
        }
    }

    /// Whether it is from before KRaft was ready for use.
    pub(super) fn needs_zookeeper(self) -> bool {
        self < Self([3, 3, 1])
    }

    pub(super) fn oldest_java(self) -> u32 {
        if self.0[0] >= 4 { 17 } else { 11 }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

/// The value of an environment variable. An empty one counts as unset.
pub(super) fn variable(name: &str) -> Result<Option<String>, Error> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(value)) => {
            Err(Error::new(format!("{name} is {value:?}, which is not UTF-8")))
        }
    }
}

fn choice<T: Copy>(name: &str, choices: [(&str, T); 2]) -> Result<Option<T>, Error> {
    let Some(value) = variable(name)? else { return Ok(None) };
    let [(first, _), (second, _)] = choices;
    match choices.iter().find(|(word, _)| *word == value) {
        Some(&(_, chosen)) => Ok(Some(chosen)),
        None => Err(Error::new(format!("{name} is {value:?}, but must be {first} or {second}"))),
    }
}

//! Schemas, subjects and versions.
//!
//! A schema has one id for good. It can be fetched for as long as some version has it, even a
//! soft-deleted one.

use std::collections::BTreeMap;

use md5::{Digest, Md5};
use serde_json::json;
use uuid::Uuid;

use super::level::Level;
use super::refusal::{self, Refusal};
use super::schema::{Import, Schema, SchemaFormat};

/// Following references takes stack, here and in the parsers.
const MAX_REFERENCE_DEPTH: usize = 50;

#[derive(Default)]
pub(super) struct Store {
    /// By id, from 1.
    entries: Vec<Entry>,
    /// No list is empty, and each is in the order of its numbers.
    subjects: BTreeMap<String, Vec<Version>>,
    pub(super) level: Level,
    pub(super) subject_levels: BTreeMap<String, Level>,
}

/// A schema as a client sends it.
pub(super) struct Submission {
    pub(super) format: SchemaFormat,
    pub(super) text: String,
    pub(super) references: Vec<Reference>,
}

pub(super) struct Reference {
    pub(super) name: String,
    pub(super) subject: String,
    pub(super) version: Which,
}

/// A valid schema. Its references name their versions by number.
pub(super) struct Entry {
    pub(super) sent: Submission,
    pub(super) schema: Schema,
    pub(super) guid: Uuid,
    /// The names and ids of all that it refers to, each after what that refers to.
    imports: Vec<(String, u32)>,
    depth: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Version {
    pub(super) number: u32,
    pub(super) id: u32,
    pub(super) deleted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Which {
    Latest,
    Number(u32),
}

impl Which {
    /// The form in JSON.
    pub(super) fn number(self) -> i64 {
        match self {
            Self::Latest => -1,
            Self::Number(number) => number.into(),
        }
    }
}

impl Store {
    pub(super) fn register(&mut self, subject: &str, sent: Submission) -> Result<Version, Refusal> {
        if subject.is_empty() || subject.contains(char::is_control) {
            let message = format!("The subject {subject:?} is empty or has a control character");
            return Err(Refusal::new(refusal::INVALID_SUBJECT, message));
        }
        let entry = self.parse(sent)?;
        let known = self.id_of(entry.guid);
        let live = self.versions(subject, false).unwrap_or_default();
        if let Some(version) = live.iter().find(|version| Some(version.id) == known) {
            return Ok(*version);
        }
        let conflicts = self.conflicts(subject, &entry, &live);
        if !conflicts.is_empty() {
            let message = format!(
                "Schema being registered is incompatible with an earlier schema for subject \
                 {subject:?}, details: {}",
                conflicts.join("; ")
            );
            return Err(Refusal::new(refusal::INCOMPATIBLE_SCHEMA, message));
        }

        let id = known.unwrap_or_else(|| {
            self.entries.push(entry);
            self.entries.len() as u32
        });
        let versions = self.subjects.entry(subject.into()).or_default();
        let number = versions.last().map_or(1, |last| last.number + 1);
        let version = Version { number, id, deleted: false };
        versions.push(version);
        Ok(version)
    }

    pub(super) fn look_up(
        &self,
        subject: &str,
        sent: Submission,
        deleted_too: bool,
    ) -> Result<Version, Refusal> {
        let versions = self.versions(subject, deleted_too)?;
        let id = self.id_of(self.parse(sent)?.guid);
        let found = versions.into_iter().rfind(|version| Some(version.id) == id);
        found.ok_or_else(|| Refusal::new(refusal::SCHEMA_NOT_FOUND, "Schema not found"))
    }

    /// Why a schema is incompatible with one version, or else with those that the level names.
    pub(super) fn check(
        &self,
        subject: &str,
        which: Option<Which>,
        sent: Submission,
    ) -> Result<Vec<String>, Refusal> {
        let earlier = match which {
            None => self.versions(subject, false).unwrap_or_default(),
            Some(Which::Latest) => Vec::from_iter(self.version(subject, Which::Latest, false).ok()),
            Some(which) => vec![self.version(subject, which, false)?],
        };
        Ok(self.conflicts(subject, &self.parse(sent)?, &earlier))
    }

    /// The schema of a [`Version`], or of an id from [`id_of`](Self::id_of).
    pub(super) fn entry(&self, id: u32) -> &Entry {
        &self.entries[id as usize - 1]
    }

    pub(super) fn id_of(&self, guid: Uuid) -> Option<u32> {
        self.entries.iter().position(|entry| entry.guid == guid).map(|index| index as u32 + 1)
    }

    /// Every version of every subject, by subject.
    pub(super) fn all(&self, deleted_too: bool) -> impl Iterator<Item = (&str, Version)> {
        let all = self.subjects.iter().flat_map(|(subject, versions)| {
            versions.iter().map(move |version| (subject.as_str(), *version))
        });
        all.filter(move |(_, version)| deleted_too || !version.deleted)
    }

    pub(super) fn versions(
        &self,
        subject: &str,
        deleted_too: bool,
    ) -> Result<Vec<Version>, Refusal> {
        let mut versions = self.subjects.get(subject).cloned().unwrap_or_default();
        versions.retain(|version| deleted_too || !version.deleted);
        if versions.is_empty() {
            let message = format!("Subject '{subject}' not found.");
            return Err(Refusal::new(refusal::SUBJECT_NOT_FOUND, message));
        }
        Ok(versions)
    }

    pub(super) fn version(
        &self,
        subject: &str,
        which: Which,
        deleted_too: bool,
    ) -> Result<Version, Refusal> {
        let mut versions = self.versions(subject, deleted_too)?.into_iter();
        let found = versions.rfind(|v| which == Which::Latest || which == Which::Number(v.number));
        let message = || format!("Version {} not found.", which.number());
        found.ok_or_else(|| Refusal::new(refusal::VERSION_NOT_FOUND, message()))
    }

    /// The ids of the live schemas that refer to a version.
    pub(super) fn referrers(&self, subject: &str, number: u32) -> Vec<u32> {
        let names_it =
            |to: &Reference| to.subject == subject && to.version == Which::Number(number);
        let ids = self.all(false).map(|(_, version)| version.id);
        let mut ids: Vec<_> =
            ids.filter(|id| self.entry(*id).sent.references.iter().any(names_it)).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    pub(super) fn level_of(&self, subject: &str) -> Level {
        self.subject_levels.get(subject).copied().unwrap_or(self.level)
    }

    pub(super) fn delete_subject(
        &mut self,
        subject: &str,
        permanent: bool,
    ) -> Result<Vec<u32>, Refusal> {
        let all = self.versions(subject, true)?;
        let doomed = match (self.versions(subject, false), permanent) {
            (Ok(live), false) => live,
            (Err(_), true) => all,
            (Ok(_), true) => {
                let message = format!("Subject '{subject}' must be soft deleted first.");
                return Err(Refusal::new(refusal::SUBJECT_NOT_SOFT_DELETED, message));
            }
            (Err(_), false) => {
                let message = format!("Subject '{subject}' is soft deleted already.");
                return Err(Refusal::new(refusal::SUBJECT_SOFT_DELETED, message));
            }
        };
        let numbers: Vec<_> = doomed.iter().map(|version| version.number).collect();
        self.delete(subject, &numbers, permanent)?;
        Ok(numbers)
    }

    pub(super) fn delete_version(
        &mut self,
        subject: &str,
        which: Which,
        permanent: bool,
    ) -> Result<u32, Refusal> {
        let deleted_too = permanent || which != Which::Latest;
        let Version { number, deleted, .. } = self.version(subject, which, deleted_too)?;
        let (code, state) = match (deleted, permanent) {
            (true, false) => (refusal::VERSION_SOFT_DELETED, "is soft deleted already"),
            (false, true) => (refusal::VERSION_NOT_SOFT_DELETED, "must be soft deleted first"),
            _ => return self.delete(subject, &[number], permanent).map(|()| number),
        };
        Err(Refusal::new(code, format!("Subject '{subject}' Version {number} {state}.")))
    }

    fn delete(&mut self, subject: &str, numbers: &[u32], permanent: bool) -> Result<(), Refusal> {
        if let Some(number) = numbers.iter().find(|n| !self.referrers(subject, **n).is_empty()) {
            let message = format!("A schema refers to version {number} of subject '{subject}'.");
            return Err(Refusal::new(refusal::REFERENCE_EXISTS, message));
        }
        let versions = self.subjects.entry(subject.into()).or_default();
        versions.retain_mut(|version| {
            let doomed = numbers.contains(&version.number);
            version.deleted |= doomed;
            !(doomed && permanent)
        });
        if versions.iter().all(|version| version.deleted) {
            self.subject_levels.remove(subject);
        }
        self.subjects.retain(|_, versions| !versions.is_empty());
        Ok(())
    }

    fn conflicts(&self, subject: &str, new: &Entry, earlier: &[Version]) -> Vec<String> {
        let level = self.level_of(subject);
        let count = if level.is_transitive() { earlier.len() } else { 1 };
        let with = |old: &Version| {
            let found = level.conflicts(&self.entry(old.id).schema, &new.schema).into_iter();
            let number = old.number;
            found.map(move |why| format!("{} with version {number}: {why}", level.name()))
        };
        earlier.iter().rev().take(count).flat_map(with).collect()
    }

    fn parse(&self, mut sent: Submission) -> Result<Entry, Refusal> {
        let mut imports: Vec<(String, u32)> = Vec::new();
        let mut depth = 0;
        for Reference { name, subject, version: which } in &mut sent.references {
            let version = self.version(subject, *which, false).map_err(|refusal| {
                Refusal::invalid_schema(format!("reference {name:?}: {}", refusal.message))
            })?;
            *which = Which::Number(version.number);
            let target = self.entry(version.id);
            depth = depth.max(target.depth + 1);
            for import in target.imports.iter().cloned().chain([(name.clone(), version.id)]) {
                if imports.iter().all(|(name, _)| *name != import.0) {
                    imports.push(import);
                }
            }
        }
        if depth > MAX_REFERENCE_DEPTH {
            let cause = format!("references go deeper than {MAX_REFERENCE_DEPTH}");
            return Err(Refusal::invalid_schema(cause));
        }

        let texts =
            imports.iter().map(|(name, id)| Import { name, text: &self.entry(*id).sent.text });
        let schema = Schema::parse(sent.format, &sent.text, &texts.collect::<Vec<_>>())
            .map_err(Refusal::invalid_schema)?;
        let references = sent.references.iter();
        let references: Vec<_> =
            references.map(|to| json!([to.name, to.subject, to.version.number()])).collect();
        let mut digest = Md5::new();
        digest.update(json!([sent.format.name(), references]).to_string());
        digest.update(schema.identity());
        let guid = Uuid::from_bytes(digest.finalize().into());
        Ok(Entry { sent, schema, guid, imports, depth })
    }
}

//! From `.proto` text, or descriptors in base64, to a compiled file.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{
    Cardinality, DescriptorPool, DynamicMessage, FileDescriptor, Kind, MessageDescriptor,
    ReflectMessage, Value,
};

use super::built_in;
use crate::error::{Error, Result};
use crate::limits::check_schema;
use crate::schema::{Bundle, SchemaFormat};

/// A registry keeps no file's name. This is the one that Confluent's gives.
const MAIN: &str = "default";
/// The parser of an option's value has no limit of its own.
const MAX_BRACKETS_IN_OPTION: usize = 100;

/// A compiled schema.
pub(crate) struct File {
    pub(super) descriptor: FileDescriptor,
    /// A descriptor has a nested message for each map. Confluent's Java client counts those among a
    /// message's indexes only if the registry's spelling of the schema has them too.
    pub(super) counts_maps: bool,
}

pub(crate) fn compile(schema: &Bundle) -> Result<File> {
    schema.expect(SchemaFormat::Protobuf)?;
    let mut pool = DescriptorPool::new();
    for (name, text) in &schema.needed {
        add(&mut pool, name, text).map_err(|it| it.about(format_args!("the import {name:?}")))?;
    }
    add(&mut pool, MAIN, &schema.text)?;
    pool.all_messages().filter(MessageDescriptor::is_map_entry).try_for_each(check_map_entry)?;
    let descriptor =
        pool.get_file_by_name(MAIN).ok_or_else(|| Error::schema("the schema is empty"))?;
    Ok(File {
        descriptor,
        counts_maps: schema.text.contains("map_entry")
            || BASE64_STANDARD.decode(schema.text.trim()).is_ok(),
    })
}

/// `prost-reflect` takes this for granted, and panics otherwise.
fn check_map_entry(entry: MessageDescriptor) -> Result<()> {
    let is_key = |kind| {
        !matches!(kind, Kind::Float | Kind::Double | Kind::Bytes | Kind::Message(_) | Kind::Enum(_))
    };
    let field =
        |number| entry.get_field(number).filter(|it| it.cardinality() != Cardinality::Repeated);
    match (field(1), field(2)) {
        (Some(key), Some(_)) if is_key(key.kind()) => Ok(()),
        _ => Err(Error::schema(format_args!("{} is no valid entry of a map", entry.full_name()))),
    }
}

/// By its full name, or the first.
pub(crate) fn find_message(file: &File, name: Option<&str>) -> Result<MessageDescriptor> {
    let file = &file.descriptor;
    let Some(name) = name else {
        return file.messages().next().ok_or_else(|| Error::schema("the schema has no message"));
    };
    let found = file.parent_pool().get_message_by_name(name.trim_start_matches('.'));
    found.filter(|it| it.parent_file() == *file).ok_or_else(|| {
        let names = Vec::from_iter(
            file.parent_pool()
                .all_messages()
                .filter(|it| it.parent_file() == *file && !it.is_map_entry())
                .take(20)
                .map(|it| it.full_name().to_owned()),
        );
        Error::incompatible(format_args!(
            "the schema has no message {name}, but {}",
            names.join(", ")
        ))
    })
}

/// The descriptor of each text of `schema`, which `file` was compiled from.
pub(super) fn in_base64(file: &File, schema: &Bundle) -> BTreeMap<String, String> {
    let files =
        schema.needed.iter().map(|(name, text)| (&**name, text)).chain([(MAIN, &schema.text)]);
    let encoded = files.filter_map(|(name, text)| {
        let bytes = file.descriptor.parent_pool().get_file_by_name(name)?.encode_to_vec();
        Some((text.clone(), BASE64_STANDARD.encode(bytes)))
    });
    encoded.collect()
}

fn add(pool: &mut DescriptorPool, name: &str, text: &str) -> Result<()> {
    if pool.get_file_by_name(name).is_some() {
        return Ok(());
    }
    // Any `.proto` text has a character that base64 lacks.
    let mut file = match BASE64_STANDARD.decode(text.trim()) {
        Ok(bytes) => FileDescriptorProto::decode(&bytes[..]).map_err(Error::schema)?,
        Err(_) => protox_parse::parse(name, text).map_err(|error| {
            let line = error
                .span()
                .map_or(0, |at| text.bytes().take(at.start).filter(|&it| it == b'\n').count());
            Error::schema(format_args!("line {}: {error}", line + 1))
        })?,
    };
    (file.name, file.source_code_info) = (Some(name.to_owned()), None);
    check_options(&file.transcode_to_dynamic())?;
    file.dependency.iter().try_for_each(|import| add_built_in(pool, import))?;
    pool.add_file_descriptor_proto(file).map_err(Error::schema)
}

fn add_built_in(pool: &mut DescriptorPool, name: &str) -> Result<()> {
    if pool.get_file_by_name(name).is_some() {
        return Ok(());
    }
    if let Some(text) = built_in::text_of(name) {
        return add(pool, name, &text);
    }
    let known = DescriptorPool::global()
        .get_file_by_name(name)
        .filter(|_| name.starts_with("google/protobuf/"));
    let file = known.ok_or_else(|| {
        Error::schema(format_args!(
            "it imports {name:?}, which is not among its imports or references"
        ))
    })?;
    file.dependencies().try_for_each(|it| add_built_in(pool, it.name()))?;
    pool.add_file_descriptor_proto(file.file_descriptor_proto().clone()).map_err(Error::schema)
}

fn check_options(part: &DynamicMessage) -> Result<()> {
    part.fields().try_for_each(|(field, value)| match value {
        Value::String(text) if field.name() == "aggregate_value" => {
            let brackets = text.matches(['{', '<', '[']).count();
            check_schema("the number of brackets in one option", brackets, MAX_BRACKETS_IN_OPTION)
        }
        Value::Message(inner) => check_options(inner),
        Value::List(items) => {
            items.iter().filter_map(Value::as_message).try_for_each(check_options)
        }
        _ => Ok(()),
    })
}

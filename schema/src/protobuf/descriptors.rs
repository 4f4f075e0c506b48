//! From `.proto` text, or descriptors in base64, to a compiled file.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FileDescriptor, MessageDescriptor, ReflectMessage, Value,
};

use crate::error::{Error, Result};
use crate::limits::check_schema;
use crate::schema::{Bundle, SchemaFormat};

/// A registry keeps no file's name. This is the one that Confluent's gives.
const MAIN: &str = "default";
/// The parser of an option's value has no limit of its own.
const MAX_BRACKETS_IN_OPTION: usize = 100;

/// Files that Confluent's registry has built in, so that schemas import them with no reference. Those
/// below `google/protobuf` come with `prost-reflect`.
const BUILT_IN: &[(&str, &str)] = &[
    (
        "confluent/meta.proto",
        r#"package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("google/type/date.proto", "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("google/type/decimal.proto", "package google.type; message Decimal { string value = 1; }"),
    ("google/type/latlng.proto", "package google.type; message LatLng { double latitude = 1; double longitude = 2; }"),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type;
        message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

pub(crate) fn compile(schema: &Bundle) -> Result<FileDescriptor> {
    schema.expect(SchemaFormat::Protobuf)?;
    let mut pool = DescriptorPool::new();
    for (name, text) in &schema.needed {
        add(&mut pool, name, text).map_err(|it| it.about(format_args!("the import {name:?}")))?;
    }
    add(&mut pool, MAIN, &schema.text)?;
    pool.get_file_by_name(MAIN).ok_or_else(|| Error::schema("the schema is empty"))
}

/// By its full name, or the first.
pub(crate) fn find_message(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor> {
    let Some(name) = name else {
        return file.messages().next().ok_or_else(|| Error::schema("the schema has no message"));
    };
    let found = file.parent_pool().get_message_by_name(name.trim_start_matches('.'));
    found.filter(|it| it.parent_file() == *file).ok_or_else(|| {
        let names = Vec::from_iter(file.messages().take(10).map(|it| it.full_name().to_owned()));
        Error::incompatible(format_args!(
            "the schema has no message {name}, but {}",
            names.join(", ")
        ))
    })
}

/// The descriptor of each text of `schema`, which `file` was compiled from.
pub(super) fn in_base64(file: &FileDescriptor, schema: &Bundle) -> BTreeMap<String, String> {
    let files =
        schema.needed.iter().map(|(name, text)| (&**name, text)).chain([(MAIN, &schema.text)]);
    let encoded = files.filter_map(|(name, text)| {
        let bytes = file.parent_pool().get_file_by_name(name)?.encode_to_vec();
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
    if let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) {
        return add(pool, name, &format!("syntax = \"proto3\"; {text}"));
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

//! Protobuf files, and the changes to them that break a reader.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost::Message;
use protox::prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto};
use protox::prost_reflect::{
    Cardinality, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, OneofDescriptor,
};
use protox::{Compiler, Error};

use super::{Import, without_bom};

/// Confluent's name for a file that was sent as text.
const ROOT: &str = "default";
/// The parser limits how deep messages nest, but not the values of options.
const MAX_DEPTH: usize = 64;

/// Files beyond `google/protobuf/` that Confluent's clients import without a reference.
const BUILT_IN: [(&str, &str, &str); 6] = [
    (
        "confluent/meta.proto",
        "confluent",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "google.type",
        "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/latlng.proto",
        "google.type",
        "message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; \
         int32 nanos = 4; }",
    ),
];

pub(in crate::registry) struct Protobuf {
    file: FileDescriptor,
    /// The `FileDescriptorProto`, in base64.
    pub(super) serialized: String,
}

impl Protobuf {
    pub(super) fn parse(text: &str, imports: &[Import<'_>]) -> Result<Self, String> {
        let files = imports.iter().map(|import| (import.name, import.text)).chain([(ROOT, text)]);
        let files = Files(files.map(|(name, text)| (name.into(), text.into())).collect());
        let mut compiler = Compiler::with_file_resolver(files);
        compiler.open_file(ROOT).map_err(|error| match error.file() {
            // Only `Debug` tells the line and column.
            Some(_) => format!("{error:?}"),
            None => error.to_string(),
        })?;
        let file = compiler.descriptor_pool().get_file_by_name(ROOT).ok_or("it has no file")?;
        Ok(Self { serialized: BASE64_STANDARD.encode(file.encode_to_vec()), file })
    }

    pub(super) fn identity(&self) -> Vec<u8> {
        // Compilers differ in whether they fill these in.
        fn clear_json_names(message: &mut DescriptorProto) {
            message.field.iter_mut().for_each(|field| field.json_name = None);
            message.nested_type.iter_mut().for_each(clear_json_names);
        }
        let mut file = self.file.file_descriptor_proto().clone();
        file.source_code_info = None;
        file.message_type.iter_mut().for_each(clear_json_names);
        file.encode_to_vec()
    }

    pub(super) fn cannot_read(&self, writer: &Self) -> Vec<String> {
        let (package, written) = (self.file.package_name(), writer.file.package_name());
        if package != written {
            return vec![format!("PACKAGE_CHANGED from '{written}' to '{package}'")];
        }
        let mut conflicts = Vec::new();
        let mut messages: Vec<_> = writer.file.messages().collect();
        while let Some(written) = messages.pop() {
            match self.file.parent_pool().get_message_by_name(written.full_name()) {
                Some(read) => compare(&read, &written, &mut conflicts),
                // It goes with its field.
                None if written.is_map_entry() => {}
                None => conflicts.push(format!("MESSAGE_REMOVED at '{}'", written.full_name())),
            }
            messages.extend(written.child_messages());
        }
        conflicts
    }
}

fn compare(reader: &MessageDescriptor, writer: &MessageDescriptor, conflicts: &mut Vec<String>) {
    let mut report = |kind: &str, name: &str| conflicts.push(format!("{kind} at '{name}'"));
    let required = |field: &FieldDescriptor| field.cardinality() == Cardinality::Required;
    for written in writer.fields() {
        let kind = match reader.get_field(written.number()) {
            None if required(&written) => "REQUIRED_FIELD_REMOVED",
            None if oneof(&written).is_some() => "ONEOF_FIELD_REMOVED",
            None => continue,
            Some(read) => match (read.kind(), written.kind()) {
                (Kind::Message(a), Kind::Message(b)) if a.full_name() != b.full_name() => {
                    "FIELD_NAMED_TYPE_CHANGED"
                }
                (a, b) if encoding(&a) != encoding(&b) => "FIELD_KIND_CHANGED",
                (Kind::Message(_) | Kind::String | Kind::Bytes, _) => continue,
                _ if read.is_list() != written.is_list() => "FIELD_NUMERIC_LABEL_CHANGED",
                _ => continue,
            },
        };
        report(kind, written.full_name());
    }
    for read in reader.fields().filter(required) {
        if !writer.get_field(read.number()).is_some_and(|written| required(&written)) {
            report("REQUIRED_FIELD_ADDED", read.full_name());
        }
    }
    for choice in reader.oneofs() {
        // The writer may set two of these at once, unless they share a `oneof` there too.
        let written = choice.fields().filter_map(|field| writer.get_field(field.number()));
        let homes: Vec<_> = written.map(|field| oneof(&field)).collect();
        if homes.windows(2).any(|pair| pair[0].is_none() || pair[0] != pair[1]) {
            report("MULTIPLE_FIELDS_MOVED_TO_ONEOF", choice.full_name());
        }
    }
}

/// Not the one that stands for proto3's `optional`.
fn oneof(field: &FieldDescriptor) -> Option<OneofDescriptor> {
    field.containing_oneof().filter(|_| !field.field_descriptor_proto().proto3_optional())
}

/// Types of one encoding can stand in for each other.
fn encoding(kind: &Kind) -> &'static str {
    match kind {
        Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => {
            "varint"
        }
        Kind::Sint32 | Kind::Sint64 => "zigzag",
        Kind::Fixed32 | Kind::Sfixed32 => "fixed32",
        Kind::Fixed64 | Kind::Sfixed64 => "fixed64",
        Kind::Float => "float",
        Kind::Double => "double",
        Kind::String | Kind::Bytes => "bytes",
        Kind::Message(_) => "message",
    }
}

/// Texts by file name. No import reaches the disk.
struct Files(BTreeMap<String, String>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        let Some(text) = self.0.get(name).map(|text| without_bom(text)) else {
            let Some((_, package, body)) = BUILT_IN.iter().find(|file| file.0 == name) else {
                return GoogleFileResolver::new().open_file(name);
            };
            let text = format!("syntax = \"proto3\"; package {package}; {body}");
            return File::from_source(name, &text);
        };
        // A file with any statement in it has a character that base64 lacks.
        match BASE64_STANDARD.decode(text.trim()) {
            Ok(mut bytes) if !bytes.is_empty() => {
                // The last name wins, and appending one keeps the custom options.
                let name = FileDescriptorProto { name: Some(name.into()), ..Default::default() };
                bytes.extend(name.encode_to_vec());
                File::decode_file_descriptor_proto(&*bytes).map_err(Error::new)
            }
            _ if text.trim().is_empty() => Err(Error::new("it is empty")),
            _ if depth(text) > MAX_DEPTH => {
                Err(Error::new(format!("braces nest deeper than {MAX_DEPTH}")))
            }
            _ => File::from_source(name, text),
        }
    }
}

fn depth(text: &str) -> usize {
    let depths = text.bytes().scan(0_usize, |depth, byte| {
        match byte {
            b'{' => *depth += 1,
            b'}' => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

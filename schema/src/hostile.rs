//! What must hold for any bytes at all, as a schema and as a record. Only tests and `cargo fuzz` compile it.
#![allow(missing_docs)]

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::avro::{self, AvroCodec};
use crate::dynamic::{self, AnyCodec};
use crate::error::Result;
use crate::format::Codec;
use crate::framing::Frame;
use crate::schema::{Bundle, SchemaFormat};

const OLD: &str = r#"{"type":"record","name":"a.R","fields":[{"name":"n","type":"int"},
{"name":"next","type":["null","R"]},{"name":"gone","type":{"type":"map","values":"float"}},
{"name":"e","type":{"type":"enum","name":"E","symbols":["A","B"]}},
{"name":"d","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
{"name":"t","type":{"type":"array","items":{"type":"long","logicalType":"timestamp-millis"}}}]}"#;
const NEW: &str = r#"{"type":"record","name":"a.R","fields":[{"name":"s","type":"string","default":"x"},
{"name":"t","type":{"type":"array","items":"double"}},{"name":"m","aliases":["n"],"type":["long","null"]},
{"name":"e","type":{"type":"enum","name":"E","symbols":["C","B"],"default":"C"}},
{"name":"d","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2},"default":"\u0001"},
{"name":"next","type":["R","null"]}]}"#;
const PROTO: &str = r#"syntax = "proto3"; message A { map<string, int32> m = 1; message B { A a = 1; sint64 n = 2; } }"#;

/// An input is a format's number, a schema's text, a byte 255, and a framed record.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |format: u8, schema: &str, record: &[u8]| {
        [&[format], schema.as_bytes(), &[255, 0, 0, 0, 0, 1], record].concat()
    };
    vec![
        seed(0, OLD, b"\x02\x02\x04\x00\x00\x00\x02\x01\x00\x02\x02k\0\0\0\0\x00\x02\x04\x80\x01\x02\x08\x00"),
        seed(0, r#"{"type":"array","items":{"type":"array","items":"null"}}"#, b"\x02\x06\x00\x00"),
        seed(1, PROTO, b"\x04\x00\x02\x0a\x07\x0a\x05\x0a\x01k\x10\x01\x10\x03"),
        seed(2, r#"{"type":"object"}"#, b"{\"a\": [1,\n \"b \\\" c\"]}"),
    ]
}

/// Panics on a fault, and otherwise says whether the record was read.
pub fn check(input: &[u8]) -> bool {
    let Some((format, rest)) = input.split_first() else { return false };
    let Some(end) = rest.iter().position(|&it| it == 255) else { return false };
    let text = String::from_utf8_lossy(&rest[..end]).into_owned();
    let schema =
        Bundle { format: SchemaFormat::ALL[usize::from(format % 3)], text, needed: Vec::new() };
    let read = read(&schema, &rest[end + 1..]);
    read.inspect_err(|error| assert!(!error.to_string().contains(char::is_control))).is_ok()
}

fn read(schema: &Bundle, record: &[u8]) -> Result<()> {
    drop(Frame::read(Some(b""), Some(record)));
    let (codec, frame) =
        (AnyCodec { name: None, validates: false }, Frame::read(Some(record), None)?);
    let new = Bundle { format: SchemaFormat::Avro, text: NEW.to_owned(), needed: Vec::new() };
    for (own, theirs) in [(&new, schema), (schema, schema), (schema, &new)] {
        let Ok(codec) = AvroCodec::with_schema(own) else { continue };
        drop(codec.writer(theirs));
        drop(codec.reader(theirs).and_then(|it| avro::decode::<IgnoredAny>(&it, frame)));
    }
    let any = codec.reader(schema)?;
    let value: Value = dynamic::decode(&any, frame)?;
    // What we write, we read.
    let mut again = Vec::new();
    if schema.format == SchemaFormat::Avro && dynamic::encode(&any, &value, &mut again).is_ok() {
        let read = dynamic::decode::<IgnoredAny>(&any, Frame { payload: &again, ..frame });
        assert!(read.as_ref().err().is_none_or(|it| it.to_string().contains("limit")), "{read:?}");
    }
    Ok(())
}

#[cfg(test)]
#[path = "../../codec/tests/codec/damage.rs"]
mod damage;

#[test]
fn damaged_schemas_and_records_are_read_or_refused() {
    damage::survives_damage(seeds(), check);
}

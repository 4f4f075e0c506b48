//! The built-in formats beside the Java client's serializers.

use std::fmt::Debug;

use ottla::serialize::{
    Bool, Deserializer, F32, F64, I16, I32, I64, Null, Nullable, Raw, Serialized, Serializer, Utf8,
    Uuid,
};

/// Each case's line for `Formats.java`, and our bytes in the form that it prints.
#[derive(Default)]
struct Cases(Vec<(String, String)>);

impl Cases {
    /// Also checks that our bytes read back as `input`, so that Java's equal bytes do too.
    fn add<'a, F>(&mut self, line: String, format: F, input: F::Input<'a>)
    where
        F: Serializer<Input<'a>: Debug> + for<'b> Deserializer<Output<'b>: Debug>,
    {
        let mut buffer = Vec::new();
        let bytes = match format.serialize("t", input, &mut buffer).unwrap() {
            Serialized::InBuffer => Some(&buffer[..]),
            Serialized::Borrowed(bytes) => Some(bytes),
            _ => None,
        };
        assert_eq!(format!("{:?}", format.deserialize("t", bytes).unwrap()), format!("{input:?}"));
        self.0.push((line, bytes.map_or("null".to_owned(), hex)));
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn every_format_writes_the_bytes_that_java_writes() {
    let (mut cases, mut rng) = (Cases::default(), fastrand::Rng::with_seed(1));
    let edges = [0, 1, -1, i64::MIN, i64::MAX, i32::MIN.into(), i16::MIN.into()];
    for number in edges.into_iter().chain(Vec::from_iter((0..100).map(|_| rng.i64(..)))) {
        cases.add(format!("short {}", number as i16), I16, number as i16);
        cases.add(format!("int {}", number as i32), I32, number as i32);
        cases.add(format!("long {number}"), Nullable(I64), Some(number));
        // -1 and `i64::MAX` are the bits of unusual NaNs.
        cases.add(format!("float-bits {}", number as u32), F32, f32::from_bits(number as u32));
        cases.add(format!("double-bits {}", number as u64), F64, f64::from_bits(number as u64));
        let (high, low) = (number as u64, rng.u64(..));
        cases.add(format!("uuid {high} {low}"), Uuid, u128::from(high) << 64 | u128::from(low));
        cases.add(format!("bytes {}", hex(&low.to_le_bytes())), Raw, &low.to_le_bytes());
    }
    for text in ["0.1", "-0.0", "1e-45", "Infinity", "-Infinity", "NaN"] {
        cases.add(format!("float {text}"), F32, text.parse().unwrap());
        cases.add(format!("double {text}"), F64, text.parse().unwrap());
    }
    for text in ["", "plain words", "nul\0", "é漢🦀"] {
        cases.add(format!("string {text}"), Utf8, text);
    }
    for flag in [false, true] {
        cases.add(format!("boolean {flag}"), Bool, flag);
    }
    cases.add("bytes ".to_owned(), Raw, &[]);
    cases.add("string null".to_owned(), Nullable(Utf8), None);
    cases.add("long null".to_owned(), Nullable(I64), None);
    cases.add("void ".to_owned(), Null, ());

    let script: String = cases.0.iter().map(|(line, _)| format!("{line}\n")).collect();
    let kafka = support::versions::with_recent_jars().await;
    let java = kafka.java_source("Formats.java", include_str!("Formats.java")).stdin(script);
    let printed = String::from_utf8(java.output().await.unwrap()).unwrap();
    assert_eq!(printed.lines().count(), cases.0.len());
    for ((line, ours), javas) in cases.0.iter().zip(printed.lines()) {
        assert_eq!(ours, javas, "{line}");
    }
}

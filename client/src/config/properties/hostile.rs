//! A file of settings, from its raw bytes on.

use super::Properties;
use crate::hostile::{self, Parser};

const FILES: [&str; 4] = [
    "# A producer\r\nbootstrap.servers = a:9092,\\\n  [::1]:9093\nacks: -1\nlinger.ms 0.5\n\
     client.id=caf\\u00e9\\t\ncompression.type=lz4\nbatch.size=16384\nenable.idempotence=TRUE\n",
    "sasl.jaas.config=Krb5LoginModule /* a */ required keyTab=/a 'principal'='\\\\101'; // b\n\
     ssl.enabled.protocols=TLSv1.3\ntopic.acks=1\nssl.keystore.type=PKCS11\n",
    "security.protocol=sasl_ssl\nsasl.mechanism=SCRAM-SHA-512\nssl.ca.location=C:\\ca.pem\n\
     sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n\
     username=\"app\" password='a\\\\'b';\n",
    "group.id=g\nauto.offset.reset=by_duration:PT1H30M\nisolation.level=read_committed\n\
     partition.assignment.strategy=range,roundrobin\nqueue.buffering.max.kbytes=1024\n",
];

impl Parser for hostile::Properties {
    fn seeds() -> Vec<Vec<u8>> {
        let utf16 = "\u{feff}acks=all\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        FILES.map(Vec::from).into_iter().chain([utf16, b"# caf\xe9\nacks=1".to_vec()]).collect()
    }

    fn check(input: &[u8]) -> bool {
        let assert_printable = |text: &str| assert!(!text.contains(char::is_control), "{text:?}");
        let properties = match Properties::from_bytes("file", input) {
            Ok(properties) => properties,
            Err(error) => {
                assert_printable(&error.to_string());
                return false;
            }
        };
        properties.warnings().iter().for_each(|warning| assert_printable(warning));
        drop(crate::Client::builder().properties(&properties));
        // A login module's options go in unchecked. Every other value is in its one spelling.
        let is_checked = |key: &str| !key.starts_with("sasl.") && !key.starts_with("https.");
        for (key, value) in properties.values.iter().filter(|(key, _)| is_checked(key)) {
            assert_eq!(&Properties::from_pairs([(key, value)]).unwrap().values[key], value);
        }
        true
    }
}

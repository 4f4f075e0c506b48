use super::*;

fn load(text: &str) -> Properties {
    text.parse().unwrap_or_else(|error| panic!("{error}\nin {text}"))
}

fn refusal(text: &str) -> String {
    let parts = [Part::Tls, Part::Sasl, Part::OAuth, Part::Producer, Part::Consumer];
    let used = |it: Properties| parts.into_iter().try_for_each(|part| it.refusals.check(part));
    let error = text.parse().and_then(used).expect_err(text);
    assert_eq!(error.kind(), crate::ErrorKind::Config);
    error.to_string()
}

fn from_bytes(bytes: &[u8]) -> Result<Properties> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Properties::from_file(&file)
}

const PLAIN: &str =
    "bootstrap.servers=a:1,b:2\nacks=all\nsecurity.protocol=SASL_SSL\nclient.id=é\n";

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let utf16 = |mark: &str, unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("{mark}{PLAIN}").encode_utf16().flat_map(unit).collect()
    };
    let variants: Vec<Vec<u8>> = vec![
        PLAIN.replace('\n', "\r\n").into(),
        PLAIN.replace('\n', "\r").into(),
        PLAIN.replace('\n', " \t\n\n").into(),
        format!("\u{feff}{PLAIN}").into(),
        format!("# a comment \\\n  ! another\n{}", PLAIN.trim_end()).into(),
        PLAIN.replace('=', ": ").into(),
        PLAIN.replace('=', " = ").into(),
        PLAIN.replace('=', " ").into(),
        PLAIN.replace(",", ",\\\n    ").into(),
        PLAIN.replace(",", ",\\ \r\n").into(),
        PLAIN.replace(":", "\\:").replace('é', "\\u00e9").into(),
        PLAIN.replace("all", "ALL").replace("SASL_SSL", "SASL_ssl").into(),
        PLAIN.replace("acks=all", "request.required.acks=\"-1\"").into(),
        [b"# caf\xe9\n", PLAIN.as_bytes(), b"! \xff\xc3"].concat(),
        [b"\xef\xbb\xbf# \xf0\r\n", PLAIN.as_bytes()].concat(),
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("\u{feff}", u16::to_be_bytes),
    ];
    for bytes in variants {
        let loaded = from_bytes(&bytes).unwrap();
        assert_eq!(loaded.values, load(PLAIN).values, "{}", bytes.escape_ascii());
        assert_eq!(loaded.warnings(), [""; 0]);
    }
}

#[test]
fn a_stray_byte_in_a_comment_leaves_a_password_alone() {
    let loaded = from_bytes(&[b"# \xe9\n", "sasl.password=pässwörd".as_bytes()].concat());
    assert_eq!(loaded.unwrap().get("sasl.password"), Some("pässwörd"));
}

#[test]
fn a_latin1_file_is_refused_and_gives_its_values_once_it_is_converted() {
    let latin1 = b"client.id=caf\xe9\nsasl.password=p\xe4ss\n";
    assert!(from_bytes(latin1).unwrap_err().to_string().contains("line 1"));
    let converted = String::from_iter(latin1.map(char::from));
    let loaded = from_bytes(converted.as_bytes()).unwrap();
    assert_eq!(
        [loaded.get("client.id"), loaded.get("sasl.password")],
        [Some("café"), Some("päss")]
    );
}

#[test]
fn a_replacement_character_that_was_written_is_a_value_like_any_other() {
    let loaded = from_bytes("sasl.password=a\u{fffd}".as_bytes());
    assert_eq!(loaded.unwrap().get("sasl.password"), Some("a\u{fffd}"));
}

#[test]
fn an_invalid_byte_in_an_entry_names_its_line_and_no_secret() {
    let units = "\u{feff}acks=1\r\nsasl.password=hunter2".encode_utf16().chain([0xd800]);
    let half_a_pair = Vec::from_iter(units.flat_map(u16::to_le_bytes));
    for (bytes, expected) in [
        (&b"# \xe9\r\nsasl.password=hunter2\xe9\r\n"[..], "line 2: sasl.password"),
        (b"sasl.jaas.config=a \\\n b \\\n password='\xe9hunter2';", "line 3: sasl.jaas.config"),
        (b"acks=1\rhunter2\xe9=1", "line 2: the entry"),
        (b"basic.auth.other=hunter2\xe9", "line 1: the entry"),
        (&half_a_pair, "line 2: sasl.password"),
    ] {
        let text = from_bytes(bytes).unwrap_err().to_string();
        assert!(text.ends_with(&format!("{expected} {HAS_INVALID}")), "{text}");
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn utf16_that_cannot_be_read_is_named() {
    let text = "\u{feff}# a comment\nacks=0\n";
    let mut bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    assert!(from_bytes(&bytes[2..]).unwrap_err().to_string().contains("no byte order mark"));
    bytes.insert(8, b'x');
    assert!(from_bytes(&bytes).unwrap_err().to_string().contains("a byte too many"));
}

#[test]
fn a_token_file_with_an_invalid_byte_is_refused_by_line() {
    let resolve = |token: &[u8]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, token).unwrap();
        let mut keys = load("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER");
        let url = format!("file:{}", file.path().display());
        keys.set("sasl.oauthbearer.token.endpoint.url", &url).unwrap();
        crate::net::Security::resolve(Default::default(), &keys).map(drop)
    };
    resolve(b"\xff\xfea\0\r\0\n\0").unwrap();
    let text = resolve(b"\nhunter2\xe9\n").unwrap_err().to_string();
    assert!(text.ends_with(&format!("line 2: the token {HAS_INVALID}")), "{text}");
}

#[test]
fn what_is_not_a_properties_file_is_named() {
    assert!(from_bytes(b"\x7fELF\0\0").unwrap_err().to_string().contains("not a text file"));
    assert!(from_bytes(&vec![b'#'; 2 << 20]).unwrap_err().to_string().contains("1 MiB"));
    assert!(Properties::from_file("no/such").unwrap_err().to_string().contains("no/such"));
}

#[test]
fn values_get_one_spelling_and_unit() {
    for (line, key, expected) in [
        ("queue.buffering.max.ms=0.5", "linger.ms", Some("0.5")),
        ("queue.buffering.max.kbytes=2", "buffer.memory", Some("2048")),
        ("message.timeout.ms=0", "delivery.timeout.ms", Some("2147483647")),
        ("compression.level=-1", "compression.level", None),
        ("group.id=", "group.id", None),
        ("Enable.Idempotence=FALSE", "enable.idempotence", Some("false")),
        ("auto.offset.reset=smallest", "auto.offset.reset", Some("earliest")),
        ("auto.offset.reset=by_duration:P1DT1m", "auto.offset.reset", Some("by_duration:PT86460S")),
        (r"ssl.ca.location=C:\users\new.pem", "ssl.ca.location", Some(r"C:\users\new.pem")),
        (r"ssl.ca.location=C\:\\users\\new.pem", "ssl.ca.location", Some(r"C:\users\new.pem")),
        (r"sasl.password=a\nb=#", "sasl.password", Some(r"a\nb=#")),
        (r"client.id=\ud83e\udda6", "client.id", Some("🦦")),
        (
            "partition.assignment.strategy=org.apache.kafka.clients.consumer.StickyAssignor, RANGE",
            "partition.assignment.strategy",
            Some("sticky,range"),
        ),
    ] {
        assert_eq!(load(line).get(key), expected, "{line}");
    }
}

#[test]
fn a_refusal_names_the_line_and_the_way_out() {
    for (line, expected) in [
        ("boostrap.servers=a", "line 1: \"boostrap.servers\" is not a setting; did you mean boot"),
        ("\n\nlinger_ms=1", "line 3: \"linger_ms\" is not a setting; did you mean linger.ms?"),
        ("spring.kafka.consumer.group-id=g", "did you mean group.id?"),
        ("max.fetch.bytes=1", "did you mean fetch.max.bytes?"),
        ("key.serialiser=x", "did you mean key.serializer?"),
        ("no.such.thing.at.all=1", "\"no.such.thing.at.all\" is not a setting"),
        ("linger.ms=5 # short", "a comment needs a line of its own"),
        ("request.timeout.ms=30.000", "no separators"),
        ("linger.ms=NaN", "milliseconds"),
        ("batch.size=16KB", "a whole number of bytes"),
        ("acks=2", "one of all, 1, 0"),
        ("auto.offset.reset=by_duration:P1M", "PT1H30M"),
        ("bootstrap.servers=a:x", "line 1: bootstrap.servers has \"a:x\", which needs a port"),
        (r"client.id=\u12", "bad \\u escape"),
        ("ssl.keystore.type=PKCS11", "export the store as PKCS12"),
        ("ssl.enabled.protocols=TLSv1.1", "TLSv1.2 or TLSv1.3"),
        ("sasl.mechanism=DIGEST-MD5", "ottla::security::SaslMechanism"),
        ("sasl.login.callback.handler.class=com.example.Mine", "Sasl::oauth_bearer"),
        ("sasl.jaas.config=IAMLoginModule required awsRoleArn=\"a\";", "MskIam::credentials"),
        ("sasl.jaas.config=IAMLoginModule required; IAMLoginModule required;", "one login module"),
        ("sasl.jaas.config=PlainLoginModule required username=“a”;", "curly quotes"),
        ("sasl.jaas.config=PlainLoginModule required // a \\\n username=a;", "use /* and */"),
        ("sasl.jaas.config=IAMLoginModule required\nusername=a;", "the line above"),
        ("bootstrap.servers=a:1 # local", "a comment needs a line of its own"),
        ("interceptor.classes=com.example.Mine", "your own code"),
        ("partitioner.class=com.example.Mine", "ottla::producer::Partitioner"),
        ("partition.assignment.strategy=range,com.example.Mine", "ottla::consumer::Assignor"),
    ] {
        let text = refusal(line);
        assert!(text.contains(expected), "{line}: {text}");
    }
}

#[test]
fn a_key_that_means_nothing_here_is_a_warning() {
    for (text, expected) in [
        ("key.serializer=org.apache.kafka.common.serialization.StringSerializer", "serialize"),
        ("specific.avro.reader=true", "line 1: specific.avro.reader has no"),
        ("acks=1\nrequest.required.acks=all", "replaces the value on line 1"),
        ("security.protocol=SSL\nsasl.mechanism=PLAIN", "because security.protocol is SSL"),
        ("security.protocol=SSL\nssl.endpoint.identification.algorithm=", "host name checks off"),
        ("security.protocol=SSL\nenable.ssl.certificate.verification=false", "pose as a broker"),
        ("ssl.keystore.type=PKCS11", "because security.protocol is not set"),
        ("compression.type=lz4\ncompression.level=3", "lz4 has no levels"),
        ("group.id=\"g\"", "in quotes"),
        ("group.id=${GROUP}", "not filled in"),
    ] {
        let warnings = load(text).warnings();
        assert!(matches!(&warnings[..], [one] if one.contains(expected)), "{text}: {warnings:?}");
    }
    assert_eq!(load("client.dns.lookup=use_all_dns_ips\nacks=1\nacks=1").warnings(), [""; 0]);
}

#[test]
fn a_jaas_entry_gives_its_credentials() {
    let module = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule";
    for (options, username, password) in [
        (r#"required username="a" password="b";"#, "a", "b"),
        ("required \\\n  username='a' \\\n  password = 'b \"c'", "a", "b \"c"),
        (r#"/* a */ required "username"=a/* b */ password="\\101\\7"; // staging"#, "a", "A\x07"),
        (r#"required username=a\n// password="old" \npassword=/b//c;"#, "a", "/b//c"),
        (r#"REQUIRED username=a password="q\\"\\\\";"#, "a", "q\"\\"),
        (
            r#"required username="$Conn" password="Endpoint=sb://x/;Key=y=";"#,
            "$Conn",
            "Endpoint=sb://x/;Key=y=",
        ),
    ] {
        let loaded = load(&format!("{module} {options}"));
        assert_eq!(loaded.get("sasl.username"), Some(username));
        assert_eq!(loaded.get("sasl.password"), Some(password));
    }
    for options in ["username=a password=b;", "required username=a;", "required password=\"b"] {
        assert!(refusal(&format!("{module} {options}")).contains("must read"), "{options}");
    }
}

#[test]
fn secrets_reach_no_message() {
    let module = "sasl.jaas.config=ScramLoginModule required";
    let loaded = load(&format!(
        "{module} username=a password=hunter2;\nssl.key.pem=hunter2\nssl.key.password=hunter2"
    ));
    assert!(!format!("{loaded:?} {:?}", loaded.warnings()).contains("hunter2"));
    for text in [
        format!("{module} username=a hunter2"),
        format!("{module} username=a \\\nx=y\npassword=\"hunter2\";"),
        "sasl.password=\nhunter2".to_owned(),
        "bootstrap.servers=app:hunter2@a:1".to_owned(),
        "ssl.key.location=-----BEGIN hunter2".to_owned(),
        "ssl.key.password=hunter2\\u".to_owned(),
    ] {
        assert!(!refusal(&text).contains("hunter2"), "{text}");
    }
}

#[test]
fn the_environment_may_hold_other_programs_variables() {
    let read = |variables: &[(&str, &str)]| {
        Properties::from_variables(variables.iter().map(|&(k, v)| (k.into(), v.into())))
    };
    let loaded = read(&[
        ("KAFKA_BOOTSTRAP_SERVERS", "a:1"),
        ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("KAFKA_SERVICE_HOST", "10.0.0.1"),
        ("KAFKA_OPTS", "-Xmx1g"),
        ("KAFKA_LINGR_MS", "1"),
        ("ACKS", "0"),
    ])
    .unwrap();
    assert_eq!(loaded.values, load("bootstrap.servers=a:1").values);
    assert_eq!(loaded.warnings(), ["KAFKA_LINGR_MS is ignored; did you mean KAFKA_LINGER_MS?"]);
    assert!(read(&[("KAFKA_ACKS", "2")]).unwrap_err().to_string().starts_with("KAFKA_ACKS: "));
}

#[test]
fn a_variable_means_what_the_same_line_of_a_file_means() {
    for (key, value) in [
        ("sasl.jaas.config", r#"PlainLoginModule required username="a" password="b\\\\c";"#),
        ("sasl.password", r" a\b "),
        ("ssl.key.password", r"caf\u00e9"),
        ("ssl.ca.location", r"C:\certs\new.pem"),
        ("ssl.endpoint.identification.algorithm", ""),
        ("group.id", ""),
        ("topic.auto.offset.reset", "earliest"),
    ] {
        let name = format!("KAFKA_{}", key.to_uppercase().replace('.', "_"));
        let variable = Properties::from_variables([(name.into(), value.into())].into_iter());
        assert_eq!(variable.unwrap().values, load(&format!("{key}={value}")).values, "{key}");
    }
}

#[test]
fn a_secret_that_ends_in_a_line_break_gets_a_warning() {
    let variable = [("KAFKA_SASL_PASSWORD".into(), "hunter2\n".into())].into_iter();
    let variable = Properties::from_variables(variable).unwrap();
    assert_eq!(variable.get("sasl.password"), Some("hunter2"));
    let pair = |key, value| Properties::from_pairs([(key, value)]).unwrap();
    for loaded in [
        variable,
        pair("sasl.password", "hunter2\r\n"),
        pair("sasl.oauthbearer.client.secret", "hunter2\n"),
        pair("sasl.jaas.config", "PlainLoginModule required username=a password='hunter2\n';"),
    ] {
        let warning = &loaded.warnings()[0];
        assert!(warning.contains("line break") && !warning.contains("hunter2"), "{warning}");
    }
}

#[test]
fn a_later_value_withdraws_a_refusal() {
    let mut properties = load("ssl.keystore.type=PKCS11\nssl.backend=other");
    assert!(properties.refusals.check(Part::Tls).is_err());
    properties.merge(load("ssl.keystore.type=JKS\nssl.backend="));
    properties.refusals.check(Part::Tls).unwrap();
}

#[test]
fn no_value_of_the_idle_limit_keeps_a_file_from_loading() {
    for (value, expected, warning) in [
        ("5000", Some("5000"), None),
        ("-1", Some("2147483647"), None),
        ("4999", Some("4999"), Some("counts as 5000")),
        ("5m", None, Some("has no effect: it must be a number of milliseconds")),
    ] {
        let loaded = load(&format!("metadata.max.idle.ms={value}"));
        assert_eq!(loaded.get("metadata.max.idle.ms"), expected);
        assert_eq!(loaded.warnings().len(), warning.iter().len(), "{value}");
        assert!(warning.is_none_or(|words| loaded.warnings()[0].contains(words)), "{value}");
    }
}

#[test]
fn later_settings_win_under_any_name() {
    let mut properties = load("linger.ms=1\nacks=0\ngroup.id=g");
    properties.merge(
        Properties::from_pairs([("queue.buffering.max.ms", "2"), ("group.id", "")]).unwrap(),
    );
    properties.set("acks", "-1").unwrap();
    let got = ["linger.ms", "acks", "group.id"].map(|key| properties.get(key));
    assert_eq!(got, [Some("2"), Some("all"), None]);
}

proptest::proptest! {
    #[test]
    fn no_text_makes_it_panic(
        key in proptest::sample::select(keys::KEYS.iter().map(|key| key.name).collect::<Vec<_>>()),
        start in "|PlainLoginModule required a=|by_duration:P",
        rest in r#"[-0-9a-fuDTS.,:;=#'"\\ \né\[\]]{0,24}"#,
    ) {
        if let Ok(loaded) = format!("{key}={start}{rest}").parse::<Properties>() {
            loaded.duration("linger.ms");
        }
    }
}

#[test]
fn the_reference_lists_every_key_under_all_its_names() {
    let page = include_str!("../../../../docs/settings.md").split("## Keys").nth(1).unwrap();
    let rows = page.split("\n## ").next().unwrap().lines().filter(|row| row.starts_with("| `"));
    let names = |row: &'static str| -> Vec<&str> {
        row.split('|').take(3).flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
    };
    let known: Vec<Vec<_>> = keys::KEYS.iter().map(|key| key.names().collect()).collect();
    assert_eq!(rows.map(names).collect::<Vec<_>>(), known);
}

#[test]
fn the_snippets_of_hosted_services_load() {
    let plain = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required";
    for (text, warnings) in [
        (
            format!(
                "bootstrap.servers=pkc.example:9092\nsecurity.protocol=SASL_SSL\n\
                 {plain} username='KEY' password='se/cr+et';\nsasl.mechanism=PLAIN\n\
                 client.dns.lookup=use_all_dns_ips\nsession.timeout.ms=45000\nacks=all\n\
                 schema.registry.url=https://psrc.example\n\
                 basic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=a:b"
            ),
            0,
        ),
        (
            format!(
                "bootstrap.servers=hub.example:9093\nsecurity.protocol=SASL_SSL\n\
                 sasl.mechanism=PLAIN\n{plain} username=\"$ConnectionString\" \
                 password=\"Endpoint=sb://hub.example/;SharedAccessKeyName=a;SharedAccessKey=b=\";\n\
                 metadata.max.age.ms=180000\nconnections.max.idle.ms=180000\n\
                 socket.keepalive.enable=true"
            ),
            0,
        ),
    ] {
        let loaded = load(&text);
        assert_eq!(
            (loaded.warnings().len(), loaded.get("sasl.mechanism")),
            (warnings, Some("PLAIN"))
        );
        assert!(loaded.get("sasl.password").is_some());
    }
}

//! Every key of Java's and librdkafka's, and JAAS entries as Java reads them.

use ottla::Properties;
use ottla_testkit::MockCluster;

use super::serializers::hex;

async fn java(command: &str, input: String) -> String {
    let kafka = support::versions::with_recent_jars().await;
    let java = kafka.java_source("Settings.java", include_str!("Settings.java"));
    String::from_utf8(java.arg(command).stdin(input).output().await.unwrap()).unwrap()
}

/// With all that there is to build, so that a refusal which waits for its part shows.
async fn build(cluster: &MockCluster, properties: &Properties) -> ottla::Result<()> {
    let client = cluster.client().properties(properties);
    let client = client.bootstrap_servers(cluster.bootstrap_servers()).build().await?;
    client.producer().build().await?;
    client.consumer().group("g").subscribe(["t"]).build().await.map(drop)
}

/// `defaults` is a file that spells out every default of a client.
async fn walk(defaults: &str, least: usize) {
    let cluster = MockCluster::builder().topic("t", 1).listen().await.unwrap();
    build(&cluster, &defaults.parse().unwrap()).await.unwrap();

    let keys = Vec::from_iter(defaults.lines().filter_map(|line| line.split_once('=')));
    assert!(keys.len() >= least, "{}", keys.len());
    for (key, _) in keys {
        // No key has this as its default, so none can pass for being how Ottla always is.
        let said = match Properties::from_pairs([(key, "7007")]) {
            Ok(loaded) if loaded.get(key).is_some() => continue,
            Ok(loaded) => match build(&cluster, &loaded).await {
                Ok(()) => loaded.warnings().concat(),
                Err(refusal) => refusal.to_string(),
            },
            Err(refusal) => refusal.to_string(),
        };
        let verdicts =
            ["has no effect: ", "has no effect, because ", "is not supported: ", "must be"];
        assert!(verdicts.iter().any(|verdict| said.contains(verdict)), "{key}: {said}");
    }
}

#[tokio::test]
async fn each_key_of_javas_is_honoured_passed_over_or_refused_with_a_reason() {
    walk(&java("keys", String::new()).await, 120).await;
}

#[tokio::test]
async fn each_key_of_librdkafkas_is_honoured_passed_over_or_refused_with_a_reason() {
    walk(include_str!("librdkafka.properties"), 185).await;
}

#[tokio::test]
async fn a_jaas_entry_gives_the_credentials_that_java_finds_in_it() {
    let entries = [
        r#"required username="a" password="b";"#,
        r#"REQUIRED username='a' password='b "c';"#,
        "sufficient\n\tusername = a-b_c$\r\n\tpassword = d.e ;",
        r#"required username="a" password="b"; // staging"#,
        r#"/* old; */ required /**/ username="a" /* password="old" */ password="b";"#,
        "required username=\"a\"\n// password=\"old\"\npassword=\"b\";",
        "required username=a// b\npassword=c/* d */;",
        r#"required username="a//b" password="/*c*/;";"#,
        r#"required username="a\"b" password="c\\d\te\nf\qg\101\7\400";"#,
        r#"required username="é漢🦀" password=café;"#,
        r#"required "username"="a" password="old" password="new" other="c";"#,
        r#"required username="a"password="b";"#,
    ]
    .map(|rest| format!("org.apache.kafka.common.security.plain.PlainLoginModule {rest}"));
    let input = entries.iter().map(|entry| hex(entry.as_bytes()) + "\n").collect();
    let printed = java("jaas", input).await;
    assert_eq!(printed.lines().count(), entries.len());
    for (entry, javas) in entries.iter().zip(printed.lines()) {
        let loaded = Properties::from_pairs([("sasl.jaas.config", entry)]).unwrap();
        let ours = ["sasl.username", "sasl.password"].map(|key| loaded.get(key).expect(entry));
        assert_eq!(ours.map(|it| hex(it.as_bytes())).join(" "), javas, "{entry}");
    }
}

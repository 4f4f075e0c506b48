//! The registry's client: calls, URLs, logins and settings.

use std::io;
use std::pin::Pin;

use ottla::{Connector, Properties, Socket};
use ottla_schema::ErrorKind::{AccessDenied, Config, NotFound, Unavailable, UnknownSchema};
use ottla_schema::{CompatibilityLevel, Deletion, Login, Registry, Schema, SchemaId};
use ottla_testkit::{SchemaFormat, SchemaRegistry};
use tokio::time::Instant;

use crate::{Rig, assert_refused, builder, order, secs};

#[tokio::test(start_paused = true)]
async fn a_subject_with_any_name_lives_its_whole_life() {
    let Rig { registry, server: _server, .. } = Rig::start().await;
    let subject = "a/b c?d#é%2F+../x";
    let first = Schema::avro(order(&[("a", r#""int""#)]));
    let second = Schema::avro(order(&[("b", r#""int""#)]));
    assert_refused(registry.look_up(subject, &first).await, NotFound, "a/b c");
    assert!(registry.check_compatibility(subject, &first).await.unwrap().is_compatible());

    let one = registry.register(subject, &first).await.unwrap();
    assert_eq!((one.id(), one.version(), one.schema()), (1, 1, &first));
    assert_eq!(registry.look_up(subject, &first).await.unwrap(), one);
    assert_refused(registry.look_up(subject, &second).await, NotFound, "404");
    assert_eq!(registry.schema(SchemaId::Guid(one.guid().unwrap())).await.unwrap(), first);

    let verdict = registry.check_compatibility(subject, &second).await.unwrap();
    assert!(!verdict.is_compatible() && !verdict.messages().is_empty());
    assert_eq!(registry.compatibility_level(subject).await.unwrap(), CompatibilityLevel::Backward);
    registry.set_compatibility_level(subject, CompatibilityLevel::None).await.unwrap();
    assert_eq!(registry.compatibility_level(subject).await.unwrap(), CompatibilityLevel::None);
    let two = registry.register(subject, &second).await.unwrap();
    assert_eq!(
        (registry.latest(subject).await.unwrap(), registry.version(subject, 1).await.unwrap()),
        (two, one)
    );
    assert_eq!(
        (registry.subjects().await.unwrap(), registry.versions(subject).await.unwrap()),
        (vec![subject.to_owned()], vec![1, 2])
    );

    registry.delete_version(subject, 2, Deletion::Soft).await.unwrap();
    assert_eq!(registry.delete_subject(subject, Deletion::Soft).await.unwrap(), [1]);
    assert_eq!(registry.schema(1).await.unwrap(), first);
    registry.delete_subject(subject, Deletion::Permanent).await.unwrap();
    assert_refused(registry.schema(1).await, UnknownSchema, "404");
    assert_refused(
        registry.delete_subject("..", Deletion::Soft).await,
        Config,
        "cannot be a subject",
    );
}

/// Reaches the first registry as the host `a`, and the second as any other.
struct Two(Box<dyn Connector>, Box<dyn Connector>);

impl Connector for Two {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> Pin<Box<dyn Future<Output = io::Result<Box<dyn Socket>>> + Send + 'a>> {
        if host == "a" { self.0.connect(host, port) } else { self.1.connect(host, port) }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_hangs_or_lags_is_passed_over_and_the_other_is_kept() {
    let [a, b] = [(); 2].map(|()| SchemaRegistry::in_memory());
    let both = Two(Box::new(a.connector()), Box::new(b.connector()));
    let registry =
        builder(&a).urls("http://a:8081/ , http://b:8081,").connector(both).build().await.unwrap();
    b.register("s", SchemaFormat::Avro, r#""int""#).unwrap();
    assert_eq!(registry.schema(1).await.unwrap().text(), r#""int""#);

    b.go_down();
    assert_refused(registry.schema(1).await, Unavailable, "http://b");
    b.come_back();
    b.delay(secs(3600));
    let start = Instant::now();
    for _ in 0..3 {
        assert_eq!(registry.subjects().await.unwrap(), [""; 0]);
    }
    assert_eq!(start.elapsed(), secs(10));
}

#[tokio::test(start_paused = true)]
async fn passing_failures_are_retried_and_lasting_ones_end() {
    let rig = Rig::start().await;
    rig.server.fail_next(3, 503);
    rig.registry.subjects().await.unwrap();
    rig.server.fail_next(4, 429);
    assert_refused(rig.registry.subjects().await, Unavailable, "429");
    assert_eq!(rig.count("GET /subjects"), 8);

    rig.server.go_down();
    assert_refused(builder(&rig.server).build().await, Unavailable, rig.server.url());
    builder(&rig.server).connect_in_background(true).build().await.unwrap();
}

async fn from_keys(server: &SchemaRegistry, text: &str) -> ottla_schema::Result<Registry> {
    let keys: Properties = text.parse().unwrap();
    let built = builder(server).properties(&keys);
    let shown = format!("{keys:?} {:?} {built:?}", keys.warnings());
    let built = built.build().await;
    assert!(!format!("{shown} {built:?}").contains("s3c"), "{shown} {built:?}");
    built
}

#[tokio::test(start_paused = true)]
async fn each_login_works_under_confluents_keys_and_shows_no_secret() {
    let server = SchemaRegistry::in_memory();
    server.require_basic("key", "s3c:r/t@");
    for keys in [
        "basic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=key:s3c:r/t@",
        "schema.registry.basic.auth.user.info = key:s3c:r/t@\r\n",
        "schema.registry.url=http://key:s3c%3Ar%2Ft%40@registry.invalid",
        "schema.registry.url=http://key:s3c:r/t@@registry.invalid",
        "basic.auth.credentials.source=SASL_INHERIT\n\
         sasl.jaas.config=PlainLoginModule required username='key' password='s3c:r/t@';",
    ] {
        from_keys(&server, keys).await.unwrap();
    }
    assert_refused(from_keys(&server, "basic.auth.user.info=key:s3c").await, AccessDenied, "401");
    assert_refused(from_keys(&server, "").await, AccessDenied, "basic.auth.user.info");

    server.require_bearer("s3c");
    from_keys(&server, "bearer.auth.credentials.source=STATIC_TOKEN\nbearer.auth.token=s3c")
        .await
        .unwrap();
    builder(&server).login(Login::bearer("s3c\n")).build().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_fails_the_registry_and_not_the_file() {
    let server = SchemaRegistry::in_memory();
    for (keys, words) in [
        ("schema.registry.url=localhost:8081", "must read https://"),
        ("basic.auth.user.info=s3c", "USER:PASSWORD"),
        ("basic.auth.credentials.source=USER_INFO", "needs basic.auth.user.info"),
        ("basic.auth.user.info=a:s3c\nbearer.auth.token=s3c", "not both"),
        ("bearer.auth.credentials.source=CUSTOM", "line 1: bearer.auth.credentials.source must be"),
        ("value.subject.name.strategy=com.shop.OwnStrategy", "TopicNameStrategy"),
        ("auto.register.schemas=yes", "true or false"),
        (
            "schema.registry.ssl.keystore.password=s3c\nschema.registry.ssl.enabled.protocols=SSLv3",
            "line 2: schema.registry.ssl.enabled",
        ),
        (
            "schema.registry.url=https://a\nschema.registry.ssl.truststore.location=/no/ca.pem",
            "/no/ca.pem",
        ),
    ] {
        assert_refused(from_keys(&server, keys).await, Config, words);
    }
    assert_refused(Registry::builder().build().await, Config, "schema.registry.url is not set");
    assert_refused(
        builder(&server).urls("http://a/wrong").build().await,
        Unavailable,
        "the whole URL",
    );
}

#[test]
fn a_program_with_no_runtime_can_use_it() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let server = runtime.block_on(SchemaRegistry::start()).unwrap();
    server.register("s", SchemaFormat::Avro, r#""int""#).unwrap();
    let registry = ottla::blocking::wait(Registry::connect(server.url())).unwrap();
    let (format, record) =
        (ottla_schema::Avro::<i32>::latest(&registry), crate::holding(b"\0\0\0\0\x01\x06"));
    assert_eq!(ottla::blocking::wait(crate::read(format, &record)).unwrap(), 3);
}

#[test]
fn each_key_in_the_reference_has_its_stated_default_and_an_effect() {
    let effect =
        |text: String| format!("{:?}", Registry::builder().properties(&text.parse().unwrap()));
    let page =
        include_str!("../../../docs/settings.md").split("### Schema registry").nth(1).unwrap();
    let rows = page.split("\n## ").next().unwrap().lines().filter(|row| row.starts_with("| `"));
    // The tests above cover those of the URL and the login.
    let rows = Vec::from_iter(rows.filter(|row| !row.contains(".auth.") && !row.contains(".url`")));
    assert_eq!(rows.len(), 13);
    for row in rows {
        let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim().trim_matches('`')));
        let (with, unset) =
            (|value| effect(format!("{}={value}", cells[1])), effect(String::new()));
        assert_eq!(with(cells[3]), unset, "{row}");
        let others = ["7", "true", "RecordNameStrategy", "HeaderSchemaIdSerializer"];
        assert!(others.into_iter().any(|value| with(value) != unset), "{row}");
    }
}

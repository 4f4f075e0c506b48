//! GSSAPI, with MIT's KDC and a real broker.

mod kdc;

use std::env;
use std::time::Duration;

use ottla::ClientBuilder;
use ottla::security::{Kerberos, Sasl};
use ottla_testkit::{Kafka, Listener};
use tokio::time::sleep;

use self::kdc::{Kdc, REALM};
use crate::rig::broker::{self, LISTENER};
use crate::rig::files::Files;
use crate::rig::programs::rerun;
use crate::rig::user::{
    Settings, TOPIC, assert_may_pass, assert_refused, assert_writes, client, write,
};
use crate::support::{lines, next_line, terminate, until};

const MODULE: &str = "com.sun.security.auth.module.Krb5LoginModule required";
/// Set only in the process that the test starts for itself.
const IN_OWN_REALM: &str = "OTTLA_TEST_REALM";
/// Outlasts a ticket of the principal `brief`.
const PAST_EXPIRY: Duration = Duration::from_secs(5);

struct Realm {
    kdc: Kdc,
    servers: String,
    /// The keytabs of two principals.
    billing: String,
    brief: String,
}

#[tokio::test]
async fn keytabs_and_ticket_caches_log_in_and_outlast_their_tickets() {
    // The system's library takes its realms and its default cache only from the environment.
    if env::var_os(IN_OWN_REALM).is_none() {
        let files = Files::new();
        let [config, cache] = ["krb5.conf", "cache"].map(|name| files.path(name));
        return rerun(&[(IN_OWN_REALM, REALM), ("KRB5_CONFIG", &config), ("KRB5CCNAME", &cache)])
            .await;
    }
    let (mut realm, _kafka) = Realm::start().await;
    a_keytab_logs_in(&realm).await;
    a_ticket_cache_logs_in_until_it_expires(&realm).await;
    sessions_outlast_a_keytabs_tickets(&realm).await;
    an_outage_past_a_tickets_end_is_retried(&mut realm).await;
    a_refusal_is_final_and_says_why(&realm).await;
}

async fn a_keytab_logs_in(realm: &Realm) {
    let keytab = &realm.billing;
    assert_writes(realm.client(Kerberos::new().keytab(keytab))).await;
    let of_java = format!(
        "sasl.mechanism=GSSAPI
         sasl.kerberos.service.name=kafka
         sasl.jaas.config={MODULE} useKeyTab=true storeKey=true keyTab=\"{keytab}\" \
         principal=\"billing@{REALM}\";"
    );
    realm.settings(&of_java).assert_both_work().await;
    realm.with_keytab(keytab, "billing").assert_both_work().await;
    let cache = env::var("KRB5CCNAME").unwrap();
    assert!(!std::fs::exists(cache).unwrap(), "a keytab's tickets stay in memory");
}

async fn a_ticket_cache_logs_in_until_it_expires(realm: &Realm) {
    let kinit = async |options: &[&str]| {
        realm
            .kdc
            .run(&[&["kinit", "-k", "-t", &realm.billing], options, &["billing"]].concat())
            .await;
    };
    let usual = realm.settings("sasl.mechanism=GSSAPI");
    usual.assert_both_refused("run kinit").await;

    let other = realm.kdc.files.path("other-cache");
    kinit(&["-c", &other]).await;
    assert_writes(realm.client(Kerberos::new().ticket_cache(&other))).await;
    let of_java = format!("sasl.jaas.config={MODULE} useTicketCache=true ticketCache=\"{other}\";");
    realm.settings(&of_java).assert_both_work().await;

    kinit(&["-l", "1s"]).await;
    sleep(Duration::from_secs(3)).await;
    usual.assert_both_refused("expired: run kinit").await;
    kinit(&[]).await;
    usual.assert_both_work().await;
}

async fn sessions_outlast_a_keytabs_tickets(realm: &Realm) {
    let settings = realm.with_keytab(&realm.brief, "brief");
    let client = settings.client().build().await.unwrap();
    let mut consumer = settings.spawn(&format!("consume -t {TOPIC}"));
    let mut printed = lines(&mut consumer);
    let mut pass_a_record = async || {
        let value = write(&client).await;
        while next_line(&mut printed).await != value {}
    };
    pass_a_record().await;
    sleep(PAST_EXPIRY).await;
    let renewals = client.metrics().reauthentications();
    until("a session is renewed", async || {
        client.admin().list_topics().await.unwrap();
        client.metrics().reauthentications() > renewals
    })
    .await;
    pass_a_record().await;
    terminate(&mut consumer).await;
    assert_eq!(client.metrics().failed_authentications(), 0);
}

async fn an_outage_past_a_tickets_end_is_retried(realm: &mut Realm) {
    const OUTAGE: &str = "Cannot contact any KDC";
    let sasl = Sasl::kerberos(Kerberos::new().keytab(&realm.brief));
    let servers = realm.servers.clone();
    let builder = || client(&servers).sasl(sasl.clone());
    assert_writes(builder()).await;
    realm.kdc.stop().await;
    sleep(PAST_EXPIRY).await;
    assert_may_pass(builder(), OUTAGE).await;
    let said = realm.with_keytab(&realm.brief, "brief").run("check", "").await.unwrap_err();
    assert!(said.contains("login FAILED") && said.contains(OUTAGE), "{said}");

    let client = builder().connect_in_background(true).build().await.unwrap();
    until("it has tried twice", async || client.metrics().failed_dials() >= 2).await;
    realm.kdc.start().await;
    write(&client).await;
    assert_eq!(client.metrics().failed_authentications(), 0);
}

async fn a_refusal_is_final_and_says_why(realm: &Realm) {
    realm.with_keytab(&realm.billing, "nobody").assert_both_refused("has no key for nobody").await;
    let no_keytab = realm.kdc.files.write("no-keytab", "text");
    assert_refused(realm.client(Kerberos::new().keytab(no_keytab)), "has no key for any").await;
    let no_service = Kerberos::new().keytab(&realm.billing).service_name("mail");
    assert_refused(realm.client(no_service), "mail/localhost").await;

    let keytab = realm.kdc.add("rotated", &[]).await;
    realm.kdc.run(&["kadmin.local", "cpw", "-randkey", "rotated"]).await;
    realm.with_keytab(&keytab, "rotated").assert_both_refused("Preauthentication failed").await;
}

impl Realm {
    async fn start() -> (Self, Kafka) {
        let config = env::var("KRB5_CONFIG").unwrap();
        let kdc = Kdc::create(&config).await;
        let own = format!(
            "{MODULE} useKeyTab=true storeKey=true keyTab=\"{}\" \
             principal=\"kafka/localhost@{REALM}\";",
            kdc.add("kafka/localhost", &[]).await
        );
        let listener = Listener::new(LISTENER)
            .sasl()
            .advertise_as("localhost")
            .config("sasl.enabled.mechanisms", "GSSAPI")
            .config("gssapi.sasl.jaas.config", own)
            .config("gssapi.connections.max.reauth.ms", 4000);
        let builder = Kafka::builder()
            .listener(listener)
            .config("sasl.kerberos.service.name", "kafka")
            .system_property("java.security.krb5.conf", config);
        let kafka = broker::start(builder, &["billing", "brief"]).await;
        let servers = kafka.listener_servers(LISTENER).replace("127.0.0.1", "localhost");
        let billing = kdc.add("billing", &[]).await;
        let brief = kdc.add("brief", &["-maxlife", "3 seconds"]).await;
        (Self { kdc, servers, billing, brief }, kafka)
    }

    fn client(&self, kerberos: Kerberos) -> ClientBuilder {
        client(&self.servers).sasl(Sasl::kerberos(kerberos))
    }

    fn settings(&self, text: &str) -> Settings {
        ["KRB5_CONFIG", "KRB5CCNAME"]
            .iter()
            .fold(Settings::new(&self.servers, text), |all, name| {
                all.variables(&[(name, &env::var(name).unwrap())])
            })
    }

    /// As librdkafka spells it.
    fn with_keytab(&self, keytab: &str, principal: &str) -> Settings {
        self.settings(&format!(
            "sasl.kerberos.keytab={keytab}\nsasl.kerberos.principal={principal}"
        ))
    }
}

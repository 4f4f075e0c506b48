//! A delegation token that Kafka's own tool has made.

use ottla::security::Sasl;
use ottla_testkit::{Kafka, Listener};

use crate::rig::broker::{self, LISTENER};
use crate::rig::user::{Settings, assert_writes, client};
use crate::support::until;

const OWNER: &str = "security.protocol=SASL_PLAINTEXT
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
username=\"billing\" password=\"secret\";";

/// Its id and its HMAC.
async fn make_token(kafka: &Kafka) -> (String, String) {
    let tool = kafka
        .java("org.apache.kafka.tools.DelegationTokenCommand")
        .args(["--bootstrap-server", &kafka.listener_servers(LISTENER)])
        .args(["--create", "--max-life-time-period", "-1", "--command-config", "owner"])
        .file("owner", OWNER);
    let table = String::from_utf8(tool.output().await.unwrap()).unwrap();
    let row = table.lines().rfind(|line| line.contains("User:billing")).expect(&table);
    let mut cells = row.split_whitespace().map(String::from);
    (cells.next().unwrap(), cells.next().unwrap())
}

#[tokio::test]
async fn a_token_logs_in_as_its_owner() {
    let builder = Kafka::builder().listener(Listener::new(LISTENER).sasl());
    let builder = builder.user("billing", "secret").config("delegation.token.secret.key", "key");
    let kafka = broker::start(builder, &["billing"]).await;
    let (servers, (id, hmac)) = (kafka.listener_servers(LISTENER), make_token(&kafka).await);

    let typed = || client(&servers).sasl(Sasl::delegation_token(&id, &hmac));
    until("the broker has the token", async || typed().build().await.is_ok()).await;
    assert_writes(typed()).await;
    assert_writes(client(&servers).sasl(Sasl::delegation_token_sha_512(&id, &hmac))).await;

    let jaas = |bits: u32, hmac: &str, option: &str| {
        let text = format!(
            "sasl.mechanism=SCRAM-SHA-{bits}
             sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
             username=\"{id}\" password=\"{hmac}\" {option};"
        );
        Settings::new(&servers, &text)
    };
    jaas(256, &hmac, "tokenauth=\"true\"").assert_both_work().await;
    jaas(512, &hmac, "tokenauth=true").assert_both_work().await;
    jaas(256, "d3Jvbmc=", "tokenauth=true").assert_both_refused("refused the credentials").await;
    jaas(256, &hmac, "").assert_both_refused("refused the credentials").await;
}

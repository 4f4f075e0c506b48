//! Real Kafka that serves only the users named, so that a write shows who has logged in.

use ottla::admin::NewTopic;
use ottla_testkit::{Backend, Kafka, KafkaBuilder, Listener};

use super::user::{TOPIC, client};

pub(crate) const LISTENER: &str = "login";

/// It runs on this machine, as it must reach the files and the servers of the test.
pub(crate) async fn start(builder: KafkaBuilder, users: &[&str]) -> Kafka {
    let users: String = users.iter().map(|user| format!(";User:{user}")).collect();
    let builder = builder
        .backend(Backend::Jvm)
        .config("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .config("super.users", format!("User:ANONYMOUS{users}"));
    let kafka = builder.start().await.unwrap();
    let admin = client(&kafka.bootstrap_servers()).build().await.unwrap().admin();
    admin.create_topic(NewTopic::new(TOPIC).partitions(1)).await.unwrap();
    kafka
}

/// Takes an issuer's tokens for the audience `kafka`. The claim `user_claim` names the user.
pub(crate) fn validating(issuer: &str, keys_url: &str, user_claim: &str) -> KafkaBuilder {
    let handler =
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler";
    let listener = Listener::new(LISTENER)
        .sasl()
        .config("sasl.enabled.mechanisms", "OAUTHBEARER")
        .config("oauthbearer.sasl.server.callback.handler.class", handler)
        .config("sasl.oauthbearer.jwks.endpoint.url", keys_url)
        .config("sasl.oauthbearer.expected.issuer", issuer)
        .config("sasl.oauthbearer.expected.audience", "kafka")
        .config("sasl.oauthbearer.sub.claim.name", user_claim);
    Kafka::builder()
        .listener(listener)
        .system_property("org.apache.kafka.sasl.oauthbearer.allowed.urls", keys_url)
}

//! Settings in the forms that hosted services hand out.

use ottla::{Client, Properties};

use super::logins::jwt;
use super::{PASSWORD, assert_works, secure};

#[tokio::test]
async fn files_in_javas_and_librdkafkas_forms_connect() {
    let secure = secure().await;
    let (dir, app) = (tempfile::tempdir().unwrap(), secure.issuer.issue("app", &[]));
    let save = |name: &str, text: &str| {
        std::fs::write(dir.path().join(name), text).unwrap();
        dir.path().join(name).display().to_string()
    };
    let (ca, token) = (save("ca.pem", &secure.root.pem()), save("token", &(jwt(600) + "\n")));
    let (chain, key) = (save("service.cert", &app.chain), save("service.key", &app.key));
    let store = save("store.pem", &format!("{}{}", app.key, app.chain));
    let inline = |pem: &str| pem.trim().replace('\n', " \\\n  ");
    let [inline_ca, inline_chain, inline_key] =
        [&secure.root.pem(), &app.chain, &app.key].map(|pem| inline(pem));
    // Once for JAAS, and once more for the file.
    let escaped = PASSWORD.replace('\\', r"\\\\");
    let modules = "org.apache.kafka.common.security";
    let (sasl, mutual) =
        (secure.kafka.listener_servers("sasl_tls"), secure.kafka.listener_servers("mutual"));

    for text in [
        format!(
            "bootstrap.servers=SASL_SSL://{sasl}
             security.protocol=SASL_SSL
             sasl.jaas.config={modules}.plain.PlainLoginModule required username='app' password='{escaped}';
             sasl.mechanism=PLAIN
             client.dns.lookup=use_all_dns_ips
             session.timeout.ms=45000
             acks=all
             ssl.truststore.type=PEM
             ssl.truststore.location={ca}"
        ),
        format!(
            "bootstrap.servers={sasl}
             security.protocol=SASL_SSL
             sasl.mechanism=SCRAM-SHA-512
             sasl.jaas.config={modules}.scram.ScramLoginModule required \\
                 username=\"app\" \\
                 password=\"{escaped}\";
             ssl.truststore.certificates={inline_ca}"
        ),
        format!(
            "metadata.broker.list={sasl}
             security.protocol=sasl_ssl
             sasl.mechanisms=SCRAM-SHA-256
             sasl.username=app
             sasl.password={PASSWORD}
             socket.keepalive.enable=true
             ssl.ca.location={ca}"
        ),
        format!(
            "bootstrap.servers={sasl}
             security.protocol=SASL_SSL
             sasl.mechanism=OAUTHBEARER
             sasl.oauthbearer.token.endpoint.url=file://{token}
             sasl.login.callback.handler.class={modules}.oauthbearer.OAuthBearerLoginCallbackHandler
             sasl.jaas.config={modules}.oauthbearer.OAuthBearerLoginModule required extension_pool='7';
             ssl.ca.location={ca}"
        ),
        format!(
            "bootstrap.servers={mutual}
             security.protocol=ssl
             ssl.ca.location={ca}
             ssl.certificate.location={chain}
             ssl.key.location={key}"
        ),
        format!(
            "bootstrap.servers={mutual}
             security.protocol=SSL
             ssl.keystore.type=PEM
             ssl.keystore.location={store}
             ssl.truststore.location={ca}"
        ),
        format!(
            "bootstrap.servers={mutual}
             security.protocol=SSL
             ssl.keystore.certificate.chain={inline_chain}
             ssl.keystore.key={inline_key}
             ssl.truststore.certificates={inline_ca}"
        ),
    ] {
        let properties = Properties::from_file(save("client.properties", &text.replace('\n', "\r\n"))).unwrap();
        assert_eq!(properties.warnings(), [""; 0]);
        assert_works(Client::builder().properties(&properties)).await;
    }
}

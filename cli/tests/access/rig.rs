//! Real Kafka with an authorizer and delegation tokens, and ways to reach it.

use std::fmt::Debug;

use ottla::admin::{Acl, AclOperation, AclResource, Admin};
use ottla::security::Sasl;
use ottla::{Client, ClientBuilder, ErrorKind};
use ottla_testkit::{Api, Fault, InjectedFault, Kafka, KafkaBuilder, Listener, Proxy};
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;

use crate::support::{Ottla, until};

const LISTENER: &str = "login";
/// A super user.
pub(crate) const OPERATOR: &str = "operator";
/// No test gives this user an ACL.
pub(crate) const NOBODY: &str = "nobody";
/// Each belongs to the one test that gives it ACLs.
const OTHERS: [&str; 7] = ["acls", "reader", "quotas", "users", "tokens", "cluster", "operations"];
pub(crate) const PASSWORD: &str = "secret";

pub(crate) struct Rig(pub(crate) Kafka);

pub(crate) async fn rig() -> &'static Rig {
    static SHARED: OnceCell<Rig> = OnceCell::const_new();
    let brokers = if cfg!(feature = "long") { 3 } else { 1 };
    SHARED.get_or_init(|| Rig::start(Kafka::builder().version("4.4.0").brokers(brokers))).await
}

impl Rig {
    pub(crate) async fn start(builder: KafkaBuilder) -> Self {
        let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        let users = OTHERS.into_iter().chain([OPERATOR, NOBODY]);
        let builder = users.fold(builder, |builder, user| builder.user(user, PASSWORD));
        Self::start_with(builder.config("authorizer.class.name", authorizer)).await
    }

    /// `builder` names the authorizer and the users.
    pub(crate) async fn start_with(builder: KafkaBuilder) -> Self {
        let builder = builder
            .listener(Listener::new(LISTENER).sasl())
            .config("super.users", format!("User:ANONYMOUS;User:{OPERATOR}"))
            .config("delegation.token.secret.key", "key");
        Self(builder.start().await.unwrap())
    }

    pub(crate) fn login_servers(&self) -> String {
        self.0.listener_servers(LISTENER)
    }

    pub(crate) fn client(&self, sasl: Sasl) -> ClientBuilder {
        Client::builder().bootstrap_servers(self.login_servers()).sasl(sasl)
    }

    pub(crate) async fn admin(&self, user: &str) -> Admin {
        self.client(Sasl::plain(user, PASSWORD)).build().await.unwrap().admin()
    }

    /// The binary, as the super user who does not log in.
    pub(crate) fn ottla(&self) -> Ottla {
        Ottla(self.0.bootstrap_servers())
    }

    /// The binary, and a file for its `-F`.
    pub(crate) fn ottla_as(&self, user: &str) -> (Ottla, NamedTempFile) {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, properties("PLAIN", user, PASSWORD, "")).unwrap();
        (Ottla(self.login_servers()), file)
    }

    pub(crate) async fn allow(&self, user: &str, operation: AclOperation, resource: AclResource) {
        let acl = Acl::allow(format!("User:{user}"), operation, resource);
        all_ok(self.admin(OPERATOR).await.create_acls([acl]).await);
    }

    /// Brokers take in a password a moment after they show it, and do not show a changed one.
    pub(crate) async fn until_login(&self, sasl: Sasl, works: bool) {
        until("the login is as expected", async || match self.client(sasl.clone()).build().await {
            Ok(_) => works,
            Err(error) => !works && error.kind() == ErrorKind::Authentication,
        })
        .await;
    }

    /// The operator's client behind a proxy of its own, with this fault in force from the start.
    pub(crate) async fn behind(&self, fault: Fault) -> (Admin, InjectedFault, Proxy) {
        let servers = Vec::from_iter(self.login_servers().split(',').map(|it| it.parse().unwrap()));
        let proxy = Proxy::bind(servers.len()).await.unwrap();
        let mut ports = std::collections::BTreeMap::new();
        for (id, server) in (1..).zip(servers) {
            proxy.forward(id, server).unwrap();
            ports.insert(server.port(), proxy.address(id).unwrap().port());
        }
        let fault = proxy.inject(fault).unwrap();
        let client = self.client(Sasl::plain(OPERATOR, PASSWORD));
        let client = client.rewrite_addresses(move |host, port| (host.to_owned(), ports[&port]));
        (client.build().await.unwrap().admin(), fault, proxy)
    }
}

/// The broker makes the first such change, and the client never hears of it.
pub(crate) fn lose_first_reply(api_key: i16) -> Fault {
    Fault::drop_reply().on(Api::from_key(api_key)).times(1)
}

/// Settings for Java and for the binary alike. `option` goes into the JAAS entry.
pub(crate) fn properties(mechanism: &str, user: &str, password: &str, option: &str) -> String {
    let module = if mechanism == "PLAIN" { "plain.Plain" } else { "scram.Scram" };
    format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism={mechanism}\n\
         sasl.jaas.config=org.apache.kafka.common.security.{module}LoginModule required \
         username=\"{user}\" password=\"{password}\" {option};\n"
    )
}

#[track_caller]
pub(crate) fn all_ok(results: Vec<ottla::Result<()>>) {
    assert!(!results.is_empty());
    results.into_iter().collect::<ottla::Result<()>>().unwrap();
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: ottla::Result<T>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
}

/// The refusal must name the ACL that is missing.
#[track_caller]
pub(crate) fn assert_needs<T: Debug>(result: ottla::Result<T>, acl: &str) {
    assert!(!format!("{result:?}").contains("Request("), "{result:?}");
    assert_fails(result, ErrorKind::Authorization, &format!("allow this principal {acl}"));
}

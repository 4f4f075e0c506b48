//! MIT's KDC for a realm of the test's own.

use tokio::net::TcpStream;

use crate::rig::files::Files;
use crate::rig::programs::run;
use crate::rig::server::{Port, Server};
use crate::support::until;

pub(super) const REALM: &str = "OTTLA.TEST";

pub(super) struct Kdc {
    pub(super) files: Files,
    port: Port,
    server: Option<Server>,
}

impl Kdc {
    /// Writes the clients' settings to `config`, which this process's `KRB5_CONFIG` must name.
    pub(super) async fn create(config: &str) -> Self {
        let mut kdc = Self { files: Files::new(), port: Port::claim(), server: None };
        let (address, folder) = (kdc.port.address(), kdc.files.path(""));
        let of_clients = format!(
            "[libdefaults]
              default_realm = {REALM}
              default_client_keytab_name = {folder}no.keytab
              dns_lookup_kdc = false
              dns_lookup_realm = false
              dns_uri_lookup = false
              dns_canonicalize_hostname = false
              qualify_shortname = \"\"
              rdns = false
              udp_preference_limit = 1
             [realms]
              {REALM} = {{
               kdc = {address}
              }}\n"
        );
        let own = format!(
            "[kdcdefaults]
              kdc_listen = \"\"
              kdc_tcp_listen = {address}
             [realms]
              {REALM} = {{
               database_name = {folder}db
               key_stash_file = {folder}stash
               supported_enctypes = aes256-cts-hmac-sha1-96:normal
              }}
             [logging]
              default = STDERR\n"
        );
        std::fs::write(config, unindent(&of_clients)).unwrap();
        kdc.files.write("kdc.conf", &unindent(&own));
        kdc.run(&["kdb5_util", "create", "-s", "-P", "master", "-r", REALM]).await;
        kdc.start().await;
        kdc
    }

    /// Adds a principal with these options of `addprinc`, and returns the path of its keytab.
    pub(super) async fn add(&self, principal: &str, options: &[&str]) -> String {
        let add = ["kadmin.local", "addprinc", "+requires_preauth", "-randkey"];
        self.run(&[&add, options, &[principal]].concat()).await;
        let keytab = self.files.path(&format!("{}.keytab", principal.replace('/', "-")));
        self.run(&["kadmin.local", "ktadd", "-k", &keytab, principal]).await;
        keytab
    }

    pub(super) async fn run(&self, argv: &[&str]) {
        run(argv, &[("KRB5_KDC_PROFILE", &self.files.path("kdc.conf"))]).await;
    }

    pub(super) async fn start(&mut self) {
        let variables = [("KRB5_KDC_PROFILE", &*self.files.path("kdc.conf"))];
        let server = Server::start(&["krb5kdc", "-n"], &variables, async || self.listens().await);
        self.server = Some(server.await);
    }

    pub(super) async fn stop(&mut self) {
        self.server = None;
        until("the KDC has ended", async || !self.listens().await).await;
    }

    async fn listens(&self) -> bool {
        TcpStream::connect(self.port.address()).await.is_ok()
    }
}

/// A section's name must start its line.
fn unindent(text: &str) -> String {
    text.lines().flat_map(|line| [line.trim_start(), "\n"]).collect()
}

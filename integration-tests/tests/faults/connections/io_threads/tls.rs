//! TLS in front of the in-process cluster, which has none.

use std::net::SocketAddr;
use std::sync::Arc;

use ottla::ClientBuilder;
use ottla::security::Tls;
use ottla_testkit::{Api, Fault, MockCluster};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

/// A client that reaches the cluster's one broker through a TLS relay.
pub(super) async fn client(cluster: &MockCluster) -> ClientBuilder {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[allow(deprecated, reason = "it is the one provider that the library links")]
    let config = ServerConfig::builder_with_provider(ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relay = listener.local_addr().unwrap();
    let broker: SocketAddr = cluster.bootstrap_servers().parse().unwrap();
    advertise(cluster, broker, relay);
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            near.set_nodelay(true).unwrap();
            let near = acceptor.accept(near);
            tokio::spawn(async move {
                let (mut near, mut far) = (near.await?, TcpStream::connect(broker).await?);
                far.set_nodelay(true)?;
                copy_bidirectional_with_sizes(&mut near, &mut far, 1 << 18, 1 << 18).await
            });
        }
    });
    cluster
        .client()
        .bootstrap_servers(relay.to_string())
        .tls(Tls::new().ca_pem(identity.cert.pem()))
}

fn advertise(cluster: &MockCluster, broker: SocketAddr, relay: SocketAddr) {
    let [old, new] = [broker, relay]
        .map(|it| [it.ip().to_string().as_bytes(), &u32::from(it.port()).to_be_bytes()].concat());
    let rewrite = Fault::rewrite_reply(move |reply| {
        let at = reply.windows(old.len()).position(|it| it == old).unwrap();
        reply[at..at + new.len()].copy_from_slice(&new);
    });
    cluster.inject(rewrite.on(Api::Metadata));
}

//! A login on a TCP port in front of the in-process cluster, which has none.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ottla_testkit::{Api, MockCluster};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::user::TOPIC;

const SASL_AUTHENTICATION_FAILED: i16 = 58;

/// From a mechanism and its one message to who has logged in, or why not.
type Judge = fn(&str, &str) -> Result<String, String>;

/// It serves until the test's runtime ends.
#[derive(Clone)]
pub(crate) struct Front {
    address: SocketAddr,
    cluster: Arc<MockCluster>,
    judge: Judge,
    session_millis: i64,
    admitted: Arc<Mutex<Vec<String>>>,
}

impl Front {
    pub(crate) async fn start(judge: Judge) -> Self {
        Self::with_sessions(0, judge).await
    }

    /// Tells clients to log in again within this time, unless it is 0.
    pub(crate) async fn with_sessions(session_millis: i64, judge: Judge) -> Self {
        let cluster = Arc::new(MockCluster::builder().topic(TOPIC, 1).listen().await.unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let front = Self { address, cluster, judge, session_millis, admitted: Arc::default() };
        let serving = front.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(client));
            }
        });
        front
    }

    pub(crate) fn servers(&self) -> String {
        self.address.to_string()
    }

    /// Who has logged in since the last call, once for each login.
    pub(crate) fn admitted(&self) -> Vec<String> {
        std::mem::take(&mut self.admitted.lock())
    }

    /// Expects logins since the last call, and all of them by this user.
    #[track_caller]
    pub(crate) fn assert_admitted(&self, user: &str) {
        let admitted = self.admitted();
        assert!(!admitted.is_empty() && admitted.iter().all(|it| it == user), "{admitted:?}");
    }

    /// Takes one request at a time, as a broker does.
    async fn serve(self, mut client: TcpStream) -> io::Result<()> {
        let mut broker = TcpStream::connect(self.cluster.bootstrap_servers()).await?;
        let (mut mechanism, mut is_admitted) = (String::new(), false);
        loop {
            let request = read_frame(&mut client).await?;
            let short = |at: usize| i16::from_be_bytes([request[at], request[at + 1]]);
            let (api, id) = (Api::from_key(short(0)), &request[4..8]);
            let body = &request[10 + short(8) as usize..];
            let reply = if api == Api::SaslHandshake {
                mechanism = String::from_utf8_lossy(&body[2..]).into_owned();
                // No error, and no list of mechanisms.
                [id, &[0; 6]].concat()
            } else if api == Api::SaslAuthenticate {
                let verdict = (self.judge)(&mechanism, &String::from_utf8_lossy(&body[4..]));
                is_admitted = verdict.is_ok();
                [id, &self.answer(verdict)].concat()
            } else if api == Api::ApiVersions {
                write_frame(&mut broker, &request).await?;
                offer_sasl(read_frame(&mut broker).await?)
            } else if is_admitted {
                write_frame(&mut broker, &request).await?;
                self.advertise(read_frame(&mut broker).await?, broker.peer_addr()?)
            } else {
                return Ok(());
            };
            write_frame(&mut client, &reply).await?;
        }
    }

    /// The body of SaslAuthenticate v1's reply: a code, a reason, no message and the session.
    fn answer(&self, verdict: Result<String, String>) -> Vec<u8> {
        let code = if verdict.is_ok() { 0 } else { SASL_AUTHENTICATION_FAILED };
        let why = verdict.map(|user| self.admitted.lock().push(user)).err().unwrap_or_default();
        let head = [code, why.len() as i16].map(i16::to_be_bytes).concat();
        [&head, why.as_bytes(), &[0; 4], &self.session_millis.to_be_bytes()].concat()
    }

    /// Puts the front's address in place of the broker's.
    fn advertise(&self, mut reply: Vec<u8>, broker: SocketAddr) -> Vec<u8> {
        let [old, new] = [broker, self.address].map(|it| {
            [it.ip().to_string().as_bytes(), &u32::from(it.port()).to_be_bytes()].concat()
        });
        while let Some(at) = memchr::memmem::find(&reply, &old) {
            reply[at..at + old.len()].copy_from_slice(&new);
        }
        reply
    }
}

/// Adds versions 0 and 1 of SASL's two requests to the list in ApiVersions v3's reply.
fn offer_sasl(mut reply: Vec<u8>) -> Vec<u8> {
    const COUNT: usize = 6;
    for api in [Api::SaslHandshake, Api::SaslAuthenticate] {
        reply[COUNT] += 1;
        reply.splice(COUNT + 1..COUNT + 1, [0, api.key() as u8, 0, 0, 0, 1, 0]);
    }
    reply
}

async fn read_frame(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; socket.read_u32().await? as usize];
    socket.read_exact(&mut frame).await.map(|_| frame)
}

async fn write_frame(socket: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await
}

/// The token and then the extensions of an OAUTHBEARER message, with spaces between them.
pub(crate) fn bearer(mechanism: &str, message: &str) -> Result<String, String> {
    let fields = message.strip_prefix("n,,\x01auth=Bearer ").filter(|_| mechanism == "OAUTHBEARER");
    let fields = fields.and_then(|it| it.strip_suffix("\x01\x01")).ok_or("not OAUTHBEARER")?;
    Ok(fields.replace('\x01', " "))
}

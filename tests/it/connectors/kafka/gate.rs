//! What a mock cluster of one broker lacks, in front of it: TLS, SASL, and a topic that changes.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use ring::{digest, hmac, pbkdf2};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::cluster::Cluster;
use crate::support::{crypto_provider, with};

/// Self-signed for `localhost`. The gate shows it, and asks the client for the same.
pub const CERTIFICATE: &str = include_str!("../../fixtures/localhost.crt");
pub const KEY: &str = include_str!("../../fixtures/localhost.key");
pub const USER: &str = "tide";
pub const PASSWORD: &str = "open-sesame";

// Kafka's numbers for kinds of requests, and for errors.
pub const PRODUCE: u8 = 0;
pub const FETCH: u8 = 1;
const METADATA: u8 = 3;
const SASL_HANDSHAKE: u8 = 17;
const API_VERSIONS: u8 = 18;
const SASL_AUTHENTICATE: u8 = 36;
const MESSAGE_TOO_LARGE: u8 = 10;
const AUTHENTICATION_FAILED: u8 = 58;

pub struct Gate {
    pub port: u16,
    broker_port: u16,
    /// The only SASL mechanism that lets a client in, if one is needed.
    mechanism: Option<&'static str>,
    /// The body of the last request of each kind that it has passed on.
    pub passed: Mutex<BTreeMap<u8, Vec<u8>>>,
    pub topic: Mutex<Disguise>,
}

/// How the topic seems to differ from the mock's.
#[derive(Default)]
pub struct Disguise {
    /// Each byte of its id.
    pub id: Option<u8>,
    /// Only the first ones show.
    pub partitions: Option<u8>,
    pub max_message_bytes: Option<usize>,
    /// The last bit of this text is flipped where it is fetched.
    pub damaged: Option<&'static str>,
}

impl Disguise {
    /// After the topic's name come its id, a flag, and one more than the count of its partitions.
    fn amend_metadata(&self, answer: &mut Vec<u8>) {
        const PARTITION_BYTES: usize = 26;
        let Some(at) = memchr::memmem::find(answer, b"\0\0\x02t") else { return };
        let (id, count) = (at + 4, at + 21);
        self.id.into_iter().for_each(|byte| answer[id..id + 16].fill(byte));
        if let Some(shown) = self.partitions {
            let end = |partitions: u8| count + 1 + usize::from(partitions) * PARTITION_BYTES;
            answer.drain(end(shown)..end(answer[count] - 1));
            answer[count] = shown + 1;
        }
    }

    fn amend_fetch(&self, answer: &mut [u8]) {
        // The mock leaves out the checksum of a transaction's marker. It comes after the format's
        // number, and covers the rest from the attributes on.
        const MARKER: &[u8] = &[2, 0, 0, 0, 0, 0, 0x30];
        const COVERED_BYTES: usize = 57;
        while let Some(at) = memchr::memmem::find(answer, MARKER) {
            let checksum = crc32c(&answer[at + 5..][..COVERED_BYTES]);
            answer[at + 1..at + 5].copy_from_slice(&checksum.to_be_bytes());
        }
        if let Some(text) = self.damaged
            && let Some(at) = memchr::memmem::find(answer, text.as_bytes())
        {
            answer[at + text.len() - 1] ^= 1;
        }
    }

    /// The answer to a request to produce, if it brings its one partition too much.
    fn refusal(&self, body: &[u8]) -> Option<Vec<u8>> {
        let (place, records) = (&body[8..23], &body[27..]);
        let answer = || [place, &[0, MESSAGE_TOO_LARGE], &[255; 24], &[0; 4]].concat();
        (records.len() > self.max_message_bytes?).then(answer)
    }
}

impl Gate {
    /// A connector's settings, changed so that it comes through the gate.
    pub fn through(&self, settings: Value) -> Value {
        with(settings, json!({"brokers": [format!("localhost:{}", self.port)]}))
    }

    pub async fn open(cluster: &Cluster, tls: bool, mechanism: Option<&'static str>) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let broker_port = cluster.bootstrap_servers().rsplit(':').next().unwrap().parse().unwrap();
        let (passed, topic) = Default::default();
        let gate = Arc::new(Self { port, broker_port, mechanism, passed, topic });
        let (shared, tls) = (Arc::clone(&gate), tls.then(acceptor));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (gate, tls) = (Arc::clone(&shared), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => gate.serve(tls.accept(socket).await?).await,
                        None => gate.serve(socket).await,
                    }
                });
            }
        });
        gate
    }

    async fn serve(&self, mut client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut broker = TcpStream::connect(("127.0.0.1", self.broker_port)).await?;
        let mut login = Login { is_done: self.mechanism.is_none(), ..Login::default() };
        loop {
            // It begins with its kind, its version, its number and the client's name.
            let request = receive(&mut client).await?;
            let (kind, number) = (request[1], &request[4..8]);
            let body = &request[10 + usize::from(request[9])..];
            let refusal = (kind == PRODUCE).then(|| self.topic.lock().refusal(body)).flatten();
            let answer = match (kind, self.mechanism) {
                (SASL_HANDSHAKE, Some(mechanism)) => {
                    assert_eq!(&body[2..], mechanism.as_bytes());
                    [number, &[0, 0, 0, 0, 0, 1], body].concat()
                }
                (SASL_AUTHENTICATE, Some(mechanism)) => {
                    let reply = login.step(mechanism, str::from_utf8(&body[4..]).unwrap());
                    let error = if reply.is_some() { 0 } else { AUTHENTICATION_FAILED };
                    [number, &[0, error, 0, 2], b"no", &sized(reply.unwrap_or_default())].concat()
                }
                _ if kind != API_VERSIONS && !login.is_done => return Ok(()),
                _ if let Some(refusal) = refusal => [number, &refusal].concat(),
                _ => {
                    self.passed.lock().insert(kind, body.to_vec());
                    broker.write_all(&sized(&request)).await?;
                    self.amend(&request, receive(&mut broker).await?)
                }
            };
            client.write_all(&sized(answer)).await?;
            client.flush().await?;
        }
    }

    /// Has the broker offer SASL, and give the gate's address as its own.
    fn amend(&self, request: &[u8], mut answer: Vec<u8>) -> Vec<u8> {
        if request[..4] == [0, API_VERSIONS, 0, 0] {
            answer[9] += 2;
            answer.extend([0, SASL_HANDSHAKE, 0, 0, 0, 1, 0, SASL_AUTHENTICATE, 0, 0, 0, 0]);
        }
        match request[1] {
            METADATA => self.topic.lock().amend_metadata(&mut answer),
            FETCH => self.topic.lock().amend_fetch(&mut answer),
            _ => {}
        }
        let address = |host: &[u8], port: u16| [host, &u32::from(port).to_be_bytes()].concat();
        let hidden = address(b"127.0.0.1", self.broker_port);
        while let Some(at) = memchr::memmem::find(&answer, &hidden) {
            answer[at..at + hidden.len()].copy_from_slice(&address(b"localhost", self.port));
        }
        answer
    }
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |sum, byte| (0..8).fold(sum ^ u32::from(*byte), shift))
}

fn acceptor() -> TlsAcceptor {
    let certificate = CertificateDer::from_pem_slice(CERTIFICATE.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(KEY.as_bytes()).unwrap();
    let (provider, mut roots) = (Arc::new(crypto_provider()), rustls::RootCertStore::empty());
    roots.add(certificate.clone()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap());
    Arc::new(config.with_single_cert(vec![certificate], key).unwrap()).into()
}

async fn receive(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; from.read_u32().await? as usize];
    from.read_exact(&mut frame).await.map(|_| frame)
}

fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u32).to_be_bytes(), bytes.as_ref()].concat()
}

/// The server's side of PLAIN and of SCRAM.
#[derive(Default)]
struct Login {
    is_done: bool,
    /// SCRAM's first two messages, which both sides sign.
    opening: Option<String>,
}

impl Login {
    const SALT: &[u8] = b"salt";
    const ROUNDS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

    /// The reply, or nothing if the client is refused.
    fn step(&mut self, mechanism: &str, message: &str) -> Option<String> {
        if mechanism == "PLAIN" {
            self.is_done = message == format!("\0{USER}\0{PASSWORD}");
            return self.is_done.then(String::new);
        }
        let Some(opening) = &self.opening else {
            let nonce = message.strip_prefix(&format!("n,,n={USER},r="))?;
            let reply =
                format!("r={nonce}gate,s={},i={}", STANDARD.encode(Self::SALT), Self::ROUNDS);
            self.opening = Some(format!("{},{reply}", &message[3..]));
            return Some(reply);
        };
        let (stretch, mac) = match mechanism {
            "SCRAM-SHA-256" => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            _ => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let sign = |key: &[u8], text: &str| {
            hmac::sign(&hmac::Key::new(mac, key), text.as_bytes()).as_ref().to_vec()
        };
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(stretch, Self::ROUNDS, Self::SALT, PASSWORD.as_bytes(), &mut salted);
        let (closing, proof) = message.rsplit_once(",p=")?;
        let (all, client_key) = (format!("{opening},{closing}"), sign(&salted, "Client Key"));
        let signature = sign(digest::digest(mac.digest_algorithm(), &client_key).as_ref(), &all);
        let expected: Vec<u8> = client_key.iter().zip(signature).map(|(a, b)| a ^ b).collect();
        self.is_done = proof == STANDARD.encode(expected);
        let reply = format!("v={}", STANDARD.encode(sign(&sign(&salted, "Server Key"), &all)));
        self.is_done.then_some(reply)
    }
}

//! TLS 1.3, with a key that each process makes when it starts.
//!
//! No authority vouches for these keys. A worker knows its server by a proof that is tied to the session's
//! [`binding`], and knows another worker by the fingerprint that the server names.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use vatn_base::{Error, Result};

use super::{HANDSHAKE, within};

pub(crate) type Link = TlsStream<TcpStream>;

const NAME: &str = "vatn";
const BINDING_LABEL: &[u8] = b"EXPORTER-vatn-cluster";

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is what the other doors use")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn fingerprint(certificate: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, certificate))
}

#[derive(Clone)]
pub(crate) struct Identity {
    acceptor: TlsAcceptor,
    pub fingerprint: String,
}

impl Identity {
    pub fn new() -> Result<Self> {
        let failed = |cause: String| Error::internal("cannot make a key for TLS").because(cause);
        let made =
            rcgen::generate_simple_self_signed([NAME.to_owned()]).map_err(|e| failed(e.to_string()))?;
        let (certificate, key) =
            (made.cert.der(), PrivatePkcs8KeyDer::from(made.signing_key.serialize_der()));
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(vec![certificate.clone()], key.into())
            })
            .map_err(|e| failed(e.to_string()))?;
        config.send_tls13_tickets = 0;
        Ok(Self { acceptor: Arc::new(config).into(), fingerprint: fingerprint(certificate) })
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Link> {
        socket.set_nodelay(true)?;
        Ok(within(HANDSHAKE, self.acceptor.accept(socket)).await?.into())
    }
}

/// Without a fingerprint, nothing secret may be sent until the peer has proved itself.
pub(crate) async fn connect(address: &str, fingerprint: Option<&str>) -> io::Result<Link> {
    let pinned = Pinned { fingerprint: fingerprint.map(str::to_owned), provider: provider() };
    let config = ClientConfig::builder_with_provider(pinned.provider.clone())
        .with_protocol_versions(&[&TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pinned))
        .with_no_client_auth();
    let name = ServerName::try_from(NAME).map_err(io::Error::other)?;
    let socket = within(HANDSHAKE, TcpStream::connect(address)).await?;
    socket.set_nodelay(true)?;
    Ok(within(HANDSHAKE, TlsConnector::from(Arc::new(config)).connect(name, socket)).await?.into())
}

/// A value that both ends of this session share, and no other session has (RFC 8446, section 7.5).
pub(crate) fn binding(link: &Link) -> io::Result<[u8; 32]> {
    match link {
        TlsStream::Client(link) => link.get_ref().1.export_keying_material([0; 32], BINDING_LABEL, None),
        TlsStream::Server(link) => link.get_ref().1.export_keying_material([0; 32], BINDING_LABEL, None),
    }
    .map_err(io::Error::other)
}

#[derive(Debug)]
struct Pinned {
    fingerprint: Option<String>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.fingerprint {
            Some(wanted) if *wanted != fingerprint(certificate) => {
                Err(CertificateError::ApplicationVerificationFailure.into())
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

//! TLS, with libpq's meaning of `sslmode`.

use std::sync::Arc;

use ring::digest;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use vatn_base::{Error, Result};

use super::Socket;

pub(super) struct Tls {
    pub(super) is_required: bool,
    connector: TlsConnector,
}

#[derive(Debug)]
struct Verifier {
    /// With none, any certificate will do.
    roots: Option<RootCertStore>,
    /// The roots themselves. A server that signed its own certificate shows one of these.
    known: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Tls {
    /// The files are the roots, the client's certificate and its key.
    pub(super) fn new(mode: Option<&str>, [roots, chain, key]: [Option<&str>; 3]) -> Result<Option<Self>> {
        let mode = mode.unwrap_or(if roots.is_some() { "verify-full" } else { "prefer" });
        let roots = match (mode, roots) {
            ("disable", _) => return Ok(None),
            ("allow" | "prefer" | "require", None) => None,
            ("verify-full", None | Some("system")) => Some(rustls_native_certs::load_native_certs().certs),
            ("allow" | "prefer" | "require" | "verify-ca", None | Some("system")) => {
                return Err(Error::invalid(format!(
                    "with sslmode {mode}, any public certificate would pass"
                ))
                .with_hint("give the server's root certificate in sslrootcert, or use verify-full"));
            }
            ("allow" | "prefer" | "require" | "verify-ca" | "verify-full", Some(file)) => {
                Some(certificates(file)?)
            }
            _ => {
                return Err(Error::invalid(format!("there is no sslmode {mode}"))
                    .with_hint("the modes are disable, allow, prefer, require, verify-ca and verify-full"));
            }
        };
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is what every client here uses"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let verifier = Verifier {
            known: roots.clone().unwrap_or_default(),
            roots: roots.map(|roots| {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(roots);
                store
            }),
            checks_name: mode == "verify-full",
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::internal("cannot set up TLS").because(error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (chain, key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(chain), Some(file)) => {
                let key =
                    PrivateKeyDer::from_pem_file(file).map_err(|e| unreadable("private key", file, e))?;
                builder.with_client_auth_cert(certificates(chain)?, key).map_err(|error| {
                    Error::invalid(format!("cannot use the key {file} with the certificate {chain}"))
                        .because(error)
                })?
            }
            _ => return Err(Error::invalid("sslcert and sslkey must be given together")),
        };
        Ok(Some(Self {
            is_required: !matches!(mode, "allow" | "prefer"),
            connector: Arc::new(config).into(),
        }))
    }

    /// The encrypted socket, and the hash of the server's certificate to which SCRAM can bind.
    pub(super) async fn wrap(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> Result<(Box<dyn Socket>, Option<Vec<u8>>)> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Error::invalid(format!("{host} is not a name that a certificate can have")))?;
        let socket = self.connector.connect(name, socket).await.map_err(|error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => {
                    Error::denied("the server's certificate cannot be trusted").because(error).with_hint(
                        "sslrootcert must hold the root that signed it, and with verify-full it must name the URI's host",
                    )
                }
                _ => Error::unavailable("the TLS handshake failed").because(error),
            }
        })?;
        let hash = socket.get_ref().1.peer_certificates().and_then(|chain| end_point_hash(chain.first()?));
        Ok((Box::new(socket), hash))
    }
}

fn certificates(file: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| unreadable("certificate", file, error))
}

fn unreadable(what: &str, file: &str, error: pem::Error) -> Error {
    let failed = Error::invalid(format!("cannot read the {what} {file}"));
    match error {
        pem::Error::Io(error) => failed.because(error),
        // The library's other messages quote the file.
        _ => failed.because(format!("it holds no {what} as unencrypted PEM")),
    }
}

/// The content of the first DER element, and what follows it.
fn element(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[_, first], rest) = der.split_first_chunk()?;
    if first < 0x80 {
        return rest.split_at_checked(first.into());
    }
    let (length, rest) = rest.split_at_checked(usize::from(first & 0x7f))?;
    rest.split_at_checked(length.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

/// A certificate's `SubjectPublicKeyInfo`.
fn public_key(certificate: &[u8]) -> Option<&[u8]> {
    let fields = element(element(certificate)?.0)?.0;
    // The version if it is given, then the serial number, algorithm, issuer, validity and subject.
    let before = if fields.first() == Some(&0xa0) { 6 } else { 5 };
    let key = (0..before).try_fold(fields, |rest, _| Some(element(rest)?.1))?;
    Some(&key[..key.len() - element(key)?.1.len()])
}

/// RFC 5929's `tls-server-end-point`: the hash that signed the certificate, with SHA-256 in place of weaker ones.
fn end_point_hash(certificate: &[u8]) -> Option<Vec<u8>> {
    let (_, after_subject) = element(element(certificate)?.0)?;
    let algorithm = match element(element(after_subject)?.0)?.0 {
        // RSA, then ECDSA.
        [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 4 | 5 | 11] | [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2] => {
            &digest::SHA256
        }
        [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 12] | [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 3] => {
            &digest::SHA384
        }
        [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 13] | [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 4] => {
            &digest::SHA512
        }
        _ => return None,
    };
    Some(digest::digest(algorithm, certificate).as_ref().to_vec())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            if !self.known.contains(certificate) {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    roots,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // The library reads no certificate of X.509's first version, which many servers still have.
        let key = public_key(certificate).ok_or(rustls::CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

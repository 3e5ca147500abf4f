//! The client's side of TLS.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, anyhow, ensure};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use crate::cli::Credentials;
use crate::http::Stream;
use crate::input::read_text;

const MAX_PEM_BYTES: u64 = 4 << 20;

type Certificates = Vec<CertificateDer<'static>>;

pub struct Tls {
    /// Without any flag of TLS, it is made at the first use: a machine may have no certificates of its own.
    connector: OnceLock<Result<TlsConnector, String>>,
    server_name: Option<String>,
}

impl Tls {
    pub fn new(credentials: &Credentials) -> anyhow::Result<Self> {
        let mut made = OnceLock::new();
        if credentials.has_tls() {
            made = OnceLock::from(Ok(connector(credentials)?));
        }
        Ok(Self {
            connector: made,
            server_name: credentials.server_name.clone(),
        })
    }

    pub async fn connect(&self, host: &str, stream: TcpStream) -> anyhow::Result<Box<dyn Stream>> {
        let by_default =
            || connector(&Credentials::default()).map_err(|error| format!("{error:#}"));
        let connector = self
            .connector
            .get_or_init(by_default)
            .as_ref()
            .map_err(|error| anyhow!("{error}"))?;
        let name = ServerName::try_from(self.server_name.as_deref().unwrap_or(host).to_owned())?;
        Ok(Box::new(connector.connect(name, stream).await?))
    }
}

fn connector(credentials: &Credentials) -> anyhow::Result<TlsConnector> {
    let (trusted, pinned) = match &credentials.ca_file {
        Some(path) => {
            let given = certificates(path)?;
            (given.clone(), given)
        }
        None => (rustls_native_certs::load_native_certs().certs, Vec::new()),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    let provider = Arc::new(aws_lc_rs::default_provider());
    let by_authority = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .context("no certificate is trusted; give --ca-file")?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier {
            by_authority,
            pinned,
        }));
    let config = match credentials
        .cert_file
        .as_ref()
        .zip(credentials.key_file.as_ref())
    {
        Some((chain, key)) => {
            builder.with_client_auth_cert(certificates(chain)?, private_key(key)?)?
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

fn certificates(path: &Path) -> anyhow::Result<Certificates> {
    let pem = read_text(path, MAX_PEM_BYTES)?;
    let certificates: Certificates = CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .collect();
    ensure!(
        !certificates.is_empty(),
        "{} has no certificate in PEM",
        path.display()
    );
    Ok(certificates)
}

fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let pem = read_text(path, MAX_PEM_BYTES)?;
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .with_context(|| format!("{} has no private key in PEM", path.display()))
}

/// Also accepts a server whose very certificate is in `--ca-file`.
///
/// `openssl req -x509` marks a self-signed certificate as an authority, and the usual verifier refuses that of a server.
#[derive(Debug)]
struct Verifier {
    by_authority: Arc<WebPkiServerVerifier>,
    pinned: Certificates,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.iter().any(|pinned| pinned == certificate) {
            return Ok(ServerCertVerified::assertion());
        }
        self.by_authority
            .verify_server_cert(certificate, intermediates, name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_authority
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_authority
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_authority.supported_verify_schemes()
    }
}

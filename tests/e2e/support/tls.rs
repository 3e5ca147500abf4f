//! Certificates and passwords for the listener.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use super::{Node, hurried};

pub struct Authority(pub CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters
            .distinguished_name
            .push(rcgen::DnType::CommonName, "authority");
        Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
    }

    /// The certificate and its key, in PEM.
    pub fn issue(&self, name: &str) -> [String; 2] {
        let key = KeyPair::generate().unwrap();
        [
            CertificateParams::new([name.to_owned()])
                .unwrap()
                .signed_by(&key, &self.0)
                .unwrap()
                .pem(),
            key.serialize_pem(),
        ]
    }

    pub fn equip(&self, node: &Node) {
        let [certificate, key] = self.issue("localhost");
        for (name, pem) in [
            ("tls.crt", certificate),
            ("tls.key", key),
            ("ca.crt", self.0.pem()),
        ] {
            fs::write(node.path(name), pem).unwrap();
        }
    }
}

pub const TLS: &str = "tls_server_config:\n  cert_file: tls.crt\n  key_file: tls.key\n";
/// The password is "secret".
pub const USERS: &str =
    "basic_auth_users:\n  Ops.Team: $2b$04$8/5rv65WzAWBaf8f4U0n8.RaTd.UMintM9qcFUn4v4vrJpUPHj0IK\n";

pub fn guarded(web: &str, authority: &Authority) -> Node {
    let mut node = hurried(&[]);
    authority.equip(&node);
    fs::write(node.path("web.yml"), web).unwrap();
    node.set("web.config.file", node.path("web.yml").display());
    node
}

//! The listener: crowds, slow clients, TLS and passwords.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::support::*;

/// Sends a request and reads until the server hangs up. The answer is empty if it does so first.
fn exchange(mut stream: impl Read + Write, request: &str) -> String {
    let mut answer = Vec::new();
    let _ = stream
        .write_all(request.as_bytes())
        .and_then(|()| stream.read_to_end(&mut answer));
    String::from_utf8_lossy(&answer).into_owned()
}

const SCRAPE: &str = "GET /metrics HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n";

#[test]
fn a_scrape_answers_among_a_thousand_idle_slow_and_deaf_clients() {
    allow_many_descriptors();
    let node = hurried(&["allreduce"]);
    let mut limited = node.command("sh");
    let exporter = Exporter::launch(
        &node,
        limited.args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#, LINKPULSE]),
    );
    for said in [
        "",
        "GET /metrics HTTP/1.1\r\nX: ",
        &"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n".repeat(5),
    ] {
        let connect = |_| {
            let mut client = TcpStream::connect(&exporter.address).unwrap();
            let _ = client.write_all(said.as_bytes());
            client
        };
        let _crowd: Vec<_> = (0..1000).map(connect).collect();
        assert_eq!(exporter.get("/metrics").status, 200);
        exporter.wait_for_more_runs("allreduce", "ok", 1);
    }
    assert_eq!(exporter.runs("allreduce", "failed"), 0.0);
}

#[test]
fn a_silent_client_is_hung_up_on_and_a_huge_header_is_refused() {
    let node = hurried(&[]);
    let exporter = Exporter::start(&node);
    let connect = || TcpStream::connect(&exporter.address).unwrap();
    let huge = format!(
        "GET /metrics HTTP/1.1\r\nX: {}\r\nConnection: close\r\n\r\n",
        "x".repeat(100_000)
    );
    assert!(!exchange(connect(), &huge).contains("200 OK"));
    assert!(!exchange(connect(), "GET /metr").contains("200 OK"));
    assert_has(exchange(connect(), SCRAPE), "200 OK");
}

fn can_scrape(authority: &Authority, exporter: &Exporter, identity: Option<[String; 2]>) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(authority.0.der().clone()).unwrap();
    let builder = ClientConfig::builder_with_provider(Arc::new(
        tokio_rustls::rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let builder = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let config = match identity {
        Some([certificate, key]) => {
            let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
            builder
                .with_client_auth_cert(
                    chain,
                    PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
                )
                .unwrap()
        }
        None => builder.with_no_client_auth(),
    };
    let connection =
        ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    let stream = StreamOwned::new(connection, TcpStream::connect(&exporter.address).unwrap());
    exchange(stream, SCRAPE).contains("linkpulse_build_info")
}

#[test]
fn a_renewed_certificate_is_picked_up_and_a_broken_file_is_not() {
    let first = Authority::new();
    let second = Authority::new();
    let node = guarded(TLS, &first);
    let exporter = Exporter::start(&node);
    assert!(can_scrape(&first, &exporter, None) && !can_scrape(&second, &exporter, None));
    assert!(request("GET", &format!("http://{}/metrics", exporter.address), &[]).is_none());

    second.equip(&node);
    wait_until("the new certificate", || {
        can_scrape(&second, &exporter, None)
    });
    fs::write(node.path("web.yml"), "tls_server_cofnig: {}").unwrap();
    wait_until("the warning", || {
        json!(exporter.log())
            .to_string()
            .contains("tls_server_cofnig")
    });
    assert!(can_scrape(&second, &exporter, None));
}

#[test]
fn a_client_needs_a_certificate_of_the_right_authority_and_name() {
    let authority = Authority::new();
    let clients = "  client_ca_file: ca.crt\n  client_auth_type: RequireAndVerifyClientCert\n  client_allowed_sans: [prometheus, 10.0.0.1]";
    let node = guarded(&format!("{TLS}{clients}"), &authority);
    let exporter = Exporter::start(&node);
    let identities = [
        Some(authority.issue("prometheus")),
        Some(authority.issue("10.0.0.1")),
        Some(authority.issue("other")),
        Some(Authority::new().issue("prometheus")),
        None,
    ];
    assert_eq!(
        identities.map(|identity| can_scrape(&authority, &exporter, identity)),
        [true, true, false, false, false]
    );
}

#[test]
fn basic_auth_admits_only_the_right_password_and_within_the_rate() {
    use base64::Engine;
    let more = "http_server_config:\n  headers:\n    X-Frame-Options: deny\nrate_limit: {interval: 1h, burst: 2}";
    let node = guarded(
        &format!("tls_server_config:\n{USERS}{more}"),
        &Authority::new(),
    );
    let exporter = Exporter::start(&node);
    let status_as = |credentials: &str| {
        let header = format!(
            "Basic {}",
            base64::prelude::BASE64_STANDARD.encode(credentials)
        );
        request(
            "GET",
            &format!("http://{}/metrics", exporter.address),
            &[("authorization", &header)],
        )
        .unwrap()
        .status
    };
    let refusal = exporter.get("/api/v1/status");
    assert_eq!(
        (
            refusal.status,
            refusal.headers["x-frame-options"].to_str().unwrap()
        ),
        (401, "deny")
    );
    assert_eq!(
        ["Ops.Team:wrong", "nobody:secret", "Ops.Team:", "secret"].map(status_as),
        [401; 4]
    );
    assert_eq!(["Ops.Team:secret"; 3].map(status_as), [200, 200, 429]);
}

#[test]
fn a_web_configuration_that_would_not_protect_is_refused_with_the_cause() {
    for (web, cause) in [
        (
            "basic_auth_user: {}".to_owned(),
            "unknown field `basic_auth_user`",
        ),
        (
            "basic_auth_users: {ops: secret}".to_owned(),
            r#"the password of "ops" is not a bcrypt hash"#,
        ),
        (
            "basic_auth_users:\n  ops:\n".to_owned(),
            "expected a string",
        ),
        (
            "tls_server_config: {cert_file: tls.crt}".to_owned(),
            "no private key",
        ),
        (TLS.replace("tls.key", "gone.key"), "gone.key"),
        (
            TLS.replace("tls.crt", "ca.crt"),
            "the key does not fit the certificate",
        ),
        (
            format!("{TLS}  client_ca_file: ca.crt"),
            "does nothing without client_auth_type",
        ),
        (
            format!("{TLS}  client_auth_type: RequireAnyClientCert"),
            "verifies nothing",
        ),
        (
            format!("{TLS}  client_allowed_sans: [a]"),
            "needs RequireAndVerifyClientCert",
        ),
        (
            format!("{TLS}  max_version: TLS11"),
            "neither TLS12 nor TLS13",
        ),
        (
            format!("{TLS}  cipher_suites: [TLS_RSA_WITH_AES_128_CBC_SHA]"),
            "none of the cipher_suites",
        ),
    ] {
        assert_has(
            run(
                &guarded(&web, &Authority::new()),
                "--web.listen-address 127.0.0.1:0",
            )
            .stderr,
            cause,
        );
    }
}

#[test]
#[ignore = "needs Prometheus; run by `make test`"]
fn a_file_that_promtool_accepts_lets_a_real_prometheus_in() {
    let strict = "  client_ca_file: ca.crt\n  client_auth_type: RequireAndVerifyClientCert\n  max_version: TLS12\n  \
                  cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]\n  curve_preferences: [CurveP256]\n";
    let node = guarded(&format!("{TLS}{strict}{USERS}"), &Authority::new());
    assert_eq!(
        finish(
            tool("promtool")
                .args(["check", "web-config"])
                .arg(node.path("web.yml"))
        )
        .code,
        0
    );
    let exporter = Exporter::start(&node);
    let [ca, certificate, key] = ["ca.crt", "tls.crt", "tls.key"].map(|name| node.path(name));
    let monitoring = Monitoring::scraping(json!({
        "static_configs": [{"targets": [exporter.address]}],
        "scheme": "https",
        "basic_auth": {"username": "Ops.Team", "password": "secret"},
        "tls_config": {"server_name": "localhost", "ca_file": ca, "cert_file": certificate, "key_file": key},
    }));
    wait_until("a scrape", || {
        !monitoring.query("linkpulse_build_info").is_empty()
    });
}

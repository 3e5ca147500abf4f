//! GET requests: of `status` to an exporter whose state directory it may not open, and those of `fleet`.

#[cfg(feature = "tls")]
mod tls;
#[cfg(not(feature = "tls"))]
#[path = "no_tls.rs"]
mod tls;

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Uri;
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper_util::rt::TokioIo;
use linkpulse_core::Snapshot;
use tokio::net::TcpStream;

use self::tls::Tls;
use super::{STATUS_PATH, Stream};
use crate::cli::Credentials;
use crate::config::ListenAddress;
use crate::input::read_pasted;
use crate::runtime::block_on_with_timeout;

const STATUS_TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_STATUS_BYTES: usize = 8 << 20;
const MAX_SECRET_BYTES: u64 = 64 << 10;
/// How much of a refusal's text is quoted.
const MAX_QUOTED_CHARACTERS: usize = 200;

pub fn fetch_status(address: &ListenAddress) -> anyhow::Result<Snapshot> {
    let candidates = address.to_dial()?;
    let body = block_on_with_timeout(STATUS_TIMEOUT, async {
        let stream = TcpStream::connect(&candidates[..]).await?;
        let url = format!("http://{}{STATUS_PATH}", stream.peer_addr()?).parse()?;
        request(Box::new(stream), &url, None, MAX_STATUS_BYTES).await
    })?;
    serde_json::from_slice(&body).context("its answer is not a status that this version reads")
}

/// It follows no redirect, so a password goes only where it was meant to.
pub struct Client {
    tls: Tls,
    authorization: Option<HeaderValue>,
}

impl Client {
    pub fn new(credentials: &Credentials) -> anyhow::Result<Self> {
        Ok(Self {
            tls: Tls::new(credentials)?,
            authorization: authorization(credentials)?,
        })
    }

    pub async fn get(&self, url: &Uri, max_bytes: usize) -> anyhow::Result<Bytes> {
        let host = url
            .host()
            .context("the URL has no host")?
            .trim_matches(['[', ']']);
        let stream: Box<dyn Stream> = match url.scheme_str() {
            Some("http") => {
                Box::new(TcpStream::connect((host, url.port_u16().unwrap_or(80))).await?)
            }
            Some("https") => {
                let stream = TcpStream::connect((host, url.port_u16().unwrap_or(443))).await?;
                self.tls.connect(host, stream).await?
            }
            _ => bail!("the URL must begin with http:// or https://"),
        };
        request(stream, url, self.authorization.clone(), max_bytes).await
    }
}

fn authorization(credentials: &Credentials) -> anyhow::Result<Option<HeaderValue>> {
    let secret = |path| {
        anyhow::Ok(
            read_pasted(path, MAX_SECRET_BYTES)?
                .trim_end_matches('\n')
                .to_owned(),
        )
    };
    let value = match (
        &credentials.user,
        &credentials.password_file,
        &credentials.token_file,
    ) {
        (Some(user), Some(file), _) => format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{user}:{}", secret(file)?))
        ),
        (_, _, Some(file)) => format!("Bearer {}", secret(file)?.trim()),
        _ => return Ok(None),
    };
    Ok(Some(
        value.parse().context("the token is not one line of text")?,
    ))
}

async fn request(
    stream: Box<dyn Stream>,
    url: &Uri,
    authorization: Option<HeaderValue>,
    max_bytes: usize,
) -> anyhow::Result<Bytes> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);

    let path = url.path_and_query().map_or("/", |path| path.as_str());
    let host = url.authority().map_or("", |authority| authority.as_str());
    let mut request = hyper::Request::get(path)
        .header(HOST, host)
        .body(Empty::<Bytes>::new())?;
    request
        .headers_mut()
        .extend(authorization.map(|value| (AUTHORIZATION, value)));
    let response = sender.send_request(request).await?;
    let status = response.status();
    let body = Limited::new(response.into_body(), max_bytes)
        .collect()
        .await;
    let body = body.map_err(|error| anyhow!(error))?.to_bytes();
    if !status.is_success() {
        let text: String = String::from_utf8_lossy(&body)
            .chars()
            .take(MAX_QUOTED_CHARACTERS)
            .collect();
        bail!("it said {status}: {}", crate::render::one_line(text.trim()));
    }
    Ok(body)
}

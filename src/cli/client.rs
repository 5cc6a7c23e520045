//! Talks to a running daemon's HTTP API. Every failure comes out as one sentence with its remedy.
//!
//! The address and token default to the daemon's own settings, so that on its host no flag is needed.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, Response, Uri};

use crate::settings::{self, Secret, Settings, Sources};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] settings::Error),
    #[error("the daemon's URL must be plain HTTP without a login, such as http://127.0.0.1:9102")]
    BadUrl,
    /// The request may or may not have taken effect.
    #[error("no answer from {url}: {cause}; start tallyd, or say where it is with --url or TALLYD_URL")]
    Unreachable { url: String, cause: String },
    /// An error in the API's own shape.
    #[error("{message}")]
    Refused { status: u16, code: String, message: String },
    #[error("what answers at {url} (status {status}) is not tallyd; say where it is with --url or TALLYD_URL")]
    Stranger { url: String, status: u16 },
}

/// The flags that say which daemon is meant.
#[derive(Clone, Debug, clap::Args)]
pub struct Remote {
    /// The daemon's HTTP address; a token is taken from TALLYD_HTTP__TOKEN or the settings [default: http.listen in the settings]
    #[arg(long, alias = "http", value_name = "URL", env = "TALLYD_URL", hide_env_values = true, global = true)]
    url: Option<String>,
    /// The daemon's settings file, for its address and token [default: /etc/tallyd/config.toml, if it is readable]
    #[arg(long, value_name = "FILE", env = "TALLYD_CONFIG", global = true)]
    config: Option<PathBuf>,
}

impl Remote {
    pub fn settings(&self) -> Result<Settings, settings::Error> {
        readable_settings(self.config.clone())
    }

    pub fn has_url(&self) -> bool {
        self.url.is_some()
    }

    pub fn client(&self) -> Result<Client, Error> {
        let http = self.settings()?.http;
        let url = self.url.clone().unwrap_or_else(|| reachable(http.listen.0).to_string());
        Client::new(&url, http.token.or(http.read_token))
    }
}

/// The daemon's settings, as far as this user may read them: its file and secrets are often root's alone.
pub fn readable_settings(file: Option<PathBuf>) -> Result<Settings, settings::Error> {
    let is_named = file.is_some();
    match Sources::new(file).load() {
        Err(settings::Error::Unreadable { .. }) if !is_named => Sources::new(Some("/dev/null".into())).load(),
        loaded => loaded,
    }
}

/// "Every interface" is reached through loopback.
pub fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

/// A name, made fit to be one part of a path.
pub fn segment(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

#[derive(Clone)]
pub struct Client {
    agent: ureq::Agent,
    url: String,
    host: String,
    token: Option<Secret>,
    timeout: Duration,
    idempotency_key: Option<String>,
}

impl Client {
    fn new(url: &str, token: Option<Secret>) -> Result<Client, Error> {
        let url = url.trim().trim_end_matches('/');
        let url = match url.strip_prefix(':') {
            Some(port) => format!("http://127.0.0.1:{port}"),
            None if url.contains("://") => url.to_owned(),
            None => format!("http://{url}"),
        };
        let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("http") && !url.contains('@'));
        let host = uri.as_ref().and_then(Uri::host).ok_or(Error::BadUrl)?.to_owned();
        let config = ureq::Agent::config_builder()
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_loopback(&host)))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        Ok(Client {
            agent: config.build().new_agent(),
            url,
            host,
            token,
            timeout: ANSWER_TIMEOUT,
            idempotency_key: None,
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn is_local(&self) -> bool {
        is_loopback(&self.host)
    }

    /// A client whose requests may each take this long, in place of a minute.
    pub fn within(&self, timeout: Duration) -> Client {
        Client { timeout, ..self.clone() }
    }

    /// A client whose requests bear this `Idempotency-Key`.
    pub fn idempotent(&self, key: &str) -> Client {
        Client { idempotency_key: Some(key.into()), ..self.clone() }
    }

    pub fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Value, Error> {
        self.call(Method::GET, &with_query(path, query), None)
    }

    /// An empty answer reads as `null`.
    pub fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let response = self.send(method, path, body, Some(self.timeout))?;
        self.read_json(response)
    }

    /// A body of any type and length, which may take for ever.
    pub fn stream(&self, path: &str, query: &[(&str, &str)]) -> Result<impl Read + use<>, Error> {
        Ok(self.send(Method::GET, &with_query(path, query), None, None)?.into_body().into_reader())
    }

    fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        timeout: Option<Duration>,
    ) -> Result<Reply, Error> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let bearer = self.token.as_ref().map(|token| format!("Bearer {}", token.expose()));
        let content_type = body.map(|_| "application/json".to_owned());
        let key = self.idempotency_key.clone();
        for (name, value) in [("authorization", bearer), ("content-type", content_type), ("idempotency-key", key)] {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        let request =
            request.body(body.map(Value::to_string).unwrap_or_default()).map_err(|cause| self.silent(cause))?;
        let request = self.agent.configure_request(request).timeout_global(timeout);
        let response = self.agent.run(request.timeout_recv_response(Some(self.timeout)).build());
        let response = response.map_err(|cause| self.silent(cause))?;
        if response.status().is_success() { Ok(response) } else { Err(self.refusal(response)) }
    }

    fn read_json(&self, response: Reply) -> Result<Value, Error> {
        let (status, mut bytes) = (response.status().as_u16(), Vec::new());
        response.into_body().into_reader().read_to_end(&mut bytes).map_err(|cause| self.silent(cause))?;
        let json = if bytes.is_empty() { b"null" } else { &bytes[..] };
        serde_json::from_slice(json).map_err(|_| Error::Stranger { url: self.url.clone(), status })
    }

    fn refusal(&self, response: Reply) -> Error {
        let status = response.status().as_u16();
        let answer = self.read_json(response).unwrap_or_default();
        let (Some(code), Some(message)) = (answer["error"]["code"].as_str(), answer["error"]["message"].as_str())
        else {
            return Error::Stranger { url: self.url.clone(), status };
        };
        let message = match (status, &self.token) {
            (401, None) => "the daemon needs a token; set TALLYD_HTTP__TOKEN, or TALLYD_HTTP__TOKEN_FILE",
            (401, Some(_)) => "the daemon refused the token; check TALLYD_HTTP__TOKEN, and http.token in the settings",
            _ => message,
        };
        Error::Refused { status, code: code.into(), message: message.into() }
    }

    fn silent(&self, cause: impl ToString) -> Error {
        Error::Unreachable { url: self.url.clone(), cause: cause.to_string().trim_start_matches("io: ").into() }
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

type Reply = Response<ureq::Body>;

fn with_query(path: &str, query: &[(&str, &str)]) -> String {
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish())
}

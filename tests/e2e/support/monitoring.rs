//! A real Prometheus with the shipped rules, and a real Alertmanager behind it.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{Process, Value, json, request, wait_for};

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub fn tool(name: &str) -> Command {
    let path = Path::new(ROOT).join("target/tools/usr/bin").join(name);
    assert!(path.exists(), "{name} is missing; `make test` fetches it");
    let mut command = Command::new(path);
    command.env_clear().current_dir(Path::new(ROOT).join("target/tools"));
    command
}

pub struct Monitoring {
    _servers: [Process; 2],
    alertmanager: String,
    prometheus: String,
    _directory: TempDir,
}

impl Monitoring {
    /// Scrapes each address with its `node` label, if it has one.
    pub fn start(targets: &[(&str, Option<&str>)]) -> Self {
        let targets =
            targets.iter().map(|(address, node)| json!({"targets": [address], "labels": {"node": node.unwrap_or("")}}));
        Self::scraping(json!({"static_configs": targets.collect::<Vec<_>>()}))
    }

    pub fn scraping(mut job: Value) -> Self {
        job["job_name"] = "linkpulse".into();
        let directory = TempDir::new().unwrap();
        let file = |name: &str, content: Value| {
            fs::write(directory.path().join(name), content.to_string()).unwrap();
            format!("--config.file={}", directory.path().join(name).display())
        };
        let data = |name| directory.path().join(name).display().to_string();

        let routing = json!({"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]});
        let (alertmanager_process, alertmanager) = serve(
            tool("prometheus-alertmanager").arg(file("alertmanager.yml", routing)).args([
                "--cluster.listen-address=",
                "--storage.path",
                &data("alertmanager"),
            ]),
            &data("alertmanager.log"),
        );
        let settings = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{ROOT}/alerts/rules.yaml")],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
            "scrape_configs": [job],
        });
        let (prometheus_process, prometheus) = serve(
            tool("prometheus").arg(file("prometheus.yml", settings)).args([
                "--rules.alert.resend-delay=1s",
                "--storage.tsdb.path",
                &data("prometheus"),
            ]),
            &data("prometheus.log"),
        );
        Self { _servers: [prometheus_process, alertmanager_process], alertmanager, prometheus, _directory: directory }
    }

    /// The series of an instant query; none while Prometheus is starting.
    pub fn query(&self, expression: &str) -> Vec<Value> {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        let mut reply =
            agent.post(format!("http://{}/api/v1/query", self.prometheus)).send_form([("query", expression)]).unwrap();
        if reply.status() == 503 {
            return Vec::new();
        }
        let mut answer: Value = serde_json::from_slice(&reply.body_mut().read_to_vec().unwrap()).unwrap();
        assert_eq!(answer["status"], "success", "{expression}: {answer}");
        serde_json::from_value(answer["data"]["result"].take()).unwrap()
    }

    /// The alerts that Alertmanager holds as firing.
    pub fn alerts(&self) -> Vec<Value> {
        let reply = request("GET", &format!("http://{}/api/v2/alerts", self.alertmanager), &[]).unwrap();
        serde_json::from_value(reply.json()).unwrap()
    }
}

/// Starts a server on a port that the kernel picks, and reads the address from its log.
pub fn serve(command: &mut Command, log: &str) -> (Process, String) {
    command.arg("--web.listen-address=127.0.0.1:0").stderr(File::create(log).unwrap());
    let mut process = Process(command.spawn().unwrap());
    let address = wait_for("a server to listen", || {
        let log = fs::read_to_string(log).unwrap();
        assert_eq!(process.0.try_wait().unwrap(), None, "{log}");
        let rest = log.split_once(r#"msg="Listening on" address="#)?.1;
        Some(rest.split_once(char::is_whitespace)?.0.to_owned())
    });
    (process, address)
}

//! The status page in Chromium. Its screenshots are left in `target/lab`.

use std::process::{Command, Stdio};

use base64::Engine;

use super::free_port;
use crate::support::*;

/// A headless Chromium, driven over WebDriver.
struct Browser {
    /// The URL of the WebDriver session.
    session: String,
    _driver: Process,
}

impl Browser {
    fn start() -> Self {
        let port = free_port();
        let driver = Command::new("chromedriver")
            .arg(format!("--port={port}"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: Process(driver),
        };
        wait_for("chromedriver", || {
            request("GET", &format!("http://127.0.0.1:{port}/status"), &[])
        });
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
        ];
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let session = browser.post(
            "",
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}),
        );
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    /// Sends a WebDriver command, and returns its value.
    fn post(&self, path: &str, body: Value) -> Value {
        let reply = http_client()
            .post(format!("{}{path}", self.session))
            .send(body.to_string())
            .unwrap();
        let mut answer: Value =
            serde_json::from_reader(std::io::BufReader::new(reply.into_body().into_reader()))
                .unwrap();
        assert!(answer["value"]["error"].is_null(), "{answer}");
        answer["value"].take()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
    }

    /// Loads the status page in this colour scheme, in a window this many pixels wide.
    fn open(&self, exporter: &Exporter, scheme: &str, width: u32) {
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 960, "deviceScaleFactor": 1, "mobile": false}),
        );
        self.post(
            "/url",
            json!({"url": format!("http://{}/", exporter.address)}),
        );
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// The text of each element that the CSS selector matches.
    fn texts(&self, selector: &str) -> Value {
        self.evaluate(&format!(
            "[...document.querySelectorAll({selector:?})].map(it => it.textContent)"
        ))
    }

    fn background(&self, selector: &str) -> Value {
        self.evaluate(&format!(
            "getComputedStyle(document.querySelector({selector:?})).backgroundColor"
        ))
    }

    fn screenshot(&self, name: &str) {
        let picture = self.devtools("Page.captureScreenshot", json!({}));
        let picture = base64::prelude::BASE64_STANDARD
            .decode(picture["data"].as_str().unwrap())
            .unwrap();
        std::fs::write(format!("{ROOT}/target/lab/{name}.png"), picture).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request("DELETE", &self.session, &[]);
    }
}

#[test]
fn the_page_shows_a_healthy_a_degraded_and_a_busy_node() {
    let mut node = hurried(&["allreduce", "pcie", "peer_copy", "topology", "gpu_links"]);
    node.set("node.name", "simulated-gpu-0").change(|scenario| {
        scenario.add_adapters();
        scenario.adapters.truncate(4);
    });
    let exporter = Exporter::start(&node);
    let browser = Browser::start();
    exporter.wait_for_more_runs("peer_copy", "ok", 20);
    browser.open(&exporter, "light", 1100);
    browser.screenshot("healthy");
    assert_eq!(
        [browser.texts("#verdict"), browser.texts("article")],
        [json!(["healthy"]), json!([])]
    );
    assert_eq!(browser.texts("#matrix td.direct"), json!(vec!["NV18"; 56]));
    assert_ne!(
        browser.background("#matrix td.direct"),
        browser.background("#matrix td.remote")
    );
    assert_eq!(
        browser.evaluate("performance.getEntriesByType('resource').length"),
        0
    );
    let light = browser.background("body");

    node.change(|scenario| scenario.gpus[3].nvlinks = 12);
    exporter.wait_for_value(
        r#"degraded{measure="bandwidth",probe="peer_copy",target="0000:4a:00.0->0000:5a:00.0"}"#,
        1.0,
    );
    exporter.wait_for_more_runs("peer_copy", "ok", 6);
    for scheme in ["light", "dark"] {
        browser.open(&exporter, scheme, 1100);
        browser.screenshot(&format!("degraded-{scheme}"));
    }
    assert_ne!(browser.background("body"), light);
    assert_eq!(
        browser.texts("header + article h2"),
        json!(["nvlink_down on 0000:4a:00.0"])
    );
    assert_eq!(
        [browser.texts("#verdict"), browser.texts("#matrix th.bad")],
        [json!(["problem"]), json!(["GPU3"])]
    );
    assert!(browser.texts("#matrix td.slow").as_array().unwrap().len() >= 2);
    let heights = "(svg => [svg.querySelector('polyline').points[0].y, svg.querySelector('line').y1.baseVal.value, \
                   svg.querySelector('circle').cy.baseVal.value])(document.querySelector('#allreduce svg'))";
    let [first, baseline, last]: [f64; 3] =
        serde_json::from_value(browser.evaluate(heights)).unwrap();
    assert!(
        (first - baseline).abs() < 1.0 && last > baseline + 10.0,
        "{first} {baseline} {last}"
    );

    node.change(|scenario| {
        for gpu in &mut scenario.gpus {
            gpu.job = Job::training();
        }
    });
    exporter.wait_for_more_runs("pcie", "skipped", 2);
    browser.open(&exporter, "light", 400);
    browser.screenshot("busy-narrow");
    assert_has(
        browser.texts("#not-measured tr"),
        "and 7 moreskippedgpu_busy",
    );
    assert_eq!(
        browser.evaluate("document.documentElement.scrollWidth <= innerWidth"),
        true
    );
}

#[test]
fn outside_text_stays_text() {
    let markup = "</title><img src=x><script>document.title='x'</script>";
    let mut node = hurried(&["pcie", "topology"]);
    node.set("node.name", markup).change(|it| {
        it.gpus[0].serial = "<img src=y>".into();
        it.gpus[0].corrupts_copies = true;
    });
    let exporter = Exporter::start(&node);
    let browser = Browser::start();
    wait_until("the finding", || {
        exporter.status()["findings"][0]["serial"].is_string()
    });
    browser.open(&exporter, "light", 1100);
    assert_eq!(browser.texts("img, script"), json!([]));
    assert_has(browser.texts("h1"), markup);
    assert_has(browser.texts("article"), "serial <img src=y>");
}

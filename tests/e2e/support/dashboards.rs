//! Runs the committed dashboards' queries as Grafana would.

use std::time::SystemTime;

use super::{Monitoring, ROOT, Value};

/// About as many points as Grafana asks for in a wide panel.
const POINTS_IN_RANGE: u64 = 720;

/// A dashboard's JSON.
pub struct Dashboard(pub Value);

/// A panel whose queries have their variables filled in.
pub struct Panel {
    pub title: String,
    /// Its JSON.
    pub definition: Value,
    queries: Vec<Query>,
    range_seconds: u64,
    step_seconds: u64,
}

struct Query {
    expression: String,
    legend: String,
    is_instant: bool,
}

/// The names of a dashboard's variables, and their values.
#[derive(Clone, Default)]
struct Variables(Vec<(String, String)>);

impl Variables {
    fn set(&mut self, name: &str, value: String) {
        self.0.push((name.to_owned(), value));
    }

    fn fill_in(&self, text: &Value) -> String {
        let mut text = text.as_str().unwrap().to_owned();
        for (name, value) in &self.0 {
            text = text.replace(&format!("${name}"), value);
            text = text.replace(&format!("${{{name}}}"), value);
        }
        text
    }
}

impl Dashboard {
    /// Reads `grafana/NAME.json`.
    pub fn load(name: &str) -> Self {
        let json = std::fs::read(format!("{ROOT}/grafana/{name}.json")).unwrap();
        Self(serde_json::from_slice(&json).unwrap())
    }

    /// The panels that have queries, with `node` chosen and every other variable at its default.
    pub fn panels(&self, monitoring: &Monitoring, node: &str, range_seconds: u64) -> Vec<Panel> {
        self.panels_with(monitoring, &[("node", node)], range_seconds)
    }

    /// As [`Self::panels`], with a value chosen for each of these variables.
    pub fn panels_with(
        &self,
        monitoring: &Monitoring,
        choices: &[(&str, &str)],
        range_seconds: u64,
    ) -> Vec<Panel> {
        let variables = self.variables(monitoring, choices, range_seconds);
        let mut panels = Vec::new();
        for panel in self.0["panels"].as_array().unwrap() {
            let (Some(title), Some(targets)) =
                (panel["title"].as_str(), panel["targets"].as_array())
            else {
                continue;
            };
            let step_seconds = step_seconds(panel, range_seconds);
            let mut variables = variables.clone();
            variables.set("__interval", format!("{step_seconds}s"));
            let queries = targets.iter().map(|target| Query {
                expression: variables.fill_in(&target["expr"]),
                legend: target["legendFormat"].as_str().unwrap().to_owned(),
                is_instant: target["instant"] == true,
            });
            panels.push(Panel {
                title: title.to_owned(),
                definition: panel.clone(),
                queries: queries.collect(),
                range_seconds,
                step_seconds,
            });
        }
        panels
    }

    fn variables(
        &self,
        monitoring: &Monitoring,
        choices: &[(&str, &str)],
        range_seconds: u64,
    ) -> Variables {
        let mut variables = Variables::default();
        variables.set("__range", format!("{range_seconds}s"));
        variables.set("__rate_interval", "2m".to_owned());
        for variable in self.0["templating"]["list"].as_array().unwrap() {
            let name = variable["name"].as_str().unwrap();
            let choice = choices.iter().find(|(chosen, _)| *chosen == name);
            let choice = choice.map(|(_, value)| *value);
            if variable["type"] == "custom" {
                let default = variable["current"]["value"].as_str().unwrap();
                variables.set(name, choice.unwrap_or(default).to_owned());
            } else if variable["type"] == "query" {
                let offered = label_values(monitoring, &variables.fill_in(&variable["query"]));
                variables.set(name, choose(variable, &offered, choice));
            }
        }
        variables
    }
}

/// The time between two points of a panel, which may have a minimum in minutes.
fn step_seconds(panel: &Value, range_seconds: u64) -> u64 {
    let minimum = panel["interval"].as_str().unwrap_or("0m");
    let minutes: u64 = minimum.strip_suffix('m').unwrap().parse().unwrap();
    range_seconds.div_ceil(POINTS_IN_RANGE).max(60 * minutes)
}

/// The value of a variable whose menu has `offered`: the choice, or else "All".
fn choose(variable: &Value, offered: &[String], choice: Option<&str>) -> String {
    let name = &variable["name"];
    if let Some(choice) = choice {
        let is_offered = offered.iter().any(|value| value == choice);
        assert!(is_offered, "{name} has {offered:?}, and not {choice}");
        return choice.to_owned();
    }
    if let Some(all) = variable["allValue"].as_str() {
        return all.to_owned();
    }
    assert!(!offered.is_empty(), "{name} has no value");
    offered.join("|")
}

/// Answers Grafana's `label_values(SERIES, LABEL)`.
fn label_values(monitoring: &Monitoring, query: &str) -> Vec<String> {
    let arguments = query.strip_prefix("label_values(").unwrap();
    let arguments = arguments.strip_suffix(')').unwrap();
    let (series, label) = arguments.rsplit_once(", ").unwrap();
    let answer = monitoring.ask(&format!("label/{label}/values"), &[("match[]", series)]);
    serde_json::from_value(answer).unwrap()
}

/// A series' name in a legend, where each `{{LABEL}}` of the format stands for that label's value.
fn legend_of(format: &str, series: &Value) -> String {
    let mut pieces = format.split("{{");
    let mut name = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let (label, rest) = piece.split_once("}}").unwrap();
        name += series["metric"][label].as_str().unwrap_or_default();
        name += rest;
    }
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The values of a series, oldest first. That of an instant query has one.
pub fn values_of(series: &Value) -> Vec<f64> {
    let points = match series["values"].as_array() {
        Some(points) => points.as_slice(),
        None => std::slice::from_ref(&series["value"]),
    };
    let texts = points.iter().map(|point| point[1].as_str().unwrap());
    texts.map(|text| text.parse().unwrap()).collect()
}

impl Panel {
    /// The series that each of its queries gives.
    pub fn run(&self, monitoring: &Monitoring) -> Vec<Vec<Value>> {
        self.run_until(monitoring, now())
    }

    /// The name and the last value of each line that reaches the present, in the order of drawing.
    pub fn present_lines(&self, monitoring: &Monitoring) -> Vec<(String, f64)> {
        let end = now();
        let mut lines = Vec::new();
        for (query, result) in self.queries.iter().zip(self.run_until(monitoring, end)) {
            for series in result {
                if series["values"].as_array().unwrap().last().unwrap()[0] == end {
                    let value = values_of(&series).pop().unwrap();
                    lines.push((legend_of(&query.legend, &series), value));
                }
            }
        }
        lines
    }

    /// The text that the panel shows for a value which is a code.
    pub fn text_of(&self, code: f64) -> Option<&str> {
        let names = &self.definition["fieldConfig"]["defaults"]["mappings"][0]["options"];
        names[code.to_string()]["text"].as_str()
    }

    fn run_until(&self, monitoring: &Monitoring, end: u64) -> Vec<Vec<Value>> {
        let mut results = Vec::new();
        for query in &self.queries {
            if query.is_instant {
                results.push(monitoring.query(&query.expression));
            } else {
                results.push(self.query_range(monitoring, &query.expression, end));
            }
        }
        results
    }

    fn query_range(&self, monitoring: &Monitoring, expression: &str, end: u64) -> Vec<Value> {
        let step = self.step_seconds;
        // The last point is at the end.
        let start = end - self.range_seconds / step * step;
        let parameters = [
            ("query", expression),
            ("start", &start.to_string()),
            ("end", &end.to_string()),
            ("step", &step.to_string()),
        ];
        let mut answer = monitoring.ask("query_range", &parameters);
        serde_json::from_value(answer["result"].take()).unwrap()
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}
